"""Nearest eligible neighbours in several dimensions, from a k-d tree for each stratum."""

import heapq
from typing import NamedTuple

import numpy as np

from ame_sql.compiled import kernel, wide
from ame_sql.methods.distance.solvers.arms import NOBODY, Arm, Edges, Rules
from ame_sql.methods.distance.solvers.problem import TIED, Floats, Ints

_MOST_LEAF_UNITS = 96
_MOST_DEPTH = 40

NODE = np.dtype(
    [
        ("start", np.int32),
        ("stop", np.int32),
        ("parent", np.int32),
        ("child", np.int32),  # the first of two adjacent nodes
        ("toll", np.float64),  # the least below it, and likewise the turn
        ("turn", np.int64),
    ]
)

Found = tuple[float, int, int, float]  # cost, turn, slot, distance


class Tree(NamedTuple):
    """Units sit in slots, leaf by leaf. Node s is the root of stratum s.

    A unit costs its distance plus its toll, which is infinite once it is removed.
    Among equal costs the lowest turn wins; turns start in the order of the draws.
    """

    widths: Floats
    max_distance: float
    nodes: np.ndarray
    low: Floats  # [node, column]: the box around a node's units
    high: Floats
    columns: Floats  # [column, slot]: the position, then the bounded values
    toll: Floats
    turn: Ints
    leaf: Ints
    unit: Ints
    slot: Ints  # of each unit


