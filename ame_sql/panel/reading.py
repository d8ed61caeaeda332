"""A panel, or units with an event log, as a table of units and one of their periods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ame_sql.data import limits
from ame_sql.data.clusters import names_units
from ame_sql.data.units import check_ids, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Array, Column, Name, Record, Sql, Table, nested
from ame_sql.errors import InputError
from ame_sql.panel.calendar import Calendar
from ame_sql.settings.common import check_outcomes, missing_notes
from ame_sql.settings.panel import EventStudy
from ame_sql.sources.source import Source, check_file_options

LOTS = 4096  # a unit draws one, and a cohort's sample of controls is a run of them
_LEAST_SHARED, _MOST_MIXED = 2, 0.05  # adopting levels of several units; a share of them
_HOUR, _DAY = 3_600, 86_400


@dataclass(frozen=True)
class PanelColumns:
    id: Column
    adopted: Column
    covariates: Sequence[Column]  # with those of `exact` and `by`
    cluster: Column | None
    candidates: Sequence[Column]  # for the cluster, where that is to be found
    exact: frozenset[str]
    categorical: frozenset[str]
    by: Sequence[str]
    # Of the events, if there are any:
    event_id: Column
    time: Column
    outcomes: Sequence[Column]

    @property
    def of_units(self) -> list[Column]:
        return [
            self.id,
            self.adopted,
            *self.covariates,
            *filter(None, [self.cluster]),
            *self.candidates,
        ]

    @property
    def of_events(self) -> list[Column]:
        return [self.event_id, self.time, *self.outcomes]


@dataclass(frozen=True)
class Panel:
    """`units` has unit_id, unit_number, cluster_id, draw, lot, n_units (how many it stands for),
    first_period and adopted, which is the number of periods for a unit that does not adopt within
    them. `rows` has unit_id, period, y<n> for each outcome and v<n> for each covariate."""

    db: Database
    units: Table
    rows: Table
    columns: PanelColumns
    calendar: Calendar
    notes: Sequence[str]
    originals: Sql | None = None  # where the units are stand-ins; see condensing.py


def panel_columns(settings: EventStudy, source: Source, events: Source | None) -> PanelColumns:
    check_file_options(settings.file_roles())
    log = events or source

    def named(option: str) -> list[Column]:
        return [source.column(name, option) for name in getattr(settings, option)]

    covariates: dict[Name, Column] = {}
    for column in (*named("covariates"), *named("exact"), *named("by")):
        covariates.setdefault(column.ref, column)

    def spelled(option: str) -> list[str]:
        if stray := [c.name for c in named(option) if c.ref not in covariates]:
            raise InputError(f"{option}: {stray[0]!r} is not among the covariates. Add it there.")
        return [covariates[column.ref].name for column in named(option)]

    id, event_id = (each.id_column(settings.id) for each in (source, log))
    if id.is_number != event_id.is_number:
        raise InputError(f"The id {id.name!r} has another type in events. Cast one to the other's.")
    time, adopted = log.column(settings.time, "time"), source.column(settings.adopted, "adopted")
    if not (time.is_time or time.is_number):
        raise InputError(f"time: {time.name!r} must hold whole numbers or dates. Cast it.")
    if not (adopted.is_time if time.is_time else adopted.is_number):
        raise InputError(
            f"adopted: {adopted.name!r} must hold {'dates' if time.is_time else 'numbers'}, as "
            f"{time.name!r} does, with NULL for never. Cast it."
        )
    if events and time.is_time and not settings.every:
        raise InputError("Say how long the periods are that events are summed into, with every.")
    outcomes = [log.column(name, "outcome") for name in settings.outcome]
    for column in outcomes:
        if not (column.is_number or column.kind == "boolean"):
            raise InputError(f"outcome: {column.name!r} must hold numbers or booleans. Cast it.")
    for role, column in {"id": id, "adopted": adopted}.items():
        if column.ref in covariates:
            raise InputError(f"{column.name!r} is the {role} column, so it cannot be matched on.")
    exact = frozenset([*spelled("exact"), *spelled("by")])
    typed = {column.name for column in covariates.values() if column.ref in source.categories}
    taken = {*source.problems, id.ref, adopted.ref}
    return PanelColumns(
        id=id,
        adopted=adopted,
        covariates=list(covariates.values()),
        cluster=source.column(settings.cluster, "cluster") if settings.cluster else None,
        candidates=[
            column
            for column in source.columns
            if settings.cluster is None and names_units(column) and column.ref not in taken
        ],
        exact=exact,
        categorical=exact | typed | {*spelled("categorical")},
        by=spelled("by"),
        event_id=event_id,
        time=time,
        outcomes=outcomes,
    )


def read_panel(settings: EventStudy, source: Source, events: Source | None) -> Panel:
    db, columns = source.db, panel_columns(settings, source, events)
    db.check_scratch()
    with db.atomic():
        given = source.select(columns.of_units + ([] if events else columns.of_events))
        log = events.select(columns.of_events) if events else given
        moments = db.records("panel/moments", rows=log, columns=columns)
        notes = [*_check_moments(moments, columns, settings, "events" if events else "source")]
        moments.sort(key=lambda row: row["moment"])
        found = [row["moment"] for row in moments]
        calendar = Calendar.of(columns.time.name, found, columns.time.is_time, settings.every)
        _check_zone(calendar, columns.time, moments)
        if events:
            check_ids(db, given, columns.id, columns.id.ref)
            calendar, partial = _whole_periods(calendar, moments)
            notes += partial
        if found_cluster := _shared_adoption(db, given, columns, calendar):
            columns = replace(columns, cluster=found_cluster)
            notes.append(
                f"The units of each {found_cluster.name!r} adopt together, so errors are clustered "
                "by it. cluster=False turns this off."
            )
        periods = [calendar.period(moment) for moment in found]
        values: Record = {
            "rows": given,
            "events": log if events else None,
            "columns": columns,
            "size": calendar.size,
            "periods": small_table(db, moment=[*map(float, found)], period=periods),
        }
        units = _units(db, columns, calendar, settings.seed, values)
        rows = db.create("panel/rows", fills=settings.missing_outcome == "zero", **values)
        if not events:
            notes += _week_ends(calendar)
            notes += _unevenness(calendar, periods, moments, units.rows * calendar.size - rows.rows)
        elif strays := db.record("panel/strays", **values)["n"]:
            notes.append(f"{strays:,} event(s) have an id that is not in the source: left out.")
    return Panel(db, units, rows, columns, calendar, notes)


def _shared_adoption(
    db: Database, rows: Name | Sql, columns: PanelColumns, calendar: Calendar
) -> Column | None:
    """The coarsest candidate whose units adopt in one period, in all but a few of its levels."""
    if not columns.candidates:
        return None
    values: Record = {"rows": rows, "columns": columns, "size": calendar.size}
    values["adoptions"] = _adoptions(db, rows, columns.adopted, calendar)
    levels = {}
    for candidate in columns.candidates:
        found = db.record("panel/shared_adoption", candidate=candidate, **values)
        if (
            found["n_shared"] >= _LEAST_SHARED
            and found["n_mixed"] <= _MOST_MIXED * found["n_shared"]
        ):
            levels[candidate] = found["n_levels"]
    return min(levels, key=levels.__getitem__, default=None)


def _adoptions(db: Database, rows: Name | Sql, column: Column, calendar: Calendar) -> Sql:
    """Each moment of adoption in a `column` of the rows, with its period."""
    found = [row["moment"] for row in db.records("panel/adoptions", rows=rows, column=column)]
    if not found:
        raise InputError(f"adopted: {column.name!r} is always NULL, so no unit adopts.")
    periods = [min(max(calendar.period(moment), -1), calendar.size) for moment in found]
    return small_table(db, moment=[*map(float, found)], period=periods)


def small_table(db: Database, **columns: Sequence[Any]) -> Sql:
    """Columns of floats or of integers, as a relation."""
    arrays = {
        name: Array(values, "double precision" if isinstance(values[0], float) else "bigint")
        for name, values in columns.items()
    }
    return nested(db.sql("engine.rows", columns=arrays))


def _check_moments(
    moments: Sequence[Record], columns: PanelColumns, settings: EventStudy, what: str
) -> Iterator[str]:
    if not moments:
        raise InputError(f"The {what} has no rows.")
    lacking = {
        columns.id.name: sum(row["n_no_id"] for row in moments),
        columns.time.name: sum(row["n"] for row in moments if row["moment"] is None),
    }
    for name, count in lacking.items():
        if count:
            raise InputError(f"{name!r} is NULL in {count:,} row(s) of the {what}. Remove them.")
    for at, outcome in enumerate(columns.outcomes):
        count = sum(row[f"n_no_y{at}"] for row in moments)
        check_outcomes(outcome.name, count, settings.missing_outcome, what)
        limits.check_magnitude(outcome.name, max(row[f"largest{at}"] or 0 for row in moments))
    yield from missing_notes(0, sum(row["n_no_y"] for row in moments), settings.missing_outcome)


def _check_zone(calendar: Calendar, time: Column, moments: Sequence[Record]) -> None:
    """Midnight east of Greenwich is the day before in UTC, which may be in another period."""
    if time.kind != "instant":
        return
    times = {row[end] % _DAY for row in moments for end in ("earliest", "latest")}
    is_midnight = len(times) <= 2 and all(t >= 10 * _HOUR and not t % (_HOUR / 4) for t in times)
    is_moved = calendar.unit == "day" or any(
        calendar.period(row["moment"] + 1) > calendar.period(row["moment"]) for row in moments
    )
    if is_midnight and is_moved:
        hours, seconds = divmod(int(max(times)), _HOUR)
        raise InputError(
            f"time: {time.name!r} holds instants such as {hours}:{seconds // 60:02} UTC, which may "
            "be midnight of the next day in your time zone. Cast it and adopted to local dates."
        )


def _whole_periods(calendar: Calendar, moments: Sequence[Record]) -> tuple[Calendar, list[str]]:
    """Without a first or last period that the log covers only in part."""
    if calendar.unit == "number":
        return calendar, []
    if all(row["earliest"] % _DAY == row["latest"] % _DAY == 0 for row in moments):
        starts = set(map(calendar.start, range(calendar.size)))
        if all(row["moment"] in starts for row in moments):  # it is already summed into periods
            return calendar, []
    slack = _HOUR if (calendar.unit, calendar.step) == ("day", 1) else _DAY
    first, last, notes = moments[0], moments[-1], []
    left_out = "so the period from {} is only partly observed, and was left out."
    if last["latest"] < calendar.start(calendar.size) * _DAY - slack:
        calendar = replace(calendar, size=calendar.size - 1)
        partial = left_out.format(calendar.label(calendar.size))
        notes.append(f"The events end on {calendar.show(last['moment'])}, {partial}")
    if first["earliest"] >= calendar.start(0) * _DAY + slack:
        partial = left_out.format(calendar.label(0))
        notes.append(f"The events begin on {calendar.show(first['moment'])}, {partial}")
        calendar = replace(calendar, origin=calendar.origin + calendar.step, size=calendar.size - 1)
    if calendar.size < 2:
        raise InputError("The events cover fewer than two whole periods. Choose a shorter every.")
    return calendar, notes


def _units(
    db: Database, columns: PanelColumns, calendar: Calendar, seed: int, values: Mapping[str, Any]
) -> Table:
    grouped = db.create("panel/grouped", **values)
    for bad in db.records("panel/bad_unit", units=grouped, columns=columns):
        unit = f"The unit {bad['unit']!r}"
        if bad["is_repeated"]:
            raise InputError(
                f"{unit} has several rows in one period of {columns.time.name!r}. Give a row for "
                "each unit and period, or pass the rows as events to have them summed."
            )
        if bad["adoption_varies"]:
            raise InputError(
                f"{unit} has more than one value of {columns.adopted.name!r}, counting NULL. Give "
                "the period of its first adoption in all of its rows."
            )
        assert columns.cluster
        raise InputError(
            f"cluster: {unit} lacks {columns.cluster.name!r}, or has several values of it. Give "
            "each unit one."
        )
    moment = Column(columns.adopted.name, "float", Name("adoption"))
    units = db.create(
        "panel/units",
        units=grouped,
        columns=columns,
        adoptions=_adoptions(db, grouped, moment, calendar),
        id=replace(columns.id, ref=Name("unit_id")),
        size=calendar.size,
        salt=salt(seed),
        lots=LOTS,
    )
    db.discard(grouped)
    return units


def _week_ends(calendar: Calendar) -> Iterator[str]:
    if (day := calendar.first_weekday) in ("Friday", "Saturday", "Sunday"):
        yield (
            f"Each date is taken as the {day} on which its week starts. If it is the week's last "
            "day, subtract six days from it, or adoption will be placed a week early."
        )


def _unevenness(
    calendar: Calendar, periods: Sequence[int], moments: Sequence[Record], gaps: int
) -> Iterator[str]:
    if gaps:
        yield (
            f"The panel is unbalanced: {gaps:,} unit-period(s) have no outcome, and are in no "
            "comparison. If no row means zero, pass the rows as events."
        )
    earlier, last = (
        sum(row["n"] for row, period in zip(moments, periods, strict=True) if period == wanted)
        for wanted in (calendar.size - 2, calendar.size - 1)
    )
    if last < 0.8 * earlier:
        yield (
            f"The last period, {calendar.label(calendar.size - 1)}, has {last:,} rows against "
            f"{earlier:,} in the one before. If it is only partly observed, leave it out."
        )
