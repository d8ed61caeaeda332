"""The options of a study over time."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, Literal

from ame_sql.errors import InputError
from ame_sql.settings.common import (
    OUTCOMES,
    SOURCE,
    Compute,
    DecimalMark,
    Limits,
    MissingOutcome,
    Roles,
    Settings,
)
from ame_sql.settings.options import (
    CHOICE,
    NAME,
    NAMES,
    Cleaned,
    Names,
    OptionalNames,
    option,
    shared,
    whole,
)

Every = Literal["day", "week", "month", "quarter", "year"]
DEFAULT_LAGS = 6


class _FileRoles(Roles):
    """How the files of a study are read."""

    events: Any = option(SOURCE, "", default=None)

    def other_source(self) -> Any:
        return self.events


class EventStudy(Limits):
    """Estimate what follows adoption, where units adopt in different periods."""

    source: Any = option(
        SOURCE, "A row for each unit and period; or with events, for each unit.", kw_only=False
    )
    db: Any = shared(Settings, "db")
    compute: Compute = shared(Settings, "compute")
    id: Cleaned[str | Collection[str], str] = option(
        OUTCOMES, "The column, or columns, that identify a unit.", default="id"
    )
    time: str = option(NAME, "The period: a whole number or a date.", default="month")
    adopted: str = option(
        NAME, "The period or date of a unit's adoption; NULL for never.", default="first_use"
    )
    outcome: Names = option(
        NAMES, "One or more number columns. Units are matched on the first.", default="outcome"
    )
    covariates: Names = option(
        NAMES,
        "Columns to match on, as of the period before adoption.",
        default=(),
    )
    events: Any = option(
        SOURCE, "A log with the id, time and outcome, to sum into periods.", default=None
    )
    every: Every | None = option(
        CHOICE,
        "The length of a period, in UTC; weeks start on Monday. Default: as a panel's dates show.",
        default=None,
    )
    method: Literal["flame", "exact", "nearest"] = option(
        CHOICE, "How each cohort is matched. In a job file, the key is matching.", default="flame"
    )
    lags: int = option(
        whole(0, 60),
        "The most earlier periods whose outcomes are matched on.",
        default=DEFAULT_LAGS,
    )
    before: int | None = option(
        whole(0), "The periods before adoption to estimate. Default: all.", default=None
    )
    after: int | None = option(
        whole(0), "The last period since adoption to estimate, from 0. Default: all.", default=None
    )
    controls: Literal["not_yet", "never"] = option(
        CHOICE,
        "Compare with units until they adopt, or only those that never do.",
        default="not_yet",
    )
    by: Names = option(NAMES, "Columns to match exactly, and to give effects by.", default=())
    cluster: str | Literal[False] | None = shared(
        Roles,
        "cluster",
        "A column that groups units whose outcomes move together; or False. Default: one such as "
        "a store whose units adopt together, if there is one.",
    )
    exact: Names = shared(Roles, "exact")
    categorical: Names = shared(Roles, "categorical")
    missing_outcome: MissingOutcome = shared(Roles, "missing_outcome")
    seed: int = shared(Roles, "seed", "Seeds the samples of controls, and the bands.")
    into: str | None = shared(Settings, "into")
    progress: bool | None = shared(Settings, "progress")
    encoding: str | None = shared(Roles, "encoding")
    decimal: DecimalMark | None = shared(Roles, "decimal")
    na_values: OptionalNames = shared(Roles, "na_values")
    sheet: str | None = shared(Roles, "sheet")
    column_names: OptionalNames = shared(Roles, "column_names")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outcome:
            raise InputError("outcome names no column. Name at least one.")
        if self.method == "nearest" and not self.lags:
            raise InputError("nearest matches on earlier outcomes. Raise lags, or change method.")

    @property
    def is_plain(self) -> bool:
        """Is this Callaway and Sant'Anna's estimator, which uses every control?"""
        return self.method == "exact" and not self.lags

    def other_source(self) -> Any:
        return self.events

    def file_roles(self) -> Roles:
        """Every column in use is read for its values, as a covariate is."""
        given = {f.name: getattr(self, f.name) for f in fields(_FileRoles) if hasattr(self, f.name)}
        used = [self.time, *self.outcome[1:], *self.covariates, *self.by]
        labels = [*self.categorical, *self.by, *filter(None, [self.cluster])]
        given |= {"treatment": self.adopted, "outcome": self.outcome[0], "cluster": False}
        return _FileRoles.of(given | {"covariates": [*used, *labels], "categorical": labels})
