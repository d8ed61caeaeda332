"""Going back to the source for columns that a result did not store."""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from ame_sql.data.units import Units, fingerprint, read_units
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record
from ame_sql.errors import InputError
from ame_sql.settings import METHODS, NumberRoles, Roles
from ame_sql.sources.source import Source, open_source, places_of


def reopen(db: Database, run: Record, given: Any) -> tuple[Source, Roles]:
    """The run's source, or the one `given` in its place, with the roles that the run resolved."""
    if given is None and run["source_kind"] == "frame":
        raise InputError(
            "This needs the source, a frame that is not in the database. "
            "Pass it as load(..., source=frame), or store the columns with keep."
        )
    settings, columns = json.loads(run["settings"]), json.loads(run["columns"])
    roles = {field.name: settings[field.name] for field in fields(Roles) if field.name in settings}
    roles |= {"covariates": columns["covariates"], "id": columns["id"], "exclude": ()}
    roles["source"] = run["source"] if given is None else given
    resolved = (NumberRoles if METHODS[run["method"]].reads_numbers else Roles)(**roles)
    return open_source(db, resolved.source, resolved), resolved


def read_unchanged(source: Source, roles: Roles, run: Record) -> Units:
    """Read the source as the run did, and refuse unless it gives the same fingerprint."""
    changed = f"The source, {source}, has changed since the match"
    source.db.check_scratch()  # its refusal is no change to the source
    try:
        units = read_units(source, roles)
    except InputError as error:
        raise InputError(f"{changed}: {error}") from None
    if fingerprint(source.db, units) != run["fingerprint"]:
        raise InputError(
            f"{changed}: its fingerprint differs. Run the match again, with keep for the "
            "columns you need later."
        )
    return units


def further_columns(
    db: Database, units: Name, run: Record, names: Sequence[str], option: str, given: Any
) -> list[tuple[Name, Column]]:
    """Each a kept column, or else the source's, in a table that has `unit_id`."""
    kept, found = json.loads(run["columns"])["keep"], dict[str, tuple[Name, Column]]()
    stored = {column.name: column for column in db.columns(units)} if kept and names else {}
    for name in names:
        for place in places_of(name, list(kept))[:1]:
            found[name] = units, stored[list(kept.values())[place]]
    if rest := list(dict.fromkeys(name for name in names if name not in found)):
        source, roles = reopen(db, run, given)
        columns = [source.column(name, option) for name in rest]
        table = read_unchanged(source, replace(roles, keep=rest), run).table
        for place, (name, column) in enumerate(zip(rest, columns, strict=True)):
            found[name] = table, replace(column, ref=Name(f"kept{place}"))
    return [found[name] for name in names]
