"""The run that extends a stored match to the table as it is now."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ame_sql.data.units import fingerprint, read_units
from ame_sql.db.values import Record
from ame_sql.design.design import arms_of
from ame_sql.errors import GateError, InputError, listing
from ame_sql.methods.extension import Extension, Stored
from ame_sql.progress import showing_progress
from ame_sql.runner import matching
from ame_sql.runner.life_cycle import UNWATCHED, Watcher, begin, finish, pass_gates
from ame_sql.settings import METHODS, Limits, Settings
from ame_sql.settings.common import split_names
from ame_sql.store.format import read_rounds
from ame_sql.store.record import MatchRun, describe
from ame_sql.store.tables import Finished

log = logging.getLogger("ame_sql.progress")

_METHODS = ("flame", "dame", "exact", "nearest")
# The options that have no say in the groups or the estimate. An extension freezes all the others.
_FREE = (
    *("source", "into", "min_matched_share", "max_smd", "progress"),
    *("encoding", "decimal", "na_values", "sheet"),
    *(option.name for option in Limits.declared()),
)


def settings_of(stored: Finished[Any], source: Any) -> Settings:
    """The stored run's settings, for `source` or else its own."""
    run = _extensible(stored)
    source = stored.frame if source is None else source
    if source is None and run.source_kind == "frame":
        raise InputError("The source was a frame. Give the whole table as it is now, as source.")
    keywords: Record = {}
    for option in METHODS[run.method].declared():
        value = run.settings.get(option.name, option.default)
        keywords[option.name] = (
            float(value) if value == "inf" and not option.kind.accepts(value) else value
        )
    keywords.pop("pe", None)  # perhaps only a model's name, and nothing is ranked again
    keywords |= {"db": stored.target, "into": stored.prefix, "outcome": run.outcome_names or None}
    return METHODS[run.method].of(keywords | {"source": run.source if source is None else source})


def check_method(method: str) -> None:
    if method not in _METHODS:
        raise InputError(
            f"extend serves {', '.join(_METHODS)}, not {method}. Use one of those, or run afresh."
        )


def check_same(stored: Finished[Any], settings: Settings) -> None:
    """Refuse to extend, on a job's behalf, a match that was made with other options."""
    run, asked = _extensible(stored), describe(settings)
    then = {o.name: run.settings.get(o.name, o.default) for o in settings.declared()}
    if settings.outcome and split_names(settings.outcome) == run.outcome_names:
        then["outcome"] = settings.outcome  # a run records a list's first apart from the rest
    elif run.columns.further:
        then["outcome"] = run.outcome_names
    others = [name for name in asked if name not in _FREE and asked[name] != then[name]]
    if run.method != settings.method or others:
        raise InputError(
            f"{stored.prefix} was matched with another "
            f"{listing(others) if run.method == settings.method else 'method'}, which extend "
            "cannot change. Run once without extend, to match afresh."
        )


def extend(
    stored: Finished[MatchRun],
    settings: Settings,
    watcher: Watcher = UNWATCHED,
    *,
    always: bool = False,
) -> Finished[MatchRun]:
    """Unless a new run is `always` wanted, a source that has not changed gives `stored` back."""
    run, storage, target = stored.run, stored.storage, stored.target
    resolved: Record = {"covariates": run.columns.covariates, "id": run.columns.id, "exclude": ()}
    roles = replace(settings, **resolved, cluster=run.spec.cluster or False)
    with showing_progress(settings.progress), begin(roles, target, extends=run) as work:
        db, (source,) = work.db, work.sources
        watcher.check(work)
        storage.check_current(db)
        db.hold(storage.names.values())
        units = read_units(source, roles, run.spec.book)
        digest = fingerprint(db, units)
        log.info("Comparing the source with the stored match")
        extension = Extension.of(db, units, _stored(stored), roles)
        is_same = (digest, source.label) == (run.fingerprint, run.source) and not extension.has_news
        if is_same and not always:
            with suppress(GateError):  # a new run is needed to explain that
                pass_gates(run, stored.summaries, settings)
                return replace(stored, frame=settings.source if source.kind == "frame" else None)

        now = {name: work.header.settings[name] for name in _FREE}
        header = replace(work.header, settings=run.settings | now)
        product = matching.conclude(header, roles, source, extension.matching(), digest)
        storage.check_current(db)
        return finish(work, product, settings, target, watcher)


def _stored(stored: Finished[MatchRun]) -> Stored:
    run = stored.run
    arms, pool = arms_of(run.estimand), run.usable.less(run.holdout)
    return Stored(
        tables=stored.storage.names,
        spec=run.spec,
        rounds=read_rounds(stored.summaries["iterations"]),
        stop=run.stop,
        strata=run.strata,
        score=run.score,
        details=dict(run.details),
        kept=list(run.columns.keep.values()),
        further=list(run.columns.further.values()),
        holdout_cuts=run.columns.holdout_cuts,
        n_rows=run.n_rows,
        n_groups=run.n_groups,
        share=sum(run.matched[arm] for arm in arms) / sum(pool[arm] for arm in arms),
    )


def _extensible(stored: Finished[Any]) -> MatchRun:
    run: MatchRun = stored.run
    check_method(run.method)
    if not stored.prefix:
        problem = "is not stored. Match with into"
    elif run.format_version < 2:
        problem = "was stored by ame_sql 0.2, without its models. Match afresh once"
    elif run.columns.id is None:
        problem = "knows its units by row number. Match afresh, with an id"
    elif run.columns.is_imputed:
        problem = "imputed values. Match afresh, with missing set to 'keep', 'drop' or 'level'"
    elif run.settings.get("distance") == "mahalanobis":
        problem = "used the Mahalanobis distance. Match afresh, on the logit"
    elif run.method == "nearest" and not (run.score or run.settings["score"]):
        problem = "does not store its classifier. Match afresh, with a column of scores as score"
    else:
        return run
    raise InputError(f"This result cannot be extended, since it {problem}.")
