"""Greedy matching, repeated over orders of the units that choose.

The score and the correction are fitted once. A batch of runs is then analysed as the subgroups
of one match, by the statements and formulas that analyse any other.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, permutations
from typing import NamedTuple, Self

import numpy as np

from ame_sql.data import limits
from ame_sql.data.levels import Category, Tally
from ame_sql.data.preflight import checked_units
from ame_sql.data.sample import Arrays, Floats, download, upload
from ame_sql.data.units import Units, numbered
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record
from ame_sql.design.design import DesignSpec, make_design
from ame_sql.design.profiles import Variable, outcome_label
from ame_sql.errors import InputError, listing
from ame_sql.estimation.effects import Estimate, estimate
from ame_sql.inference.sets import choose_clusters, cluster_numbers
from ame_sql.inference.survival import checked_events, checked_times, kaplan_meier, marginal_cox
from ame_sql.methods.distance.solvers.problem import Ints, Pairs
from ame_sql.methods.distance.space import Arm, Constraints, Space, check_numba, priority_of
from ame_sql.settings.registry import REGISTRY
from ame_sql.settings.robustness import Shuffle
from ame_sql.sources.source import Source

log = logging.getLogger("ame_sql.progress")

MOST_WORK = 2_000_000_000  # runs times units
_BATCH_CELLS = 2_000_000  # matched units and levels of covariates, over the runs of a batch
_FIGURES = ("estimate", "std_error", "ci_low", "ci_high", "unadjusted")


class Runs(NamedTuple):
    reference: Record  # the run in `order`
    rows: Sequence[Record]
    is_exhaustive: bool
    times: Floats
    curves: Floats  # [run, arm, time]; NaN once an arm has nobody left to follow
    notes: Sequence[str]
    estimand: str
    order: str
    outcome: str | None
    time: str | None

    @property
    def extent(self) -> str:
        count = f"{len(self.rows):,}"
        return f"all {count} order(s)" if self.is_exhaustive else f"{count} random orders"

    def column(self, name: str) -> Floats:
        return np.array([row[name] for row in self.rows], dtype=float)


def shuffle(settings: Shuffle, source: Source) -> Runs:
    check_numba(settings.method)
    units = numbered(source.db, checked_units(source, settings))
    _check(units, settings)
    return _shuffle(source.db, units, settings)


def _check(units: Units, settings: Shuffle) -> None:
    if units.outcome and units.outcome.classes:
        raise InputError(
            f"shuffle follows one number, and {units.outcome.name!r} has several classes. "
            "Name one with positive."
        )
    if units.further:
        raise InputError("outcome: shuffle follows one number. Name one outcome.")
    if settings.time and settings.sample_weight:
        raise InputError("time: a hazard ratio cannot use sample_weight. Leave one of them out.")
    if settings.time and (cluster := units.columns.cluster):
        raise InputError(
            f"time: a hazard ratio's error would take the units as independent, but they share "
            f"levels of {cluster.name!r}. Leave time out, or use one row for each cluster."
        )
    if settings.runs > (most := MOST_WORK // sum(units.usable)):
        raise InputError(f"With {sum(units.usable):,} units, the limit on runs is {most:,}.")


def _shuffle(db: Database, units: Units, settings: Shuffle) -> Runs:
    from ame_sql.methods.distance.solvers.greedy import greedy

    follow_up = FollowUp.of(db, units) if settings.time else None
    space = Space.of(db, units, Constraints.of(units, settings.calipers or {}), settings)
    arms, arm = space.arms(db), int(settings.estimand == "ATT")
    problem, focal, others = space.problem(arms, arm), arms[arm], arms[1 - arm]
    dropped = frozenset(units.book.names) - units.columns.exact
    spec = DesignSpec.of(units, dropped, overlapping=False, estimands=[settings.estimand])

    total, is_exhaustive, orders = _orders(focal, settings)
    # Run 0 is in the order that nearest would use.
    matches = enumerate(
        _members(greedy(problem, ratio=settings.ratio, replace=False, priority=each), focal, others)
        for each in chain([priority_of(focal, arm, settings.order)], orders)
    )
    cells = len(focal.ordinals) * (1 + settings.ratio) + sum(8 * len(c.labels) for c in units.book)
    rows, curves = list[Record](), []
    first: Estimate | None = None  # of run 0, whose correction serves them all
    while batch := dict(islice(matches, max(1, _BATCH_CELLS // cells) if rows else 1)):
        done = len(rows) / (1 + total)
        log.info("Orders analysed: %s of %s", len(rows), total, extra={"share": done})
        found = _estimate(db, units, spec, batch, settings, first)
        first = first or found
        if found and found.withheld:
            raise InputError(found.withheld)
        estimates = {number: row for number, (row,) in found.effects.items()} if found else {}
        for number, members in batch.items():
            matched = int(np.sum(members["centre"] == members["member"]))
            sizes = [len(members["member"]) - matched, matched][:: 1 if arm else -1]
            row: Record = {"run": number, "n_treated": sizes[1], "n_control": sizes[0]}
            row["n_unmatched"] = units.usable[arm] - matched
            if units.outcome:
                row |= {name: estimates.get(number, {}).get(name) for name in _FIGURES}
            if follow_up:
                figures, curve = follow_up.analyse(members, arm)
                row |= figures
                curves.append(curve)
            rows.append(row)
    times = follow_up.grid if follow_up else np.empty(0)
    if not any(row["n_treated"] for row in rows):
        raise InputError(f"No units match, in any order. {REGISTRY[settings.method].advice}")
    return Runs(
        reference=rows[0],
        rows=rows[1:],
        is_exhaustive=is_exhaustive,
        times=times,
        curves=np.array(curves[1:]),
        notes=space.scores.notes,
        estimand=settings.estimand,
        order=settings.order,
        outcome=settings.outcome and outcome_label(settings.outcome, settings.positive),
        time=settings.time,
    )


def _orders(focal: Arm, settings: Shuffle) -> tuple[int, bool, Iterator[Ints]]:
    """How many orders, whether that is all there are, and each unit's turn in each."""
    size, generator = len(focal.ordinals), np.random.default_rng(settings.seed)
    rank = np.argsort(np.argsort(focal.ordinals))  # by id, so that row order plays no part
    if (every := math.factorial(min(size, 20))) <= settings.runs:
        return every, True, (np.array(p, dtype=np.int64)[rank] for p in permutations(range(size)))
    return settings.runs, False, (generator.permutation(size)[rank] for _ in range(settings.runs))


