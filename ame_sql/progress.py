"""A progress bar on standard error, fed by the logger `ame_sql.progress`."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE = 0.5  # seconds; a run that is over by then shows no bar


class _Listener(logging.Handler):
    def __init__(self, hear: Callable[[logging.LogRecord], object]) -> None:
        super().__init__()
        self._hear, self._thread = hear, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self._hear(record)


@contextmanager
def listening(name: str, level: int, hear: Callable[[logging.LogRecord], object]) -> Iterator[None]:
    """Pass this thread's records of a logger to `hear`."""
    logger, listener = logging.getLogger(name), _Listener(hear)
    before = logger.level
    logger.setLevel(min(level, logger.getEffectiveLevel()))
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)
        logger.setLevel(before)


@contextmanager
def showing_progress(wanted: bool | None) -> Iterator[None]:
    """A bar on a terminal or in a notebook; elsewhere, if wanted, a plain line for each step."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with ExitStack() as stack:
        if is_watched and wanted is not False:
            stack.enter_context(_bar())
        elif wanted:
            stack.enter_context(listening("ame_sql.progress", logging.INFO, _print_line))
        yield


def _print_line(record: logging.LogRecord) -> None:
    line = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S").format(record)
    print(line, file=sys.stderr, flush=True)


@contextmanager
def _bar() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Reading the source", total=None)

    def update(record: logging.LogRecord) -> None:
        share = getattr(record, "share", None)
        bar.tasks[task].total = None if share is None else 1.001  # `update` cannot unset it
        bar.update(task, description=record.getMessage(), completed=share)

    start = threading.Timer(_PATIENCE, bar.start)
    start.start()
    try:
        with listening("ame_sql.progress", logging.INFO, update):
            yield
    finally:
        start.cancel()
        start.join()
        if bar.live.is_started:
            bar.stop()
