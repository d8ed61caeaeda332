"""What a solver is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]


@dataclass(frozen=True)
class Points:
    """One arm, in any row order. Every value is finite."""

    position: Floats  # [n, d]; distance is Euclidean, and d == 1 is a score
    bounded: Floats  # [n, m]; the values that calipers limit
    stratum: Ints  # non-negative; a pair stays within one
    draw: Ints  # distinct; the only tie-break


@dataclass(frozen=True)
class Problem:
    focal: Points
    others: Points
    widths: Floats  # [m]; the most that a pair may differ in each bounded column
    max_distance: float  # inf for none

    @property
    def on_line(self) -> bool:
        return self.focal.position.shape[1] == 1 and not len(self.widths)


class Pairs(NamedTuple):
    """Row indices into each arm, and the distance between the two."""

    focal: Ints
    other: Ints
    distance: Floats
