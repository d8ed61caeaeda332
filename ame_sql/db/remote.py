"""An engine in another process, for which a DuckDB of our own reads files and frames."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ame_sql.db.database import Database
from ame_sql.db.duck import DuckDB
from ame_sql.settings import Limits


class Remote(Database):
    def __init__(self, release: Callable[[], object]) -> None:
        super().__init__(release)
        self._limits = Limits()
        self._local: DuckDB | None = None
        self._cleanup = ExitStack()

    def local(self) -> DuckDB:
        if self._local is None:
            self._local = DuckDB.open()
            self._cleanup.callback(self._local.close)
            self._cleanup.enter_context(self._local.work(self._limits))
        return self._local

    @contextmanager
    def _working(self, limits: Limits) -> Iterator[None]:
        """That DuckDB lasts for one piece of work."""
        self._limits, self._local = limits, None
        with ExitStack() as self._cleanup:
            yield
