"""Learn a rule from all the units, and value it on units that it did not see."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.errors import InputError, listing
from ame_sql.policy.features import Feature, describe, with_bins
from ame_sql.policy.moments import ESTIMATE, estimate
from ame_sql.policy.optimal import optimal_trees
from ame_sql.policy.rules import to_plain
from ame_sql.policy.task import Fitted, Rewards, Task, aliased, make_task
from ame_sql.settings.policy import RuleOptions

log = logging.getLogger("ame_sql.progress")

_LEVEL = [name for name in ESTIMATE if name != "p_value"]
_GAIN = {"gain" if name == "estimate" else f"gain_{name}": name for name in ESTIMATE}
VALUE_COLUMNS = {"policy": str, **dict.fromkeys([*_LEVEL, *_GAIN], float)}
_DEPTHS = {"tree": 2, "cart": 6, "lasso": 0}


@dataclass(frozen=True)
class Learned:
    details: Record
    value: Sequence[Record]
    notes: Sequence[str]


def learn(
    db: Database, rewards: Rewards, options: RuleOptions, method: str, depth: int | None
) -> Learned:
    if method != "tree" and len(rewards.actions) > 2:
        raise InputError(f"The method {method!r} chooses between two actions. Use 'tree'.")
    task, columns = make_task(db, rewards, options), aliased(rewards.features)
    features = describe(db, task.units, list(columns.values()), rewards.categorical)
    features = with_bins(db, task.units, features, options.bins)
    fitted = _fit(db, task, features, method, depth or _DEPTHS[method])

    log.info("Valuing the rule")
    rule, *held_out = fitted.rules
    found = db.record("policy/value", task=task, rule=rule, held_out=held_out, columns=columns)
    details = {
        "rule": to_plain(rule),
        "reward": found["reward"],
        "n_units": task.n_units,
        "folds": task.folds,
        "actions": list(rewards.actions),
        "names": list(rewards.names),
        "assigned": [found[f"given{action}"] for action in range(len(task.actions))],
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
    return Learned(details, _value(found, rewards.names), notes)


def _fit(db: Database, task: Task, features: Sequence[Feature], method: str, depth: int) -> Fitted:
    if method == "tree":
        if not find_spec("numba"):
            raise InputError(
                'Optimal trees need an extra: in the checkout, pip install ".[policy]"'
            )
        return optimal_trees(db, task, features, depth)
    from ame_sql.policy.classifiers import lasso_rules, pruned_trees

    if method == "cart":
        return pruned_trees(db, task, features, depth)
    return lasso_rules(db, task, features)


def _value(found: Record, names: Sequence[str]) -> list[Record]:
    """The rule, then each action for everyone, with the rule's gain over that."""

    def row(policy: str, level: str, gain: Record) -> Record:
        own = estimate(found, level)
        gains = {column: gain.get(name) for column, name in _GAIN.items()}
        return {"policy": policy, **{name: own[name] for name in _LEVEL}, **gains}

    usual = {"control": "treat none", "treat": "treat all"} if names[1] == "treat" else {}
    return [row("rule", "rule", {})] + [
        row(usual.get(name, f"always {name}"), f"always{at}", estimate(found, f"gain{at}"))
        for at, name in enumerate(names)
    ]
