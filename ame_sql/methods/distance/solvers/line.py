"""Nearest neighbours on a score, from sorted arrays."""

from typing import NamedTuple

import numpy as np

from ame_sql.compiled import kernel, wide
from ame_sql.methods.distance.solvers.arms import NOBODY, Arm, Links
from ame_sql.methods.distance.solvers.problem import Ints


class Line(NamedTuple):
    """The free units of an arm. Links lead past the taken ones; a free unit links to itself."""

    arm: Arm
    max_distance: float
    place: Ints  # of each seeker
    run_start: Ints
    rightward: Ints
    leftward: Ints  # shifted by one, so that 0 stands before the first unit


def build(arm: Arm, seekers: Arm, max_distance: float) -> Line:
    links = np.arange(len(arm.row) + 1, dtype=np.int32)
    return Line(arm, max_distance, places(seekers, arm), run_starts(arm), links, links.copy())


@kernel
def places(seekers: Arm, arm: Arm) -> Ints:
    """For each seeker, the first unit of its stratum with no lower score, or else its end."""
    place, unit = np.empty(len(seekers.row), np.int32), 0
    for seeker, stratum in enumerate(seekers.stratum):
        unit, stop = max(unit, arm.starts[stratum]), arm.starts[stratum + 1]
        while unit < stop and arm.position[unit, 0] < seekers.position[seeker, 0]:
            unit += 1
        place[seeker] = unit
    return place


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
    right = _follow(pool.rightward, pool.place[seeker])
    left = _follow(pool.leftward, pool.place[seeker]) - 1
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
def share(seekers: Arm, arm: Arm, max_distance: float, queue: Ints, ratio: int) -> Links:
    """Each seeker's nearest units, with replacement. A run's units are used in rotation."""
    place, run_start = places(seekers, arm), run_starts(arm)
    size, uses = np.zeros(len(arm.row), np.int32), np.zeros(len(arm.row), np.int64)
    for run in run_start:
        size[run] += 1
    who, whom = np.empty(len(queue) * ratio, np.int32), np.empty(len(queue) * ratio, np.int32)
    count = 0
    for seeker in queue:
        score, stratum = seekers.position[seeker, 0], seekers.stratum[seeker]
        # Each side counts off the units it has given, whichever ones the rotation chose.
        cursors = (place[seeker] - 1, wide(place[seeker]))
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
def _follow(links: Ints, unit: int) -> int:
    while links[unit] != unit:
        links[unit] = links[links[unit]]
        unit = links[unit]
    return unit
