"""A dry run: every check that needs no rows, and what the run would do."""

import os
from pathlib import Path
from typing import Any

from ame_sql.data.holdout import holdout_columns
from ame_sql.data.levels import check_binnable, make_bins
from ame_sql.data.roles import Columns, assign_roles, reward_columns, score_columns
from ame_sql.db.values import Record
from ame_sql.errors import InputError, suggestion
from ame_sql.runner.life_cycle import Asked, begin, target_of
from ame_sql.settings import Flame, Settings
from ame_sql.settings.policy import Aipw, PolicyTree
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import Source, places_of
from ame_sql.store.record import Run
from ame_sql.store.tables import Finished


def dry_run(settings: Asked, parent: Finished[Run] | None) -> tuple[Record, Guard]:
    """The plan, and what the run would read."""
    target = parent.target if parent else _existing(settings)
    with begin(settings, target, parent, is_dry=True) as work:
        db, header = work.db, work.header
        db.check_scratch()
        plan = {
            "dry_run": True,
            "method": header.method,
            "engine": db.dialect.name,
            "source": parent.prefix if parent else header.source,
            "source_kind": header.source_kind,
            **_parts(settings, *work.sources),
            "creates": [str(table) for table in work.outputs if not db.find(table)],
            "replaces": [str(table) for table in work.outputs if db.find(table)],
            "settings": header.settings,
        }
    return plan, header.guard or Guard()


def _existing(settings: Asked) -> Any:
    """The run's database. An empty one in memory stands in for a file that the run would make."""
    target = target_of(settings)
    if not settings.into or not isinstance(target, Path) or target.exists():
        return target
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(f"db: {str(target.parent)!r} is not a folder you can write to.")
    return None


def _parts(settings: Asked, source: Source | None = None, other: Source | None = None) -> Record:
    """Which of the source's columns plays which part."""
    if source and isinstance(settings, Settings):
        columns = assign_roles(source, settings)
        _check_columns(source, columns, settings)
        return _roles(columns) | {"holdout": _holdout(other, columns, settings)}
    if source and isinstance(settings, Aipw):
        return _roles(score_columns(source, settings))
    if source and isinstance(settings, PolicyTree):
        rewards = reward_columns(source, settings)
        features = [column.name for column in rewards.features]
        return {
            "id": rewards.id.name,
            "rewards": [c.name for c in rewards.rewards],
            "features": features,
        }
    return {"features": list(getattr(settings, "features", None) or ())}


def _roles(columns: Columns) -> Record:
    return {
        "id": columns.id and columns.id.name,
        "treatment": columns.treatment.name,
        "outcome": columns.outcome and columns.outcome.name,
        "covariates": [column.name for column in columns.covariates],
    }


def _check_columns(source: Source, columns: Columns, settings: Settings) -> None:
    _check_readable(source, columns)
    for column, asked in (columns.bins or {}).items():
        check_binnable(column)
        if not isinstance(asked, int):  # quantiles would read the rows
            make_bins(source.db, source.relation, column, asked)
    names = [column.name for column in columns.covariates]
    for name in getattr(settings, "weights", None) or ():
        if not places_of(name, names):
            raise InputError(f"weights: {name!r} is not a covariate. {suggestion(name, names)}")


def _check_readable(source: Source, columns: Columns) -> None:
    if any(column.ref in source.problems for column in columns.used):
        source.select(columns.used)  # raises what the run would, before it copies a row


def _holdout(source: Source | None, columns: Columns, settings: Settings) -> str | None:
    if not isinstance(settings, Flame):
        return None
    if source:
        names = [column.name for column in columns.covariates]
        _check_readable(source, holdout_columns(source, columns, names, settings))
        return source.label
    if settings.weights is not None:
        return None
    return f"{settings.holdout * 100:g}% of each arm" if settings.holdout else "the default share"
