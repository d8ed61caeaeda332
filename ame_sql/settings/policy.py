"""The options of doubly robust scores, and of the rules learned from scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from ame_sql.errors import InputError
from ame_sql.settings.common import (
    SOURCE,
    SOURCE_HELP,
    Compute,
    DecimalMark,
    Id,
    Limits,
    MissingOutcome,
    Roles,
    Settings,
)
from ame_sql.settings.options import (
    BINS,
    CHOICE,
    FLAG,
    NAME,
    NAMES,
    VALUE,
    Bins,
    Cleaned,
    Estimator,
    Kind,
    Names,
    OptionalNames,
    Options,
    is_number,
    number,
    option,
    shared,
    whole,
)

RuleMethod = Literal["tree", "cart", "lasso"]
FOLDS = 5
_DEEPEST_EXACT = 3


def _costs(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


LEARNER = Kind(
    "a scikit-learn regressor or classifier",
    lambda v: hasattr(v, "fit") and hasattr(v, "predict"),
    metavar="(Python only)",
)
CLASSIFIER = Kind(
    "a scikit-learn classifier with predict_proba",
    lambda v: hasattr(v, "fit") and hasattr(v, "predict_proba"),
    metavar="(Python only)",
)
COST = Kind(
    "a number, or a list with a number for each action",
    lambda v: all(is_number(each) and math.isfinite(each) for each in _costs(v)),
    lambda v: float(v) if is_number(v) else [float(each) for each in v],
    lambda text: [float(each) for each in text.split(",")] if "," in text else float(text),
    "NUMBER,...",
)
COLUMNS = replace(NAMES, clean=lambda v: (v,) if isinstance(v, str) else tuple(v))  # may repeat


class Learning(Limits):
    """What `aipw` and `policy_tree` share: a source, and its folds."""

    method: ClassVar[str]

    source: Any = option(SOURCE, SOURCE_HELP, kw_only=False)
    id: Id = shared(Roles, "id")
    exclude: Names = shared(Roles, "exclude", "Columns to leave out of 'all'.")
    categorical: Names = shared(Roles, "categorical")
    folds: int = option(whole(2, 20), "The folds of cross-fitting.", default=FOLDS)
    seed: int = shared(Roles, "seed", "Seeds the folds and the models.")
    encoding: str | None = shared(Roles, "encoding")
    decimal: DecimalMark | None = shared(Roles, "decimal")
    na_values: OptionalNames = shared(Roles, "na_values")
    sheet: str | None = shared(Roles, "sheet")
    column_names: OptionalNames = shared(Roles, "column_names")
    db: Any = shared(Settings, "db")
    compute: Compute = shared(Settings, "compute")
    into: str | None = shared(Settings, "into")
    progress: bool | None = shared(Settings, "progress")

    def other_source(self) -> None:
        return None


class Aipw(Learning):
    """Score every unit doubly robustly, for effects and for policy learning."""

    method = "aipw"

    frequency: str | None = shared(Roles, "frequency")
    covariates: Names = option(
        NAMES,
        "The pre-treatment columns to adjust for, or 'all' for every other column. Required "
        "unless both propensity and predictions are given.",
        default=(),
    )
    treatment: str = shared(Roles, "treatment", "A column with two or more arms.")
    treated_value: object = shared(Roles, "treated_value")
    control_value: object = option(
        VALUE, "Which arm the others are compared with, unless they are 0, 1, 2...", default=None
    )
    outcome: str = shared(Roles, "outcome", "A continuous or binary column.")
    positive: object = shared(Roles, "positive")
    missing_outcome: MissingOutcome = shared(Roles, "missing_outcome")
    cluster: str | Literal[False] | None = shared(Roles, "cluster")
    keep: Names = shared(Roles, "keep", "Further columns to store, for subgroups or rules.")
    propensity_model: Cleaned[Estimator | None, Any] = option(
        CLASSIFIER, "A classifier in place of the default.", default=None
    )
    outcome_model: Cleaned[Estimator | None, Any] = option(
        LEARNER, "A model, fitted in each arm, in place of the default.", default=None
    )
    propensity: Names = option(
        COLUMNS,
        "Your own propensity column; with more than two arms, one for each, control first.",
        default=(),
    )
    predictions: Names = option(
        COLUMNS, "Your own predicted outcomes: a column for each arm, control first.", default=()
    )
    overlap: Literal["withhold", "clip", "trim", "error"] = option(
        CHOICE,
        "Where a propensity is below min_propensity: withhold the effects that need such units, "
        "cap the weight, leave the unit out, or stop.",
        default="withhold",
    )
    min_propensity: float = option(
        number(0, 0.5), "The least chance of an arm that counts as overlap.", default=0.01
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.propensity and self.propensity_model is not None:
            raise InputError("Give propensity or propensity_model, not both.")
        if self.predictions and self.outcome_model is not None:
            raise InputError("Give predictions or outcome_model, not both.")
        if self.treated_value is not None and self.control_value is not None:
            raise InputError("Give treated_value or control_value, not both.")
        if not self.covariates and not (self.propensity and self.predictions):
            raise InputError(
                "covariates is required: the pre-treatment columns to adjust for, or 'all'."
            )

    def floors(self, sizes: Sequence[int]) -> list[float]:
        """Each arm's least propensity. An arm is not withheld merely for being rare."""
        if self.overlap != "withhold":
            return [self.min_propensity] * len(sizes)
        return [self.min_propensity * min(1, 4 * size / sum(sizes)) for size in sizes]


