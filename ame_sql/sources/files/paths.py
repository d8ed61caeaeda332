"""Which files a path, glob or folder stands for, and their format."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from ame_sql.errors import InputError, listing

_TEXT = {"CSV": (".csv", ".tsv", ".txt"), "JSON": (".jsonl", ".ndjson", ".json")}
_FORMATS = {
    **{end + gz: name for name, ends in _TEXT.items() for end in ends for gz in ("", ".gz")},
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".sas7bdat", ".xpt"], "SAS"),
    **dict.fromkeys([".sav", ".zsav"], "SPSS"),
    ".dta": "Stata",
    ".zip": "zip",
}
_FOREIGN = (".xls", ".xlsb", ".ods", ".rds", ".feather", ".zst")  # not read
# Sure to be files rather than schema.table, as geo.zip is not.
_FILE_ENDINGS = (*_FORMATS.keys() - {".zip", ".xpt"}, *_FOREIGN)
_READABLE = "CSV or TSV, Parquet, JSON Lines, xlsx, Stata, SAS or SPSS"
# What marks the folder of a lake table.
LAKES = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    format: str
    root: Path  # the part of the pattern that exists

    def partitions(self, path: Path) -> dict[str, str]:
        """The values that a file has by lying in folders named key=value."""
        folders = (name.partition("=") for name in path.relative_to(self.root).parent.parts)
        return {
            unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            for key, is_pair, value in folders
            if is_pair
        }

    @property
    def is_partitioned(self) -> bool:
        return any(map(self.partitions, self.paths))


def looks_like_file(text: str) -> bool:
    if text.lower().endswith(_FILE_ENDINGS) or os.path.isfile(text):
        return "." in text or "/" in text
    return '"' not in text and ("/" in text or os.sep in text or "*." in text)


def find_files(pattern: str) -> Files:
    root, rest = _split(pattern)
    if not rest and (lake := _lake_named(root)):
        return Files([root], *lake)
    if root.is_file() and not rest:
        paths = [root]
    else:
        found = glob.glob(rest or "**/*", root_dir=root, recursive=True)
        paths = sorted(root / name for name in found if not is_litter(Path(name).parts, rest))
        paths = [path for path in paths if path.is_file()]
    check_not_lake(paths)
    return Files(paths, common_format(pattern, paths), root)


def common_format(pattern: str, paths: Sequence[Path]) -> str:
    if not paths:
        raise InputError(f"No file matches {pattern!r}.")
    formats = {_format(path): path.name for path in paths}
    if len(formats) > 1:
        raise InputError(
            f"{pattern} holds files of several formats: {listing(formats.values())}. "
            "Give a glob that matches one."
        )
    return next(iter(formats))


def would_read(given: str, path: Path) -> bool:
    """Would a file, folder or glob read `path`, now or once it is written?

    A glob counts names that begin with `_` or `.`, since DuckDB's own globs read them."""
    root, rest = _split(given)
    # A writer may replace a link, or write through it.
    targets = {Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))}
    if not rest and (lake := _lake_named(root)):
        return any(_is_same(lake[1], each) for t in targets for each in (t, *t.parents))
    if not root.is_dir():
        return _is_same(root, path)
    pattern = Path(rest or "**/*").parts
    for depth in range(len(pattern) + 1):
        above = os.path.join("", *pattern[:depth])
        below = pattern[depth - 1 :] if above.endswith("**") else pattern[depth:]
        found = glob.glob(above, root_dir=root, recursive=True, include_hidden=bool(rest))
        for name, target in product(found if depth else [""], targets):
            for ancestor in (target, *target.parents):
                if _is_same(root / name, ancestor):
                    tail = target.relative_to(ancestor).parts
                    names = (*Path(name).parts, *tail)
                    is_skipped = is_litter(names, "") or any(n.startswith(".") for n in names)
                    is_match = fits([*map(str.casefold, tail)], [*map(str.casefold, below)])
                    if is_match and (rest or not is_skipped):
                        return True
    return False


