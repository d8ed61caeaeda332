"""Periods, numbered from 0. A *moment* is a whole number, or a date's day since 1970 in UTC."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

from ame_sql.errors import InputError

MOST_PERIODS = 1_500
_EPOCH, _A_MONDAY = date(1970, 1, 1), 4
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": 1, "week": 7}
_DATES = range((date.min - _EPOCH).days, (date.max - _EPOCH).days)


@dataclass(frozen=True)
class Calendar:
    unit: str  # "number", "day" or "month"
    origin: int  # where period 0 starts, in that unit
    step: int
    size: int

    @classmethod
    def of(cls, name: str, moments: Collection[float], is_date: bool, every: str | None) -> Self:
        """The periods that span the `moments` of the column `name`."""
        if not is_date:
            _check_numbers(name, moments, every)
        whole = sorted(map(int, moments))
        months = [_month(day) for day in whole] if is_date else []
        if every:
            unit = "month" if every in _MONTHS else "day"
            step, phase = (_MONTHS | _DAYS)[every], _A_MONDAY * (every == "week")
        elif len(set(months)) == len(whole):
            unit, step = "month", _spacing(months)
            # A later date in a quarter, half or year stands for the whole of it.
            is_calendar = 12 % step == 0 and any(_date(day).day > 1 for day in whole)
            phase = 0 if is_calendar else months[0]
        else:
            unit, step, phase = "day" if is_date else "number", _spacing(whole), whole[0]
        ordinals = months if unit == "month" else whole
        origin = ordinals[0] - (ordinals[0] - phase) % step
        calendar = cls(unit, origin, step, (ordinals[-1] - origin) // step + 1)
        if calendar.size > MOST_PERIODS:
            raise InputError(
                f"time: {name!r} spans {calendar.size:,} periods, from {calendar.label(0)} to "
                f"{calendar.label(calendar.size - 1)}; the limit is {MOST_PERIODS:,}. Use longer "
                "periods, or a shorter span."
            )
        return calendar

    def period(self, moment: float) -> int:
        """The period that holds a date. A number between two periods goes to the later."""
        if self.unit == "number":
            return math.ceil((moment - self.origin) / self.step)
        ordinal = _month(int(moment)) if self.unit == "month" else int(moment)
        return (ordinal - self.origin) // self.step

    def start(self, period: int) -> int:
        """A period's first moment."""
        ordinal = self.origin + period * self.step
        if self.unit == "month":
            return (date(ordinal // 12, ordinal % 12 + 1, 1) - _EPOCH).days
        return ordinal

    @property
    def first_weekday(self) -> str | None:
        """Where the periods are weeks."""
        return f"{_date(self.origin):%A}" if (self.unit, self.step) == ("day", 7) else None

    def label(self, period: int) -> str:
        return self.show(self.start(period))

    def show(self, moment: float) -> str:
        return f"{moment:.15g}" if self.unit == "number" else _date(int(moment)).isoformat()

    def __str__(self) -> str:
        span = f"from {self.label(0)} to {self.label(self.size - 1)}"
        if self.unit == "number":
            return f"{self.size:,} periods, {span}"
        lengths = _MONTHS if self.unit == "month" else _DAYS
        named = {step: f"{name}s" for name, step in lengths.items()}
        length = named.get(self.step, f"periods of {self.step} {self.unit}s")
        if self.first_weekday:
            length += f" that start on {self.first_weekday}"
        return f"{self.size:,} {length} in UTC, {span}"


def _check_numbers(name: str, moments: Collection[float], every: str | None) -> None:
    if every:
        raise InputError(f"every needs dates, but {name!r} holds numbers. Leave out every.")
    if odd := [moment for moment in moments if moment % 1]:
        raise InputError(
            f"time: {name!r} holds {odd[0]:g}. Give periods as whole numbers or dates."
        )
    is_month = all(1900 <= m // 100 < 2200 and 1 <= m % 100 <= 12 for m in moments)
    is_day = all(1900 <= m // 10_000 < 2200 and 1 <= m // 100 % 100 <= 12 for m in moments)
    if is_month or is_day:
        raise InputError(
            f"time: {name!r} holds dates written as numbers, such as {min(moments):.0f}, which "
            "are not evenly spaced. Cast it and adopted to dates, or count the periods."
        )


def _spacing(ordinals: list[int]) -> int:
    return math.gcd(*(ordinal - ordinals[0] for ordinal in ordinals)) or 1


def _date(day: int) -> date:
    return _EPOCH + timedelta(min(max(day, _DATES.start), _DATES.stop))


def _month(day: int) -> int:
    found = _date(day)
    return 12 * found.year + found.month - 1
