"""The units of a match: validated, encoded as packed keys and counted, in a scratch table."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ame_sql.data import limits
from ame_sql.data.bins import (
    DEFAULT_BINS,
    check_binnable,
    evident_measures,
    is_measure,
    make_bins,
    measure_bins,
    whole_ranges,
)
from ame_sql.data.clusters import settle_cluster
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.levels import (
    Bins,
    Category,
    Level,
    Tally,
    aside_notes,
    check_not_amounts,
    looks_unique,
    why_unfit,
)
from ame_sql.data.responses import (
    Codes,
    Outcome,
    Responses,
    coded_responses,
    further_outcomes,
    read_responses,
)
from ame_sql.data.roles import Columns, assign_roles
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, Table
from ame_sql.errors import Checks, DatabaseError, InputError, listing
from ame_sql.settings import Roles, Settings
from ame_sql.settings.common import check_outcomes, join_names
from ame_sql.sources.keys import ROW_NUMBER, parts_of
from ame_sql.sources.source import Source

_BINS_STREAM = 7_919  # of draws, apart from the holdout's
CLUSTER_STREAM = 7_927


@dataclass(frozen=True)
class Encoding(Responses):
    """How each column becomes a number."""

    columns: Columns
    categories: Mapping[str, Category]  # by covariate
    texts: Mapping[str, Sequence[str]]  # by covariate, the values of codes 1, 2, ...
    book: Codebook
    constants: Sequence[str]
    rows: int
    notes: Sequence[str] = ()  # on what the run chose by itself
    further: Sequence[tuple[Outcome, Codes | None]] = ()  # see `further_outcomes`

    def counts_up(self, covariate: Covariate) -> bool:
        """Are its values consecutive integers, so that a code is a mere subtraction?"""
        category, texts = self.categories[covariate.name], self.texts[covariate.name]
        is_whole = bool(category.bins) or category.column.kind == "integer"
        return is_whole and bool(texts) and int(texts[-1]) - int(texts[0]) == len(texts) - 1


class Arms(NamedTuple):
    """A number for each arm, indexed by `treated`."""

    control: int
    treated: int

    def less(self, other: Arms) -> Arms:
        return Arms(self.control - other.control, self.treated - other.treated)


@dataclass(frozen=True)
class Units:
    """Columns: unit_id, draw (a seeded hash of the id), treated, y, k<word>, r<index>, kept<n>;
    and any further outcomes y<n>, cluster_id (a seeded hash of the cluster) and sample_weight."""

    table: Table
    encoding: Encoding
    book: Codebook
    outcome: Outcome | None
    required: Sequence[Covariate]  # a unit that lacks one of these is not usable
    counts: Record
    holdout_cuts: Arms | None = None  # usable units whose draw is at most this are the holdout
    held_out: Arms = Arms(0, 0)  # noqa: RUF009
    ordinal: str = ""  # once numbered, a column of whole numbers in the order of the ids
    further: Sequence[Outcome] = ()  # the outcomes after the first

    @property
    def columns(self) -> Columns:
        return self.encoding.columns

    @property
    def notes(self) -> list[str]:
        """On what the run chose by itself."""
        constant = f"Set aside as constant: {listing(self.encoding.constants, 10)}."
        return [*self.encoding.notes, *[constant] * bool(self.encoding.constants)]

    @property
    def eligible(self) -> Arms:
        """The rows of each arm outside the holdout, usable or not."""
        return Arms(self.counts["all_control"], self.counts["all_treated"]).less(self.held_out)

    @property
    def usable(self) -> Arms:
        return Arms(self.counts["n_control"], self.counts["n_treated"])


def read_units(source: Source, roles: Roles, stored: Codebook | None = None) -> Units:
    """To read the source of a `stored` match again, its bins are taken as they were."""
    db, columns = source.db, assign_roles(source, roles)
    db.check_scratch()
    with db.atomic():
        columns, notes = settle_cluster(source, columns, False if stored else roles.cluster)
        rows = source.select(columns.used)
        if stored:
            bins = bins_of(stored, columns)
            tally = count_levels(source, rows, columns, bins, roles)
        else:
            bins, tally = _choose_bins(source, rows, columns, roles)
        encoding = plan_encoding(tally, columns, bins, roles)
        units = encode_units(db, rows, replace(encoding, notes=[*notes, *encoding.notes]), roles)
    if columns.id:
        check_ids(db, units.table, columns.id, Name("unit_id"), source)
    return units


def bins_of(book: Codebook, columns: Columns) -> dict[str, Bins]:
    """The bins of a codebook, to read other rows with."""
    bins = {covariate.name: covariate.bins for covariate in book if covariate.bins}
    for column in columns.covariates:
        if column.name in bins:
            check_binnable(column)
    return bins


def _choose_bins(
    source: Source, rows: Name | Sql, columns: Columns, roles: Roles
) -> tuple[dict[str, Bins], Tally]:
    """The bins that were asked for and those of measures; and every covariate's levels."""
    db, count = source.db, roles.bins if isinstance(roles.bins, int) else DEFAULT_BINS
    bins = {c.name: make_bins(db, rows, c, asked) for c, asked in (columns.bins or {}).items()}
    draw = {"id": columns.id, "salt": salt(roles.seed, _BINS_STREAM)}
    bins |= whole_ranges(db, rows, columns.numbers, **draw)
    bins |= measure_bins(db, rows, evident_measures(db, rows, columns.binnable), count, **draw)
    tally = count_levels(source, rows, columns, bins, roles)
    if others := [c for c in columns.binnable if c.name not in bins and is_measure(tally, c)]:
        bins |= measure_bins(db, rows, others, count, **draw)
        tally = count_levels(source, rows, columns, bins, roles)
    return bins, tally


