"""Which files a path, glob or folder stands for, and their format."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ame_sql.errors import InputError, listing

_TEXT = {"CSV": (".csv", ".tsv", ".txt"), "JSON": (".jsonl", ".ndjson", ".json")}
_FORMATS = {
    **{end + gz: name for name, ends in _TEXT.items() for end in ends for gz in ("", ".gz")},
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}
# Not read, but sure to be files rather than schema.table.
_FOREIGN = (".xls", ".xlsb", ".ods", ".dta", ".sav", ".sas7bdat", ".rds", ".feather", ".zst")
_READABLE = "CSV or TSV, Parquet, JSON Lines or xlsx"


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    format: str
    root: Path  # the part of the pattern that exists
    is_partitioned: bool  # in folders named key=value


def looks_like_file(text: str) -> bool:
    if text.lower().endswith((*_FORMATS, *_FOREIGN)) or os.path.isfile(text):
        return "." in text or "/" in text
    return '"' not in text and ("/" in text or os.sep in text)


def find_files(pattern: str) -> Files:
    whole = Path(os.path.abspath(os.path.expanduser(pattern)))
    # Whatever exists is taken as spelled, even with glob characters in its name.
    root = next(path for path in (whole, *whole.parents) if os.path.exists(path))
    table = next(folder for folder in (root, *root.parents) if "=" not in folder.name)
    if (table / "_delta_log").exists():
        raise InputError(
            f"{table} is a Delta table, whose files include deleted rows. Export it as Parquet."
        )
    if whole.is_file():
        paths = [whole]
    else:
        rest = "**/*" if root == whole else str(whole.relative_to(root))
        found = sorted(root / name for name in glob.glob(rest, root_dir=root, recursive=True))
        paths = [path for path in found if path.is_file() and not _is_litter(path, root, rest)]
    if not paths:
        raise InputError(f"No file matches {pattern!r}.")

    formats = {_format(path): path.name for path in paths}
    if len(formats) > 1:
        raise InputError(
            f"{pattern} holds files of several formats: {listing(formats.values())}. "
            "Give a glob that matches one."
        )
    is_partitioned = any("=" in str(path.relative_to(root).parent) for path in paths)
    return Files(paths, next(iter(formats)), root, is_partitioned)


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
    if not text.lower().endswith((*_FORMATS, *_FOREIGN)) or _format(Path(text)) == "Parquet":
        return text, [text], None
    if is_url:
        raise InputError(f"Only Parquet is read from a URL. Read {text} as a DataFrame first.")
    return None


def verbatim(path: Path) -> str:
    """A path for DuckDB, which would expand it as a glob."""
    return glob.escape(str(path))


def _is_litter(path: Path, root: Path, pattern: str) -> bool:
    """Spark's markers and unfinished output, and Excel's locks, unless asked for by name."""
    names = path.relative_to(root).parts
    return not pattern.startswith("_") and any(
        name.startswith(("_", "~$")) and "=" not in name for name in names
    )


def _format(path: Path) -> str:
    for ending, name in _FORMATS.items():
        if path.name.lower().endswith(ending):
            return name
    raise InputError(
        f"Cannot read {path}: its type ({path.suffix or 'no suffix'}) is not supported. "
        f"Save it as {_READABLE}, with that suffix."
    )
