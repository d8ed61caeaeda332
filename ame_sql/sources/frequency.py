"""A table whose rows each stand for several identical units, read as those units."""

from dataclasses import replace

from ame_sql.db.values import Column, nested
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.source import ROW_NUMBER, Source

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
    order = [] if id else [ROW_NUMBER] if source.is_local else columns
    rows = replace(source, problems={}).select([*source.columns, *[ROW_NUMBER] * source.is_local])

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
    values = {"rows": rows, "columns": columns, "frequency": frequency, "id": id, "order": order}
    return replace(
        source,
        relation=nested(db.sql("data/expanded", **values)),
        columns=[Column(c.name, "text", c.ref) if id and c.ref == id.ref else c for c in columns],
        originals={column.ref: column.ref for column in [*columns, ROW_NUMBER]},
        is_local=source.is_local or not id,
        is_copy=True,
        is_expanded=True,
        as_written=source.as_written and expanded(source.as_written, roles),
    )