def _bin_notes(columns: Columns, bins: Mapping[str, Bins]) -> list[str]:
    chosen = {c.name: bins[c.name] for c in columns.binnable if c.name in bins}
    cuts = [f"{name} at {', '.join(map(b.show, b.cuts))}" for name, b in chosen.items()]
    if len(cuts) > 10:
        cuts[10:] = [f"and {len(cuts) - 10:,} more"]
    return [f"Binned {'; '.join(cuts)}. Set other cuts with bins."] if cuts else []


def check_ids(
    db: Database, rows: Name | Sql, id: Column, column: Name, source: Source | None = None
) -> None:
    """Refuse a NULL or repeated id, which `rows` call `column`. Given their `source`, offer
    another."""
    if id == ROW_NUMBER:
        return
    ids = {"rows": rows, "column": column}
    if id.kind != "integer" or not db.record("data/distinct_ids", **ids)["are_distinct"]:
        for bad in db.records("data/bad_id", kind=id.kind, **ids):
            problem = "is NULL in" if bad["id"] is None else f"has the value {bad['id']!r} in"
            advice, remedy = _other_id(source, id) if source else ("", {})
            raise InputError(
                f"The id {id.name!r} {problem} {bad['n_rows']:,} row(s), but must be unique and "
                f"non-null. Remove the duplicates and NULLs, or name another id.{advice}",
                **remedy,
            )


def _other_id(source: Source, id: Column) -> tuple[str, Record]:
    if source.primary_key and not source.is_copy:
        return " The table has a primary key.", {"id": join_names(source.primary_key)}
    names = [part.name for part in parts_of(id)]
    advice = " If each row is a unit, set id to False, which numbers the rows"
    if names[1:]:
        return f"{advice}.", {"id": False, "exclude": names}
    remedy = {"id": False, "exclude": names, "cluster": id.name}
    return f"{advice}, and cluster those that share an id.", remedy


