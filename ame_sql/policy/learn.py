"""Learn a rule from all the units, and value it on units that it did not see."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ame_sql.data.raw import RawColumn, describe, with_bins
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.errors import InputError, listing, require
from ame_sql.policy.optimal import optimal_trees
from ame_sql.policy.rules import to_plain
from ame_sql.policy.task import NO_FOLD, Fitted, Rewards, Task, aliased, make_task
from ame_sql.policy.value import value_of, value_of_held
from ame_sql.settings import Limits
from ame_sql.settings.policy import RuleOptions

log = logging.getLogger("ame_sql.progress")

_FEW_NUMBERS = 1_000_000  # one copy of so few is quicker than a statement for each feature
_MOST_HELD = 10_000_000  # numbers that a rule keeps, to be valued only if it is asked
_DEPTHS = {"tree": 2, "cart": 6, "lasso": 0}


@dataclass(frozen=True)
class Learned:
    details: Record
    value: Callable[[], Sequence[Record]]  # needs no connection
    notes: Sequence[str]


def learn(
    db: Database,
    rewards: Rewards,
    options: RuleOptions,
    method: str,
    depth: int | None,
    limits: Limits | None,
) -> Learned:
    if method != "tree" and len(rewards.actions) > 2:
        raise InputError(f"The method {method!r} chooses between two actions. Use 'tree'.")
    limits = limits or Limits()
    task, columns = make_task(db, rewards, options, limits.threads), aliased(rewards.features)
    numbers = task.n_units * (len(columns) + len(task.actions))
    hold = partial(db.frame, "policy/held", task=task, columns=list(columns.values()))
    held = hold() if numbers <= _FEW_NUMBERS else None
    features = describe(db, task.units, list(columns.values()), rewards.categorical, held)
    features = with_bins(db, task.units, features, options.bins)
    fitted = _fit(db, task, features, method, depth or _DEPTHS[method])

    log.info("Finding the rule")
    rule = fitted.without(NO_FOLD)
    earned = db.records("policy/earned", task=task, rule=rule, columns=columns)
    assigned = {row["given"]: row["n_units"] for row in earned}
    details = {
        "rule": to_plain(rule),
        "reward": math.fsum(row["reward"] for row in earned),
        "n_units": task.n_units,
        "folds": task.folds,
        "actions": list(rewards.actions),
        "names": list(rewards.names),
        "assigned": [assigned.get(action, 0) for action in range(len(task.actions))],
        "features": {column.name: column.kind for column in rewards.features},
        "binned": list(fitted.binned),
    }
    notes = [*rewards.notes, *fitted.notes]
    if fitted.binned:
        asked = {feature.name for feature in features if feature.bins}
        why = "" if asked == {*fitted.binned} else ", since the table is too large to search whole"
        notes.append(
            f"Binned {listing(fitted.binned, 10)}{why}: the rule splits only at the bins' edges."
        )
    if held is None and (fitted.is_quick or numbers > _MOST_HELD):
        value = value_of(db, task, fitted, columns, rewards.names)
        return Learned(details, lambda: value, notes)
    held = hold() if held is None else held
    later = partial(value_of_held, held, limits, task, fitted, columns, rewards.names)
    return Learned(details, later, notes)


def _fit(
    db: Database, task: Task, features: Sequence[RawColumn], method: str, depth: int
) -> Fitted:
    if method == "tree":
        require("policy", "An optimal tree", "numba")
        return optimal_trees(db, task, features, depth)
    from ame_sql.policy.classifiers import lasso_rules, pruned_trees

    if method == "cart":
        return pruned_trees(db, task, features, depth)
    return lasso_rules(db, task, features)