def _members(pairs: Pairs, focal: Arm, others: Arm) -> Arrays:
    """Each matched unit, with the centre of its group."""
    centres = focal.ordinals[np.unique(pairs.focal)]
    return {
        "centre": np.concatenate([centres, focal.ordinals[pairs.focal]]),
        "member": np.concatenate([centres, others.ordinals[pairs.other]]),
    }


def _estimate(
    db: Database,
    units: Units,
    spec: DesignSpec,
    batch: Mapping[int, Arrays],
    settings: Shuffle,
    like: Estimate | None,
) -> Estimate | None:
    """With each run that matched anyone as a subgroup."""
    stacked = {n: np.concatenate([run[n] for run in batch.values()]) for n in ("centre", "member")}
    stacked["run"] = np.repeat(list(batch), [len(run["member"]) for run in batch.values()])
    if not units.outcome or not len(stacked["run"]):
        return None
    members = upload(db, [stacked])
    memberships = db.sql("robustness/memberships", units=units, members=members)
    design = make_design(db, spec, memberships, range(2))
    found = estimate(
        design,
        units.outcome,
        estimand=settings.estimand,
        adjust=settings.adjust,
        eligible=units.eligible,
        like=like,
    )
    design.discard()
    for table in filter(None, (members, found.groups)):
        db.discard(table)
    return found


# Each unit's time to an event, and what one run of a shuffle makes of them.


_MOST_TIMES = 200  # at which a curve is kept
_HAZARDS = ("hazard_ratio", "hazard_ratio_low", "hazard_ratio_high", "log_hazard_std_error")


@dataclass(frozen=True)
class FollowUp:
    ordinals: Floats  # ascending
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
        return cls(found["ordinal"], times, checked_events(endings, found["event"]), grid)

    def analyse(self, members: Arrays, focal_arm: int) -> tuple[Record, Floats]:
        """The marginal hazard ratio, and each arm's curve."""
        figures: Record = dict.fromkeys(_HAZARDS)
        if not len(members["member"]):
            return figures, np.full((2, len(self.grid)), np.nan)
        rows, group = np.searchsorted(self.ordinals, members["member"]), members["centre"]
        is_centre = members["member"] == group
        numbers = cluster_numbers(group)
        # As in `units`: the others of a group share its centre's weight, and average 1 overall.
        comparison_weight = (
            (~is_centre).sum() / is_centre.sum() / (np.bincount(numbers)[numbers] - 1)
        )
        weight = np.where(is_centre, 1, comparison_weight)
        data = self.time[rows], self.event[rows], is_centre == focal_arm, weight
        by, _ = choose_clusters(group, weight, is_overlapping=False)
        with suppress(InputError):  # an arm without events has curves, but no hazard ratio
            fit = marginal_cox(*data, numbers if by == "group" else None)
            figures = dict(
                zip(_HAZARDS, (fit.hazard_ratio, *fit.interval, fit.std_error), strict=True)
            )
        return figures, kaplan_meier(*data, times=self.grid).survival.to_numpy().reshape(2, -1)
