"""The life cycle of every run: connect, claim the output, open the sources, work, publish."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from ame_sql.data.roles import roles_of
from ame_sql.db import store
from ame_sql.db.connect import lasting, locally, locate, opened, session_of
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Sql
from ame_sql.design.balance import check_gates
from ame_sql.errors import GateError, InputError
from ame_sql.progress import showing_progress
from ame_sql.runner import learning, matching, panel
from ame_sql.runner.learning import Parent
from ame_sql.settings import Settings
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Aipw, PolicyTree, Rule
from ame_sql.settings.registry import REGISTRY, method_of
from ame_sql.sources.frequency import expanded
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import Source, SourceKind, kind_of, open_source
from ame_sql.store.format import LAYOUTS, select_rows, write_run
from ame_sql.store.record import MatchRun, Product, Run, Summaries, describe
from ame_sql.store.tables import DraftTables, Finished, ResultTables, claim, is_rerun

FromSource = Settings | Aipw | PolicyTree | EventStudy

_STUDIES: dict[str, Callable[..., Product]] = {
    "match": matching.study,
    "scores": learning.scores,
    "policy": learning.rule_from_rewards,
    "event_study": panel.study,
}


@dataclass(frozen=True)
class Work:
    """A run that has passed every check that needs no rows."""

    db: Database
    header: Run
    guard: Guard
    prefix: Name | None
    sources: Sequence[Source] = ()  # the source, then any holdout or table of members

    @property
    def outputs(self) -> list[Name]:
        if not self.prefix:
            return []
        return [store.table_of(self.prefix, table) for table in LAYOUTS[self.header.kind].tables]


Maker = Callable[[], Finished[Any]]


class Watcher:
    """What a caller adds to the life cycle; here, nothing. `draft` gives the unpublished result."""

    def check(self, work: Work) -> object:
        """May refuse a run once its inputs are known, before any long work."""

    def explain(self, draft: Maker, failure: GateError) -> None:
        """Called before a failed gate ends the run."""

    def publish(self, work: Work, draft: Maker, publish: Maker) -> Finished[Any]:
        return publish()


UNWATCHED = Watcher()


def run(settings: FromSource, watcher: Watcher = UNWATCHED) -> Finished[Any]:
    """Make a match, scores or a policy from a source."""
    target = target_of(settings)
    with showing_progress(settings.progress), begin(settings, target) as work:
        watcher.check(work)
        product = _STUDIES[work.header.kind](work.header, settings, *work.sources)
        return finish(work, product, settings, target, watcher)


def run_rule(rule: Rule, parent: Parent, watcher: Watcher = UNWATCHED) -> Finished[Any]:
    """Learn a rule from a finished match or scores."""
    with showing_progress(rule.progress), begin_rule(rule, parent) as work:
        watcher.check(work)
        product = learning.rule_from_result(work.header, rule, work.db, parent)
        return _publish(work, product, parent.target)


def finish(
    work: Work, product: Product, settings: FromSource, target: Any, watcher: Watcher
) -> Finished[Any]:
    """Check the gates, and publish."""
    frame = settings.source if work.header.source_kind == "frame" else None

    def draft(*notes: str) -> Finished[Any]:
        run = _timed(replace(product.run, notes=[*notes, *product.run.notes]))
        selects = _selects(work.db, product._replace(run=run))
        names = {name: work.db.create("db/copy", select=rows) for name, rows in selects.items()}
        tables = DraftTables(names, run.run_id, held=work.db)
        return Finished(run, product.summaries, tables, target, frame)

    if isinstance(settings, Settings):
        try:
            pass_gates(product.run, product.summaries, settings)
        except GateError as failure:
            watcher.explain(partial(draft, str(failure)), failure)
            raise
    finished = watcher.publish(work, draft, partial(_publish, work, product, target))
    if not finished.tables:
        return finished
    finished.tables.limits = settings
    return replace(finished, frame=frame)


def pass_gates(run: Run, summaries: Summaries, settings: Settings) -> None:
    assert isinstance(run, MatchRun)
    balance = [*summaries["balance"], *run.hidden_imbalance]
    check_gates(run.matched, run.eligible, balance, run.withheld, settings)


@contextmanager
def begin(
    settings: FromSource, target: Any, *, is_dry: bool = False, extends: Run | None = None
) -> Iterator[Work]:
    """A run that `extends` another reads no separate holdout, but still guards it."""
    started, method, into = datetime.now(UTC), method_of(settings), settings.into
    is_held = not into and method.kind in ("match", "scores", "event_study")  # in temporary tables
    with (
        opened(target, write=bool(into), keep_open=is_held and not is_dry) as db,
        db.work(settings),
    ):
        for each in (method, REGISTRY[settings.method]):
            check_engine(db, each.name, each.engines)
        prefix = claim(db, into, LAYOUTS[method.kind]) if into else None
        if is_held:
            db.check_temporary_tables()
        sources, guard = list[Source](), Guard()
        if extends and extends.guard and settings.other_source() is not None:
            guard = extends.guard
        roles = settings.file_roles() if isinstance(settings, EventStudy) else roles_of(settings)
        for given in _given(settings)[: 1 if extends else None]:
            source = open_source(db, given, roles)
            guard |= Guard.of(source, given)
            is_counted = not sources or source.find(roles.frequency or "")  # a holdout need not be
            sources.append(expanded(source, roles) if is_counted else source)
        header = _header(settings, sources[0].label, sources[0].kind, guard, started)
        yield _guarded(Work(db, header, guard, prefix, sources))


@contextmanager
def begin_rule(rule: Rule, parent: Parent) -> Iterator[Work]:
    if rule.into and parent.storage.held:
        raise InputError(
            "A rule is stored beside what it is learned from. Store that with into too."
        )
    guard = guard_of(parent)
    header = _header(rule, parent.run.source, parent.run.source_kind, guard, datetime.now(UTC))
    with parent.storage.open(write=bool(rule.into)) as db:
        check_engine(db, "policy", REGISTRY[rule.method].engines)
        prefix = claim(db, rule.into, LAYOUTS["policy"]) if rule.into else None
        yield _guarded(Work(db, header, guard, prefix))


def target_of(settings: FromSource) -> Any:
    return locally(_database(settings)) if settings.compute == "local" else _database(settings)


def _database(settings: FromSource) -> Any:
    """The database of a run. A file or frame goes to $AME_SQL_DB only to be stored there."""
    given = _given(settings)
    if settings.db is None and (session := session_of(*given)):
        return session
    if settings.into:
        return lasting(settings.db)
    reads_db = any(kind_of(each) in ("table", "query") for each in given)
    target = locate(settings.db, use_environment=reads_db)
    # A DuckDB file that is neither read nor written need not exist.
    return None if isinstance(target, Path) and not reads_db and not target.exists() else target


def check_engine(db: Database, method: str, engines: Sequence[str]) -> None:
    if (engine := db.dialect.name) not in engines:
        others = ", ".join(name for name, each in REGISTRY.items() if engine in each.engines)
        raise InputError(
            f"{method} does not run on {engine.title()}, which has {others}. Save the rows "
            "that it needs as Parquet, and run it on those files without db."
        )


def guard_of(finished: Finished[Run]) -> Guard:
    """What a finished run read, with any source that stands in for it now."""
    run, names = finished.run, [finished.frame]
    if not run.guard:  # format 1
        names += (run.settings.get(option) for option in ("holdout", "members"))
        names += [run.source] * (run.source_kind != "frame")
    guard = run.guard or Guard()
    for name in names:
        # A frame is stored as <its type>.
        if isinstance(name, str | os.PathLike) and not os.fspath(name).startswith("<"):
            guard |= Guard.of_name(name, finished.target)
    return guard


def _given(settings: FromSource) -> list[Any]:
    return [each for each in (settings.source, settings.other_source()) if each is not None]


def _header(
    settings: FromSource | Rule,
    source: str,
    kind: SourceKind,
    guard: Guard,
    started: datetime,
) -> Run:
    return Run(
        method=method_of(settings).name,
        settings=describe(settings),
        source=source,
        source_kind=kind,
        guard=guard,
        started_at=started,
    )


def _guarded(work: Work) -> Work:
    """Refuse work whose tables would replace its own inputs."""
    guard = work.guard
    if work.prefix and not guard.knows_tables and is_rerun(work.db, work.prefix, work.header):
        guard = replace(guard, knows_tables=True)
    guard.check_table(work.db, *work.outputs)
    return work


def _timed(run: Run) -> Run:
    now = datetime.now(UTC)
    return replace(run, finished_at=now, seconds=(now - run.started_at).total_seconds())


def _selects(db: Database, product: Product) -> dict[str, Sql]:
    """A query for each table of a result."""
    layout, rows = LAYOUTS[product.run.kind], {**product.summaries, "run": [write_run(product.run)]}
    return {**product.selects, **{n: select_rows(db, layout.columns[n], rows[n]) for n in rows}}


def _publish(work: Work, product: Product, target: Any) -> Finished[Run]:
    db, (run, summaries, selects) = work.db, product
    if work.prefix:
        summaries = dict(summaries)  # makes any that were deferred
    run = _timed(run)
    if not work.prefix and not selects:
        return Finished(run, summaries, None, target)
    selects = _selects(db, Product(run, summaries, selects))
    if work.prefix:
        tables = ResultTables(store.publish(db, work.prefix, selects), run.run_id, target)
    else:
        names = {name: db.keep_rows(f"result/{name}", select) for name, select in selects.items()}
        tables = ResultTables(names, run.run_id, held=db)
    return Finished(run, summaries, tables, target)
