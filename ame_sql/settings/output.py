"""The options that say where files go. The command line reads them, so imports stay light."""

import os
from dataclasses import dataclass, replace

from ame_sql.settings.options import Kind, Options, choice, option

PATH = Kind(
    "a local path",
    lambda v: isinstance(v, str | os.PathLike) and v != "" and "://" not in str(v),
    metavar="DIR",
)
FILE = replace(PATH, metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class Outlet(Options):
    out: str | None = option(PATH, "A folder to export the result's tables to.", default=None)
    format: str = option(choice("parquet", "csv"), "The files' format.", default="parquet")
    report: str | None = option(FILE, "An .html file to write the report to.", default=None)
