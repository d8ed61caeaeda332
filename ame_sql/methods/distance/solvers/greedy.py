"""Greedy matching: each focal unit takes its nearest eligible units of the other arm."""

from typing import Any

import numpy as np
from numba.extending import overload

from ame_sql.compiled import kernel, wide
from ame_sql.errors import InputError
from ame_sql.methods.distance.solvers import line, tree
from ame_sql.methods.distance.solvers.arms import (
    NOBODY,
    Arm,
    Edges,
    Rules,
    arrange,
    as_pairs,
    distinct_points,
    joined,
    linked,
)
from ame_sql.methods.distance.solvers.problem import (
    Flags,
    Floats,
    Groups,
    Ints,
    Pairs,
    Problem,
    changes,
    grouped,
    order_by,
)

# The units that can be chosen: on a line or in a tree, behind the same calls.
Pool = line.Line | tree.Tree


def pool_of(arm: Arm, seekers: Arm, rules: Rules) -> Pool:
    return line.build(arm, seekers, rules.max_distance) if rules.on_line else tree.build(arm, rules)


def share(seekers: Arm, arm: Arm, rules: Rules, queue: Ints, ratio: int = 1) -> Edges:
    """Link the seekers in the queue to their nearest units, with replacement."""
    ratio = min(ratio, int(np.diff(arm.starts).max(initial=1)))
    if rules.on_line:
        return line.share(seekers, arm, rules.max_distance, queue, ratio)
    return tree.share(seekers, tree.build(arm, rules), queue, ratio)


def nearest(pool: Pool, seekers: Arm, seeker: int) -> int:
    """The nearest eligible free unit, the lowest draw among ties, or NOBODY."""
    raise NotImplementedError("Only kernels call this.")


def remove(pool: Pool, unit: int) -> None:
    raise NotImplementedError("Only kernels call this.")


@overload(nearest, strict=False)
def _choose_nearest(pool: Any, seekers: Any, seeker: Any) -> Any:
    return line.nearest if pool.instance_class is line.Line else tree.nearest


@overload(remove, strict=False)
def _choose_remove(pool: Any, unit: Any) -> Any:
    return line.remove if pool.instance_class is line.Line else tree.remove


# Matching one unit at a time.


def greedy(problem: Problem, *, ratio: int, replace: bool, priority: Floats | Ints | None) -> Pairs:
    """Match in ascending priority, or without one the closest remaining pair first.

    Without replacement the others are dealt out in rounds. With it, the least used of
    equally near others is taken. The lowest draw settles every other tie.
    """
    focal, others, rules = arrange(problem)
    queue = _queue(focal, priority)
    if replace:
        return as_pairs(focal, others, share(focal, others, rules, queue, ratio))
    rounds = []
    pool = pool_of(others, focal, rules)
    for _ in range(ratio):
        partner = np.full(len(focal.row), NOBODY, dtype=np.int32)
        if priority is None:
            seekers = pool_of(focal, others, rules)
            if isinstance(seekers, tree.Tree):  # any order will do, and leaf by leaf is the fastest
                queue = seekers.unit[np.isin(seekers.unit, queue)]
            _closest_first(focal, others, seekers, pool, queue, partner)
        else:
            _in_turn(focal, pool, queue, partner)
        rounds.append(as_pairs(focal, others, linked(partner)))
        queue = queue[partner[queue] != NOBODY]  # who found nobody now will find nobody later
        if not len(queue):
            break
    return joined(rounds)


def _queue(focal: Arm, priority: Floats | Ints | None) -> Ints:
    if priority is None:
        return focal.units
    return order_by(focal.stratum, priority[focal.row], focal.draw_of_row[focal.row])


@kernel
def _in_turn(focal: Arm, pool: Pool, queue: Ints, partner: Ints) -> None:
    for unit in queue:
        other = nearest(pool, focal, wide(unit))
        if other != NOBODY:
            partner[unit] = other
            remove(pool, other)


