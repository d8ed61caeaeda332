"""Carries out a job, or prints what it would do."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ame_sql.api import result_of
from ame_sql.cli.job import Job
from ame_sql.cli.output import announce, deliver
from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.results.base import check_report
from ame_sql.runner import life_cycle
from ame_sql.runner.dry_run import dry_run, dry_run_rule
from ame_sql.settings import Limits
from ame_sql.settings.policy import Rule, StoredRule
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.guard import Guard
from ame_sql.store.export import check_folder
from ame_sql.store.format import LAYOUTS
from ame_sql.store.tables import Finished, load

_GATES = ("min_matched_share", "max_smd")


def perform(job: Job, is_dry: bool, as_json: bool) -> None:
    files, settings = partial(_files, job), job.settings
    files(None)  # a path that cannot be written is refused before any connection
    if isinstance(settings, StoredRule):
        parent: Finished[Any] = load(settings.source, settings.db, None)
        if parent.run.kind == "policy":
            raise InputError(f"{settings.source!r} is a policy. Name scores or a match.")
        rule = Rule.of({each.name: getattr(settings, each.name) for each in Rule.declared()})
        plan, run = partial(dry_run_rule, rule, parent), partial(life_cycle.run_rule, rule, parent)
    else:
        plan, run = partial(dry_run, settings), partial(life_cycle.run, settings)
    if is_dry:
        planned = plan(files)
        announce(planned, "\n".join(_plan_lines(planned)), as_json)
        return
    with result_of(run(files)) as result:
        deliver(result, job.extras, as_json)


def _files(job: Job, work: life_cycle.Work | None) -> Record:
    """The files and the report that a job will write, if it may."""
    extras, layout = job.extras, LAYOUTS[REGISTRY[job.settings.method].kind]
    guard, run = (work.guard, work.header) if work else (Guard(), None)
    report = extras.report and str(check_report(extras.report, guard))
    files = check_folder(extras.out, extras.format, guard, layout.public, run) if extras.out else {}
    return {"files": list(map(str, files.values())), "report": report}


def _plan_lines(plan: Record) -> Iterator[str]:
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
