"""The options of matching on a distance, and of groups made elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ame_sql.errors import InputError
from ame_sql.settings.common import SOURCE, Settings
from ame_sql.settings.options import AMOUNTS, FLAG, NAME, Kind, choice, number, option, whole

CLASSIFIER = Kind(
    "a scikit-learn classifier with predict_proba",
    lambda v: hasattr(v, "fit") and hasattr(v, "predict_proba"),
    metavar="(Python only)",
)


@dataclass(frozen=True, kw_only=True)
class _OnNumbers(Settings):
    reads_numbers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.missing == "impute":
            raise InputError(
                f"{self.method} marks missing values with indicators, and does not impute. "
                "Set missing to 'keep', 'level', 'drop' or 'error'."
            )


@dataclass(frozen=True, kw_only=True)
class Distance(_OnNumbers):
    """What greedy and optimal matching share."""

    distance: str = option(
        choice("logit", "probability", "mahalanobis"), "What nearness means.", default="logit"
    )
    score: str | None = option(NAME, "A column with your own score, used as given.", default=None)
    propensity_model: Any | None = option(
        CLASSIFIER, "A model in place of logistic regression.", default=None
    )
    ratio: int = option(whole(1, 1000), "The most controls for each treated unit.", default=1)
    caliper: float | None = option(
        number(0),
        "The widest gap in the score, in SDs of it (of the logit, with Mahalanobis), or None.",
        default=0.2,
    )
    calipers: Mapping[str, float] | None = option(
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


@dataclass(frozen=True, kw_only=True)
class Nearest(Distance):
    """Match each treated unit to its nearest controls, greedily."""

    method = "nearest"

    replace: bool = option(FLAG, "Let a control serve several treated units.", default=False)
    order: str = option(
        choice("largest", "smallest", "closest", "random", "id"),
        "Who chooses first: by score, closest pair first, at random, or by id.",
        default="largest",
    )

    @property
    def serves_both_arms(self) -> bool:
        return self.replace

    def remarks(self) -> Iterator[str]:
        if self.replace and self.order != Nearest.order:
            yield "order had no effect, since with replacement every unit gets its nearest."


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class FromGroups(_OnNumbers):
    """Analyse matched sets that were made elsewhere."""

    method = "from_groups"

    group: str | None = option(
        NAME, "The column of each unit's set; NULL is unmatched.", default=None
    )
    members: Any | None = option(
        SOURCE, "A table of group and unit id, where sets overlap.", default=None
    )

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
