"""Reads a source's columns into a scratch table of packed keys."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ame_sql.data import limits
from ame_sql.data.bins import Bins
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.levels import Category, Level, Tally, check_not_amounts
from ame_sql.data.responses import Responses, check_sizes, coded_responses, read_responses
from ame_sql.data.roles import Columns
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql, Table
from ame_sql.errors import DatabaseError, InputError
from ame_sql.settings import Roles, Settings
from ame_sql.sources.source import Source

MOST_LEVELS_UNASKED = 100


@dataclass(frozen=True)
class Encoding(Responses):
    """How each column becomes a number."""

    columns: Columns
    categories: Mapping[str, Category]  # by covariate
    texts: Mapping[str, Sequence[str]]  # by covariate, the values of codes 1, 2, ...
    book: Codebook
    constants: Sequence[str]
    rows: int

    def counts_up(self, covariate: Covariate) -> bool:
        """Are its values consecutive integers, so that a code is a mere subtraction?"""
        category, texts = self.categories[covariate.name], self.texts[covariate.name]
        is_whole = bool(category.bins) or category.column.kind == "integer"
        return is_whole and bool(texts) and int(texts[-1]) - int(texts[0]) == len(texts) - 1


def plan_encoding(
    source: Source,
    rows: Name | Sql,
    columns: Columns,
    bins: Mapping[str, Bins],
    roles: Roles,
    like: Encoding | None = None,
) -> Encoding:
    """Learn and check the values in a source's `rows`. A holdout is read `like` the data."""
    categories = {c.name: Category(c, bins.get(c.name)) for c in columns.covariates}
    coded = map(Category, coded_responses(columns, roles))
    select = None if isinstance(rows, Table) else source.select
    tally = Tally(source.db, rows, [*coded, *categories.values()], select)
    check_sizes(tally, columns, roles, "holdout" if like else "source")
    undeclared = [] if like else [c for c in columns.covariates if c.name not in bins]
    undeclared = [column for column in undeclared if column.name not in columns.categorical]
    _check_levels(tally, columns.covariates, undeclared, roles)

    known, outcome = like and like.outcome, columns.outcome
    classes = known.classes if known and outcome and known.name == outcome.name else ()
    responses = read_responses(tally, columns, roles, classes)

    covariates, texts, constants = [], {}, []
    for name, category in categories.items():
        levels = tally.levels(category.column)
        covariate = _covariate(category, levels, tally.rows, roles.missing)
        texts[name] = [level.text for level in levels]
        if like or not _is_constant(covariate, name in columns.exact):
            covariates.append(covariate)
        else:
            constants.append(name)
    if not covariates:
        raise InputError(
            "Every one of the covariates is constant, so there is nothing to match on."
        )
    book = Codebook.pack(covariates)
    return Encoding(
        **vars(responses),
        columns=columns,
        categories=categories,
        texts=texts,
        book=book,
        constants=constants,
        rows=tally.rows,
    )


def encode(db: Database, rows: Name | Sql, encoding: Encoding, roles: Roles) -> Table:
    table = db.create(
        "data/encode",
        rows=rows,
        encoding=encoding,
        salt=salt(roles.seed),
    )
    if table.rows != encoding.rows:
        raise DatabaseError("The source changed while it was being read. Run again.")
    return table


def salt(seed: int, stream: int = 0) -> tuple[int, int]:
    """Two 32-bit numbers that make the SQL hash a different function for each seed and stream."""
    digest = hashlib.sha256(f"{seed} {stream}".encode()).digest()
    return int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])


def _check_levels(
    tally: Tally, covariates: Sequence[Column], undeclared: Sequence[Column], roles: Roles
) -> None:
    """Refuse a covariate with too many levels, or one that was hardly meant as a category."""
    for column in undeclared:
        distinct, is_measure = tally.distinct(column), column.is_number or column.is_time
        if distinct > MOST_LEVELS_UNASKED and (is_measure or distinct > tally.present(column) / 2):
            if not is_measure:
                check_not_amounts(column, tally.examples(column, limits.LEVELS))
            looks = "continuous" if is_measure else "like free text or an id"
            coarsen = "with bins" if is_measure else "in a query"
            last = "or leave it out with exclude"
            if is_measure and not roles.reads_numbers:
                last = "leave it out with exclude, or match with nearest"
            raise InputError(
                f"The covariate {column.name!r} has {distinct:,} distinct values and looks "
                f"{looks}. Coarsen it {coarsen}, list it in categorical if each value is a "
                f"category, {last}."
            )
    for column in covariates:
        if (distinct := tally.distinct(column)) > limits.LEVELS:
            raise InputError(
                f"The covariate {column.name!r} has {distinct:,} levels; the limit is "
                f"{limits.LEVELS:,}. Coarsen it, or leave it out with exclude."
            )
    # Only a new run is refused: a stored one must read its source again as it did at first.
    for column in undeclared if isinstance(roles, Settings) else ():
        if roles.reads_numbers or tally.distinct(column) > MOST_LEVELS_UNASKED:
            check_not_amounts(column, [level.label for level in tally.levels(column)])


def _covariate(category: Category, levels: Sequence[Level], rows: int, missing: str) -> Covariate:
    labels = [level.label for level in levels]
    gaps = rows - sum(level.rows for level in levels)
    agreement = sum((level.rows / rows) ** 2 for level in levels)
    covariate = Covariate(category.column.name, labels, gaps > 0, agreement, category.bins)
    if gaps and missing == "error":
        raise InputError(
            f"The covariate {covariate.name!r} is missing in {gaps:,} rows. Fill it in, or set "
            "missing to 'keep', 'drop', 'impute' or 'level'."
        )
    if gaps and missing == "level":
        agreement += (gaps / rows) ** 2
        return replace(covariate, labels=[*labels, None], has_gaps=False, agreement=agreement)
    return covariate


def _is_constant(covariate: Covariate, is_exact: bool) -> bool:
    if covariate.bins:  # its raw values still vary
        return False
    if covariate.has_gaps:
        return not covariate.labels and not is_exact
    return len(covariate.labels) == 1
