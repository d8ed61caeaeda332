"""Which column of the source plays which part, for scores and for a tree on given rewards."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

from ame_sql.data import limits
from ame_sql.data.roles import distinct_roles, find_id
from ame_sql.data.units import check_ids
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql, nested
from ame_sql.errors import InputError
from ame_sql.policy.task import Rewards, check_numbers
from ame_sql.settings import Roles
from ame_sql.settings.policy import Aipw, Learning, PolicyTree
from ame_sql.sources.inputs import check_not_replaced
from ame_sql.sources.source import ROW_NUMBER, Source, check_file_options, open_source


@dataclass(frozen=True)
class ScoreColumns:
    id: Column
    treatment: Column
    outcome: Column
    covariates: Sequence[Column]
    carried: Sequence[Column]  # the covariates, then the other columns to keep
    categorical: Sequence[str]
    propensity: Sequence[Column]
    predictions: Sequence[Column]

    @property
    def used(self) -> list[Column]:
        roles = [self.id, self.treatment, self.outcome]
        return [*roles, *self.carried, *self.propensity, *self.predictions]


def open_for(db: Database, settings: Learning, outputs: Collection[Name]) -> Source:
    """The source, unless it is among the `outputs`. A file is read by its columns' roles."""
    given = {f.name: getattr(settings, f.name) for f in fields(Roles) if hasattr(settings, f.name)}
    if isinstance(settings, PolicyTree):
        first, second, *_ = settings.rewards
        given |= {"covariates": settings.features, "treatment": first, "outcome": second}
    given.pop("bins", None)
    roles = Roles(**given)
    check_file_options(roles)
    source = open_source(db, settings.source, roles)
    check_not_replaced(db, [source], outputs)
    return source


def named(source: Source, option: str, names: Iterable[str]) -> list[Column]:
    """Columns as the source spells them, which is how a rule's SQL must."""
    spelled = {column.ref: column for column in source.columns}
    return [spelled[source.column(name, option).ref] for name in names]


def score_columns(source: Source, settings: Aipw) -> ScoreColumns:
    id = find_id(source, settings.id)
    treatment = source.column(settings.treatment, "treatment")
    outcome = source.column(settings.outcome, "outcome")
    taken = distinct_roles({"id": id, "treatment": treatment, "outcome": outcome})
    propensity = named(source, "propensity", settings.propensity)
    predictions = named(source, "predictions", settings.predictions)
    check_numbers(propensity, "propensity")
    check_numbers(predictions, "predictions")
    keep = named(source, "keep", settings.keep)
    others = [*propensity, *predictions]
    covariates = _chosen(source, "covariates", settings.covariates, settings, taken, others)
    carried = list(dict.fromkeys([*covariates, *keep]))
    if len(carried) > limits.COVARIATES or (settings.covariates and not covariates):
        raise InputError(
            f"covariates and keep must name 1 to {limits.COVARIATES:,} columns; they name "
            f"{len(carried):,}."
        )
    categorical = _categorical(source, settings, carried)
    return ScoreColumns(
        id, treatment, outcome, covariates, carried, categorical, propensity, predictions
    )


def tree_columns(source: Source, settings: PolicyTree) -> Rewards:
    """The rewards' columns, not yet read. A table without an id has its rows numbered."""
    has_id = settings.id or source.find("id") or source.primary_key
    id = find_id(source, settings.id) if has_id else ROW_NUMBER
    rewards = named(source, "rewards", settings.rewards)
    check_numbers(rewards, "rewards")
    taken: dict[object, str] = {id.ref: "id"} | {column.ref: "reward" for column in rewards}
    features = _chosen(source, "features", settings.features, settings, taken, [])
    return Rewards(
        source.relation,
        id,
        features,
        _categorical(source, settings, features),
        rewards,
        range(len(rewards)),
        [column.name for column in rewards],
        settings.folds,
        settings.seed,
    )


def read_rewards(source: Source, settings: PolicyTree) -> Rewards:
    db, rewards = source.db, tree_columns(source, settings)
    used = [*rewards.features, *filter(None, rewards.columns)]
    if rewards.id == ROW_NUMBER:
        rows = db.create("policy/numbered", rows=source.select(used), columns=used, id=ROW_NUMBER)
        return replace(rewards, rows=rows)
    selected = source.select([rewards.id, *used])
    check_unique(db, selected, rewards.id)
    return replace(rewards, rows=selected)


def check_unique(db: Database, rows: Name | Sql, id: Column) -> None:
    check_ids(db, nested(db.sql("policy/ids", rows=rows, id=id)), id)


def _chosen(
    source: Source,
    option: str,
    names: Sequence[str],
    settings: Learning,
    taken: dict[object, str],
    others: Sequence[Column],
) -> list[Column]:
    if tuple(names) == ("all",):
        names = [c.name for c in source.columns if c.ref not in taken and c not in others]
    excluded = named(source, "exclude", settings.exclude)
    columns = [c for c in dict.fromkeys(named(source, option, names)) if c not in excluded]
    for column in columns:
        if role := taken.get(column.ref):
            raise InputError(f"{column.name!r} is the {role}, so it cannot be among the {option}.")
    return columns


def _categorical(source: Source, settings: Learning, used: Sequence[Column]) -> list[str]:
    columns = named(source, "categorical", settings.categorical)
    for column in columns:
        if column not in used:
            raise InputError(f"categorical: {column.name!r} is not among the columns in use.")
    binned = bins if isinstance(bins := getattr(settings, "bins", None), Mapping) else {}
    cut = [source.find(name) for name in binned]
    typed = source.categories - {column.ref for column in cut if column}
    return [column.name for column in used if column in columns or column.ref in typed]
