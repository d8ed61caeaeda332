"""Optimal pairs on a score, in linear time once it is sorted."""

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.distance.solvers.arms import NOBODY, Arm, as_pairs, joined
from ame_sql.distance.solvers.line import places
from ame_sql.distance.solvers.problem import Flags, Floats, Ints, Pairs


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
    chosen = _choose(short.position, long.position, first, places(short, long), stop)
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
def _choose(short: Floats, long: Floats, first: Ints, place: Ints, stop: Ints) -> Flags:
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
        while passed < len(short) and place[passed] <= unit:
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