def check_not_lake(paths: Iterable[Path]) -> None:
    """Refuses the data files of a lake table: only its log knows which rows are current."""
    files = {file for path in paths for file in (path.absolute(), path.resolve())}
    # Only Parquet holds such a table's rows. A CSV that lies beside it is the user's own.
    folders = {f for file in files if file.suffix.lower() == ".parquet" for f in file.parents}
    for folder in sorted(folders):
        if kind := _lake_at(folder):
            raise lake_refusal(folder, kind)


def lake_refusal(folder: object, kind: str) -> InputError:
    remedy = (
        "Read it with hudi or Spark and pass the frame" if kind == "Hudi" else "Give that folder"
    )
    return InputError(
        f"{folder} is {'an' if kind == 'Iceberg' else 'a'} {kind} table, whose files include "
        f"deleted rows. {remedy}, so that only its current rows are read."
    )


def is_iceberg_metadata(path: str) -> bool:
    return fnmatch(path, "*/" + LAKES["Iceberg"])


def _lake_at(folder: Path) -> str | None:
    return next((kind for kind, marker in LAKES.items() if any(folder.glob(marker))), None)


def _lake_named(path: Path) -> tuple[str, Path] | None:
    """The format and folder of the lake table that a path stands for."""
    if is_iceberg_metadata(path.as_posix()):
        return "Iceberg", path.parents[1]
    return (kind, path) if path.is_dir() and (kind := _lake_at(path)) else None


def parquet_for_cluster(text: str) -> tuple[str, list[str], str | None] | None:
    """Unless it names files of another format: a path in full, what a cluster should read for it,
    and the folder above their partitions. What is not on this machine is the cluster's to find."""
    is_url = re.match(r"\w{2,}:/", text)
    path = os.path.abspath(os.path.expanduser(text))
    if not is_url and (os.path.exists(path) or glob.glob(path, recursive=True)):
        if (files := find_files(path)).format != "Parquet":
            return None
        literal = [re.sub(r"[][*?{}\\]", r"\\\g<0>", f"file:{each}") for each in files.paths]
        return path, literal, f"file:{files.root}" if files.is_partitioned else None
    if text.startswith(("http://", "https://")):
        return None
    if not text.lower().endswith((*_FORMATS, *_FOREIGN)) or format_of(text) == "Parquet":
        return text, [text], None
    if is_url:
        raise InputError(f"Only Parquet is read from a URL. Read {text} as a DataFrame first.")
    return None


def verbatim(path: Path) -> str:
    """A path for DuckDB, which would expand it as a glob."""
    return glob.escape(str(path))


def _split(pattern: str) -> tuple[Path, str]:
    """The part of a path that exists, even with glob characters in its name, and the rest."""
    whole = Path(os.path.abspath(os.path.expanduser(pattern)))
    root = next(path for path in (whole, *whole.parents) if os.path.exists(path))
    return root, "" if root == whole else str(whole.relative_to(root))


def is_litter(names: Sequence[str], pattern: str) -> bool:
    """Spark's markers and unfinished output, and Excel's locks, unless asked for by name."""
    return not pattern.startswith("_") and any(
        name.startswith(("_", "~$")) and "=" not in name for name in names
    )


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # a link may lead to a file that is yet to be written
        return os.path.realpath(one) == os.path.realpath(other)


def fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Does a glob match a path? Both are split at their separators."""
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or fits(names, pattern[1:]) or fits(names[1:], pattern)
    return fnmatch(names[0], pattern[0]) and fits(names[1:], pattern[1:])


def format_of(name: str) -> str | None:
    return next((each for end, each in _FORMATS.items() if name.lower().endswith(end)), None)


def _format(path: Path) -> str:
    if name := format_of(path.name):
        return name
    raise InputError(
        f"Cannot read {path}: its type ({path.suffix or 'no suffix'}) is not supported. "
        f"Save it as {_READABLE}, with that suffix."
    )