class RuleOptions(Options):
    """What shapes a rule, wherever its rewards come from."""

    min_leaf: int = option(whole(1), "The fewest units in a leaf.", default=1)
    cost: Cleaned[float | Sequence[float], Any] = option(
        COST, "The cost of any action but the first, or of each, in the rewards' units.", default=0
    )
    minimize: bool = option(FLAG, "Seek the lowest outcome, not the highest.", default=False)
    bins: Cleaned[int | Bins | None, Any] = option(
        BINS,
        "Split only at this many quantiles; or per column, at quantiles or cut points.",
        default=None,
    )


class PolicyTree(RuleOptions, Learning):
    """Find the tree that assigns actions with the greatest total reward."""

    method = "policy_tree"

    features: Names = option(
        NAMES, "The columns that the rule may use, or 'all' for every other column."
    )
    rewards: Names = option(COLUMNS, "A column for each action, with each row's reward.")
    depth: int = option(whole(1, _DEEPEST_EXACT), "The most levels of splits.", default=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.rewards) < 2:
            raise InputError("rewards must name a column for each action, so at least two.")


class Rule(RuleOptions):
    """Learn whom to treat."""

    method: RuleMethod = option(
        CHOICE,
        "The optimal tree, a pruned classification tree, or the logistic Lasso.",
        default="tree",
        kw_only=False,
    )
    features: OptionalNames = option(
        NAMES, "The columns that the rule may use. Default: the covariates.", default=None
    )
    depth: int | None = option(
        whole(1, 10), "The most levels of splits. Default: 2 for tree, 6 for cart.", default=None
    )
    into: str | None = shared(Settings, "into", "The [schema.]prefix to store the rule under.")
    progress: bool | None = shared(Settings, "progress")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "lasso" and (self.depth or self.bins or self.min_leaf > 1):
            raise InputError("A lasso rule has no splits. Leave out depth, min_leaf and bins.")
        if self.method == "tree" and (self.depth or 0) > _DEEPEST_EXACT:
            raise InputError(
                f"depth must be at most {_DEEPEST_EXACT} for the optimal tree; got {self.depth}. "
                "Use method 'cart' for a deeper one."
            )


class StoredRule(Rule):
    """Learn whom to treat, from stored scores or from the CATEs of a stored match."""

    source: str = option(NAME, "The [schema.]prefix of the scores or the match.")
    db: Any = shared(Settings, "db")
