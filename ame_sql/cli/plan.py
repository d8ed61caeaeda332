"""A dry run: every check that needs no rows, and what the run would do."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ame_sql import api
from ame_sql.cli.job import Job
from ame_sql.cli.output import announce, deliver
from ame_sql.data.bins import check_binnable, make_bins
from ame_sql.data.holdout import holdout_columns
from ame_sql.data.roles import Columns, assign_roles, reward_columns, roles_of, score_columns
from ame_sql.db import store
from ame_sql.db.connect import lasting, opened
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record
from ame_sql.errors import InputError, redact, suggestion
from ame_sql.results.visuals import check_report
from ame_sql.runner import learning, study
from ame_sql.settings import Flame, Limits, Settings
from ame_sql.settings.policy import Aipw, Learning, PolicyTree, Rule, StoredRule
from ame_sql.sources.inputs import open_inputs
from ame_sql.sources.source import Source, places_of
from ame_sql.store import kinds, record
from ame_sql.store.export import check_folder

_GATES = ("min_matched_share", "max_smd")


def check_out(job: Job) -> list[Path]:
    """The files that a job will export, if it can write them and its report."""
    settings, extras = job.settings, job.extras
    inputs = [settings.source]
    if isinstance(settings, Settings):
        inputs.append(settings.other_source())
    if extras.report:
        check_report(extras.report, inputs)
    if not extras.out:
        return []
    return list(check_folder(extras.out, extras.format, inputs, _kind(settings).exported).values())


def make_plan(job: Job) -> Record:
    settings, files, kind = job.settings, check_out(job), _kind(job.settings)
    if isinstance(settings, StoredRule):
        _ = api.load(settings.source, settings.db).policy  # it is there, and can give a rule
        target, limits = lasting(settings.db), None
    else:
        target, limits = _existing(settings), settings
    with opened(target, write=bool(settings.into)) as db, db.work(limits):
        db.check_runs(settings.method)
        tables = []
        if settings.into:
            prefix = kinds.claim(db, settings.into, kind)
            tables = [store.table_of(prefix, table) for table in kind.tables]
        elif kind != kinds.POLICY:
            db.check_temporary_tables()
        db.check_scratch()
        return {
            "dry_run": True,
            "method": settings.method,
            "engine": db.dialect.name,
            **_reading(db, settings, tables),
            "creates": [str(table) for table in tables if not db.find(table)],
            "replaces": [str(table) for table in tables if db.find(table)],
            "files": list(map(str, files)),
            "report": job.extras.report and str(check_report(job.extras.report)),
            "settings": record.describe(settings),
        }


def plan_lines(plan: Record) -> Iterator[str]:
    def chosen(names: Any) -> list[str]:
        return [f"{name} = {settings[name]}" for name in names if settings.get(name) is not None]

    settings = plan["settings"]
    roles = ("id", "treatment", "outcome", "covariates", "holdout", "features", "rewards")
    shown = ("method", "engine", "source", *roles, "creates", "replaces", "report")
    rows = {name: plan.get(name) for name in shown}
    rows["files"] = plan["files"] and str(Path(plan["files"][0]).with_stem("*"))
    rows |= {"gates": chosen(_GATES), "limits": chosen(o.name for o in Limits.declared())}
    yield "Dry run: the columns and privileges are in order, and nothing was changed."
    for name, value in rows.items():
        if value:
            yield f"  {name:<11}{', '.join(value) if isinstance(value, list) else value}"


def _kind(settings: object) -> kinds.StoredKind:
    if isinstance(settings, Settings):
        return kinds.MATCH
    return kinds.SCORES if isinstance(settings, Aipw) else kinds.POLICY


def _existing(settings: Settings | Learning) -> Any:
    """The run's database. An empty one in memory stands in for a file that the run would make."""
    target = study.target_of(settings)
    if not settings.into or not isinstance(target, Path) or target.exists():
        return target
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(f"db: {str(target.parent)!r} is not a folder you can write to.")
    return None


def _reading(
    db: Database, settings: Settings | Aipw | PolicyTree | StoredRule, outputs: Sequence[Name]
) -> Record:
    """The source, and which of its columns plays which part."""
    if isinstance(settings, StoredRule):
        return {"source": settings.source, "features": list(settings.features or ())}
    if isinstance(settings, Settings):
        source, other = open_inputs(db, settings, outputs)
        columns = assign_roles(source, settings)
        _check_columns(source, columns, settings)
        parts = _roles(columns) | {"holdout": _holdout(other, columns, settings)}
    elif isinstance(settings, Aipw):
        source = open_inputs(db, roles_of(settings), outputs).source
        parts = _roles(score_columns(source, settings))
    else:
        source = open_inputs(db, roles_of(settings), outputs).source
        rewards = reward_columns(source, settings)
        parts = {"id": rewards.id.name, "rewards": [c.name for c in rewards.rewards]}
        parts["features"] = [column.name for column in rewards.features]
    return {"source": redact(source.label), "source_kind": source.kind, **parts}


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
        return redact(source.label)
    if settings.weights is not None:
        return None
    return f"{settings.holdout * 100:g}% of each arm" if settings.holdout else "the default share"


def perform(job: Job, dry_run: bool, as_json: bool) -> None:
    if dry_run:
        plan = make_plan(job)
        announce(plan, "\n".join(plan_lines(plan)), as_json)
    else:
        check_out(job)
        with _result(job.settings) as result:
            deliver(result, job.extras, as_json)


def _result(settings: Settings | Aipw | PolicyTree | StoredRule) -> Any:
    match settings:
        case Aipw():
            return learning.aipw(settings)
        case PolicyTree():
            return learning.policy_tree(settings)
        case StoredRule():
            options = {each.name: getattr(settings, each.name) for each in Rule.declared()}
            return api.load(settings.source, settings.db).policy(**options)
    return study.run(settings)
