"""A run from end to end: read, match, analyse, publish."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ame_sql.data.holdout import can_correct, read_holdout, split_holdout
from ame_sql.data.sample import Sample, sample_of
from ame_sql.data.units import Units, fingerprint, numbered, read_units
from ame_sql.db import store
from ame_sql.db.connect import lasting, locate, opened, session_of
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql
from ame_sql.design.balance import balance, check_gates
from ame_sql.design.weighing import Design, weigh
from ame_sql.estimation.effects import effects
from ame_sql.methods.ame.matching import match
from ame_sql.methods.distance.matching import match_by_distance
from ame_sql.methods.given import adopt_groups
from ame_sql.models.correction import Model
from ame_sql.models.impute import impute_units
from ame_sql.progress import showing_progress
from ame_sql.results.result import Result
from ame_sql.settings import Distance, Flame, FromGroups, Settings
from ame_sql.settings.policy import Learning
from ame_sql.sources.inputs import Inputs, open_inputs
from ame_sql.sources.source import Source, kind_of
from ame_sql.store import kinds, record
from ame_sql.store.home import Home

log = logging.getLogger("ame_sql.progress")

_ROWS_TO_CORRECT = 50_000  # per arm, where no holdout serves the model
_ROWS_TO_EXPECT = 5_000  # enough when there is nothing to correct


def run(settings: Settings) -> Result:
    target, into = target_of(settings), settings.into
    with (
        showing_progress(settings.progress),
        opened(target, write=bool(into), keep_open=not into) as db,
        db.work(settings),
    ):
        db.check_runs(settings.method)
        if into:
            prefix = kinds.claim(db, into, kinds.MATCH)
            inputs = open_inputs(
                db, settings, [store.table_of(prefix, t) for t in kinds.MATCH.tables]
            )
            selects, small = _study(db, inputs, settings)
            home = Home(store.publish(db, prefix, selects), small["run"][0]["run_id"], target)
        else:
            db.check_temporary_tables()
            selects, small = _study(db, open_inputs(db, settings), settings)
            tables = {
                name: db.keep_rows(f"result/{name}", select) for name, select in selects.items()
            }
            home = Home(tables, small["run"][0]["run_id"], held=db)
    home.limits = settings
    return Result(home, small, settings.source if kind_of(settings.source) == "frame" else None)


def target_of(settings: Settings | Learning) -> Any:
    """The database of a run. A file or frame goes to $AME_SQL_DB only to be stored there."""
    given = [each for each in (settings.source, settings.other_source()) if each is not None]
    if settings.db is None and (session := session_of(*given)):
        return session
    if settings.into:
        return lasting(settings.db)
    reads_db = any(kind_of(each) in ("table", "query") for each in given)
    target = locate(settings.db, use_environment=reads_db)
    # A DuckDB file that is neither read nor written need not exist.
    return None if isinstance(target, Path) and not reads_db and not target.exists() else target


def _study(
    db: Database, inputs: Inputs, settings: Settings
) -> tuple[dict[str, Sql], dict[str, list[Record]]]:
    """A query for each table of the result, and the rows of the small ones."""
    started = datetime.now(UTC)
    source, other = inputs
    units = read_units(source, settings)
    seal = fingerprint(db, units)
    units, holdout = _hold_out(db, units, other, settings)
    if settings.missing == "impute":
        units = impute_units(db, units, settings.seed)

    if isinstance(settings, Distance):
        units = numbered(db, units)
        matching = match_by_distance(db, units, settings)
    elif isinstance(settings, FromGroups):
        matching = adopt_groups(db, units, other, settings)
    else:
        matching = match(db, units, holdout, settings)

    log.info("Computing effects and balance")
    assert units.columns.id
    model = fit_model(db, units, holdout, matching.loose, settings)
    design = Design(
        units.book,
        units.outcome,
        model,
        units.columns.id.kind,
        matching.overlapping,
        matching.estimands,
    )
    weighing = weigh(db, matching.links, design, matching.key, record.carried(units, matching))
    arms = weighing.parts[0]
    small = {
        "iterations": record.iterations(matching, arms),
        "effects": effects(arms, design, settings.estimand, units.eligible),
        "balance": balance(arms, units.book, settings.estimand),
    }
    check_gates(arms, units.eligible, small["balance"], settings)

    log.info("Writing the result")
    small["run"] = [record.run(settings, source, seal, units, matching, weighing, design, started)]
    return record.selects(db, small, units, matching, weighing, design, settings.estimand), small


def _hold_out(
    db: Database, units: Units, holdout: Source | None, settings: Settings
) -> tuple[Units, Sample | None]:
    if not isinstance(settings, Flame):
        return units, None
    if holdout:
        return units, read_holdout(holdout, units, settings)
    if settings.weights is None:
        return split_holdout(db, units, settings.holdout)
    return units, None


def fit_model(
    db: Database, units: Units, holdout: Sample | None, dropped: frozenset[str], settings: Settings
) -> Model | None:
    if not settings.adjust or not units.outcome:
        return None
    loose = {c.place for c in units.book if c.bins or c.name in dropped}
    if holdout and (units.holdout_cuts or can_correct(holdout, units, loose)):
        return Model.fit(holdout, units.outcome, loose, None)
    sample = sample_of(db, units, _ROWS_TO_CORRECT if loose else _ROWS_TO_EXPECT)
    return Model.fit(sample, units.outcome, loose, units.usable)
