"""The options of FLAME, DAME and exact matching."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ame_sql.errors import InputError
from ame_sql.settings.common import Settings
from ame_sql.settings.options import (
    AMOUNTS,
    FLAG,
    NAME,
    Kind,
    choice,
    is_number,
    number,
    number_or_text,
    option,
    whole,
)

HOLDOUT = Kind(
    "another source, or a fraction between 0 and 1",
    lambda v: 0 < v < 1 if is_number(v) else not isinstance(v, bool | float),
    parse=number_or_text,
    metavar="SOURCE|FRACTION",
)
_BUILT_IN = ("ridge", "linear", "boosting")
PE = Kind(
    "'ridge', 'linear', 'boosting', a scikit-learn estimator or a function",
    lambda v: v in _BUILT_IN if isinstance(v, str) else hasattr(v, "fit") or callable(v),
    metavar="|".join(_BUILT_IN),
)


@dataclass(frozen=True, kw_only=True)
class Exact(Settings):
    """Match exactly on every covariate; with `bins`, coarsened exact matching."""

    method = "exact"


@dataclass(frozen=True, kw_only=True)
class Flame(Settings):
    """Match with FLAME: drop the least useful covariate for good, round after round."""

    method = "flame"

    holdout: Any | None = option(
        HOLDOUT,
        "The rows that rank the covariates: another source, or a fraction of this one. "
        "Default: per arm, 10%, raised towards 500 rows up to 25%, and at most 50,000.",
        default=None,
    )
    holdout_outcome: str | None = option(
        NAME, "The outcome column of a separate holdout, where it differs.", default=None
    )
    C: float = option(number(0, 1e12), "The weight of BF against PE.", default=0.1)
    epsilon: float = option(number(0), "How far PE may rise before the run stops.", default=0.25)
    pe: Any = option(PE, "The model behind the predictive error.", default="ridge")
    pe_scale: float | None = option(
        number(0, strict=True), "A fixed scale for PE; 1 is the published rule.", default=None
    )
    weights: Mapping[str, float] | None = option(
        AMOUNTS, "Each covariate's importance, in place of PE and a holdout.", default=None
    )
    replace: bool = option(FLAG, "Let matched units join further groups.", default=False)
    max_iterations: int | None = option(whole(1), "The most rounds to run.", default=None)
    min_unmatched_treated: float = option(
        number(0, 1), "Stop before less than this share of the treated is unmatched.", default=0
    )
    min_unmatched_control: float = option(
        number(0, 1), "Stop before less than this share of the controls is unmatched.", default=0
    )
    missing_holdout: str = option(
        choice("level", "drop", "impute"),
        "What to do with a NULL covariate in the holdout.",
        default="level",
    )
    imputations: int = option(whole(1), "Imputed holdouts to average PE over.", default=5)

    def other_source(self) -> Any:
        return None if is_number(self.holdout) else self.holdout

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.holdout_outcome and self.other_source() is None:
            raise InputError("holdout_outcome names a column of a separate holdout: set holdout.")
        if self.weights is None and self.outcome is None and self.other_source() is None:
            raise InputError(
                "Without an outcome nothing ranks the covariates. Give weights, or a "
                "separate holdout and its holdout_outcome."
            )

    def remarks(self) -> Iterator[str]:
        defaults = {option.name: option.default for option in self.declared()}
        idle = ["C", "pe", "pe_scale", "missing_holdout", *["holdout"] * is_number(self.holdout)]
        given = [name for name in idle if getattr(self, name) != defaults[name]]
        if given and self.weights is not None:
            yield f"The weights alone rank the covariates, so {', '.join(given)} had no effect."


@dataclass(frozen=True, kw_only=True)
class Dame(Flame):
    """Match with DAME: try covariate sets from best to worst, so each unit gets its best set."""

    method = "dame"

    flame_iterations: int = option(whole(0), "Covariates to drop by FLAME first.", default=0)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self.C != Flame.C and self.weights is None and not self.flame_iterations:
            yield "C had no effect, since it serves only the rounds of flame_iterations."
