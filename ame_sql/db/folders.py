"""Private folders for rows that pass through the disk. A later run removes a dead run's."""

import os
import secrets
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from ame_sql.errors import AmeError

if sys.platform != "win32":
    import fcntl

_PREFIX = "ame_sql_scratch_"
_NAMES = _PREFIX + "[0-9a-f]" * 32  # exact, so that no folder of the user's is ever swept


class Folder:
    """A folder that lasts until it is closed or nothing refers to it.

    It is locked meanwhile. The system lifts the lock however the process ends, so an unlocked
    folder is a dead run's.
    """

    def __init__(self, parent: Path | None = None) -> None:
        held = ExitStack()
        self.close = weakref.finalize(self, held.close)
        while True:
            with on_disk():
                self.path = Path(parent or tempfile.gettempdir(), _PREFIX + secrets.token_hex(16))
                self.path.mkdir(mode=0o700)
            with suppress(OSError):  # where there are no locks there is no sweeping either
                held.enter_context(_locked(self.path, wait=True))
            if self.path.exists():  # else it was swept before it was locked
                break
        held.callback(shutil.rmtree, self.path, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def sweep(parent: Path | None = None) -> None:
    """Remove the folders of dead runs."""
    with suppress(OSError):
        for path in Path(parent or tempfile.gettempdir()).glob(_NAMES):
            with suppress(OSError), _locked(path, wait=False):
                shutil.rmtree(path)


@contextmanager
def on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AmeError(
            f"Could not use a temporary file: {error}. Free some space, or set TMPDIR."
        ) from None


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder.")
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
