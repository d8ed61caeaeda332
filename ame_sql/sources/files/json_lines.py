"""JSON Lines, or one JSON array of objects."""

import shutil
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.files.parts import Part, folded
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.text import is_native, open_text, scratch_file


def json_part(db: DuckDB, path: Path, roles: Roles) -> Part:
    readable = path
    with open_text(path, roles.encoding) as text:
        if not is_native(path, text):
            readable = scratch_file(db)
            with readable.open("w", encoding="utf-8", newline="") as out:
                shutil.copyfileobj(text, out)
    objects = db.sql("files/json_objects", path=verbatim(readable))

    # Keys that differ in case are one column, unless some object has both.
    shapes = [row["keys"] for row in db.records("files/json_keys", objects=objects)]
    distinct = {key for keys in shapes for key in _twins(keys)}
    columns: dict[str, dict[str, str]] = {}
    for key in dict.fromkeys(key for keys in shapes for key in keys):
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        columns.setdefault(key if key in distinct else folded(key), {})[key] = pointer
    if not columns:
        raise InputError(f"{path} is empty, or holds no JSON objects. Write one object a line.")
    pointers = [list(spellings.values()) for spellings in columns.values()]
    relation = db.sql("files/json", objects=objects, columns=pointers)
    return Part(
        path,
        [next(iter(spellings)) for spellings in columns.values()],
        relation,
    )


def _twins(keys: list[str]) -> list[str]:
    words = [folded(key) for key in keys]
    if len(set(words)) == len(words):
        return []
    return [key for key, word in zip(keys, words, strict=True) if words.count(word) > 1]
