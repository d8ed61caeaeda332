"""All the sources of a run, opened before any is read."""

from collections.abc import Collection
from typing import NamedTuple

from ame_sql.db.database import Database
from ame_sql.db.values import Name
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.source import Source, open_source


class Inputs(NamedTuple):
    source: Source
    other: Source | None  # a separate holdout, or a table of members


def open_inputs(db: Database, roles: Roles, outputs: Collection[Name] = ()) -> Inputs:
    """Refuses an input that is among the tables that the run will replace."""
    given = [roles.source, roles.other_source()]
    source, other = (None if each is None else open_source(db, each, roles) for each in given)
    assert source
    check_not_replaced(db, [source, other], outputs)
    return Inputs(source, other)


def check_not_replaced(
    db: Database, sources: Collection[Source | None], outputs: Collection[Name]
) -> None:
    for table in filter(None, map(db.find, outputs)):
        if table["name"] in (source.relation for source in sources if source):
            raise InputError(
                f"The run reads {table['name']}, which into would replace. Change into."
            )
