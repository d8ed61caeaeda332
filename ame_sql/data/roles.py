"""Which column of the source plays which role, for every method."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from ame_sql.data import limits
from ame_sql.db.values import Column, Name
from ame_sql.errors import InputError, listing
from ame_sql.settings import Flame, Roles, Settings
from ame_sql.settings.policy import Aipw, Learning, PolicyTree
from ame_sql.sources.keys import parts_of
from ame_sql.sources.source import Source, check_file_options


@dataclass(frozen=True)
class Columns:
    id: Column | None
    treatment: Column
    outcome: Column | None
    covariates: Sequence[Column]
    categorical: frozenset[str]
    keep: Sequence[Column] = ()
    exact: frozenset[str] = frozenset()
    bins: Mapping[Column, Any] | None = None
    numbers: Sequence[Column] = ()  # covariates that keep their values
    listed: frozenset[str] = frozenset()  # those that are not only constraints
    extras: Mapping[str, Column] = field(default_factory=dict)
    propensity: Sequence[Column] = ()  # the user's own, for `aipw`
    predictions: Sequence[Column] = ()
    binnable: Sequence[Column] = ()  # covariates that are binned if they prove to be measures
    further: Sequence[Column] = ()  # the outcomes after the first
    cluster: Column | None = None
    sample_weight: Column | None = None
    implied: frozenset[str] = frozenset()  # the covariates that only 'all' names

    @property
    def carried(self) -> list[Column]:
        """The covariates, then the other columns to keep."""
        return list(dict.fromkeys([*self.covariates, *self.keep]))

    @property
    def used(self) -> list[Column]:
        given = [*self.extras.values(), *self.propensity, *self.predictions]
        given += [*self.further, *filter(None, [self.cluster, self.sample_weight])]
        return [c for c in [self.id, self.treatment, self.outcome, *self.carried, *given] if c]

    def without(self, covariates: Collection[Column]) -> Columns:
        return replace(
            self,
            covariates=[c for c in self.covariates if c not in covariates],
            bins={c: cuts for c, cuts in (self.bins or {}).items() if c not in covariates},
            numbers=[c for c in self.numbers if c not in covariates],
            binnable=[c for c in self.binnable if c not in covariates],
        )


def roles_of(settings: Roles | Learning) -> Roles:
    """The roles that a run's source is opened with. They decide how a file's columns are read."""
    if isinstance(settings, Roles):
        return settings
    given = {f.name: getattr(settings, f.name) for f in fields(Roles) if hasattr(settings, f.name)}
    if isinstance(settings, PolicyTree):
        first, second, *_ = settings.rewards
        given |= {"covariates": settings.features, "treatment": first, "outcome": second}
    given.pop("bins", None)
    check_file_options(roles := Roles(**given))
    return roles


def assign_roles(source: Source, roles: Roles) -> Columns:
    """The columns of a match, spelled as they were asked for."""

    def named(option: str, names: Iterable[str]) -> list[Column]:
        return [source.column(name, option) for name in names]

    names = source.names_in(roles.outcome) if roles.outcome else []
    first = names[0] if names else None
    id_column, treatment, outcome, taken = _main_roles(source, replace(roles, outcome=first))
    further = [find_outcome(source, name, "outcome") for name in names[1:]]
    for column in further:
        if column.ref in taken:
            raise InputError(f"outcome: {column.name!r} is the {taken[column.ref]} already.")
        taken[column.ref] = "outcome"
    cluster = _named_cluster(source, roles, taken)
    weight = None
    if roles.sample_weight:
        (weight,) = number_columns(source, "sample_weight", [roles.sample_weight])
        if role := taken.get(weight.ref):
            raise InputError(f"{weight.name!r} cannot be both {role} and sample_weight.")
    extras = {
        option: source.column(name, option).unconverted() for option, name in roles.extras().items()
    }
    keep = named("keep", roles.keep)
    ranked_by = roles.holdout_outcome if isinstance(roles, Flame) else None
    others = [*keep, *extras.values(), cluster, weight, *parts_of(id_column)]
    others += [source.find(ranked_by) if ranked_by else None]
    listed = named("covariates", _expand_all(source, roles.covariates, taken, others))
    if weight and _adjusts_for_weight(roles):
        listed = listed if weight.ref in (c.ref for c in listed) else [*listed, weight]
    exact = named("exact", roles.exact)
    excluded = {column.ref for column in named("exclude", roles.exclude)}
    covariates = {column.ref: column for column in listed if column.ref not in excluded}
    listed_names = frozenset(column.name for column in covariates.values())
    for column in named("calipers", roles.limited()):
        covariates.setdefault(column.ref, column)
    for column in exact:
        if column.ref in excluded:
            raise InputError(f"{column.name!r} is in both exact and exclude. Remove it from one.")
        covariates.setdefault(column.ref, column)
    _check_free(covariates.values(), taken, "covariates")
    if not 1 <= len(covariates) <= limits.COVARIATES:
        raise InputError(
            f"covariates must name 1 to {limits.COVARIATES:,} columns; it names "
            f"{len(covariates):,}."
        )

    categorical = {column.ref for column in named("categorical", roles.categorical)}
    bins = {}
    for name, cuts in roles.bins_by_column.items():
        ref = source.column(name, "bins").ref
        if ref not in covariates:
            raise InputError(f"bins: {name!r} is not among the covariates. Add it there.")
        if ref in categorical:
            raise InputError(f"{name!r} is in both bins and categorical. Remove it from one.")
        bins[covariates[ref]] = cuts
    categorical |= (source.categories & covariates.keys()) - {column.ref for column in bins}
    if roles.reads_numbers:
        categorical |= {column.ref for column in exact} - {column.ref for column in bins}
    as_categories = {*categorical, *(column.ref for column in bins)}
    as_categories |= {column.ref for column in exact}
    numbers = [
        column
        for column in covariates.values()
        if (column.is_number or column.is_time) and column.ref not in as_categories
    ]
    bins_measures = isinstance(roles, Flame) or isinstance(roles.bins, int)
    return Columns(
        id_column,
        treatment,
        outcome,
        list(covariates.values()),
        frozenset(c.name for c in [*covariates.values(), outcome] if c and c.ref in categorical),
        keep,
        frozenset(covariates[column.ref].name for column in exact),
        bins,
        numbers if roles.reads_numbers else (),
        listed_names,
        extras,
        binnable=numbers if bins_measures else (),
        further=further,
        cluster=cluster,
        sample_weight=weight,
        implied=_implied(source, covariates.values(), [*roles.covariates, *_also_named(roles)]),
    )


def _also_named(roles: Roles) -> list[str]:
    """The columns that other options than `covariates` take for covariates."""
    weights = roles.weights if isinstance(roles, Flame) else None
    return [*roles.exact, *roles.limited(), *(weights or ()), *filter(None, [roles.sample_weight])]


def _implied(source: Source, covariates: Iterable[Column], names: Sequence[str]) -> frozenset[str]:
    if not _means_all(source, names):
        return frozenset()
    refs = {column.ref for column in map(source.find, names) if column}
    return frozenset(column.name for column in covariates if column.ref not in refs)


def _adjusts_for_weight(roles: Roles) -> bool:
    """A small group cannot stand for the population, so its units must be alike in weight."""
    has_own_ranking = isinstance(roles, Flame) and roles.weights is not None
    return isinstance(roles, Settings) and roles.method != "exact" and not has_own_ranking


def _named_cluster(source: Source, roles: Roles | Aipw, taken: Mapping[Name, str]) -> Column | None:
    cluster = source.column(roles.cluster, "cluster") if roles.cluster else None
    if cluster and taken.get(cluster.ref, "id") != "id":
        raise InputError(f"{cluster.name!r} cannot be both {taken[cluster.ref]} and cluster.")
    return cluster


def find_outcome(source: Source, name: str, option: str) -> Column:
    """Its classes keep their case, by which `positive` names one."""
    column = source.column(name, option)
    return column if column.is_number else column.unconverted()


def score_columns(source: Source, settings: Aipw) -> Columns:
    """The columns of `aipw`, spelled as the source does."""
    id, treatment, outcome, taken = _main_roles(source, settings)
    propensity = number_columns(source, "propensity", settings.propensity)
    predictions = number_columns(source, "predictions", settings.predictions)
    keep = named(source, "keep", settings.keep)
    cluster = _named_cluster(source, settings, taken)
    others = [*keep, *propensity, *predictions, cluster, *parts_of(id)]
    names = _expand_all(source, settings.covariates, taken, others)
    covariates = _chosen(source, "covariates", names, settings, taken)
    carried = list(dict.fromkeys([*covariates, *keep]))
    if len(carried) > limits.COVARIATES or (settings.covariates and not covariates):
        raise InputError(
            f"covariates and keep must name 1 to {limits.COVARIATES:,} columns, at least one of "
            f"them a covariate; they name {len(covariates):,} and {len(keep):,}."
        )
    categorical = _categorical(source, settings, carried)
    given: dict[str, Any] = {"propensity": propensity, "predictions": predictions}
    given["implied"] = _implied(source, covariates, settings.covariates)
    return Columns(id, treatment, outcome, covariates, categorical, keep, cluster=cluster, **given)


class RewardColumns(NamedTuple):
    id: Column
    features: Sequence[Column]
    categorical: frozenset[str]
    rewards: Sequence[Column]


def reward_columns(source: Source, settings: PolicyTree) -> RewardColumns:
    """The columns of `policy_tree`."""
    id = source.id_column(settings.id)
    rewards = number_columns(source, "rewards", settings.rewards)
    taken = {id.ref: "id"} | {column.ref: "reward" for column in rewards}
    names = _expand_all(source, settings.features, taken, parts_of(id))
    features = _chosen(source, "features", names, settings, taken)
    return RewardColumns(id, features, _categorical(source, settings, features), rewards)


def named(source: Source, option: str, names: Iterable[str]) -> list[Column]:
    """Columns as the source spells them, which is how a rule's SQL must."""
    spelled = {column.ref: column for column in source.columns}
    return [spelled[source.column(name, option).ref] for name in names]


