"""Greedy matching: each focal unit takes its nearest eligible other."""

import numpy as np

from ame_sql.compiled import kernel, wide
from ame_sql.methods.distance.solvers.arms import NOBODY, Arm, arrange, as_pairs, joined, linked
from ame_sql.methods.distance.solvers.pool import Pool, nearest, pool_of, remove, share
from ame_sql.methods.distance.solvers.problem import Floats, Ints, Pairs, Problem, order_by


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
            _closest_first(focal, others, pool_of(focal, others, rules), pool, queue, partner)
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
