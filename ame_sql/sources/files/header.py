"""The header of a CSV or a sheet: the row that names the columns the run asks for."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ame_sql.settings import Roles
from ame_sql.sources.files.parts import folded

_ROWS_TO_SEARCH = 100


class Header(NamedTuple):
    named: int  # how many of the columns asked for it has
    place: int  # how many rows lie above it
    cells: Sequence[str]

    @property
    def fit(self) -> tuple[int, int]:
        """If no row has any of the names, the fullest is the best to show in the error."""
        return self.named, 0 if self.named else sum(bool(cell.strip()) for cell in self.cells)

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]


def find_header(rows: Iterable[Sequence[str]], roles: Roles) -> Header:
    """The first of the rows that fit best."""
    asked = [roles.id or "id", roles.treatment, roles.outcome, *roles.covariates, *roles.exact]
    wanted = {folded(name) for name in asked if name and name != "all"}
    candidates = (
        Header(len(wanted & {*map(folded, cells)}), place, cells)
        for place, cells in enumerate(islice(rows, _ROWS_TO_SEARCH))
    )
    return max(candidates, key=lambda header: header.fit, default=Header(0, 0, []))
