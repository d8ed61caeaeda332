"""A table whose rows each stand for several identical units, read as those units."""

from dataclasses import replace

from ame_sql.db.values import Column, nested
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import Source

MOST_UNITS = 1_000_000_000


def expanded(source: Source, roles: Roles) -> Source:
    """The database repeats each row as it is read. The third unit of the id 17 has the id `17#3`;
    without an id, the units are numbered."""
    if roles.frequency is None:
        return source
    db, frequency = source.db, source.column(roles.frequency, "frequency")
    if not frequency.is_number:
        raise InputError(f"frequency: {frequency.name!r} must hold numbers. Cast it in a query.")
    id = source.id_column(roles.id)
    columns = [column for column in source.columns if column.ref != frequency.ref]
    order = [] if source.is_local else [*columns, frequency]
    made = [] if id.ref in source.originals else [id]
    rows = replace(source, problems={}, numbered_by=order).select([*source.columns, *made])

    found = db.record("data/frequencies", rows=rows, frequency=frequency)
    if found["n_invalid"]:
        raise InputError(
            f"frequency: {frequency.name!r} is NULL, negative or not whole in "
            f"{found['n_invalid']:,} row(s). Give counts, or name survey weights as sample_weight."
        )
    if (found["n_units"] or 0) > MOST_UNITS:
        raise InputError(
            f"frequency: {frequency.name!r} adds up to over {MOST_UNITS:,} units. Match a part."
        )
    given = [*columns, *made]
    values = {"rows": rows, "columns": given, "frequency": frequency, "id": id}
    return replace(
        source,
        relation=nested(db.sql("data/expanded", is_numbered=id == ROW_NUMBER, **values)),
        columns=[Column(c.name, "text", c.ref) if c.ref == id.ref else c for c in columns],
        originals={column.ref: column.ref for column in given},
        is_copy=True,
        is_expanded=True,
        as_written=source.as_written and expanded(source.as_written, roles),
    )
