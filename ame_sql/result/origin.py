"""Going back to the source for columns that a result did not store."""

import json
from dataclasses import fields
from typing import Any

from ame_sql.data.source import Source, open_source
from ame_sql.data.units import Units, fingerprint, read_units
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.settings import METHODS, NumberRoles, Roles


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
