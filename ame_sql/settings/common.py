"""The options that every method takes."""

import codecs
import csv
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from ame_sql.errors import InputError
from ame_sql.settings.options import (
    BINS,
    CHOICE,
    FLAG,
    NAME,
    NAMES,
    SIZE,
    VALUE,
    Bins,
    Cleaned,
    Kind,
    Names,
    OptionalNames,
    Options,
    as_list,
    is_number,
    mapping,
    number,
    option,
    whole,
)

Estimand = Literal["ATT", "ATE", "ATC"]
MissingOutcome = Literal["error", "drop", "zero"]
Compute = Literal["database", "local"]
FileFormat = Literal["parquet", "csv"]
DecimalMark = Literal[".", ","]


class WebUrl(str):
    """A URL without its login and query, which may be secret. Only requests use the `whole`."""

    whole: str


def hide_secrets(source: Any) -> Any:
    if isinstance(source, WebUrl) or not isinstance(source, str):
        return source
    if not (parts := re.match(r"(https?://)(?:[^/?#]*@)?([^?#]*)", source)):
        return source
    url = WebUrl(parts[1] + parts[2])
    url.whole = source
    return url


SOURCE_HELP = "A table or view, a SELECT query, a file, folder, glob or URL, or a frame."
SOURCE = Kind(
    "a table, query, file or frame", lambda v: v is not None and not is_number(v), hide_secrets
)
DATABASE = Kind("a URL, file or connection", lambda v: not is_number(v), metavar="URL|FILE")
TEXTS = replace(NAMES, expected="a list of texts", metavar="TEXT,...")
DB_HELP = (
    "A DuckDB file, a Postgres or Spark Connect URL, or a live connection, SQLAlchemy engine or "
    "SparkSession; with compute='local', any SQLAlchemy URL or engine. "
    "Default: $AME_SQL_DB for tables, queries and `into`, else in-memory DuckDB."
)


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except LookupError, TypeError, ValueError:
        return False
    return True


ENCODING = Kind(
    "the name of a text encoding, such as 'cp1252'",
    _is_encoding,
    lambda name: codecs.lookup(name).name,
    metavar="NAME",
)
PATH = Kind(
    "a local path",
    lambda v: isinstance(v, str | os.PathLike) and v != "" and "://" not in str(v),
    metavar="DIR",
)
FILE = replace(PATH, metavar="FILE")
CLUSTER = Kind(
    "a column's name, None or False",
    lambda v: v is False or NAME.accepts(v),
    parse=lambda text: False if text.lower() == "false" else text,
    metavar="NAME|false",
)


def join_names(given: str | Collection[str]) -> str:
    """One text, as on the command line: only the source can say if a comma is part of a name."""
    names = NAMES.clean(given)
    return ",".join('"' + n.replace('"', '""') + '"' for n in names) if names[1:] else str(names[0])


def split_names(text: str) -> list[str]:
    return next(csv.reader(text.splitlines(keepends=True), skipinitialspace=True))


OUTCOMES = Kind(
    "a name, or a list of names",
    lambda v: NAMES.accepts(v) and len(v) > 0 and all(as_list(v)),
    join_names,
    metavar="NAME,...",
)
KEY = Kind(
    "a name, a list of names, None or False",
    lambda v: v is False or OUTCOMES.accepts(v),
    lambda v: v and join_names(v),
    CLUSTER.parse,
    "NAME,...|false",
)
Id = Cleaned[str | Collection[str] | Literal[False] | None, str | Literal[False] | None]


class Limits(Options):
    """What a run may use of the database."""

    scratch_schema: str | None = option(
        NAME, "The schema for scratch tables on Postgres or Spark.", default=None
    )
    memory_limit: str | None = option(
        SIZE, "DuckDB's memory limit; on Postgres, the memory of one join or sort.", default=None
    )
    threads: int | None = option(whole(1), "The most threads or workers to use.", default=None)
    statement_timeout: float | None = option(
        number(0, 2_000_000, strict=True), "The most seconds one statement may take.", default=None
    )


