"""An engine in another process, for which a DuckDB of our own reads files and frames."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from ame_sql.db.database import MARK, Database
from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Column, Name, Record, Sql
from ame_sql.settings import Limits


class Remote(Database):
    """A run changes some of the session's settings. A statement that reads a user's query or view
    runs under the user's again, so that it keeps its meaning and its plan."""

    def __init__(self, release: Callable[[], object]) -> None:
        super().__init__(release)
        self._limits = Limits()
        self._local: DuckDB | None = None
        self._cleanup = ExitStack()
        self._users_relations: set[str] = set()  # as statements spell them

    def local(self) -> DuckDB:
        if self._local is None:
            self._local = DuckDB.open()
            self._cleanup.callback(self._local.close)
            self._cleanup.enter_context(self._local.work(self._limits))
        return self._local

    def columns(self, relation: Name | Sql) -> list[Column]:
        if isinstance(relation, Sql):  # every query is described before it is read
            self._users_relations.add(str(relation))
        return super().columns(relation)

    def _note_if_users(self, found: Record) -> None:
        if MARK not in (found["comment"] or ""):
            self._users_relations.add(self.dialect.path(found["name"]))

    def _settings_for(self, statement: str) -> AbstractContextManager[None]:
        is_users = any(relation in statement for relation in self._users_relations)
        return self._users_settings() if is_users else nullcontext()

    @abstractmethod
    def _users_settings(self) -> AbstractContextManager[None]: ...

    @contextmanager
    def _working(self, limits: Limits) -> Iterator[None]:
        """That DuckDB lasts for one piece of work."""
        self._limits, self._local = limits, None
        self._users_relations.clear()
        with ExitStack() as self._cleanup:
            yield