@kernel
def _closest_first(
    focal: Arm, others: Arm, focal_pool: Pool, pool: Pool, queue: Ints, partner: Ints
) -> None:
    """Follow nearest neighbours from arm to arm until two are each other's nearest.

    Taking the closest pair first would pair those two as well, and this takes a linear number
    of searches even when every unit wants the same partner.
    """
    for first in queue:
        if partner[first] != NOBODY:
            continue
        chain = [wide(first)]
        while len(chain):
            ends_in_focal = len(chain) % 2 == 1
            if ends_in_focal:
                found = nearest(pool, focal, chain[-1])
            else:
                found = nearest(focal_pool, others, chain[-1])
            if found == NOBODY:
                chain.pop()
            elif len(chain) == 1 or found != chain[-2]:
                chain.append(found)
            else:
                last, before = chain.pop(), chain.pop()
                unit, other = (last, before) if ends_in_focal else (before, last)
                partner[unit] = other
                remove(focal_pool, unit)
                remove(pool, other)


# Matching with replacement that keeps every tied neighbour. It works on points, not units, so a
# tie of any size is searched for once and listed once.


MAX_TIED = 20_000_000  # neighbours over all groups, besides ten times `ratio` for each unit


def with_ties(problem: Problem, *, ratio: int) -> Groups:
    """Each focal unit's `ratio` nearest others, and all that are as near as the last of them."""
    focal, others, rules = arrange(problem)
    (seekers, seeker_of), (points, point_of) = distinct_points(focal), distinct_points(others)
    size = np.bincount(point_of)
    most = MAX_TIED + 10 * ratio * (len(focal.row) + len(others.row))
    index = tree.build(others.take(points), rules)
    who, whom, distance = tree.neighbours(focal.take(seekers), index, size, ratio, most)
    _check_ties(len(who), most)

    before = np.cumsum(size[whom]) - size[whom]
    nearer = before - before[np.searchsorted(who, who)]
    counted = np.clip(ratio - nearer, 0, size[whom])
    n_found = np.bincount(who, size[whom], len(seekers)).astype(int)
    total = np.bincount(who, counted * distance, len(seekers)).astype(float)
    centre = _centres(who, whom, n_found > ratio)

    # Each group's points once, at their least distance, and then the units at those points.
    key = centre[who] * len(points) + whom
    order = np.lexsort([distance, key])
    edges = order[changes(key[order])]
    sizes = size[whom[edges]]
    _check_ties(int(sizes.sum()), most)
    starts = np.cumsum(size)[whom[edges]] - np.cumsum(sizes)
    units = grouped(others.units, point_of)[starts.repeat(sizes) + np.arange(sizes.sum())]
    edges, centre_row = edges.repeat(sizes), focal.row[seekers[centre]]

    is_matched = n_found[seeker_of] > 0
    at = seeker_of[is_matched]
    neighbours = Pairs(centre_row[who[edges]], others.row[units], distance[edges])
    return Groups(
        focal.row[is_matched], centre_row[at], n_found[at].clip(max=ratio), total[at], neighbours
    )


def _centres(who: Ints, whom: Ints, has_tie: Flags) -> Ints:
    """Each seeker itself or, if it has a tie, the first seeker with the same neighbours."""
    centre, first = np.arange(len(has_tie)), dict[bytes, int]()
    starts = np.searchsorted(who, np.arange(len(has_tie) + 1))
    for seeker in np.flatnonzero(has_tie).tolist():
        found = np.sort(whom[starts[seeker] : starts[seeker + 1]])
        centre[seeker] = first.setdefault(found.tobytes(), seeker)
    return centre


def _check_ties(count: int, most: int) -> None:
    if count > most:
        raise InputError(
            f"The groups would hold over {most:,} equally near neighbours. Round the columns in "
            "calipers, match on a distance that tells the units apart, or set ties='one'."
        )