def encode_units(
    db: Database, rows: Name | Sql, encoding: Encoding, roles: Roles, what: str = "source"
) -> Units:
    table = encode(db, rows, encoding, roles)
    if isinstance(rows, Table):
        db.discard(rows)
    book, outcome = encoding.book, encoding.outcome
    required = book.where(lambda c: c.has_gaps) if roles.missing == "drop" else []
    further = [each for each, _ in encoding.further]
    units = Units(table, encoding, book, outcome, required, {}, further=further)
    given = {role: c for role, c in encoding.columns.extras.items() if role != "group"}
    measures = {role: column for role, column in given.items() if column.is_number}
    counts = db.record("data/counts", units=units, measures=measures, limit=limits.MAGNITUDE)

    for covariate in book.binned:
        limits.check_magnitude(
            covariate.name, counts[f"r{covariate.ordinal}_largest"], is_covariate=True
        )
    for role, column in measures.items():
        limits.check_magnitude(column.name, counts.pop(f"{role}_largest"))
    if outcome:
        limits.check_magnitude(outcome.name, counts["y_largest"])
        lacking, has_classes = counts["n_no_outcome"], bool(outcome.classes)
        check_outcomes(outcome.name, lacking, roles.missing_outcome, what, has_classes=has_classes)
    if (weight := encoding.columns.sample_weight) and counts["n_bad_weight"]:
        raise InputError(
            f"sample_weight: {weight.name!r} is NULL, negative or infinite in "
            f"{counts['n_bad_weight']:,} row(s). Give those rows 0 to leave them out."
        )
    for each in further:
        limits.check_magnitude(each.name, counts[f"{each.column}_largest"])
        check_outcomes(each.name, counts[f"{each.column}_missing"], roles.missing_outcome, what)
    for arm in ("treated", "control"):
        if not counts[f"n_{arm}"]:
            raise InputError(
                f"The {what} has no usable {arm} units: that arm of "
                f"{encoding.columns.treatment.name!r} is empty. Check treatment, treated_value, "
                "and any rows dropped as missing."
            )

    def measured(outcome: Outcome) -> Outcome:
        return replace(
            outcome,
            type="continuous" if counts[f"{outcome.column}_not_binary"] else "binary",
            origin=counts[f"{outcome.column}_mean"],
            variance=counts[f"{outcome.column}_variance"] or 0.0,
        )

    if outcome and not outcome.classes:
        outcome = measured(outcome)
    return replace(units, outcome=outcome, counts=counts, further=list(map(measured, further)))


def numbered(db: Database, units: Units) -> Units:
    """Give each unit a `ordinal` below 2^32, which Python can hold in the id's stead."""
    assert units.columns.id
    if units.ordinal:
        return units
    if units.columns.id.kind == "integer" and db.record("data/small_ids", units=units)["fit"]:
        return replace(units, ordinal="unit_id")
    table = db.create("data/numbered", units=units)
    db.discard(units.table)
    return replace(units, table=table, ordinal="ordinal")


def fingerprint(db: Database, units: Units) -> str:
    """Changes when any id, treatment, outcome or covariate does, and not with the row order."""
    largest = [units.counts["y_largest"]]
    largest += [units.counts[f"r{covariate.ordinal}_largest"] for covariate in units.book.binned]
    scales = [math.ldexp(1.0, min(52 - math.frexp(value or 1.0)[1], 1000)) for value in largest]
    total = db.record("data/fingerprint", units=units, scales=scales)["total"]
    classes = units.outcome.classes if units.outcome else ()
    content = [units.table.rows, int(total), scales, classes, [c.labels for c in units.book]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def count_levels(
    source: Source, rows: Name | Sql, columns: Columns, bins: Mapping[str, Bins], roles: Roles
) -> Tally:
    further = (column for column in columns.further if not column.is_number)
    coded = map(Category, [*coded_responses(columns, roles), *further])
    covariates = (Category(column, bins.get(column.name)) for column in columns.covariates)
    select = None if isinstance(rows, Table) else source.select
    return Tally(source.db, rows, [*coded, *covariates], select)


def plan_encoding(
    tally: Tally,
    columns: Columns,
    bins: Mapping[str, Bins],
    roles: Roles,
    like: Encoding | None = None,
) -> Encoding:
    """Learn and check the values in a source's rows. A holdout is read `like` the data."""
    if not tally.rows:
        raise InputError(f"The {'holdout' if like else 'source'} has no rows.")
    known, outcome = like and like.outcome, columns.outcome
    classes = known.classes if known and outcome and known.name == outcome.name else ()
    categories = {c.name: Category(c, bins.get(c.name)) for c in columns.covariates}
    covariates, texts, constants = [], {}, []
    unfit: dict[Column, str] = {}
    with Checks() as checks:
        with checks.noting():
            responses = read_responses(tally, columns, roles, classes)
            if columns.further and responses.outcome and responses.outcome.classes:
                raise InputError(
                    f"outcome: {responses.outcome.name!r} has several classes, so it cannot be one "
                    "of a list. Name it alone, or say which class is the event, with positive."
                )
        with checks.noting():
            further = further_outcomes(tally, columns)
        for name, category in categories.items():
            column = category.column
            is_declared = bool(like) or name in bins or name in columns.categorical
            with checks.noting():
                is_implied = name in columns.implied and not is_declared
                if is_implied and (reason := why_unfit(tally, column)):
                    unfit[column] = reason
                    continue
                _check_levels(tally, column, roles, is_declared=is_declared)
                levels = tally.levels(column)
                covariate = _covariate(category, levels, tally.rows, roles.missing)
                texts[name] = [level.text for level in levels]
                if like or not _is_constant(covariate, name in columns.exact):
                    covariates.append(covariate)
                else:
                    constants.append(name)
    if not covariates:
        raise no_covariates(unfit)
    book = Codebook.pack(covariates)
    return Encoding(
        **vars(responses),
        columns=columns.without(unfit),
        categories=categories,
        texts=texts,
        book=book,
        constants=constants,
        rows=tally.rows,
        notes=[*_bin_notes(columns, bins), *aside_notes(unfit)],
        further=further,
    )


def no_covariates(unfit: Mapping[Column, str]) -> InputError:
    state = "constant or set aside" if unfit else "constant"
    problem = f"Every one of the covariates is {state}, so there is nothing to match on."
    return InputError(" ".join([problem, *aside_notes(unfit)]))


def encode(db: Database, rows: Name | Sql, encoding: Encoding, roles: Roles) -> Table:
    table = db.create(
        "data/encode",
        rows=rows,
        encoding=encoding,
        salt=salt(roles.seed),
        cluster_salt=salt(roles.seed, CLUSTER_STREAM),
    )
    if table.rows != encoding.rows:
        raise DatabaseError("The source changed while it was being read. Run again.")
    return table


def salt(seed: int, stream: int = 0) -> tuple[int, int]:
    """Two 32-bit numbers that make the SQL hash a different function for each seed and stream."""
    digest = hashlib.sha256(f"{seed} {stream}".encode()).digest()
    return int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])


