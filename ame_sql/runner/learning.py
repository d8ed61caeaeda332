"""The work of scoring units, and of learning a rule from rewards, scores or a match."""

from collections.abc import Sequence
from dataclasses import replace

from ame_sql.data.raw import TWO_ARMS
from ame_sql.data.roles import named
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, nested
from ame_sql.errors import InputError, suggestion
from ame_sql.estimation.aipw import Scored, effects
from ame_sql.policy.learn import Learned
from ame_sql.policy.task import Rewards, read_rewards
from ame_sql.progress import showing_progress
from ame_sql.settings import Limits
from ame_sql.settings.policy import FOLDS, Aipw, PolicyTree, Rule
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.files.cells import interpreted
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import Source, ordinals_of
from ame_sql.store.reading import StoredMatch
from ame_sql.store.record import (
    Deferred,
    MatchRun,
    PolicyDetails,
    PolicyRun,
    Product,
    Run,
    ScoresRun,
)
from ame_sql.store.tables import Finished

Parent = Finished[MatchRun | ScoresRun]  # what a rule can be learned from

_MANY_GROUPS = 100  # with fewer, held-out groups say too little of a rule to overrule it
_MEANING = (
    "Rewards are the matched units' CATEs, so values are gains over treating no one, "
    "among those units. A group's units share a fold, and intervals are clustered by group."
)
_REUSED = (
    "This match reuses units across groups, so the folds are not independent: the value may be "
    "optimistic and its interval too narrow. Match without replacement, or use aipw."
)


def scores(header: Run, settings: Aipw, source: Source) -> Product:
    db = source.db
    scored: Scored = REGISTRY[settings.method].function()(source, settings)
    return Product(
        ScoresRun(**vars(replace(header, notes=scored.notes, details=scored.details))),
        {"effects": effects(db, scored.table, scored.details, None)},
        {"scores": db.sql("db/all", relation=scored.table)},
    )


def rule_from_rewards(header: Run, settings: PolicyTree, source: Source) -> Product:
    with source.db.atomic():
        rewards = read_rewards(source, settings)
        id = None if rewards.id == ROW_NUMBER else rewards.id.name
        return _rule(header, source.db, rewards, settings, "tree", settings, id)


def rule_from_result(header: Run, options: Rule, db: Database, parent: Parent) -> Product:
    features = None if tuple(options.features or ()) == ("all",) else options.features
    if features is not None and not features:
        raise InputError("features names no column. Name some, or leave it out for the covariates.")
    run, tables = parent.run, parent.storage
    if isinstance(run, MatchRun):
        rewards = _cates(StoredMatch(db, tables.names, run, parent.frame), features)
        id = run.columns.id
    else:
        rewards, id = _scores(db, tables.names["scores"], run, features), run.details["id"]
    return _rule(header, db, rewards, options, options.method, tables.limits, id, run.run_id)


def stored_with_scores(
    db: Database, table: Name, run: ScoresRun, option: str, names: Sequence[str]
) -> tuple[Name, list[Column]]:
    """The table `scores`, and these columns of it under the source's names."""
    stored, spelled = run.details["stored"], list(run.details["stored"])
    for name in names:
        if len(ordinals_of(name, spelled)) != 1:
            raise InputError(
                f"{option}: {name!r} was not stored with the scores. Run aipw with it in "
                f"covariates or keep. {suggestion(name, spelled)}".strip()
            )
    found = (spelled[ordinals_of(name, spelled)[0]] for name in names)
    chosen = {stored[name]: name for name in found}
    table = interpreted(db, table, chosen, run.details.get("meanings", {}))
    own = {column.name: column for column in db.columns(table)}
    return table, [replace(own[column], name=name) for column, name in chosen.items()]


def _rule(
    header: Run,
    db: Database,
    rewards: Rewards,
    options: Rule | PolicyTree,
    method: str,
    limits: Limits | None,
    id: str | None,
    learned_from: str | None = None,
) -> Product:
    learn = REGISTRY[method].function()
    learned: Learned = learn(db, rewards, options, method, options.depth, limits)

    def value() -> Sequence[Record]:
        with showing_progress(options.progress):
            return learned.value()

    details: PolicyDetails = {**learned.details, "id": id, "learned_from": learned_from}
    run = PolicyRun(
        **vars(replace(header, notes=learned.notes, details=details)), rule=learned.rule
    )
    return Product(run, Deferred(value=value), {})


def _scores(db: Database, table: Name, run: ScoresRun, features: Sequence[str] | None) -> Rewards:
    details = run.details
    if not (names := features or details["covariates"]):
        raise InputError("These scores have no covariates. Name kept columns with features.")
    table, chosen = stored_with_scores(db, table, run, "features", names)
    own = {column.name: column for column in db.columns(table)}
    return Rewards(
        nested(db.sql("policy/scored", scores=table)),
        own["unit_id"],
        chosen,
        details["categorical"],
        [own[f"gamma{arm}"] for arm in range(len(details["arms"]))],
        details["arms"],
        details["names"],
        run.settings["folds"],
        run.seed,
        notes=[f"Overlap: {details['overlap']}"] * bool(details["n_extreme"]),
    )


def _cates(match: StoredMatch, features: Sequence[str] | None) -> Rewards:
    """Treating a matched unit earns its main group's CATE, and not treating it, 0."""
    db, run = match.db, match.run
    if run.withheld:
        raise InputError(run.withheld)
    if not run.outcome or run.outcome.classes or not run.n_groups:
        raise InputError("A policy needs CATEs: match units on a continuous or binary outcome.")
    if run.spec.is_weighted:
        raise InputError("A policy cannot use sample_weight. Match without it.")
    settings, columns = run.settings, run.columns
    names = features or columns.covariates
    for role in ("treatment", "outcome"):
        if ordinals_of(settings[role], names):
            raise InputError(
                f"{settings[role]!r} is the {role}, so it cannot be among the features."
            )

    units = match.units_with(names)
    own = {column.name: column for column in db.columns(units)}
    matched: Name | Sql
    if all(name in columns.keep for name in names):
        chosen = [replace(own[columns.keep[n]], name=columns.types[n][0]) for n in names]
        matched = nested(db.sql("policy/matched", units=units, source=None, features=chosen))
    else:
        source, roles = match.reopen()
        chosen = list(dict.fromkeys(named(source, "features", names)))
        rows = match.read_unchanged(source, roles, [c.name for c in chosen]).table
        chosen = [replace(column, ref=Name(f"kept{at}")) for at, column in enumerate(chosen)]
        matched = db.create("policy/matched", units=units, source=rows, features=chosen)
    binned = list(bins) if isinstance(bins := settings.get("bins"), dict) else []
    typed = [name for name in columns.categories if not ordinals_of(name, binned)]
    categorical = [*settings["categorical"], *typed]
    return Rewards(
        matched,
        own["unit_id"],
        [Column(c.name, c.kind, Name(f"x{at}")) for at, c in enumerate(chosen)],
        [c.name for c in chosen if ordinals_of(c.name, categorical)],
        [None, own["cate"]],
        (0, 1),
        TWO_ARMS,
        FOLDS,
        run.seed,
        own["group_id"],
        [_MEANING, *[_REUSED] * run.spec.overlapping],
        needs_clear_gain=run.n_groups >= _MANY_GROUPS,
    )
