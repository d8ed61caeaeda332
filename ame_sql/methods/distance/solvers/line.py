"""Matching on a score alone, from sorted arrays: nearest neighbours and optimal matching."""

from typing import NamedTuple

import numpy as np

from ame_sql.compiled import kernel, wide
from ame_sql.methods.distance.solvers.arms import NOBODY, Arm, Edges, as_pairs, joined
from ame_sql.methods.distance.solvers.problem import Flags, Floats, Ints, Pairs, changes


class Line(NamedTuple):
    """The free units of an arm. Links lead past the taken ones; a free unit links to itself."""

    arm: Arm
    max_distance: float
    ordinal: Ints  # of each seeker
    run_start: Ints
    rightward: Ints
    leftward: Ints  # shifted by one, so that 0 stands before the first unit


def build(arm: Arm, seekers: Arm, max_distance: float) -> Line:
    edges = np.arange(len(arm.row) + 1, dtype=np.int32)
    return Line(arm, max_distance, ordinals(seekers, arm), run_starts(arm), edges, edges.copy())


@kernel
def ordinals(seekers: Arm, arm: Arm) -> Ints:
    """For each seeker, the first unit of its stratum with no lower score, or else its end."""
    ordinal, unit = np.empty(len(seekers.row), np.int32), 0
    for seeker, stratum in enumerate(seekers.stratum):
        unit, stop = max(unit, arm.starts[stratum]), arm.starts[stratum + 1]
        while unit < stop and arm.position[unit, 0] < seekers.position[seeker, 0]:
            unit += 1
        ordinal[seeker] = unit
    return ordinal


@kernel
def run_starts(arm: Arm) -> Ints:
    """For each unit, the first of its run: the units with its stratum and score."""
    start = np.empty(len(arm.row), np.int32)
    for unit in range(len(start)):
        is_first = unit == arm.starts[arm.stratum[unit]]
        is_tied = not is_first and arm.position[unit, 0] == arm.position[unit - 1, 0]
        start[unit] = start[unit - 1] if is_tied else unit
    return start


def nearest(pool: Line, seekers: Arm, seeker: int) -> int:
    arm, score, stratum = pool.arm, seekers.position[seeker, 0], seekers.stratum[seeker]
    right = _follow(pool.rightward, pool.ordinal[seeker])
    left = _follow(pool.leftward, pool.ordinal[seeker]) - 1
    above = arm.position[right, 0] - score if right < arm.starts[stratum + 1] else np.inf
    below = score - arm.position[left, 0] if left >= arm.starts[stratum] else np.inf
    if min(above, below) > pool.max_distance or min(above, below) == np.inf:
        return NOBODY
    if above < below:
        return right
    left = _follow(pool.rightward, pool.run_start[left])  # the run's lowest free draw
    if above == below and arm.draw_of_row[arm.row[right]] < arm.draw_of_row[arm.row[left]]:
        return right
    return left


def remove(pool: Line, unit: int) -> None:
    pool.rightward[unit] = unit + 1
    pool.leftward[unit + 1] = unit


@kernel
def share(seekers: Arm, arm: Arm, max_distance: float, queue: Ints, ratio: int) -> Edges:
    """Each seeker's nearest units, with replacement. A run's units are used in rotation."""
    ordinal, run_start = ordinals(seekers, arm), run_starts(arm)
    size, uses = np.zeros(len(arm.row), np.int32), np.zeros(len(arm.row), np.int64)
    for run in run_start:
        size[run] += 1
    who, whom = np.empty(len(queue) * ratio, np.int32), np.empty(len(queue) * ratio, np.int32)
    count = 0
    for seeker in queue:
        score, stratum = seekers.position[seeker, 0], seekers.stratum[seeker]
        # Each side counts off the units it has given, whichever ones the rotation chose.
        cursors = (ordinal[seeker] - 1, wide(ordinal[seeker]))
        for _ in range(ratio):
            best, chosen, side = (np.inf, 0, 0), NOBODY, 0
            for way, cursor in enumerate(cursors):
                if arm.starts[stratum] <= cursor < arm.starts[stratum + 1]:
                    run = run_start[cursor]
                    lap, offset = divmod(uses[run], size[run])
                    distance = abs(arm.position[run, 0] - score)
                    claim = (distance, lap, arm.draw_of_row[arm.row[run + offset]])
                    if distance <= max_distance and claim < best:
                        best, chosen, side = claim, run + offset, way
            if chosen == NOBODY:
                break
            cursors = (cursors[0] - 1 + side, cursors[1] + side)
            uses[run_start[chosen]] += 1
            who[count], whom[count] = seeker, chosen
            count += 1
    return who[:count], whom[:count]