class Roles(Options):
    """The source, and the part each of its columns plays."""

    reads_numbers: ClassVar[bool] = False  # is a number or date a measure, not a category?

    source: Any = option(SOURCE, SOURCE_HELP, kw_only=False)
    covariates: Names = option(
        NAMES,
        "The pre-treatment columns to match on, or 'all' for every other column that can be one.",
    )
    id: Id = option(
        KEY,
        "A unique, non-null column, or several that are so together; False numbers the rows. "
        "Default: `id`, else the primary key, else the row number.",
        default=None,
    )
    treatment: str = option(NAME, "A boolean, 0/1, yes/no or true/false column.", default="treated")
    treated_value: object = option(
        VALUE, "Which of any other two values means treated.", default=None
    )
    outcome: Cleaned[str | Collection[str] | None, str | None] = option(
        OUTCOMES,
        "A continuous, binary or multi-class column; a list of number or yes/no columns; or None.",
        default="outcome",
    )
    positive: object = option(VALUE, "The outcome value that is the event.", default=None)
    missing_outcome: MissingOutcome = option(CHOICE, "What a NULL outcome means.", default="error")
    frequency: str | None = option(
        NAME, "A column that says how many identical units a row stands for.", default=None
    )
    sample_weight: str | None = option(
        NAME, "A column of survey weights. The effect is then the population's.", default=None
    )
    cluster: str | Literal[False] | None = option(
        CLUSTER,
        "A column whose levels are the independent units, such as a store; or False. Default: "
        "one within whose levels the treatment never varies, if there is one.",
        default=None,
    )
    exclude: Names = option(NAMES, "Columns to leave out of the covariates.", default=())
    exact: Names = option(NAMES, "Covariates that every group must agree on.", default=())
    categorical: Names = option(
        NAMES, "Columns to treat as categories whatever they look like.", default=()
    )
    keep: Names = option(NAMES, "Further columns to store in `units`.", default=())
    bins: Cleaned[int | Bins | None, int | Mapping[str, Any] | None] = option(
        BINS,
        "The number of bins for every measure; or per column, that number, left-closed cut points "
        "or a calendar period. Default: FLAME and DAME give a measure 5.",
        default=None,
    )
    missing: Literal["keep", "drop", "impute", "level", "error"] = option(
        CHOICE,
        "What to do with a NULL covariate.",
        default="keep",
    )
    seed: int = option(whole(0), "Seeds the holdout and every other draw.", default=0)
    encoding: str | None = option(
        ENCODING, "A text file's encoding, if it is not UTF-8 or UTF-16.", default=None
    )
    decimal: DecimalMark | None = option(
        CHOICE, "A file's decimal mark, where 1.234 or 1,234 is unclear.", default=None
    )
    na_values: OptionalNames = option(
        TEXTS,
        "The texts that mean a missing value in a file; empty if NA is a category.",
        default=None,
    )
    sheet: str | None = option(NAME, "The sheet of an xlsx file to read.", default=None)
    column_names: OptionalNames = option(
        NAMES, "The names of all the columns of a CSV file that has no header.", default=None
    )

    @property
    def id_names(self) -> list[str]:
        """Every name that a column of the id may have."""
        return [self.id, *split_names(self.id)] if self.id else ["id"]

    @property
    def bins_by_column(self) -> Mapping[str, Any]:
        return self.bins if isinstance(self.bins, Mapping) else {}

    def other_source(self) -> Any:
        """A second source that the method reads, if any."""
        return None

    def limited(self) -> Sequence[str]:
        """Number columns that constrain a match, whether or not they are among the covariates."""
        return ()

    def extras(self) -> Mapping[str, str]:
        """By option, further columns that the method reads as they are."""
        return {}


class NumberRoles(Roles):
    """Roles in which numbers and dates keep their values."""

    reads_numbers = True


class Settings(Limits, Roles):
    """What every matching method takes."""

    method: ClassVar[str]

    db: Any = option(DATABASE, DB_HELP, default=None)
    compute: Compute = option(
        CHOICE,
        "Where the work is done. 'local' copies the needed columns out of the database.",
        default="database",
    )
    into: str | None = option(
        NAME, "The [schema.]prefix of the tables to store the result in.", default=None
    )
    estimand: Estimand = option(CHOICE, "The effect that weights and balance serve.", default="ATT")
    adjust: bool = option(FLAG, "Correct the estimate for what groups differ on.", default=True)
    min_matched_share: float | None = option(
        number(0, 1), "Gate: the least share of the estimand's units to match.", default=None
    )
    max_smd: float | None = option(
        number(0), "Gate: the largest standardized difference to allow.", default=None
    )
    progress: bool | None = option(
        FLAG, "Show progress. Default: on a terminal or in a notebook.", default=None
    )

    def remarks(self) -> Iterator[str]:
        """What the summary should say of these settings."""
        yield from ()


def _is_words(value: Any) -> bool:
    return isinstance(value, str) and value.strip() != ""


def _parse_labels(text: str) -> dict[str, str]:
    """JSON, or `a=Some words,b=More, with a comma`."""
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    return dict(item.split("=", 1) for item in re.split(r",\s*(?=[^,=]+=)", text))


WORDS = Kind("some text", _is_words)
LABELS = replace(
    mapping("a mapping of column names to words", _is_words, str.strip),
    parse=_parse_labels,
    metavar="NAME=WORDS,...",
)
Labels = Mapping[str, str] | None


class OutputOptions(Options):
    """Where the files of a result go."""

    out: str | None = option(PATH, "A folder to export the result's tables to.", default=None)
    format: FileFormat = option(CHOICE, "The files' format.", default="parquet")
    report: str | None = option(FILE, "An .html file to write the report to.", default=None)
    title: str | None = option(WORDS, "The title of the report or plot.", default=None)
    labels: Labels = option(
        LABELS,
        "The words to show for each column or ratio. Default: its name, with spaces for "
        "underscores.",
        default=None,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.title or self.labels) and not self.report:
            raise InputError("title and labels are a report's. Name its file with report.")


# What is said of rows without a treatment or an outcome, in a match and in scores alike.


def check_outcomes(
    name: str,
    lacking: int,
    missing_outcome: str,
    what: str = "source",
    *,
    has_classes: bool = False,
) -> None:
    """Refuse the rows `lacking` an outcome, unless `missing_outcome` says what they mean."""
    problem = f"The outcome {name!r} is NULL, NaN or infinite in {lacking:,} row(s) of the {what}."
    if lacking and missing_outcome == "error":
        raise InputError(
            f"{problem} Set missing_outcome to 'drop' to leave them out, or to 'zero' if "
            "no value means zero, as after a LEFT JOIN.",
            missing_outcome="drop",
        )
    if lacking and missing_outcome == "zero" and has_classes:
        raise InputError(
            f"{problem} Classes have no zero: set missing_outcome to 'drop'.",
            missing_outcome="drop",
        )


def missing_notes(no_treatment: int, no_outcome: int, missing_outcome: str) -> Iterator[str]:
    if no_treatment:
        yield f"{no_treatment:,} row(s) have a missing treatment, and were left out."
    if no_outcome:
        fate = "counted as zero" if missing_outcome == "zero" else "left out"
        yield f"{no_outcome:,} row(s) have a missing outcome, and were {fate}."
