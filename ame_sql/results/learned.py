"""Learns a rule from a result, and writes any learned rule down as a `Policy`."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from ame_sql.db import store
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record
from ame_sql.errors import InputError
from ame_sql.policy.learn import Learned, learn
from ame_sql.policy.task import Rewards
from ame_sql.progress import showing_progress
from ame_sql.results.policy import Policy
from ame_sql.results.stored import Deferred, run_record, selects_of
from ame_sql.settings.policy import Rule
from ame_sql.store import kinds
from ame_sql.store.home import Home


def learn_policy(
    home: Home,
    parent: Record,
    rewards_of: Callable[[Database, Sequence[str] | None], Rewards],
    keywords: Record,
) -> Policy:
    """A rule from the scores or the match at `home`, whose run is `parent`."""
    options, started = Rule.of(keywords), datetime.now(UTC)
    if options.into and home.held:
        raise InputError(
            "A rule is stored beside what it is learned from. Store that with into too."
        )
    features = None if tuple(options.features or ()) == ("all",) else options.features
    if features is not None and not features:
        raise InputError("features names no column. Name some, or leave it out for the covariates.")
    with showing_progress(options.progress), home.open(write=bool(options.into)) as db:
        db.check_runs("policy")
        prefix = kinds.claim(db, options.into, kinds.POLICY) if options.into else None
        learned = learn(
            db, rewards_of(db, features), options, options.method, options.depth, home.limits
        )
        learned.details.update(learned_from=parent["run_id"], id=_id_of(parent))
        source = (parent["source"], parent["source_kind"])
        return deliver(
            db,
            prefix,
            home.target,
            learned,
            options.method,
            vars(options),
            source,
            started,
            options.progress,
        )


def _id_of(run: Record) -> str | None:
    """The name of the id column of a match or of scores."""
    name: str | None = json.loads(run.get("columns") or run["details"])["id"]
    return name


def deliver(
    db: Database,
    prefix: Name | None,
    target: Any,
    learned: Learned,
    method: str,
    settings: Record,
    source: tuple[str, str],
    started: datetime,
    progress: bool | None,
) -> Policy:
    """Write a learned rule down, and store it if there is a prefix."""

    def value() -> Sequence[Record]:
        with showing_progress(progress):
            return learned.value()

    rows = learned.value() if prefix else None
    run = run_record(method, settings, source, learned.details, learned.notes, started)
    small, home = Deferred(value=rows or value, run=[run]), None
    if prefix:
        home = Home(store.publish(db, prefix, selects_of(db, small)), run["run_id"], target)
    return Policy(small, home, target)
