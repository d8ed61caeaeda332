"""A dry run: every check of the source and the privileges, and what the run would do."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ame_sql.data.holdout import holdout_columns
from ame_sql.data.preflight import check_readable, checked_raw_units, checked_units
from ame_sql.data.roles import Columns, reward_columns
from ame_sql.db.values import Record
from ame_sql.errors import InputError, suggestion
from ame_sql.panel.reading import panel_columns
from ame_sql.progress import showing_progress
from ame_sql.runner.learning import Parent
from ame_sql.runner.life_cycle import FromSource, Work, begin, begin_rule, target_of
from ame_sql.settings import Flame, Settings
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Aipw, Rule
from ame_sql.sources.source import Source, ordinals_of

Files = Callable[[Work], Record]  # checks and lists the files that the run would write


def dry_run(settings: FromSource, files: Files) -> Record:
    with showing_progress(False), begin(settings, _existing(settings), is_dry=True) as work:
        return _plan(work, work.header.source, _parts(settings, *work.sources)) | files(work)


def dry_run_rule(rule: Rule, parent: Parent, files: Files) -> Record:
    with showing_progress(False), begin_rule(rule, parent) as work:
        return _plan(work, parent.prefix, {"features": list(rule.features or ())}) | files(work)


def _plan(work: Work, source: str | None, parts: Record) -> Record:
    db, header = work.db, work.header
    db.check_scratch()
    return {
        "dry_run": True,
        "method": header.method,
        "engine": db.dialect.name,
        "source": source,
        "source_kind": header.source_kind,
        **parts,
        "creates": [str(table) for table in work.outputs if not db.find(table)],
        "replaces": [str(table) for table in work.outputs if db.find(table)],
        "settings": header.settings,
    }


def _existing(settings: FromSource) -> Any:
    """The run's database. An empty one in memory stands in for a file that the run would make."""
    target = target_of(settings)
    if not settings.into or not isinstance(target, Path) or target.exists():
        return target
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(f"db: {str(target.parent)!r} is not a folder you can write to.")
    return None


def _parts(settings: FromSource, source: Source, other: Source | None = None) -> Record:
    """Which of the source's columns plays which part."""
    if isinstance(settings, Settings):
        units = checked_units(source, settings)
        _check_weights(units.columns, settings)
        found = {"holdout": _holdout(other, units.columns, settings), "notes": units.notes}
        return _roles(units.columns) | found
    if isinstance(settings, EventStudy):
        study = panel_columns(settings, source, other)
        named = {"outcome": study.outcomes, "covariates": study.covariates}
        return {"id": study.id.name} | {role: [c.name for c in named[role]] for role in named}
    if isinstance(settings, Aipw):
        raw = checked_raw_units(source, settings)
        return _roles(raw.columns) | {"notes": raw.notes}
    rewards = reward_columns(source, settings)
    return {
        "id": rewards.id.name,
        "rewards": [column.name for column in rewards.rewards],
        "features": [column.name for column in rewards.features],
    }


def _roles(columns: Columns) -> Record:
    return {
        "id": columns.id and columns.id.name,
        "treatment": columns.treatment.name,
        "outcome": columns.outcome and columns.outcome.name,
        "covariates": [column.name for column in columns.covariates],
    }


def _check_weights(columns: Columns, settings: Settings) -> None:
    names = [column.name for column in columns.covariates]
    for name in getattr(settings, "weights", None) or ():
        if not ordinals_of(name, names):
            raise InputError(f"weights: {name!r} is not a covariate. {suggestion(name, names)}")


def _holdout(source: Source | None, columns: Columns, settings: Settings) -> str | None:
    if not isinstance(settings, Flame):
        return None
    if source:
        names = [column.name for column in columns.covariates]
        check_readable(source, holdout_columns(source, columns, names, settings))
        return source.label
    if settings.weights is not None:
        return None
    return f"{settings.holdout * 100:g}% of each arm" if settings.holdout else "the default share"
