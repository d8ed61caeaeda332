"""The units of a source: validated, encoded and counted, in a scratch table."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ame_sql.data import limits
from ame_sql.data.bins import make_bins, whole_ranges
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.encode import Encoding, encode, plan_encoding
from ame_sql.data.responses import Outcome
from ame_sql.data.roles import Columns, assign_roles
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, Table
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.settings.common import check_outcomes
from ame_sql.sources.source import ROW_NUMBER, Source


class Arms(NamedTuple):
    """A number for each arm, indexed by `treated`."""

    control: int
    treated: int

    def less(self, other: "Arms") -> "Arms":
        return Arms(self.control - other.control, self.treated - other.treated)


@dataclass(frozen=True)
class Units:
    """Columns: unit_id, draw (a seeded hash of the id), treated, y, k<word>, r<place>, kept<n>."""

    table: Table
    encoding: Encoding
    book: Codebook
    outcome: Outcome | None
    required: Sequence[Covariate]  # a unit that lacks one of these is not usable
    census: Record
    holdout_cuts: Arms | None = None  # usable units whose draw is at most this are the holdout
    held_out: Arms = Arms(0, 0)  # noqa: RUF009
    place: str = ""  # once numbered, a column of whole numbers in the order of the ids

    @property
    def columns(self) -> Columns:
        return self.encoding.columns

    @property
    def eligible(self) -> Arms:
        """The rows of each arm outside the holdout, usable or not."""
        return Arms(self.census["all_control"], self.census["all_treated"]).less(self.held_out)

    @property
    def usable(self) -> Arms:
        return Arms(self.census["n_control"], self.census["n_treated"])


def read_units(source: Source, roles: Roles) -> Units:
    db, columns = source.db, assign_roles(source, roles)
    db.check_scratch()
    with db.atomic():
        rows = source.select(columns.used)
        bins = {c.name: make_bins(db, rows, c, asked) for c, asked in (columns.bins or {}).items()}
        bins |= whole_ranges(db, rows, columns.numbers)
        units = encode_units(db, rows, plan_encoding(source, rows, columns, bins, roles), roles)
    if columns.id:
        check_ids(db, units.table, columns.id, Name("unit_id"))
    return units


def check_ids(db: Database, rows: Name | Sql, id: Column, column: Name) -> None:
    """Refuse a NULL or repeated id. `column` is what `rows` call it."""
    if id == ROW_NUMBER:
        return
    ids = {"rows": rows, "column": column}
    if id.kind != "integer" or not db.record("data/distinct_ids", **ids)["are_distinct"]:
        for bad in db.records("data/bad_id", kind=id.kind, **ids):
            problem = "is NULL in" if bad["id"] is None else f"has the value {bad['id']!r} in"
            raise InputError(
                f"The id {id.name!r} {problem} {bad['n_rows']:,} row(s), but must be "
                "unique and non-null. Remove the duplicates and NULLs, or name another id."
            )


def encode_units(
    db: Database, rows: Name | Sql, encoding: Encoding, roles: Roles, what: str = "source"
) -> Units:
    table = encode(db, rows, encoding, roles)
    if isinstance(rows, Table):
        db.discard(rows)
    book, outcome = encoding.book, encoding.outcome
    required = book.where(lambda c: c.has_gaps) if roles.missing == "drop" else []
    units = Units(table, encoding, book, outcome, required, {})
    given = {role: c for role, c in encoding.columns.extras.items() if role != "group"}
    measures = {role: column for role, column in given.items() if column.is_number}
    census = db.record("data/counts", units=units, measures=measures, limit=limits.MAGNITUDE)

    for covariate in book.binned:
        limits.check_magnitude(covariate.name, census[f"r{covariate.place}_largest"])
    for role, column in measures.items():
        limits.check_magnitude(column.name, census.pop(f"{role}_largest"))
    if outcome:
        limits.check_magnitude(outcome.name, census["y_largest"])
        lacking, has_classes = census["n_no_outcome"], bool(outcome.classes)
        check_outcomes(outcome.name, lacking, roles.missing_outcome, what, has_classes=has_classes)
    for arm in ("treated", "control"):
        if not census[f"n_{arm}"]:
            raise InputError(
                f"The {what} has no usable {arm} units: that arm of "
                f"{encoding.columns.treatment.name!r} is empty. Check treatment, treated_value, "
                "and any rows dropped as missing."
            )
    if outcome and not outcome.classes:
        outcome = replace(
            outcome,
            type="continuous" if census["n_not_binary"] else "binary",
            origin=census["y_mean"],
            variance=census["y_variance"] or 0.0,
        )
    return replace(units, outcome=outcome, census=census)


def numbered(db: Database, units: Units) -> Units:
    """Give each unit a `place` below 2^32, which Python can hold in the id's stead."""
    assert units.columns.id
    if units.place:
        return units
    if units.columns.id.kind == "integer" and db.record("data/small_ids", units=units)["fit"]:
        return replace(units, place="unit_id")
    table = db.create("data/numbered", units=units)
    db.discard(units.table)
    return replace(units, table=table, place="place")


def fingerprint(db: Database, units: Units) -> str:
    """Changes when any id, treatment, outcome or covariate does, and not with the row order."""
    largest = [units.census["y_largest"]]
    largest += [units.census[f"r{covariate.place}_largest"] for covariate in units.book.binned]
    scales = [math.ldexp(1.0, min(52 - math.frexp(value or 1.0)[1], 1000)) for value in largest]
    total = db.record("data/fingerprint", units=units, scales=scales)["total"]
    classes = units.outcome.classes if units.outcome else ()
    content = [units.table.rows, int(total), scales, classes, [c.labels for c in units.book]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
