"""A finished match as one SELECT, which needs neither Python nor the stored tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Category
from ame_sql.data.units import CLUSTER_STREAM, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, free_names, parse_name
from ame_sql.design.design import TARGETS
from ame_sql.errors import DatabaseError, InputError
from ame_sql.methods.ame.matching import RATIO_STREAM
from ame_sql.report.dbt import JINJA, verbatim
from ame_sql.runner.life_cycle import check_engine
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import kind_of, open_source
from ame_sql.store.format import read_rounds
from ame_sql.store.reading import StoredMatch
from ame_sql.store.record import MatchRun
from ame_sql.store.tables import Finished, ResultTables

Aliases = dict[Name, Name | None]  # to the source's column; None is the row number

_OWN_NAMES = (
    *("unit_id", "treated", "outcome", "has_outcome", "draw", "id_rank", "is_usable", "dropped"),
    *("is_held_out", "pattern", "iteration", "n_treated", "n_control", "is_new", "is_grouped"),
    *("first_member", "group_id", "n_groups", "treated_weight", "control_weight"),
    *("log_odds", "propensity_stratum"),
)
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]  # all that a blank value holds
_NAME_IT = "Name the table that holds its rows, with source."


def query(finished: Finished[MatchRun], source: str | None) -> str:
    storage, run = finished.storage, finished.run
    _check_repeatable(run, source)
    values = _values(run, [each.dropped for each in read_rounds(finished.summaries["iterations"])])
    relation = None
    if source is None and run.source_kind == "file":
        relation, values["aliases"] = _file(storage, run, values["aliases"])
    with storage.open() as db:
        check_engine(db, "sql", ("duckdb", "postgres"))
        relation = relation or _relation(db, source or run.source, is_given=bool(source))
        if source and JINJA.search(source):  # dbt must expand the relation, and nothing around it
            return _render(db, relation, values, around=_literal)
        return _literal(_render(db, relation, values, around=str))


def _render(db: Database, relation: str, values: Record, around: Callable[[str], str]) -> str:
    def around_relation(caller: Callable[[], Sql]) -> Sql:
        return Sql(around(str(caller())))

    return str(db.sql("audit/match", relation=Sql(relation), around=around_relation, **values))


def _check_repeatable(run: MatchRun, source: Any) -> None:
    columns = run.columns
    run.refuse_frequency("sql", "Expand the table in a view, and match that.")
    if run.spec.is_weighted:
        raise InputError("sql cannot repeat the weights of a match with sample_weight.")
    if run.method not in ("flame", "dame", "exact"):
        raise InputError(f"sql repeats flame, dame and exact; this result is of {run.method}.")
    if "extension" in run.details:
        raise InputError(
            "A query cannot repeat an extended match, whose groups depend on when each row came. "
            "Read its stored tables, or match afresh."
        )
    if columns.is_imputed:
        raise InputError(
            "A query cannot repeat imputed values. Match with missing set to 'keep', 'drop' or "
            "'level', or fill the gaps in the source."
        )
    if columns.further and run.n_missing and run.settings["missing_outcome"] == "drop":
        raise InputError(
            "A query leaves out only the rows that lack the first outcome. Leave out those that "
            "lack another in the source, and match again."
        )
    if source is None:
        if run.source_kind == "frame":
            raise InputError(f"The source was a frame, which a query cannot read. {_NAME_IT}")
    elif not _is_relation(source):
        raise InputError("source must be a table, a query, or a dbt ref() or source() in {{ }}.")
    if columns.id is None and (source is not None or run.source_kind != "file"):
        raise InputError(
            "The units were known by row number, which a table does not keep. Match with an id."
        )
    if columns.id and columns.id not in columns.types:
        raise InputError("sql needs an id of one column. Derive one in a view, and match that.")


def _is_relation(source: Any) -> bool:
    is_text = isinstance(source, str) and source.strip()
    return bool(is_text and (JINJA.search(source) or kind_of(source) != "file"))


def _values(run: MatchRun, rounds: Sequence[frozenset[str]]) -> Record:
    """What the template needs, besides the relation."""
    settings, columns = run.settings, run.columns
    aliases: Aliases = {}

    def read(name: str | None, alias: str) -> Column:
        if name is None:
            aliases[Name(alias)] = None
            return replace(ROW_NUMBER, ref=Name(alias))
        spelled, kind = columns.types[name]
        aliases[Name(alias)] = Name(spelled)
        return Column(name, kind, Name(alias))

    book = {covariate.name: covariate for covariate in run.spec.book}
    # A constant was set aside; but if it is `exact`, new rows must still agree on it.
    names = [name for name in columns.covariates if name in book or name in columns.exact]
    needs_outcome = settings["outcome"] and settings["missing_outcome"] != "zero"
    scored = [book[name] for name in run.strata.covariates] if run.strata else []
    inputs = [*(f"k{word}" for word in run.spec.book.words), *(f"r{c.ordinal}" for c in scored)]
    cluster = run.spec.cluster if columns.holdout_cuts else None
    own_names = [*_OWN_NAMES, *["cluster_id"] * bool(cluster), *(inputs if run.strata else ())]
    values: Record = {
        "id": read(columns.id, "unit_id"),
        "treatment": read(settings["treatment"], "treated"),
        "outcome": read(settings["outcome"], "outcome") if needs_outcome else None,
        "covariates": [
            Category(read(name, alias), book[name].bins if name in book else None)
            for name, alias in zip(names, free_names(names, own_names), strict=True)
        ],
        "cluster": read(cluster, "cluster_id") if cluster else None,
        "cluster_salt": salt(settings["seed"], CLUSTER_STREAM),
        "aliases": aliases,
        "arms": columns.arms,
        "outcome_is_coded": columns.outcome_is_coded,
        "spaces": _SPACES,
        "gaps": {name: _gap_rule(settings["missing"], book.get(name)) for name in names},
        "cuts": columns.holdout_cuts,
        "salt": salt(settings["seed"]),
        "ratio": settings.get("ratio"),
        "ratio_salt": salt(settings["seed"], RATIO_STREAM),
        "rounds": [sorted(dropped) for dropped in rounds],
        "droppable": {name for dropped in rounds for name in dropped},
        "replace": run.spec.overlapping,
        "targets": TARGETS[settings["estimand"]],
        "strata": run.strata,
        "words": run.spec.book.words,
    }
    categories = dict(zip(names, values["covariates"], strict=True))
    return values | {"scored": [(c, categories[c.name], _level_texts(c)) for c in scored]}


def _level_texts(covariate: Covariate) -> list[str]:
    """The value of each code, or the index of its bin, as text that an engine can cast."""
    labels = [label for label in covariate.labels if label is not None]
    if bins := covariate.bins:
        indices: dict[object, int] = {bins.label(at): at for at in range(len(bins.cuts) + 1)}
        return [str(indices[label]) for label in labels]
    return [str(label).lower() if isinstance(label, bool) else str(label) for label in labels]


def _gap_rule(missing: str, covariate: Covariate | None) -> str:
    """What a NULL does. A query can neither impute nor raise, so it leaves such a new row out."""
    if missing == "level" and covariate and covariate.has_gaps:
        return "keep"
    return missing if missing in ("keep", "level") else "drop"


def _relation(db: Database, source: str, *, is_given: bool) -> str:
    if is_given and JINJA.search(source):
        return f"(\n{source}\n)" if kind_of(source) == "query" else source
    relation: Name | Sql
    if kind_of(source) == "query":
        relation = open_source(db, source).relation
    elif is_given:  # a table that need not exist yet
        found = db.find(parse_name(source))
        relation = found["name"] if found else parse_name(source, fold=True)
    else:
        relation = parse_name(source)
    return str(db.sql("db/copy", select=relation))


def _file(storage: ResultTables, run: MatchRun, aliases: Aliases) -> tuple[str, Aliases]:
    """The run's reader of a file, which has names of its own for the columns."""
    refusal = InputError(f"The source was a file that this database cannot read as is. {_NAME_IT}")
    with storage.open() as db:
        if db.local() is not db:
            raise refusal
        source, _ = StoredMatch(db, storage.names, run, None).reopen()
    try:
        with storage.open() as db:  # a scratch copy that the reader needed is gone by now
            db.execute("audit/any_row", relation=source.relation)
    except DatabaseError:
        raise refusal from None
    return str(db.sql("db/copy", select=source.relation)), {
        alias: name and source.originals[source.column(name.name, "source").ref]
        for alias, name in aliases.items()
    }


def _literal(text: str) -> str:
    """To a database, the marks that stop dbt's Jinja are comments."""
    return verbatim(text, "/* {} */\n", "\n/* {} */")
