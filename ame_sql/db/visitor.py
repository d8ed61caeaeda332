"""A DuckDB file as the source of a result that is not stored."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name, Record
from ame_sql.errors import DatabaseError, InputError
from ame_sql.settings import Limits


class Visitor(DuckDB):
    """An in-memory DuckDB that attaches the file only while it works.

    The result's tables outlive the work, and a connection to the file would keep every writer
    out for as long, our own next run included.
    """

    _path: Path
    _catalog: Name | None = None  # the file's, while it is attached
    _obstacle: DatabaseError | None = None

    @classmethod
    def of(cls, path: Path) -> DuckDB:
        visitor = cls.open()
        visitor._path = path
        with suppress(DatabaseError):
            visitor._attach()
            return visitor
        # This process may have the file open for writing. If not, `open` says what is wrong.
        visitor.close()
        return DuckDB.open(path)

    def find(self, name: Name) -> Record | None:
        if self._obstacle:
            raise DatabaseError(f"Could not open {str(self._path)!r}: {self._obstacle.reason}")
        return super().find(name)

    def claim(self, name: Name) -> Name:
        raise InputError(
            f"Cannot store {name}: a match without into has its file read-only. "
            "Store the match with into first."
        )

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        self._obstacle = None
        try:
            self._attach()
        except DatabaseError as error:  # the result's own tables can be read without the file
            self._obstacle = error
        try:
            with super()._session(limits):
                yield
        finally:
            if self._catalog:
                self.execute("engine.detach", catalog=self._catalog)
                self._catalog = None

    def _attach(self) -> None:
        if not self._catalog:
            self._catalog = Name(self.record("engine.attach", path=str(self._path))["catalog"])
            self.execute("engine.use", catalog=self._catalog)
