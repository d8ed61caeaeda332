"""The options of doubly robust scores, and of the rules learned from scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ame_sql.errors import InputError
from ame_sql.settings.common import Limits, Roles, Settings
from ame_sql.settings.distance import Distance
from ame_sql.settings.options import (
    BINS,
    FLAG,
    NAME,
    NAMES,
    VALUE,
    Kind,
    Options,
    choice,
    is_number,
    is_whole,
    number,
    option,
    shared,
    whole,
)

RULE_METHODS = ("tree", "cart", "lasso")
FOLDS = 5
_DEEPEST_EXACT = 3


def _costs(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


LEARNER = Kind(
    "a scikit-learn regressor or classifier",
    lambda v: hasattr(v, "fit") and hasattr(v, "predict"),
    metavar="(Python only)",
)
COST = Kind(
    "a number, or a list with a number for each action",
    lambda v: all(is_number(each) and math.isfinite(each) for each in _costs(v)),
    lambda v: float(v) if is_number(v) else [float(each) for each in v],
    lambda text: [float(each) for each in text.split(",")] if "," in text else float(text),
    "NUMBER,...",
)
RULE_BINS = Kind(
    f"a number of quantiles from 2 to 1000, or {BINS.expected}",
    lambda v: BINS.accepts({"all": v} if is_whole(v) else v),
    lambda v: int(v) if is_whole(v) else BINS.clean(v),
    lambda text: int(text) if text.isdigit() else BINS.parse(text),
    "INTEGER|NAME=VALUE,...",
)
COLUMNS = replace(NAMES, clean=lambda v: (v,) if isinstance(v, str) else tuple(v))  # may repeat


@dataclass(frozen=True, kw_only=True)
class Learning(Limits):
    """What `aipw` and `policy_tree` share: a source, and its folds."""

    method: ClassVar[str]

    source: Any = shared(Roles, "source")
    id: str | None = shared(Roles, "id")
    exclude: Sequence[str] = shared(Roles, "exclude", "Columns to leave out of 'all'.")
    categorical: Sequence[str] = shared(Roles, "categorical")
    folds: int = option(whole(2, 20), "The folds of cross-fitting.", default=FOLDS)
    seed: int = shared(Roles, "seed", "Seeds the folds and the models.")
    encoding: str | None = shared(Roles, "encoding")
    decimal: str | None = shared(Roles, "decimal")
    na_values: Sequence[str] | None = shared(Roles, "na_values")
    sheet: str | None = shared(Roles, "sheet")
    db: Any | None = shared(Settings, "db")
    into: str | None = shared(Settings, "into")
    progress: bool | None = shared(Settings, "progress")

    def other_source(self) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class Aipw(Learning):
    """Score every unit doubly robustly, for effects and for policy learning."""

    method = "aipw"

    covariates: Sequence[str] = option(
        NAMES,
        "The pre-treatment columns to adjust for, or 'all' for every other column. Required "
        "unless both propensity and predictions are given.",
        default=(),
    )
    treatment: str = shared(Roles, "treatment", "A column with two or more arms.")
    treated_value: Any | None = shared(Roles, "treated_value")
    control_value: Any | None = option(
        VALUE, "Which arm the others are compared with, unless they are 0, 1, 2...", default=None
    )
    outcome: str = shared(Roles, "outcome", "A continuous or binary column.")
    positive: Any | None = shared(Roles, "positive")
    missing_outcome: str = shared(Roles, "missing_outcome")
    keep: Sequence[str] = shared(Roles, "keep", "Further columns to store, for subgroups or rules.")
    propensity_model: Any | None = shared(
        Distance, "propensity_model", "A classifier in place of the default."
    )
    outcome_model: Any | None = option(
        LEARNER, "A model, fitted in each arm, in place of the default.", default=None
    )
    propensity: Sequence[str] = option(
        COLUMNS,
        "Your own propensity column; with more than two arms, one for each, control first.",
        default=(),
    )
    predictions: Sequence[str] = option(
        COLUMNS, "Your own predicted outcomes: a column for each arm, control first.", default=()
    )
    overlap: str = option(
        choice("clip", "trim", "error"),
        "Where a propensity is below min_propensity: cap the weight, leave the unit out, or stop.",
        default="clip",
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


@dataclass(frozen=True, kw_only=True)
class RuleOptions(Options):
    """What shapes a rule, wherever its rewards come from."""

    min_leaf: int = option(whole(1), "The fewest units in a leaf.", default=1)
    cost: Any = option(
        COST, "The cost of any action but the first, or of each, in the rewards' units.", default=0
    )
    minimize: bool = option(FLAG, "Seek the lowest outcome, not the highest.", default=False)
    bins: Any | None = option(
        RULE_BINS,
        "Split only at this many quantiles; or per column, at quantiles or cut points.",
        default=None,
    )


@dataclass(frozen=True, kw_only=True)
class PolicyTree(RuleOptions, Learning):
    """Find the tree that assigns actions with the greatest total reward."""

    method = "policy_tree"

    features: Sequence[str] = option(
        NAMES, "The columns that the rule may use, or 'all' for every other column."
    )
    rewards: Sequence[str] = option(COLUMNS, "A column for each action, with each row's reward.")
    depth: int = option(whole(1, _DEEPEST_EXACT), "The most levels of splits.", default=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.rewards) < 2:
            raise InputError("rewards must name a column for each action, so at least two.")


@dataclass(frozen=True, kw_only=True)
class Rule(RuleOptions):
    """Learn whom to treat."""

    method: str = option(
        choice(*RULE_METHODS),
        "The optimal tree, a pruned classification tree, or the logistic Lasso.",
        default="tree",
    )
    features: Sequence[str] | None = option(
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


@dataclass(frozen=True, kw_only=True)
class StoredRule(Rule):
    """Learn whom to treat, from stored scores or from the CATEs of a stored match."""

    source: str = option(NAME, "The [schema.]prefix of the scores or the match.")
    db: Any | None = shared(Settings, "db")


LEARNERS: dict[str, type[Learning]] = {kind.method: kind for kind in (Aipw, PolicyTree)}