@kernel
def _follow(edges: Ints, unit: int) -> int:
    while edges[unit] != unit:
        edges[unit] = edges[edges[unit]]
        unit = edges[unit]
    return unit


# Optimal pairs on a score, in linear time once it is sorted.


def line_pairs(focal: Arm, others: Arm, max_distance: float) -> Pairs:
    """Split the line into where others are scarce and where they are not, and solve each."""
    surplus, scarce = _crowded(*_windows(focal, others, max_distance), len(others.row))
    parts = []
    short, long = focal.take(~surplus), others.take(~scarce)
    parts.append(as_pairs(short, long, (short.units, _partners(short, long, max_distance))))
    short, long = others.take(scarce), focal.take(surplus)
    parts.append(as_pairs(long, short, (_partners(short, long, max_distance), short.units)))
    return joined(parts)


def _partners(short: Arm, long: Arm, max_distance: float) -> Ints:
    """The best partners for every unit of the short arm. Pairing in order is optimal."""
    first, stop = _windows(short, long, max_distance)
    chosen = _choose(short.position, long.position, first, ordinals(short, long), stop)
    return np.flatnonzero(chosen).astype(np.int32)


@kernel
def _windows(seekers: Arm, arm: Arm, max_distance: float) -> tuple[Ints, Ints]:
    """Each seeker's eligible units, as a range. Both its ends only ever move right."""
    firsts, stops = np.empty(len(seekers.row), np.int32), np.empty(len(seekers.row), np.int32)
    first = stop = 0
    for seeker, stratum in enumerate(seekers.stratum):
        score, end = seekers.position[seeker, 0], arm.starts[stratum + 1]
        first = max(first, arm.starts[stratum])
        while first < end and score - arm.position[first, 0] > max_distance:
            first += 1
        stop = max(stop, first)
        while stop < end and arm.position[stop, 0] - score <= max_distance:
            stop += 1
        firsts[seeker], stops[seeker] = first, stop
    return firsts, stops


@kernel
def _crowded(first: Ints, stop: Ints, n_others: int) -> tuple[Flags, Flags]:
    """The focal units that some largest matching leaves out, and the others they compete for.

    Every largest matching gives all those others to those units, and matches every other
    focal unit (Dulmage and Mendelsohn). They are what alternating paths reach from the
    unmatched units of any one largest matching.
    """
    partner, free = np.empty(len(first), np.int32), 0
    for unit in range(len(first)):
        free = max(free, first[unit])
        partner[unit] = free if free < stop[unit] else NOBODY
        free += free < stop[unit]
    surplus, scarce = np.zeros(len(first), np.bool_), np.zeros(n_others, np.bool_)
    reach = n_others
    for unit in range(len(first) - 1, -1, -1):
        if partner[unit] == NOBODY or partner[unit] >= reach:
            surplus[unit], reach = True, first[unit]
            if partner[unit] != NOBODY:
                scarce[partner[unit]] = True
    return surplus, scarce


@kernel
def _choose(short: Floats, long: Floats, first: Ints, ordinal: Ints, stop: Ints) -> Flags:
    """Which long units to use, given that every short unit can have one within its window.

    Sweeping right, the least cost so far is convex in the number of long units used, and each
    of its slopes belongs to one unit. A slope falls as the sweep moves while its unit would
    serve a short unit already passed, and rises while it would wait for one ahead. A negative
    slope settles that its unit is chosen. So a new slope, zero, is the least of those
    undecided, and they form a stack: the waiting units in [bottom, split), and the serving
    ones in [split, top). Each is stored as the score at which it is zero.
    """
    chosen = np.zeros(len(long), np.bool_)
    units, zero_at = np.empty(len(long), np.int32), np.empty(len(long))
    bottom = split = top = n_chosen = opened = passed = due = 0
    for unit in range(len(long) + 1):
        while passed < len(short) and ordinal[passed] <= unit:
            if split > bottom:
                split -= 1
                zero_at[split] = 2 * short[passed, 0] - zero_at[split]
            passed += 1
        while due < len(short) and stop[due] <= unit:
            due += 1
        score = long[unit, 0] if unit < len(long) else np.inf
        while top > split and (n_chosen < due or zero_at[top - 1] < score):
            top -= 1
            chosen[units[top]] = True
            n_chosen += 1
        if unit == len(long):
            break
        units[top], zero_at[top] = unit, score
        top += 1
        if n_chosen + top - split > passed:
            zero_at[split] = 2 * score - zero_at[split]
            split += 1
        while opened < len(short) and first[opened] <= unit:
            opened += 1
        if n_chosen + top - bottom > opened:  # more than the short units within reach can use
            bottom += 1
    return chosen