def _check_levels(tally: Tally, column: Column, roles: Roles, *, is_declared: bool) -> None:
    """Refuse a covariate with too many levels, or one that was hardly meant as a category."""
    name, distinct = column.name, tally.distinct(column)
    if (
        not is_declared
        and distinct > limits.LEVELS_UNASKED
        and (column.is_number or column.is_time)
    ):
        last = "or leave it out with exclude"
        if not roles.reads_numbers:
            last = "leave it out with exclude, or match with nearest"
        raise InputError(
            f"The covariate {name!r} has {distinct:,} distinct values and looks continuous. "
            f"Coarsen it with bins, list it in categorical if each value is a category, {last}.",
            bins={name: DEFAULT_BINS},
        )
    if not is_declared and looks_unique(tally, column):
        check_not_amounts(column, tally.examples(column, limits.LEVELS))
        raise InputError(
            f"The covariate {name!r} has {distinct:,} distinct values and looks like free text or "
            "an id. Coarsen it in a query, list it in categorical if each value is a category, or "
            "leave it out with exclude.",
            exclude=[name],
        )
    if distinct > limits.LEVELS:
        raise InputError(
            f"The covariate {name!r} has {distinct:,} levels; the limit is {limits.LEVELS:,}. "
            "Coarsen it, or leave it out with exclude.",
            exclude=[name],
        )
    # Only a new run is refused: a stored one must read its source again as it did at first.
    is_new = not is_declared and isinstance(roles, Settings)
    if is_new and (roles.reads_numbers or distinct > limits.LEVELS_UNASKED):
        check_not_amounts(column, [level.label for level in tally.levels(column)])


def _covariate(category: Category, levels: Sequence[Level], rows: int, missing: str) -> Covariate:
    labels = [level.label for level in levels]
    gaps = rows - sum(level.rows for level in levels)
    agreement = sum((level.rows / rows) ** 2 for level in levels)
    covariate = Covariate(category.column.name, labels, gaps > 0, agreement, category.bins)
    if gaps and missing == "error":
        raise InputError(
            f"The covariate {covariate.name!r} is missing in {gaps:,} rows. Fill it in, or set "
            "missing to 'keep', 'drop', 'impute' or 'level'.",
            missing="keep",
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
