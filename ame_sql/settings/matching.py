"""The options of each matching method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, get_args

from ame_sql.errors import InputError
from ame_sql.settings.common import SOURCE, Settings, hide_secrets
from ame_sql.settings.options import (
    AMOUNTS,
    CHOICE,
    FLAG,
    NAME,
    Amounts,
    Cleaned,
    Estimator,
    Kind,
    is_number,
    number,
    number_or_text,
    option,
    whole,
)

BuiltInModel = Literal["ridge", "linear", "boosting"]
Model = Cleaned[BuiltInModel | Estimator | Callable[..., Any], Any]
MissingHoldout = Literal["level", "drop", "impute"]
Metric = Literal["logit", "probability", "mahalanobis"]
Ties = Literal["all", "one"]
Order = Literal["largest", "smallest", "closest", "random", "id"]

HOLDOUT = Kind(
    "another source, or a fraction between 0 and 1",
    lambda v: 0 < v < 1 if is_number(v) else not isinstance(v, bool | float),
    clean=hide_secrets,
    parse=number_or_text,
    metavar="SOURCE|FRACTION",
)
_BUILT_IN = get_args(BuiltInModel)
PE = Kind(
    "'ridge', 'linear', 'boosting', a scikit-learn estimator or a function",
    lambda v: v in _BUILT_IN if isinstance(v, str) else hasattr(v, "fit") or callable(v),
    metavar="|".join(_BUILT_IN),
)
PROPENSITY_MODEL = Kind(
    "'linear', or a scikit-learn classifier with predict_proba",
    lambda v: (
        v == "linear" if isinstance(v, str) else hasattr(v, "fit") and hasattr(v, "predict_proba")
    ),
    metavar="linear",
)
STRATIFY = Kind(
    "'auto', True or False",
    lambda v: isinstance(v, bool) or v == "auto",
    parse=lambda text: {"true": True, "false": False}.get(text.lower(), text),
    metavar="auto|true|false",
)

PropensityModel = Cleaned[Estimator | Literal["linear"] | None, Any]


class Exact(Settings):
    """Match exactly on every covariate; with `bins`, coarsened exact matching."""

    method = "exact"


class Flame(Settings):
    """Match with FLAME: drop the least useful covariate for good, round after round."""

    method = "flame"

    holdout: Any = option(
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
    pe: Model = option(PE, "The model behind the predictive error.", default="ridge")
    pe_scale: float | None = option(
        number(0, strict=True), "A fixed scale for PE; 1 is the published rule.", default=None
    )
    weights: Amounts = option(
        AMOUNTS, "Each covariate's importance, in place of PE and a holdout.", default=None
    )
    stratify: Cleaned[bool | Literal["auto"], bool | str] = option(
        STRATIFY,
        "Keep groups within strata of a propensity score. 'auto' does where a confounder could be "
        "dropped or is binned, but not under pe_scale or weights.",
        default="auto",
    )
    replace: bool = option(FLAG, "Let matched units join further groups.", default=False)
    ratio: int | None = option(
        whole(1, 1000),
        "The most controls to keep for each treated unit of a group, drawn by seed. Default: all.",
        default=None,
    )
    max_iterations: int | None = option(whole(1), "The most rounds to run.", default=None)
    min_unmatched_treated: float = option(
        number(0, 1), "Stop before less than this share of the treated is unmatched.", default=0
    )
    min_unmatched_control: float = option(
        number(0, 1), "Stop before less than this share of the controls is unmatched.", default=0
    )
    missing_holdout: MissingHoldout = option(
        CHOICE,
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
        if self.ratio and (self.replace or self.estimand != "ATT"):
            raise InputError(
                "ratio gives the treated units controls of their own, so it serves the ATT "
                "without replacement. Leave out ratio, or else replace and estimand."
            )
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


class Dame(Flame):
    """Match with DAME: try covariate sets from best to worst, so each unit gets its best set."""

    method = "dame"

    flame_iterations: int = option(whole(0), "Covariates to drop by FLAME first.", default=0)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self.C != Flame.C and self.weights is None and not self.flame_iterations:
            yield "C had no effect, since it serves only the rounds of flame_iterations."


class _OnNumbers(Settings):
    reads_numbers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.bins, int):
            raise InputError(
                f"{self.method} reads a measure by its values, so it takes no number of bins for "
                "all of them. Leave out bins, or name the columns to bin."
            )
        if self.missing == "impute":
            raise InputError(
                f"{self.method} marks missing values with indicators, and does not impute. "
                "Set missing to 'keep', 'level', 'drop' or 'error'."
            )


class Distance(_OnNumbers):
    """What greedy and optimal matching share."""

    distance: Metric = option(CHOICE, "What nearness means.", default="logit")
    score: str | None = option(NAME, "A column with your own score, used as given.", default=None)
    propensity_model: PropensityModel = option(
        PROPENSITY_MODEL,
        "'linear' for plain logistic regression, or a classifier. Default: logistic regression "
        "with curves, and the products of covariates that the data show.",
        default=None,
    )
    ratio: int = option(whole(1, 1000), "The most controls for each treated unit.", default=1)
    caliper: float | None = option(
        number(0),
        "The widest gap in the score, in SDs of it (of the logit, with Mahalanobis), or None.",
        default=0.2,
    )
    calipers: Amounts = option(
        AMOUNTS, "Per column, the widest gap in its own units; in days for a date.", default=None
    )
    max_distance: float | None = option(number(0), "The greatest distance of a pair.", default=None)
    trim: bool = option(FLAG, "Leave out scores beyond the other arm's range.", default=False)

    @property
    def serves_both_arms(self) -> bool:
        """Can the design give every unit of both arms a match of its own?"""
        raise NotImplementedError

    def limited(self) -> Sequence[str]:
        return list(self.calipers or ())

    def extras(self) -> Mapping[str, str]:
        return {"score": self.score} if self.score else {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score and self.propensity_model is not None:
            raise InputError("Give score or propensity_model, not both.")
        if self.estimand == "ATE" and not self.serves_both_arms:
            raise InputError(
                "Pairs without replacement do not estimate the ATE. Use nearest with "
                "replace=True, or optimal with full=True."
            )


class Nearest(Distance):
    """Match each treated unit to its nearest controls, greedily."""

    method = "nearest"

    replace: bool = option(FLAG, "Let a control serve several treated units.", default=False)
    order: Order = option(
        CHOICE,
        "Who chooses first: the closest pair, by score, at random, or by id.",
        default="closest",
    )
    ties: Ties = option(
        CHOICE, "With replacement, average equally near controls, or pick one.", default="all"
    )

    @property
    def serves_both_arms(self) -> bool:
        return self.replace

    def remarks(self) -> Iterator[str]:
        if self.replace and self.order != Nearest.order:
            yield "order had no effect, since with replacement every unit gets its nearest."
        if not self.replace and self.ties != Nearest.ties:
            yield "ties had no effect, since it applies only with replace=True."


class Optimal(Distance):
    """Match as many as can be, at the least total distance."""

    method = "optimal"

    full: bool = option(
        FLAG, "Put every unit in a set of one treated unit or one control.", default=False
    )

    @property
    def serves_both_arms(self) -> bool:
        return self.full

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.full and self.ratio != 1:
            raise InputError("Full matching chooses each set's size. Leave out ratio, or full.")


class FromGroups(_OnNumbers):
    """Analyse matched sets that were made elsewhere."""

    method = "from_groups"

    group: str | None = option(
        NAME, "The column of each unit's set; NULL is unmatched.", default=None
    )
    members: Any = option(SOURCE, "A table of group and unit id, where sets overlap.", default=None)

    def other_source(self) -> Any:
        return self.members

    def extras(self) -> Mapping[str, str]:
        return {"group": self.group} if self.group and self.members is None else {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group is None and self.members is None:
            raise InputError(
                "Give the matched sets, as a column with group or a table with members."
            )
        if self.exact:
            raise InputError("from_groups takes the sets as they are. Leave out exact.")
