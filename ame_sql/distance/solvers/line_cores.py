"""The pairs at the core of a full matching on a score, in linear time once it is sorted.

Call a longest row of neighbours from one arm a stretch. Some best full matching links only
adjacent stretches, and there pairs, in order, the units nearest their border. That leaves
one number to choose for each border, and a stretch's two numbers cannot exceed its length.
"""

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.distance.solvers.arms import NOBODY, Arm
from ame_sql.distance.solvers.ordering import changes
from ame_sql.distance.solvers.problem import Flags, Floats, Ints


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
