"""Performs a job that scores units or learns a rule, or checks it in a dry run."""

from typing import Any

import click

from ame_sql.cli.job import Job
from ame_sql.cli.output import deliver, print_json
from ame_sql.settings.policy import Aipw, PolicyTree, Rule, StoredRule


def perform_learning(job: Job, dry_run: bool, as_json: bool) -> None:
    from ame_sql.cli.plan import plan_lines
    from ame_sql.result import kinds
    from ame_sql.result.export import check_folder

    settings, extras = job.settings, job.extras
    kind = kinds.SCORES if isinstance(settings, Aipw) else kinds.POLICY
    files = {}
    if extras.out:
        files = check_folder(extras.out, extras.format, [settings.source], kind.tables)
    if not dry_run:
        with _run(settings) as result:
            deliver(result, extras, as_json)
        return
    plan = _plan(settings, kind) | {"files": list(map(str, files.values()))}
    if as_json:
        print_json(plan)
    else:
        click.echo("\n".join(plan_lines(plan)))


def _run(settings: Aipw | PolicyTree | StoredRule) -> Any:
    from ame_sql import learning, methods

    if isinstance(settings, Aipw):
        return learning.aipw(settings)
    if isinstance(settings, PolicyTree):
        return learning.policy_tree(settings)
    options = {each.name: getattr(settings, each.name) for each in Rule.declared()}
    return methods.load(settings.source, settings.db).policy(**options)


def _plan(settings: Aipw | PolicyTree | StoredRule, kind: Any) -> dict[str, Any]:
    from ame_sql import methods, record
    from ame_sql.cli.plan import existing
    from ame_sql.db import store
    from ame_sql.db.connect import lasting, opened
    from ame_sql.errors import redact
    from ame_sql.policy.columns import open_for, score_columns, tree_columns
    from ame_sql.result import kinds

    plan: dict[str, Any] = {"dry_run": True, "method": settings.method}
    if isinstance(settings, StoredRule):
        _ = methods.load(settings.source, settings.db).policy  # it is there, and can give a rule
        plan |= {"source": settings.source, "features": list(settings.features or ())}
        target, limits = lasting(settings.db), None
    else:
        target, limits = existing(settings), settings
    with opened(target, write=bool(settings.into)) as db, db.work(limits):
        tables = []
        if settings.into:
            prefix = kinds.claim(db, settings.into, kind)
            tables = [store.table_of(prefix, table) for table in kind.tables]
        db.check_scratch()
        if not isinstance(settings, StoredRule):
            source = open_for(db, settings)
            plan["source"] = redact(source.label)
            if isinstance(settings, Aipw):
                columns = score_columns(source, settings)
                plan |= {"treatment": columns.treatment.name, "outcome": columns.outcome.name}
                plan |= {"id": columns.id.name, "covariates": [c.name for c in columns.covariates]}
            else:
                rewards = tree_columns(source, settings)
                plan |= {"id": rewards.id.name, "rewards": list(rewards.names)}
                plan["features"] = [column.name for column in rewards.features]
        return plan | {
            "engine": db.dialect.name,
            "creates": [str(table) for table in tables if not db.find(table)],
            "replaces": [str(table) for table in tables if db.find(table)],
            "settings": record.describe(settings),
        }
