"""Carries out a job, or prints what it would do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ame_sql.api import result_of
from ame_sql.cli.job import Job
from ame_sql.cli.output import NOTHING, Addition, announce, deliver
from ame_sql.db.values import Name, Record, free_names
from ame_sql.design.balance import level_text
from ame_sql.errors import GateError, InputError
from ame_sql.report.text import number, printable, text_table
from ame_sql.results.base import check_report, jsonable
from ame_sql.results.match import Result
from ame_sql.runner import extending, history, life_cycle
from ame_sql.runner.dry_run import dry_run, dry_run_rule
from ame_sql.runner.life_cycle import Maker, Watcher, Work
from ame_sql.runner.questions import SEGMENT_COLUMNS
from ame_sql.settings import Limits
from ame_sql.settings.effects import Questions
from ame_sql.settings.policy import Rule, StoredRule
from ame_sql.settings.registry import method_of
from ame_sql.sources.guard import Guard
from ame_sql.store.export import check_folder
from ame_sql.store.format import LAYOUTS
from ame_sql.store.tables import Finished, exists, load

_GATES = ("min_matched_share", "max_smd")


def perform(job: Job, is_dry: bool, as_json: bool, stored: Finished[Any] | None = None) -> None:
    """`stored` is a match to extend, whose settings the job has."""
    watcher, settings = _Watcher(job, as_json), job.settings
    _files(job, None)  # a path that cannot be written is refused before any connection
    if job.routine.extend:
        extending.check_method(settings.method)
        if exists(settings.into, target := life_cycle.target_of(settings)):
            extending.check_same(stored := load(settings.into, target, None), settings)
    if isinstance(settings, StoredRule):
        parent: Finished[Any] = load(settings.source, settings.db, None)
        if parent.run.kind == "policy":
            raise InputError(f"{settings.source!r} is a policy. Name scores or a match.")
        if parent.run.kind == "event_study":
            raise InputError(f"{settings.source!r} is an event study. Name scores or a match.")
        rule = Rule.of({each.name: getattr(settings, each.name) for each in Rule.declared()})
        plan, run = partial(dry_run_rule, rule, parent), partial(life_cycle.run_rule, rule, parent)
    elif stored:
        always = bool(job.routine.history or job.routine.asks)  # other columns may have changed
        plan = partial(dry_run, settings)
        run = partial(extending.extend, stored, settings, always=always)
    else:
        plan, run = partial(dry_run, settings), partial(life_cycle.run, settings)
    if is_dry:
        planned = plan(watcher.check) | ({"extends": stored.prefix} if stored else {})
        announce(planned, "\n".join(_plan_lines(planned)), as_json)
        return
    with result_of(run(watcher)) as result:
        deliver(result, job.extras, as_json, watcher.answered)


class _Watcher(Watcher):
    """Questions are answered before the result is published, so a bad one stores nothing."""

    def __init__(self, job: Job, as_json: bool) -> None:
        self._job, self._as_json, self.answered = job, as_json, NOTHING
        self._history: Name | None = None

    def check(self, work: Work) -> Record:
        routine = self._job.routine
        history.check_questions(work, routine)
        self._history = history.claim(work, routine.history) if routine.history else None
        return _files(self._job, work) | ({"history": str(self._history)} if self._history else {})

    def explain(self, draft: Maker, failure: GateError) -> None:
        output = replace(self._job.extras, out=None)
        deliver(Result(draft()), output, self._as_json, Addition({"failed_gate": str(failure)}))

    def publish(self, work: Work, draft: Maker, publish: Maker) -> Finished[Any]:
        routine, rows = self._job.routine, None
        if routine.asks:
            rows = history.answers(draft, routine)
            self.answered = _addition(rows, routine.by or ())._replace(
                questions={each.name: getattr(routine, each.name) for each in Questions.declared()}
            )
        if not self._history:
            return publish()
        with work.db.atomic():
            finished = publish()
            effects = finished.summaries["effects"] if rows is None else rows
            history.append(work, self._history, finished, effects, routine)
        return finished


def _addition(rows: Sequence[Record], by: Sequence[str]) -> Addition:
    names = free_names(by, list(SEGMENT_COLUMNS))
    members = {"effects": [jsonable(row) for row in rows if "segment" not in row]}
    if by:
        members["segments"] = [
            jsonable(dict(zip(names, row["segment"], strict=True)))
            | jsonable({name: row.get(name) for name in SEGMENT_COLUMNS})
            for row in rows
            if "segment" in row
        ]
    figures = "estimate", "ci_low", "ci_high", "p_adjusted"
    lines = [
        [
            ", ".join(map(level_text, row["segment"])) if "segment" in row else "(all)",
            ": ".join(filter(None, [row["outcome"], row["outcome_class"]])),
            row["estimand"],
            *("" if row[name] is None else number(row[name]) for name in figures),
        ]
        for row in rows
    ]
    header = ", ".join(by) or "units", "outcome", "estimand", *figures
    return Addition(members, ["\n".join(map(printable, text_table(header, lines)))] if rows else ())


def _files(job: Job, work: Work | None) -> Record:
    """The files and the report that a job will write, if it may."""
    extras, layout = job.extras, LAYOUTS[method_of(job.settings).kind]
    guard, run = (work.guard, work.header) if work else (Guard(), None)
    report = extras.report and str(check_report(extras.report, guard))
    files = check_folder(extras.out, extras.format, guard, layout.public, run) if extras.out else {}
    return {"files": list(map(str, files.values())), "report": report}


def _plan_lines(plan: Record) -> Iterator[str]:
    def chosen(names: Any) -> list[str]:
        return [f"{name} = {settings[name]}" for name in names if settings.get(name) is not None]

    settings = plan["settings"]
    roles = ("id", "treatment", "outcome", "covariates", "holdout", "features", "rewards")
    shown = (
        "method",
        "engine",
        "source",
        *roles,
        "extends",
        "creates",
        "replaces",
        "history",
        "report",
    )
    rows = {name: plan.get(name) for name in shown}
    rows["files"] = plan["files"] and str(Path(plan["files"][0]).with_stem("*"))
    rows |= {"gates": chosen(_GATES), "limits": chosen(o.name for o in Limits.declared())}
    yield "Dry run: the columns and privileges are in order, and nothing was changed."
    for name, value in rows.items():
        if value:
            yield f"  {name:<11}{', '.join(value) if isinstance(value, list) else value}"
    yield from map(printable, plan.get("notes", ()))
