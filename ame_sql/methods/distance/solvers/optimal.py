"""Optimal pair matching and full matching: the true least total distance."""

import heapq

import numpy as np

from ame_sql.compiled import kernel, wide
from ame_sql.errors import InputError
from ame_sql.methods.distance.solvers import tree as trees
from ame_sql.methods.distance.solvers.arms import (
    NOBODY,
    Arm,
    Edges,
    Rules,
    arrange,
    as_pairs,
    distances,
    distinct_points,
    linked,
)
from ame_sql.methods.distance.solvers.greedy import share
from ame_sql.methods.distance.solvers.line import line_cores, line_pairs, run_starts
from ame_sql.methods.distance.solvers.problem import Flags, Floats, Ints, Pairs, Problem, grouped
from ame_sql.methods.distance.solvers.tree import Tree, cheapest, reprice, send_back


def optimal(problem: Problem, *, ratio: int) -> Pairs:
    """The most pairs, with a focal unit in at most `ratio`, and then the least total distance."""
    focal, others, rules = arrange(problem)
    ratio = min(ratio, int(np.diff(others.starts).max(initial=1)))
    if rules.on_line:
        return line_pairs(_repeated(focal, ratio, run_starts(focal)), others, rules.max_distance)
    check_size(focal, others, rules, ratio)
    focal = _repeated(focal, ratio, focal.stratum)
    edges = most_pairs(focal, others, rules)
    return as_pairs(focal, others, edges)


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
    edges = share(seekers, arm, rules, seekers.units)
    return seekers.take(edges[0]), distances(seekers, arm, edges)


@kernel
def _needed(edges: Edges, focal_degree: Ints, other_degree: Ints) -> Flags:
    """Drop edges whose ends are both covered without them, which only ties can leave."""
    needed = np.ones(len(edges[0]), np.bool_)
    for edge in range(len(needed)):
        unit, other = edges[0][edge], edges[1][edge]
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


# Least-cost assignment by shortest augmenting paths, on edges that a tree supplies on demand.
#
# Each seeker remembers its few cheapest edges and a floor under the cost of all the rest. The
# tolls (the dual prices) only rise, so a floor stays true, and a search that reaches one asks
# the tree for more. That makes the result exact in linear memory. SciPy's solvers need every
# edge at the start, and give no duals to price the missing ones against.


_REMEMBERED = 24
_PATIENCE = 4.0  # questions to the tree for each seeker, before an auction is tried
_PHASES, _SCALING, _MARGIN = 6, 4.0, 4.0  # the margin is in steps


def most_pairs(focal: Arm, others: Arm, rules: Rules) -> Edges:
    """The most pairs, and then the least total distance."""
    position = np.vstack([focal.position, others.position])
    diagonal = float(np.linalg.norm(np.ptp(position, axis=0))) if len(position) else 0.0
    longest = min(diagonal, rules.max_distance) or 1.0
    # A seeker left out costs more than any total. Charging both arms would only lose precision.
    penalty = (np.minimum(np.diff(focal.starts), np.diff(others.starts)) + 1) * longest
    seeks = _focal_seeks(focal, others)
    focal_alone, other_alone = (penalty * seeks)[focal.stratum], (penalty * ~seeks)[others.stratum]
    return assign(focal, others, rules, focal_alone, other_alone)


def assign(
    focal: Arm, others: Arm, rules: Rules, focal_alone: Floats, other_alone: Floats
) -> Edges:
    """The pairs with the least total of their distances and of what the rest cost alone."""
    seeks = _focal_seeks(focal, others)
    units, partners = _seek(focal, others, rules, focal_alone, other_alone, seeks[focal.stratum])
    back, sought = _seek(others, focal, rules, other_alone, focal_alone, ~seeks[others.stratum])
    return np.append(units, sought), np.append(partners, back)


def _focal_seeks(focal: Arm, others: Arm) -> Flags:
    """A search is short when it soon meets a free unit, so each stratum's smaller arm seeks."""
    return np.diff(focal.starts) <= np.diff(others.starts)


def _seek(
    seekers: Arm, arm: Arm, rules: Rules, seeker_alone: Floats, alone: Floats, is_active: Flags
) -> Edges:
    queue = seekers.units[is_active]
    if not len(queue):
        return queue, queue
    _, kind = distinct_points(seekers)

    def attempt(lifts: Floats, patience: float) -> Edges | None:
        """The best pairs, unless the search gives up or leaves a unit free at a lifted toll."""
        tree = trees.build(arm, rules, toll=lifts - alone)
        if not len(held := _augment(seekers, tree, queue, seeker_alone, kind, patience)):
            return None
        units, slots = linked(held)
        return None if np.delete(lifts, tree.unit[slots]).any() else (units, tree.unit[slots])

    can_bid = rules.max_distance == np.inf and not len(rules.widths)
    can_bid = can_bid and not alone[np.isin(arm.stratum, seekers.stratum[queue])].any()
    if edges := attempt(np.zeros(len(alone)), _PATIENCE * len(queue) if can_bid else np.inf):
        return edges
    prices, margin = _auction(seekers, arm, rules, queue)
    while not (edges := attempt(np.maximum(prices - margin, 0), np.inf)):
        margin *= _SCALING
    return edges


