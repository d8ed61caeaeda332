"""The options of each method, declared once."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ame_sql.errors import InputError
from ame_sql.options import (
    BINS,
    FLAG,
    NAME,
    NAMES,
    SIZE,
    VALUE,
    WEIGHTS,
    Kind,
    Options,
    choice,
    is_number,
    number,
    number_or_text,
    option,
    whole,
)

SOURCE = Kind("a table, query, file or frame", lambda v: v is not None and not is_number(v))
DATABASE = Kind("a URL, file or connection", lambda v: not is_number(v), metavar="URL|FILE")
HOLDOUT = Kind(
    "another source, or a fraction between 0 and 1",
    lambda v: 0 < v < 1 if is_number(v) else not isinstance(v, bool | float),
    parse=number_or_text,
    metavar="SOURCE|FRACTION",
)
TEXTS = replace(NAMES, expected="a list of texts", metavar="TEXT,...")
_BUILT_IN = ("ridge", "linear", "boosting")
PE = Kind(
    "'ridge', 'linear', 'boosting', a scikit-learn estimator or a function",
    lambda v: v in _BUILT_IN if isinstance(v, str) else hasattr(v, "fit") or callable(v),
    metavar="|".join(_BUILT_IN),
)
DB_HELP = (
    "A Postgres URL, a DuckDB file, or a live connection or SQLAlchemy engine. "
    "Default: $AME_SQL_DB for tables, queries and `into`, else in-memory DuckDB."
)


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


ENCODING = Kind(
    "the name of a text encoding, such as 'cp1252'",
    _is_encoding,
    lambda name: codecs.lookup(name).name,
    metavar="NAME",
)


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """What a run may use of the database."""

    scratch_schema: str | None = option(
        NAME, "The schema for scratch tables on Postgres.", default=None
    )
    memory_limit: str | None = option(
        SIZE, "DuckDB's memory limit; on Postgres, the memory of one join or sort.", default=None
    )
    threads: int | None = option(whole(1), "The most threads or workers to use.", default=None)
    statement_timeout: float | None = option(
        number(0, 2_000_000, strict=True), "The most seconds one statement may take.", default=None
    )


@dataclass(frozen=True, kw_only=True)
class Roles(Options):
    """The source, and the part each of its columns plays."""

    source: Any = option(
        SOURCE, "A table or view, a SELECT query, a file or glob, or a frame.", kw_only=False
    )
    covariates: Sequence[str] = option(
        NAMES, "The pre-treatment columns to match on, or 'all' for every other column."
    )
    id: str | None = option(
        NAME,
        "A unique, non-null column. Default: `id`, else the primary key, else a file's or "
        "frame's row number.",
        default=None,
    )
    treatment: str = option(NAME, "A boolean, 0/1, yes/no or true/false column.", default="treated")
    treated_value: Any | None = option(
        VALUE, "Which of any other two values means treated.", default=None
    )
    outcome: str | None = option(
        NAME, "A continuous, binary or multi-class column, or None.", default="outcome"
    )
    positive: Any | None = option(VALUE, "The outcome value that is the event.", default=None)
    missing_outcome: str = option(
        choice("error", "drop", "zero"), "What a NULL outcome means.", default="error"
    )
    exclude: Sequence[str] = option(NAMES, "Columns to leave out of the covariates.", default=())
    exact: Sequence[str] = option(NAMES, "Covariates that every group must agree on.", default=())
    categorical: Sequence[str] = option(
        NAMES, "Columns to treat as categories whatever they look like.", default=()
    )
    keep: Sequence[str] = option(NAMES, "Further columns to store in `units`.", default=())
    bins: Mapping[str, Any] | None = option(
        BINS, "Per column, left-closed cut points or a number of quantiles.", default=None
    )
    missing: str = option(
        choice("keep", "drop", "impute", "level", "error"),
        "What to do with a NULL covariate.",
        default="keep",
    )
    seed: int = option(whole(0), "Seeds the holdout and every other draw.", default=0)
    encoding: str | None = option(
        ENCODING, "A text file's encoding, if it is not UTF-8 or UTF-16.", default=None
    )
    decimal: str | None = option(
        choice(".", ","), "A file's decimal mark, where 1.234 or 1,234 is unclear.", default=None
    )
    na_values: Sequence[str] | None = option(
        TEXTS,
        "The texts that mean a missing value in a file; empty if NA is a category.",
        default=None,
    )
    sheet: str | None = option(NAME, "The sheet of an xlsx file to read.", default=None)


@dataclass(frozen=True, kw_only=True)
class Settings(Limits, Roles):
    """What every matching method takes."""

    method: ClassVar[str]

    db: Any | None = option(DATABASE, DB_HELP, default=None)
    into: str | None = option(
        NAME, "The [schema.]prefix of the tables to store the result in.", default=None
    )
    estimand: str = option(
        choice("ATT", "ATE", "ATC"), "The effect that weights and balance serve.", default="ATT"
    )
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


@dataclass(frozen=True, kw_only=True)
class Exact(Settings):
    """Match exactly on every covariate; with `bins`, coarsened exact matching."""

    method = "exact"


@dataclass(frozen=True, kw_only=True)
class Flame(Settings):
    """Match with FLAME: drop the least useful covariate for good, round after round."""

    method = "flame"

    holdout: Any | None = option(
        HOLDOUT,
        "The rows that rank the covariates: another source, or a fraction of this one. "
        "Default: per arm, 10%, raised towards 500 rows up to 25%, and at most 50,000.",
        default=None,
    )
    holdout_outcome: str | None = option(
        NAME, "The outcome column of a separate holdout, where it differs.", default=None
    )
    C: float = option(number(0, 1e12), "The weight of BF against PE.", default=0.1)
    epsilon: float = option(number(0), "How far PE may rise before the run stops.", default=0.25)
    pe: Any = option(PE, "The model behind the predictive error.", default="ridge")
    pe_scale: float | None = option(
        number(0, strict=True), "A fixed scale for PE; 1 is the published rule.", default=None
    )
    weights: Mapping[str, float] | None = option(
        WEIGHTS, "Each covariate's importance, in place of PE and a holdout.", default=None
    )
    replace: bool = option(FLAG, "Let matched units join further groups.", default=False)
    max_iterations: int | None = option(whole(1), "The most rounds to run.", default=None)
    min_unmatched_treated: float = option(
        number(0, 1), "Stop before less than this share of the treated is unmatched.", default=0
    )
    min_unmatched_control: float = option(
        number(0, 1), "Stop before less than this share of the controls is unmatched.", default=0
    )
    missing_holdout: str = option(
        choice("level", "drop", "impute"),
        "What to do with a NULL covariate in the holdout.",
        default="level",
    )
    imputations: int = option(whole(1), "Imputed holdouts to average PE over.", default=5)

    @property
    def has_separate_holdout(self) -> bool:
        return self.holdout is not None and not is_number(self.holdout)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.holdout_outcome and not self.has_separate_holdout:
            raise InputError("holdout_outcome names a column of a separate holdout: set holdout.")
        if self.weights is None:
            if self.outcome is None and not self.has_separate_holdout:
                raise InputError(
                    "Without an outcome nothing ranks the covariates. Give weights, or a "
                    "separate holdout and its holdout_outcome."
                )
        elif is_number(self.holdout) or self.pe_scale is not None or self.pe != "ridge":
            raise InputError(
                "weights takes the place of pe, pe_scale and a holdout fraction: "
                "give one or the other."
            )


@dataclass(frozen=True, kw_only=True)
class Dame(Flame):
    """Match with DAME: try covariate sets from best to worst, so each unit gets its best set."""

    method = "dame"

    flame_iterations: int = option(whole(0), "Covariates to drop by FLAME first.", default=0)


@dataclass(frozen=True, kw_only=True)
class Simulation(Options):
    """Make a synthetic table with a known effect, inside the database.

    The first covariates (half of them, from 2 to 8) drive the outcome with weights 10, 7, 4.9, ...;
    x1 and x2 also drive the treatment; the rest are noise.
    """

    rows: int = option(whole(1), "The number of rows.", default=10_000, kw_only=False)
    covariates: int = option(whole(2, 1000), "The number of covariates, x1, x2, ...", default=10)
    levels: int = option(whole(2, 1_000_000), "The levels of each covariate.", default=3)
    effect: float = option(number(-1e9, 1e9), "Every unit's true effect.", default=5.0)
    noise: float = option(number(0, 1e9), "The SD of the outcome's noise.", default=1.0)
    seed: int = option(whole(0), "Another seed gives other rows.", default=0)
    db: Any | None = option(DATABASE, DB_HELP, default=None)
    into: str | None = option(
        NAME, "The [schema.]table to make. Without it, the rows are returned.", default=None
    )


METHODS: dict[str, type[Settings]] = {kind.method: kind for kind in (Flame, Dame, Exact)}
