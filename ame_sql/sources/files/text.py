"""Text files: opening them, and the UTF-8 copies made of those that DuckDB cannot read."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.folders import Folder
from ame_sql.errors import InputError

UNDECODED = "\N{REPLACEMENT CHARACTER}"
SET_ENCODING = "Set encoding to the file's own, such as 'cp1252' for Western European Windows."


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIOWrapper]:
    """Without an `encoding`, a bad byte becomes `UNDECODED`, so it spoils only its own column."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as raw:
            marked = json.detect_encoding(raw.read(4))  # by its byte-order mark, else "utf-8"
            raw.seek(0)
            name = encoding if encoding and marked == "utf-8" else marked
            yield TextIOWrapper(raw, name, "strict" if encoding else "replace", newline="")
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text: {error}. {SET_ENCODING}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Could not read {path}: {error}") from None


def is_native(path: Path, text: TextIOWrapper) -> bool:
    """Can DuckDB unpack and decode this file by itself?"""
    return text.encoding in ("utf-8", "utf-8-sig") and path.suffix != ".GZ"


def scratch_file(db: DuckDB) -> Path:
    """A path that lasts until the work ends."""
    folder = Folder()
    db.at_end(folder.__exit__)  # unlike `close`, this keeps the folder from being collected
    return folder.path / "copy"