def _auction(seekers: Arm, arm: Arm, rules: Rules, queue: Ints) -> tuple[Floats, float]:
    """Nearly the final tolls, by Bertsekas's auction in ever finer steps; and their likely error.

    Where the arms overlap poorly, tolls must rise far, and each search raises them only a little.
    """
    position = np.vstack([seekers.position, arm.position])
    prices, step = np.zeros(len(arm.row)), float(np.linalg.norm(position.std(axis=0))) or 1.0
    for _ in range(_PHASES):
        tree = trees.build(arm, rules, toll=np.maximum(prices - _MARGIN * step, 0))
        _bid(seekers, tree, queue, step := step / _SCALING)
        prices = tree.toll[tree.slot]
    return prices, _MARGIN * step


@kernel
def _bid(seekers: Arm, tree: Tree, queue: Ints, step: float) -> None:
    """Each seeker takes its cheapest unit, and raises its toll to a step beyond the next best."""
    holder = np.full(len(tree.unit), NOBODY, np.int32)
    for source in queue:
        seeker = wide(source)
        while seeker != NOBODY:
            found = cheapest(tree, seekers, seeker, 2, np.inf)
            slot = found[0][2]
            reprice(tree, slot, tree.toll[slot] + found[-1][0] - found[0][0] + step)
            seeker, holder[slot] = wide(holder[slot]), seeker


@kernel
def _augment(
    seekers: Arm, tree: Tree, queue: Ints, alone: Floats, kind: Ints, patience: float
) -> Ints:
    """Add the seekers one by one, each by Dijkstra's search. Those of a kind are identical.
    It gives nothing once it has asked the tree more than `patience` times."""
    n, m = len(seekers.row), len(tree.unit)
    held, paid, holder = np.full(n, NOBODY, np.int32), np.empty(n), np.full(m, NOBODY, np.int32)
    edge_slot, edge_distance = np.empty((n, _REMEMBERED), np.int32), np.empty((n, _REMEMBERED))
    n_edges, floor = np.zeros(n, np.int32), np.empty(n)
    label, via, via_distance = np.full(m, np.inf), np.empty(m, np.int32), np.empty(m)
    base, wanted, visited = np.empty(n), np.empty(n, np.int64), np.full(n, NOBODY, np.int32)
    for source in queue:
        # The best way found to end the path: a seeker takes a free slot, or goes without.
        length, last, free, last_distance = np.inf, wide(source), NOBODY, 0.0
        base[source], wanted[source], visited[kind[source]] = 0.0, _REMEMBERED, source
        heap = [(-np.inf, ~last)]  # a held slot, or the complement of a seeker at its floor
        labelled = [0 for _ in range(0)]
        while len(heap) and heap[0][0] < length:
            reached, event = heapq.heappop(heap)
            if event >= 0:
                seeker = wide(holder[event])
                if visited[kind[seeker]] == source:
                    continue
                visited[kind[seeker]], wanted[seeker] = source, _REMEMBERED
                base[seeker] = reached - paid[seeker] - tree.toll[event]
                slots, distances = edge_slot[seeker, : n_edges[seeker]], edge_distance[seeker]
                beyond = floor[seeker]
            else:
                seeker = ~event
                count, patience = wanted[seeker], patience - 1
                if patience < 0:
                    return held[:0]
                ceiling = np.inf if count == _REMEMBERED else length - base[seeker]
                slots, distances, beyond = _edges(tree, seekers, seeker, count, ceiling)
                if count == _REMEMBERED:
                    n_edges[seeker], floor[seeker] = len(slots), beyond
                    for edge in range(len(slots)):
                        edge_slot[seeker, edge] = slots[edge]
                        edge_distance[seeker, edge] = distances[edge]
                wanted[seeker] *= 8
            for edge, slot in enumerate(slots):
                # Rounding must not reopen a slot that is settled.
                arrival = max(base[seeker] + distances[edge] + tree.toll[slot], reached)
                if arrival >= length:
                    continue
                if holder[slot] == NOBODY:
                    length, last, free, last_distance = arrival, seeker, slot, distances[edge]
                elif arrival < label[slot]:
                    if label[slot] == np.inf:
                        labelled.append(wide(slot))
                    label[slot], via[slot], via_distance[slot] = arrival, seeker, distances[edge]
                    heapq.heappush(heap, (arrival, wide(slot)))
            if base[seeker] + alone[seeker] < length:
                length, last, free = max(base[seeker] + alone[seeker], reached), seeker, NOBODY
            heapq.heappush(heap, (max(base[seeker] + beyond, reached), ~seeker))
        for slot in labelled:
            if label[slot] < length:
                reprice(tree, slot, tree.toll[slot] + (length - label[slot]))
            label[slot] = np.inf
        if free != NOBODY:
            send_back(tree, free)  # among ties, later seekers should meet free units first
        while True:
            released = held[last]
            held[last], paid[last] = free, last_distance
            if free != NOBODY:
                holder[free] = last
            if last == source:
                break
            last, free, last_distance = via[released], released, via_distance[released]
    return held


@kernel
def _edges(
    tree: Tree, seekers: Arm, seeker: int, count: int, ceiling: float
) -> tuple[Ints, Floats, float]:
    """The slots and distances of a seeker's cheapest edges, and a floor under the rest."""
    found = cheapest(tree, seekers, seeker, count, ceiling)
    slots, distances = np.empty(len(found), np.int32), np.empty(len(found))
    for edge, (_, _, slot, distance) in enumerate(found):
        slots[edge], distances[edge] = slot, distance
    return slots, distances, found[-1][0] if len(found) == count else np.inf
