"""Rewards as integers, whose sums are exact and so the same in any order.

The search works on `sums`: arrays whose last axis holds each action's gain over action 0, and
then the number of units.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Ranks = NDArray[np.int32]

BITS = 58  # no tree's value passes 2**BITS
IMPOSSIBLE = -(2**61)  # stays below any value when one is added, and two do not overflow


@dataclass(frozen=True)
class FixedPoint:
    exponent: int
    tolerance: int  # values this close tie

    @classmethod
    def fitting(cls, partitions: Iterable[tuple[Floats, Floats | Integers]]) -> "FixedPoint":
        """For the (rewards, counts) of one or more ways to divide the same units into cells."""
        size = rounding = 0.0
        cells = 0
        for rewards, counts in partitions:
            size = max(size, float(np.abs(_gains(rewards)).sum()))
            if not math.isfinite(size) or not np.isfinite(rewards).all():
                raise ValueError("Rewards and their sums must be finite.")
            # An engine's error in a cell's sum grows with the units that it added up.
            errors = np.abs(rewards) * ((4 + counts[..., None] / 16) * math.ulp(1.0))
            rounding = max(rounding, float(errors.sum()))
            cells = max(cells, counts.size)
        exponent = BITS - math.frexp(max(size, rounding))[1]
        return cls(exponent, math.ceil(math.ldexp(rounding, exponent)) + 2 * cells)

    def sums(self, rewards: Floats, counts: Floats | Integers) -> Integers:
        sums = np.empty((*counts.shape, rewards.shape[-1] + 1), np.int64)
        sums[..., :-1] = np.rint(np.ldexp(_gains(rewards), self.exponent))
        sums[..., -1] = counts
        return sums

    def reward(self, value: int, rewards: Floats) -> float:
        """A tree's value in the units of these cells' rewards."""
        return math.fsum([*rewards[..., 0].ravel().tolist(), math.ldexp(value, -self.exponent)])


def _gains(rewards: Floats) -> Floats:
    return rewards - rewards[..., :1]
