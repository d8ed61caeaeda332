"""A match as rewards: treating a matched unit earns its main group's CATE, and not treating, 0."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ame_sql.data.raw import TWO_ARMS
from ame_sql.data.roles import named
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, nested
from ame_sql.design.weighing import Design
from ame_sql.errors import InputError
from ame_sql.policy.task import Rewards
from ame_sql.settings.policy import FOLDS
from ame_sql.sources.source import places_of
from ame_sql.store.home import Home
from ame_sql.store.origin import read_unchanged, reopen

_MEANING = (
    "Rewards are the matched units' unadjusted CATEs, so values are gains over treating no one, "
    "among those units. A group's units share a fold, and intervals are clustered by group."
)
_REUSED = (
    "This match reuses units across groups, so the folds are not independent: the value may be "
    "optimistic and its interval too narrow. Match without replacement, or use aipw."
)


def cate_rewards(
    home: Home,
    run: Record,
    design: Design,
    given: Any,
    db: Database,
    features: Sequence[str] | None,
) -> Rewards:
    if not design.outcome or design.outcome.classes or not run["n_groups"]:
        raise InputError("A policy needs CATEs: match units on a continuous or binary outcome.")
    settings, columns = json.loads(run["settings"]), json.loads(run["columns"])
    names = features or columns["covariates"]
    for role in ("treatment", "outcome"):
        if places_of(settings[role], names):
            raise InputError(
                f"{settings[role]!r} is the {role}, so it cannot be among the features."
            )

    units = home.tables["units"]
    own = {column.name: column for column in db.columns(units)}
    matched: Name | Sql
    if all(name in columns["keep"] for name in names):
        chosen = [replace(own[columns["keep"][n]], name=columns["read"][n][0]) for n in names]
        matched = nested(db.sql("policy/matched", units=units, source=None, features=chosen))
    else:
        source, roles = reopen(db, run, given)
        chosen = list(dict.fromkeys(named(source, "features", names)))
        rows = read_unchanged(source, replace(roles, keep=[c.name for c in chosen]), run).table
        chosen = [replace(column, ref=Name(f"kept{at}")) for at, column in enumerate(chosen)]
        matched = db.create("policy/matched", units=units, source=rows, features=chosen)
    binned = list(settings.get("bins") or {})
    typed = [name for name in columns.get("categories", []) if not places_of(name, binned)]
    categorical = [*settings["categorical"], *typed]
    return Rewards(
        matched,
        own["unit_id"],
        [Column(c.name, c.kind, Name(f"x{at}")) for at, c in enumerate(chosen)],
        [c.name for c in chosen if places_of(c.name, categorical)],
        [None, own["cate"]],
        (0, 1),
        TWO_ARMS,
        FOLDS,
        settings["seed"],
        own["group_id"],
        [_MEANING, *[_REUSED] * design.overlapping],
    )
