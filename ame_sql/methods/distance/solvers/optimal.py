"""Optimal pair matching and full matching: the true least total distance."""

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.errors import InputError
from ame_sql.methods.distance.solvers.arms import (
    Arm,
    Links,
    Rules,
    arrange,
    as_pairs,
    distances,
    linked,
)
from ame_sql.methods.distance.solvers.assignment import assign, most_pairs
from ame_sql.methods.distance.solvers.line import run_starts
from ame_sql.methods.distance.solvers.line_optimal import line_cores, line_pairs
from ame_sql.methods.distance.solvers.pool import share
from ame_sql.methods.distance.solvers.problem import Flags, Floats, Ints, Pairs, Problem, grouped


def optimal(problem: Problem, *, ratio: int) -> Pairs:
    """The most pairs, with a focal unit in at most `ratio`, and then the least total distance."""
    focal, others, rules = arrange(problem)
    ratio = min(ratio, int(np.diff(others.starts).max(initial=1)))
    if rules.on_line:
        return line_pairs(_repeated(focal, ratio, run_starts(focal)), others, rules.max_distance)
    check_size(focal, others, rules, ratio)
    focal = _repeated(focal, ratio, focal.stratum)
    links = most_pairs(focal, others, rules)
    return as_pairs(focal, others, links)


def full(problem: Problem) -> Pairs:
    """The cheapest edges that cover every unit with an eligible partner. They form stars.

    Alone, a unit would link to its nearest. The best cover is the pairs that save most on
    that, with everyone else so linked.
    """
    focal, others, rules = arrange(problem)
    if not rules.on_line:
        check_size(focal, others, rules, 1)
    focal, focal_alone = _within_reach(focal, others, rules)
    others, other_alone = _within_reach(others, focal, rules)
    if rules.on_line:
        cores = linked(line_cores(focal, others, focal_alone, other_alone, rules.max_distance))
    else:
        cores = assign(focal, others, rules, focal_alone, other_alone)
    forth = share(focal, others, rules, np.delete(focal.units, cores[0]))
    back = share(others, focal, rules, np.delete(others.units, cores[1]))
    ours, theirs = (np.concatenate(ends) for ends in zip(cores, forth, back[::-1], strict=True))
    needed = _needed((ours, theirs), np.bincount(ours), np.bincount(theirs))
    return as_pairs(focal, others, (ours[needed], theirs[needed]))


def _repeated(arm: Arm, times: int, group: Ints) -> Arm:
    """Copies of each unit. A group's units take turns, so that ties share scarce partners."""
    if times == 1:
        return arm
    return arm.take(grouped(np.tile(arm.units, times), np.tile(group, times)))


def _within_reach(seekers: Arm, arm: Arm, rules: Rules) -> tuple[Arm, Floats]:
    """The seekers that have an eligible partner, and their distance to the nearest."""
    links = share(seekers, arm, rules, seekers.units)
    return seekers.take(links[0]), distances(seekers, arm, links)


@kernel
def _needed(links: Links, focal_degree: Ints, other_degree: Ints) -> Flags:
    """Drop edges whose ends are both covered without them, which only ties can leave."""
    needed = np.ones(len(links[0]), np.bool_)
    for edge in range(len(needed)):
        unit, other = links[0][edge], links[1][edge]
        if focal_degree[unit] > 1 and other_degree[other] > 1:
            needed[edge] = False
            focal_degree[unit] -= 1
            other_degree[other] -= 1
    return needed


# The size past which optimal matching in several dimensions is refused.


MAX_ELIGIBLE_PAIRS = 500_000_000  # in one stratum; a focal unit counts once for each of its ratio
_SAMPLED = 700


def check_size(focal: Arm, others: Arm, rules: Rules, ratio: int) -> None:
    possible = np.diff(focal.starts) * np.diff(others.starts).astype(float) * ratio
    for stratum in np.flatnonzero(possible > MAX_ELIGIBLE_PAIRS).tolist():
        ours, theirs = _sample(focal, stratum), _sample(others, stratum)
        found, _ = share(ours, theirs, rules, ours.units, _SAMPLED)
        eligible = possible[stratum] * len(found) / (len(ours.row) * len(theirs.row))
        if eligible > MAX_ELIGIBLE_PAIRS:
            raise InputError(
                f"Optimal matching on several columns would weigh about {eligible:,.0f} pairs "
                f"at once, and its limit is {MAX_ELIGIBLE_PAIRS:,}. Split the units with exact, "
                "set a tighter caliper, use nearest, or match on a score alone "
                "(distance='logit' without per-covariate calipers), which has no limit."
            )


def _sample(arm: Arm, stratum: int) -> Arm:
    start, stop = arm.starts[stratum : stratum + 2]
    return arm.take(np.linspace(start, stop - 1, min(_SAMPLED, stop - start)).astype(np.int32))
