"""What a rule is worth on units that it did not see."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Record, nested
from ame_sql.estimation.intervals import ESTIMATE, estimate
from ame_sql.policy.task import Fitted, Task
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("ame_sql.progress")

_LEVEL = [name for name in ESTIMATE if name != "p_value"]
_GAIN = {"gain" if name == "estimate" else f"gain_{name}": name for name in ESTIMATE}
VALUE_COLUMNS = {"policy": str, **dict.fromkeys([*_LEVEL, *_GAIN], float)}


def value_of(
    db: Database, task: Task, fitted: Fitted, columns: Mapping[str, Column], names: Sequence[str]
) -> list[Record]:
    """The rule, then each action for everyone, with the rule's gain over that."""
    held_out = []
    for fold in range(task.folds):
        log.info("Valuing the rule", extra={"share": fold / task.folds})
        held_out.append(fitted.without(fold))
    found = db.record("policy/value", task=task, held_out=held_out, columns=columns)

    def row(policy: str, level: str, gain: Record) -> Record:
        own = estimate(found, level)
        gains = {column: gain.get(name) for column, name in _GAIN.items()}
        return {"policy": policy, **{name: own[name] for name in _LEVEL}, **gains}

    usual = {"control": "treat none", "treat": "treat all"} if names[1] == "treat" else {}
    return [row("rule", "rule", {})] + [
        row(usual.get(name, f"always {name}"), f"always{at}", estimate(found, f"gain{at}"))
        for at, name in enumerate(names)
    ]


def value_of_held(
    held: pd.DataFrame,
    limits: Limits,
    task: Task,
    fitted: Fitted,
    columns: Mapping[str, Column],
    names: Sequence[str],
) -> list[Record]:
    """The same from the rows of policy/held, whatever has since become of their source."""
    read = {
        name: replace(column, kind="float" if column.is_number or column.is_time else "text")
        for name, column in columns.items()
    }
    with opened(None) as db, db.work(limits):
        db.local().type_objects_by_every_row()
        units = db.sql("db/all", relation=db.local().register(held))
        return value_of(db, replace(task, units=nested(units)), fitted, read, names)