def build(arm: Arm, rules: Rules, toll: Floats | None = None) -> Tree:
    values, count = np.hstack([arm.position, arm.bounded]), len(arm.row)
    # Boxes prune less in more dimensions, while a long leaf is scanned with vector instructions.
    leaf_size = min(8 + 8 * arm.position.shape[1], _MOST_LEAF_UNITS)
    nodes = np.zeros(len(arm.starts) + 4 * count // leaf_size, NODE)
    low, high = (np.full((len(nodes), values.shape[1]), edge) for edge in (np.inf, -np.inf))
    unit, leaf = np.arange(count, dtype=np.int32), np.empty(count, np.int32)
    used = _grow(values, arm.starts, rules.widths, leaf_size, nodes, low, high, unit, leaf)
    slot = np.empty_like(unit)
    slot[unit] = np.arange(count)
    tree = Tree(
        rules.widths,
        rules.max_distance,
        nodes[:used],
        low,
        high,
        np.ascontiguousarray(values[unit].T),
        np.zeros(count) if toll is None else toll[unit],
        unit.astype(np.int64),
        leaf,
        unit,
        slot,
    )
    _summarise_all(tree)
    return tree


def nearest(pool: Tree, seekers: Arm, seeker: int) -> int:
    found = cheapest(pool, seekers, seeker, 1, np.inf)
    return pool.unit[found[0][2]] if len(found) else NOBODY


def remove(pool: Tree, unit: int) -> None:
    reprice(pool, pool.slot[unit], np.inf)


@kernel
def share(seekers: Arm, tree: Tree, queue: Ints, ratio: int) -> Edges:
    """Each seeker's nearest units, with replacement. Of tied units the least used goes first."""
    who, whom = np.empty(len(queue) * ratio, np.int32), np.empty(len(queue) * ratio, np.int32)
    count = 0
    for seeker in queue:
        for _, _, slot, _ in cheapest(tree, seekers, seeker, ratio, np.inf):
            send_back(tree, slot)
            who[count], whom[count] = seeker, tree.unit[slot]
            count += 1
    return who[:count], whom[:count]


@kernel
def neighbours(
    seekers: Arm, tree: Tree, size: Ints, ratio: int, most: int
) -> tuple[Ints, Ints, Floats]:
    """Seekers, units and distances: the nearest until their sizes add up to `ratio`, and any that
    are as near as the last of those. It gives up once it has more than `most`."""
    who, whom, distances = [0 for _ in range(0)], [0 for _ in range(0)], [0.0 for _ in range(0)]
    for seeker in range(len(seekers.row)):
        found, count, radius = cheapest(tree, seekers, seeker, ratio + 1, np.inf), 0, 0.0
        for _, _, slot, distance in found:
            if count < ratio:
                count, radius = count + size[tree.unit[slot]], distance * TIED
        if len(found) > ratio and found[-1][3] <= radius:
            found = cheapest(tree, seekers, seeker, len(size), np.nextafter(radius, np.inf))
        for _, _, slot, distance in found:
            if distance <= radius:
                who.append(seeker)
                whom.append(wide(tree.unit[slot]))
                distances.append(distance)
        if len(who) > most:
            break
    return np.array(who), np.array(whom), np.array(distances)


@kernel
def cheapest(tree: Tree, seekers: Arm, seeker: int, count: int, ceiling: float) -> list[Found]:
    """Up to `count` eligible units that cost under the ceiling, the cheapest first."""
    position, bounded = seekers.position[seeker], seekers.bounded[seeker]
    kept = [(0.0, 0, 0, 0.0) for _ in range(0)]  # negated, so that the heap's top is the worst
    bar = (ceiling, -1)
    distances = np.empty(_MOST_LEAF_UNITS)
    waiting, floors = np.empty(_MOST_DEPTH, np.int64), np.empty(_MOST_DEPTH)
    waiting[0], floors[0], depth = seekers.stratum[seeker], -np.inf, 1
    while depth:
        depth -= 1
        node = tree.nodes[waiting[depth]]
        if (floors[depth], node.turn) >= bar:
            continue
        if node.child != NOBODY:
            near, far = wide(node.child), node.child + 1
            near_floor = _floor(tree, near, position, bounded)
            far_floor = _floor(tree, far, position, bounded)
            if (far_floor, tree.nodes[far].turn) < (near_floor, tree.nodes[near].turn):
                near, far, near_floor, far_floor = far, near, far_floor, near_floor
            waiting[depth], waiting[depth + 1] = far, near
            floors[depth], floors[depth + 1] = far_floor, near_floor
            depth += 2
            continue
        _scan(tree.columns, node.start, node.stop, position, bounded, tree.widths, distances)
        for slot in range(node.start, node.stop):
            distance = distances[slot - node.start]
            cost = distance + tree.toll[slot]
            if cost <= bar[0] and distance <= tree.max_distance and (cost, tree.turn[slot]) < bar:
                heapq.heappush(kept, (-cost, -tree.turn[slot], wide(slot), distance))
                if len(kept) > count:
                    heapq.heappop(kept)
                if len(kept) == count:
                    bar = (-kept[0][0], -kept[0][1])
    found = kept.copy()
    for rank in range(len(kept) - 1, -1, -1):
        cost, turn, slot, distance = heapq.heappop(kept)
        found[rank] = (-cost, -turn, slot, distance)
    return found


@kernel
def reprice(tree: Tree, slot: int, toll: float) -> None:
    tree.toll[slot] = toll
    _summarise_above(tree, slot)


@kernel
def send_back(tree: Tree, slot: int) -> None:
    """Make a unit lose ties to those that were sent back less often."""
    tree.turn[slot] += len(tree.turn)
    _summarise_above(tree, slot)


@kernel
def _floor(tree: Tree, node: int, position: Floats, bounded: Floats) -> float:
    """The least that an eligible unit below the node can cost."""
    low, high, axes = tree.low, tree.high, len(position)
    square = 0.0
    for axis in range(axes):
        gap = max(low[node, axis] - position[axis], position[axis] - high[node, axis], 0.0)
        square += gap * gap
    distance = np.sqrt(square)
    is_out = distance > tree.max_distance
    for k in range(len(bounded)):
        gap = max(low[node, axes + k] - bounded[k], bounded[k] - high[node, axes + k])
        is_out |= gap > tree.widths[k]
    return np.inf if is_out else distance + tree.nodes[node].toll


@kernel
def _scan(
    columns: Floats,
    start: int,
    stop: int,
    position: Floats,
    bounded: Floats,
    widths: Floats,
    out: Floats,
) -> None:
    """The distance to each slot of a leaf; infinite outside a caliper."""
    first, size = np.uint64(start), np.uint64(stop - start)  # signed indices are not vectorised
    for k in range(size):
        out[k] = 0.0
    for axis in range(len(position)):
        center = position[axis]
        for k in range(size):
            gap = columns[axis, first + k] - center
            out[k] += gap * gap
    for k in range(size):
        out[k] = np.sqrt(out[k])
    for axis in range(len(bounded)):
        center, width, column = bounded[axis], widths[axis], len(position) + axis
        for k in range(size):
            out[k] = out[k] if abs(columns[column, first + k] - center) <= width else np.inf


@kernel
def _summarise(tree: Tree, index: int) -> bool:
    """Bring a node up to date with the units left below it, and say whether it changed."""
    node, toll, turn = tree.nodes[index], np.inf, 2**62
    if node.child == NOBODY:
        for slot in range(node.start, node.stop):
            if tree.toll[slot] < np.inf:
                toll, turn = min(toll, tree.toll[slot]), min(turn, tree.turn[slot])
    else:
        left, right = tree.nodes[node.child], tree.nodes[node.child + 1]
        toll, turn = min(left.toll, right.toll), min(left.turn, right.turn)
    has_changed: bool = toll != node.toll or turn != node.turn
    node.toll, node.turn = toll, turn
    # A box that kept its removed units would draw in every search whose caliper they meet.
    for column in range(len(tree.columns) - len(tree.widths), len(tree.columns)):
        low, high = np.inf, -np.inf
        if node.child == NOBODY:
            for slot in range(node.start, node.stop):
                if tree.toll[slot] < np.inf:
                    value = tree.columns[column, slot]
                    low, high = min(low, value), max(high, value)
        else:
            low = min(tree.low[node.child, column], tree.low[node.child + 1, column])
            high = max(tree.high[node.child, column], tree.high[node.child + 1, column])
        has_changed |= low != tree.low[index, column] or high != tree.high[index, column]
        tree.low[index, column], tree.high[index, column] = low, high
    return has_changed


@kernel
def _summarise_above(tree: Tree, slot: int) -> None:
    index = wide(tree.leaf[slot])
    while index != NOBODY and _summarise(tree, index):
        index = tree.nodes[index].parent


@kernel
def _summarise_all(tree: Tree) -> None:
    for index in range(len(tree.nodes) - 1, -1, -1):
        _summarise(tree, index)


@kernel
def _grow(
    values: Floats,
    starts: Ints,
    widths: Floats,
    leaf_size: int,
    nodes: np.ndarray,
    low: Floats,
    high: Floats,
    unit: Ints,
    leaf: Ints,
) -> int:
    """Halve nodes until they are leaves, and return how many there are."""
    index, used = 0, len(starts) - 1
    for stratum in range(used):
        root = nodes[stratum]
        root.start, root.stop, root.parent = starts[stratum], starts[stratum + 1], NOBODY
    while index < used:
        node = nodes[index]
        node.child = NOBODY
        for slot in range(node.start, node.stop):
            leaf[slot] = index
            for column in range(values.shape[1]):
                low[index, column] = min(low[index, column], values[unit[slot], column])
                high[index, column] = max(high[index, column], values[unit[slot], column])
        if node.stop - node.start > leaf_size:
            middle = (node.start + node.stop) // 2
            column = _column_to_split(low[index], high[index], widths)
            _partition(values[:, column], unit[node.start : node.stop], middle - node.start)
            left, right = nodes[used], nodes[used + 1]
            left.start, left.stop, left.parent = node.start, middle, index
            right.start, right.stop, right.parent = middle, node.stop, index
            node.child = used
            used += 2
        index += 1
    return used


@kernel
def _column_to_split(low: Floats, high: Floats, widths: Floats) -> int:
    """A bounded column that spans more than its caliper admits, or else the longest axis.
    Units at one position are split by a bounded column, so that a search can skip the ineligible.
    """
    axes, best, most = len(low) - len(widths), 0, (-1, 0.0)
    for column in range(len(low)):
        span = high[column] - low[column]
        if span == 0:
            continue
        if column < axes:
            claim = (1, span)
        else:
            width = widths[column - axes]
            claim = (2 if span > 2 * width else 0, -width / span)
        if claim > most:
            best, most = column, claim
    return best


@kernel
def _partition(value: Floats, units: Ints, middle: int) -> None:
    """Quickselect: no unit before the middle has a higher value than one from there on."""
    first, last = 0, len(units) - 1
    while first < last:
        pivot, left, right = value[units[middle]], first, last
        while left <= right:
            while value[units[left]] < pivot:
                left += 1
            while value[units[right]] > pivot:
                right -= 1
            if left <= right:
                units[left], units[right] = units[right], units[left]
                left, right = left + 1, right - 1
        if right < middle:
            first = left
        if middle < left:
            last = right
