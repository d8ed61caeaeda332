"""Each unit's time to an event, and what one run of a shuffle makes of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ame_sql.analysis import clusters
from ame_sql.analysis.survival import kaplan_meier, marginal_cox
from ame_sql.analysis.time_to_event import checked_events, checked_times
from ame_sql.analysis.variables import Variable
from ame_sql.data import limits
from ame_sql.data.levels import Category, Tally
from ame_sql.data.sample import Floats
from ame_sql.data.transfer import Arrays, download
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record
from ame_sql.errors import InputError, listing

_MOST_TIMES = 200  # at which a curve is kept
_FIGURES = ("hazard_ratio", "hazard_ratio_low", "hazard_ratio_high", "log_hazard_std_error")


@dataclass(frozen=True)
class FollowUp:
    places: Floats  # ascending
    time: Floats
    event: Floats
    grid: Floats

    @classmethod
    def of(cls, db: Database, units: Units) -> Self:
        time, event = (
            replace(units.columns.extras[role], ref=Name(f"given_{role}"))
            for role in ("time", "event")
        )
        tally = Tally(db, units.table, [Category(event)])
        if tally.distinct(event) > limits.CLASSES:
            raise InputError(
                f"event: {event.name!r} holds {listing(tally.examples(event))}. Give a boolean, "
                "0/1 or yes/no column."
            )
        levels = tally.levels(event)
        codes = [(level.text, code) for code, level in enumerate(levels, 1)]
        found = download(
            db, "robustness/follow_up", units=units, time=time, event=event, codes=codes
        )
        lengths = Variable(time.name, units.table, labels=None if time.is_number else ())
        endings = Variable(event.name, units.table, labels=[level.label for level in levels])
        times = checked_times(lengths, found["time"])
        grid = np.unique(np.r_[0, times])
        if len(grid) > _MOST_TIMES:
            grid = np.linspace(0, grid[-1], _MOST_TIMES)
        return cls(found["place"], times, checked_events(endings, found["event"]), grid)

    def analyse(self, members: Arrays, focal_arm: int) -> tuple[Record, Floats]:
        """The marginal hazard ratio, and each arm's curve."""
        figures: Record = dict.fromkeys(_FIGURES)
        if not len(members["member"]):
            return figures, np.full((2, len(self.grid)), np.nan)
        rows, group = np.searchsorted(self.places, members["member"]), members["centre"]
        is_centre = members["member"] == group
        numbers = clusters.numbered(group)
        # As in `units`: the others of a group share its centre's weight, and average 1 overall.
        lent = (~is_centre).sum() / is_centre.sum() / (np.bincount(numbers)[numbers] - 1)
        weight = np.where(is_centre, 1, lent)
        data = self.time[rows], self.event[rows], is_centre == focal_arm, weight
        by, _ = clusters.choose(group, weight, is_overlapping=False)
        with suppress(InputError):  # an arm without events has curves, but no hazard ratio
            fit = marginal_cox(*data, numbers if by == "group" else None)
            figures = dict(
                zip(_FIGURES, (fit.hazard_ratio, *fit.interval, fit.std_error), strict=True)
            )
        return figures, kaplan_meier(*data, times=self.grid).survival.to_numpy().reshape(2, -1)
