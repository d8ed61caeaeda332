"""Scores and optimal trees from end to end: read, learn, publish."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ame_sql.data.roles import roles_of
from ame_sql.db import store
from ame_sql.db.connect import opened
from ame_sql.db.values import Name
from ame_sql.estimation.aipw import effects, score
from ame_sql.policy.learn import learn
from ame_sql.policy.task import read_rewards
from ame_sql.progress import showing_progress
from ame_sql.results.learned import deliver
from ame_sql.results.policy import Policy
from ame_sql.results.scores import Scores
from ame_sql.results.stored import run_record, selects_of
from ame_sql.runner.study import target_of
from ame_sql.settings.policy import Aipw, Learning, PolicyTree
from ame_sql.sources.inputs import open_inputs
from ame_sql.sources.source import ROW_NUMBER, Source
from ame_sql.store import kinds, record
from ame_sql.store.home import Home


def aipw(settings: Aipw) -> Scores:
    started, target = datetime.now(UTC), target_of(settings)
    with _reading(settings, target, kinds.SCORES) as (source, prefix):
        db = source.db
        if not prefix:
            db.check_temporary_tables()
        scored = score(source, settings)
        rows = effects(db, scored.table, scored.details["arms"], None)
        described, origin = record.describe(settings), (source.label, source.kind)
        run = run_record(settings.method, described, origin, scored.details, scored.notes, started)
        small = {"effects": rows, "run": [run]}
        selects = {"scores": db.sql("db/all", relation=scored.table), **selects_of(db, small)}
        if prefix:
            home = Home(store.publish(db, prefix, selects), run["run_id"], target)
        else:
            tables = {name: db.keep(f"result/{name}", select) for name, select in selects.items()}
            home = Home(tables, run["run_id"], target, held=db)
    home.limits = settings
    return Scores(small, home)


def policy_tree(settings: PolicyTree) -> Policy:
    started, target = datetime.now(UTC), target_of(settings)
    with _reading(settings, target, kinds.POLICY) as (source, prefix), source.db.atomic():
        rewards = read_rewards(source, settings)
        learned = learn(source.db, rewards, settings, "tree", settings.depth, settings)
        learned.details["id"] = None if rewards.id == ROW_NUMBER else rewards.id.name
        described, origin = record.describe(settings), (source.label, source.kind)
        return deliver(
            source.db,
            prefix,
            target,
            learned,
            settings.method,
            described,
            origin,
            started,
            settings.progress,
        )


@contextmanager
def _reading(
    settings: Learning, target: Any, kind: kinds.StoredKind
) -> Iterator[tuple[Source, Name | None]]:
    """The source, and the prefix to store under. Scores without one keep their connection."""
    into = settings.into
    with (
        showing_progress(settings.progress),
        opened(target, write=bool(into), keep_open=kind == kinds.SCORES and not into) as db,
        db.work(settings),
    ):
        db.check_runs(settings.method)
        prefix = kinds.claim(db, into, kind) if into else None
        outputs = [store.table_of(prefix, table) for table in kind.tables] if prefix else []
        yield open_inputs(db, roles_of(settings), outputs).source, prefix