def number_columns(source: Source, option: str, names: Iterable[str]) -> list[Column]:
    columns = named(source, option, names)
    if wrong := [column.name for column in columns if not column.is_number]:
        raise InputError(f"{option}: {listing(wrong)} must hold numbers. Cast them in a query.")
    return columns


def _main_roles(
    source: Source, roles: Roles | Aipw
) -> tuple[Column, Column, Column | None, dict[Name, str]]:
    """The id, treatment and outcome, and the role that each of those columns has taken."""
    id = source.id_column(roles.id)
    treatment = source.column(roles.treatment, "treatment").unconverted()
    outcome = find_outcome(source, roles.outcome, "outcome") if roles.outcome else None
    taken: dict[Name, str] = {}
    for role, column in {"id": id, "treatment": treatment, "outcome": outcome}.items():
        if column and taken.setdefault(column.ref, role) != role:
            raise InputError(f"{column.name!r} cannot be both {taken[column.ref]} and {role}.")
    return id, treatment, outcome, taken


def _expand_all(
    source: Source, names: Sequence[str], taken: Collection[Name], others: Iterable[Column | None]
) -> Sequence[str]:
    """'all' stands for every column that has no other role."""
    if not _means_all(source, names):
        return names
    busy = {*taken, *(column.ref for column in others if column)}
    rest = [column.name for column in source.columns if column.ref not in busy]
    return [*rest, *(name for name in names if name != "all")]


