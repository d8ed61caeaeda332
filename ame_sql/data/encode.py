"""Reads a source's columns into a scratch table of packed keys."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ame_sql.data import limits
from ame_sql.data.bins import Bins
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.levels import Category, Level, Tally
from ame_sql.data.responses import Codes, Outcome, check_few_values, outcome_codes, treatment_codes
from ame_sql.data.roles import Columns
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql, Table
from ame_sql.errors import DatabaseError, InputError
from ame_sql.settings import Roles
from ame_sql.sources.source import Source

MOST_LEVELS_UNASKED = 100


@dataclass(frozen=True)
class Encoding:
    """How each column becomes a number."""

    columns: Columns
    categories: Mapping[str, Category]  # by covariate
    texts: Mapping[str, Sequence[str]]  # by covariate, the values of codes 1, 2, ...
    book: Codebook
    constants: Sequence[str]
    arms: Codes
    outcome: Outcome | None
    outcome_codes: Codes | None  # None for an outcome that is a number already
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
    outcome = columns.outcome
    as_classes = bool(outcome and outcome.name in columns.categorical)
    is_coded = outcome and (as_classes or not outcome.is_number or roles.positive is not None)
    responses = [columns.treatment, *([outcome] if outcome and is_coded else [])]
    select = None if isinstance(rows, Table) else source.select
    tally = Tally(source.db, rows, [*map(Category, responses), *categories.values()], select)
    if not tally.rows:
        raise InputError(f"The {'holdout' if like else 'source'} has no rows.")

    check_few_values(tally, columns.treatment, "treatment")
    if outcome and is_coded:
        check_few_values(tally, outcome, "outcome")
    for name, category in categories.items():
        _check_levels(
            tally, category.column, bool(like or category.bins) or name in columns.categorical
        )

    arms = treatment_codes(columns.treatment, tally.levels(columns.treatment), roles.treated_value)
    meaning, codes = Outcome(outcome.name, "continuous") if outcome else None, None
    if outcome and is_coded:
        known = (
            like.outcome.classes
            if like and like.outcome and like.outcome.name == outcome.name
            else ()
        )
        levels = tally.levels(outcome)
        meaning, codes = outcome_codes(
            outcome, levels, roles.positive, as_classes=as_classes, classes=known
        )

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
    return Encoding(columns, categories, texts, book, constants, arms, meaning, codes, tally.rows)


def encode(db: Database, rows: Name | Sql, encoding: Encoding, roles: Roles) -> Table:
    table = db.create(
        "data/encode",
        rows=rows,
        encoding=encoding,
        salt=salt(roles.seed),
        fills_outcome=roles.missing_outcome == "zero",
    )
    if table.rows != encoding.rows:
        raise DatabaseError("The source changed while it was being read. Run again.")
    return table


def salt(seed: int, stream: int = 0) -> tuple[int, int]:
    """Two 32-bit numbers that make the SQL hash a different function for each seed and stream."""
    digest = hashlib.sha256(f"{seed} {stream}".encode()).digest()
    return int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])


def _check_levels(tally: Tally, column: Column, is_declared: bool) -> None:
    distinct = tally.distinct(column)
    is_measure = column.is_number or column.is_time
    if (
        not is_declared
        and distinct > MOST_LEVELS_UNASKED
        and (is_measure or distinct > tally.present(column) / 2)
    ):
        looks = "continuous" if is_measure else "like free text or an id"
        binning = "Coarsen it with bins, " if is_measure else "Coarsen it in a query, "
        raise InputError(
            f"The covariate {column.name!r} has {distinct:,} distinct values and looks {looks}. "
            f"{binning}list it in categorical if each value is a category, leave it out with "
            "exclude, or match with nearest."
        )
    if distinct > limits.LEVELS:
        raise InputError(
            f"The covariate {column.name!r} has {distinct:,} levels; the limit is "
            f"{limits.LEVELS:,}. Coarsen it, or leave it out with exclude."
        )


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