# The pairs at the core of a full matching on a score, in linear time once it is sorted.
#
# Call a longest row of neighbours from one arm a stretch. Some best full matching links only
# adjacent stretches, and there pairs, in order, the units nearest their border. That leaves
# one number to choose for each border, and a stretch's two numbers cannot exceed its length.


def line_cores(
    focal: Arm, others: Arm, focal_alone: Floats, other_alone: Floats, max_distance: float
) -> Ints:
    """Each focal unit's partner in the pairs that save most on what units cost alone."""
    is_focal = _interleave(focal, others)

    def merged(of_focal: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        values = np.empty(len(is_focal), of_focal.dtype)
        values[is_focal], values[~is_focal] = of_focal, of_others
        return values

    opens_stratum = changes(merged(focal.stratum, others.stratum))
    starts = np.append(np.flatnonzero(changes(is_focal) | opens_stratum), len(is_focal))
    score = merged(focal.position[:, 0], others.position[:, 0])
    best = _best_counts(
        score, merged(focal_alone, other_alone), starts, opens_stratum, max_distance
    )
    partner = np.full(len(focal.row), NOBODY, dtype=np.int32)
    _pair_up(best, starts, is_focal, merged(focal.units, others.units), partner)
    return partner


@kernel
def _interleave(focal: Arm, others: Arm) -> Flags:
    """The arms along the line. Tied units alternate, which lets them form many small sets."""
    is_focal = np.zeros(len(focal.row) + len(others.row), np.bool_)
    unit = other = 0
    was_focal = False
    while unit < len(focal.row):
        if other < len(others.row):
            ours = (focal.stratum[unit], focal.position[unit, 0])
            theirs = (others.stratum[other], others.position[other, 0])
            was_focal = not was_focal if ours == theirs else ours < theirs
        else:
            was_focal = True
        is_focal[unit + other] = was_focal
        unit, other = unit + was_focal, other + (not was_focal)
    return is_focal


@kernel
def _best_counts(
    score: Floats, alone: Floats, starts: Ints, opens_stratum: Flags, max_distance: float
) -> Ints:
    """At a stretch's start + k: how many pairs cross its left border, if k + 1 at most may."""
    best, saved = np.zeros(len(score), np.int32), np.zeros(len(score))
    unpaired = 0.0  # the most saved so far with no pair across the latest border
    for stretch in range(1, len(starts) - 1):
        before, border, stop = starts[stretch - 1], starts[stretch], starts[stretch + 1]
        reach = stop - border
        most = 0 if opens_stratum[border] else min(border - before, reach)
        gain, leader, record = 0.0, 0, saved[border - 1]
        for count in range(1, stop - border + 1):
            left, right = border - count, border + count - 1
            if count <= most:
                while reach and score[border + reach - 1] - score[left] > max_distance:
                    reach -= 1
                most = min(most, reach + count - 1)
            if count <= most:
                gain += alone[left] + alone[right] - (score[right] - score[left])
                total = gain + (saved[left - 1] if left > before else unpaired)
                if total >= record:
                    leader, record = count, total
            best[right], saved[right] = leader, record
        unpaired = saved[border - 1]
    return best


@kernel
def _pair_up(best: Ints, starts: Ints, is_focal: Flags, unit: Ints, partner: Ints) -> None:
    count = 0
    for stretch in range(len(starts) - 2, 0, -1):
        border, stop = starts[stretch], starts[stretch + 1] - count
        count = best[stop - 1] if stop > border else 0
        for right in range(border, border + count):
            ours, theirs = (right, right - count) if is_focal[right] else (right - count, right)
            partner[unit[ours]] = unit[theirs]