def _means_all(source: Source, names: Sequence[str]) -> bool:
    """Beside other names, 'all' is the column of that name if there is one."""
    return "all" in names and (len(names) == 1 or not source.find("all"))


def _check_free(columns: Iterable[Column], taken: Mapping[Name, str], option: str) -> None:
    for column in columns:
        if role := taken.get(column.ref):
            raise InputError(f"{column.name!r} is the {role}, so it cannot be among the {option}.")


def _chosen(
    source: Source, option: str, names: Sequence[str], settings: Learning, taken: Mapping[Name, str]
) -> list[Column]:
    excluded = named(source, "exclude", settings.exclude)
    columns = [c for c in dict.fromkeys(named(source, option, names)) if c not in excluded]
    _check_free(columns, taken, option)
    return columns


def _categorical(source: Source, settings: Learning, used: Sequence[Column]) -> frozenset[str]:
    """The columns that are declared categories, or have a categorical type and are not binned."""
    columns = named(source, "categorical", settings.categorical)
    for column in columns:
        if column not in used:
            raise InputError(f"categorical: {column.name!r} is not among the columns in use.")
    binned = bins if isinstance(bins := getattr(settings, "bins", None), Mapping) else {}
    typed = source.categories - {column.ref for column in map(source.find, binned) if column}
    return frozenset(c.name for c in used if c in columns or c.ref in typed)
