"""The life cycle of every run: connect, claim the output, open the sources, work, publish."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ame_sql.data.roles import roles_of
from ame_sql.db import store
from ame_sql.db.connect import lasting, locate, opened, session_of
from ame_sql.db.database import Database
from ame_sql.db.values import Name
from ame_sql.errors import InputError
from ame_sql.progress import showing_progress
from ame_sql.runner import learning, matching
from ame_sql.settings import Settings
from ame_sql.settings.policy import Aipw, Learning, PolicyTree, Rule
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import Source, kind_of, open_source
from ame_sql.store.format import LAYOUTS, select_rows, write_run
from ame_sql.store.record import Product, Run, describe
from ame_sql.store.tables import Finished, ResultTables, claim

Asked = Settings | Learning | Rule


@dataclass(frozen=True)
class Work:
    """A run that may go ahead."""

    db: Database
    header: Run
    sources: list[Source]  # the source, then any holdout or table of members
    prefix: Name | None
    outputs: list[Name]


def run(
    settings: Asked,
    parent: Finished[Run] | None = None,
    check: Callable[[Guard], object] | None = None,
) -> Finished[Any]:
    """A rule is learned from the `parent` match or scores; anything else from its own source.
    `check` may refuse the run once its inputs are known, before any long work."""
    target = parent.target if parent else target_of(settings)
    with begin(settings, target, parent) as work:
        if check:
            check(work.header.guard or Guard())
        product = _make(work, settings, parent)
        finished = _publish(work, product, target)
    if finished.tables and not isinstance(settings, Rule):
        finished.tables.limits = settings
        return replace(
            finished, frame=settings.source if work.header.source_kind == "frame" else None
        )
    return finished


@contextmanager
def begin(
    settings: Asked, target: Any, parent: Finished[Run] | None = None, *, is_dry: bool = False
) -> Iterator[Work]:
    """Every check that needs no rows."""
    started, method, into = datetime.now(UTC), REGISTRY[settings.method], settings.into
    is_held = not into and method.kind in ("match", "scores")  # in temporary tables
    with (
        showing_progress(False if is_dry else settings.progress),
        _working(settings, target, parent, keep_open=is_held and not is_dry) as db,
    ):
        check_engine(db, "policy" if parent else method.name, method.engines)
        prefix, outputs = None, []
        if into:
            prefix = claim(db, into, LAYOUTS[method.kind])
            outputs = [store.table_of(prefix, table) for table in LAYOUTS[method.kind].tables]
        elif is_held:
            db.check_temporary_tables()
        sources, guard = ([], guard_of(parent)) if parent else _open_sources(db, settings)
        for output in outputs:
            guard.check_table(db, output)
        header = Run(
            method=method.name,
            settings=describe(settings),
            source=parent.run.source if parent else sources[0].label,
            source_kind=parent.run.source_kind if parent else sources[0].kind,
            guard=guard,
            started_at=started,
        )
        yield Work(db, header, sources, prefix, outputs)


def target_of(settings: Asked) -> Any:
    """The database of a run. A file or frame goes to $AME_SQL_DB only to be stored there."""
    assert not isinstance(settings, Rule)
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
    run = finished.run
    others = [run.settings.get("holdout"), run.settings.get("members")]
    guard = Guard.of_files(finished.frame)
    if run.guard:
        return guard | run.guard
    for given in [run.source] * (run.source_kind != "frame") + others:
        if isinstance(given, str) and not given.startswith("<"):  # a frame is stored as <its type>
            guard |= Guard.of_stored(given, finished.target)
    return guard


def _given(settings: Settings | Learning) -> list[Any]:
    return [each for each in (settings.source, settings.other_source()) if each is not None]


def _working(
    settings: Asked, target: Any, parent: Finished[Run] | None, *, keep_open: bool
) -> AbstractContextManager[Database]:
    @contextmanager
    def connected() -> Iterator[Database]:
        assert not isinstance(settings, Rule)
        with (
            opened(target, write=bool(settings.into), keep_open=keep_open) as db,
            db.work(settings),
        ):
            yield db

    if parent and settings.into and parent.home.held:
        raise InputError(
            "A rule is stored beside what it is learned from. Store that with into too."
        )
    return parent.home.open(write=bool(settings.into)) if parent else connected()


def _open_sources(db: Database, settings: Asked) -> tuple[list[Source], Guard]:
    assert not isinstance(settings, Rule)
    sources, guard = [], Guard()
    for given in _given(settings):
        sources.append(open_source(db, given, roles_of(settings)))
        guard |= Guard.of(sources[-1], given)
    return sources, guard


def _make(work: Work, settings: Asked, parent: Finished[Run] | None) -> Product:
    match settings:
        case Settings():
            return matching.study(work.header, settings, *work.sources)
        case Aipw():
            return learning.scores(work.header, settings, *work.sources)
        case PolicyTree():
            return learning.rule_from_rewards(work.header, settings, *work.sources)
    assert parent
    assert isinstance(settings, Rule)
    return learning.rule_from_result(work.header, settings, work.db, parent)


def _publish(work: Work, product: Product, target: Any) -> Finished[Run]:
    db, (run, summaries, selects) = work.db, product
    if work.prefix:
        summaries = dict(summaries)  # makes any that were deferred
    now = datetime.now(UTC)
    run = replace(run, finished_at=now, seconds=(now - run.started_at).total_seconds())
    if not work.prefix and not selects:
        return Finished(run, summaries, None, target)
    layout, rows = LAYOUTS[run.kind], {**summaries, "run": [write_run(run)]}
    selects = {**selects, **{n: select_rows(db, layout.columns[n], rows[n]) for n in rows}}
    if work.prefix:
        tables = ResultTables(store.publish(db, work.prefix, selects), run.run_id, target)
    else:
        names = {name: db.keep_rows(f"result/{name}", select) for name, select in selects.items()}
        tables = ResultTables(names, run.run_id, held=db)
    return Finished(run, summaries, tables, target)
