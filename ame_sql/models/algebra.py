"""Dense linear algebra that numpy lacks. scipy's is slow to import, and has threads of its own."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ame_sql.data.sample import Floats

_BLOCK_ROWS = 2_048
_SMALL = 64  # columns


def blocks(rows: int) -> Iterator[slice]:
    """A few rows at a time, to stay in the cache."""
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS))


@lru_cache(64)
def contrasts(levels: int) -> Floats:
    """[level, column]: Helmert's, which are orthonormal and sum to zero."""
    steps, level = np.arange(1, levels), np.arange(levels)[:, None]
    return np.asarray(((level < steps) - (level == steps) * steps) / np.sqrt(steps**2 + steps))


def inverse_root(matrix: Floats) -> Floats:
    """The inverse R of the Cholesky factor of a matrix, or of each in a stack. R'R is the matrix's
    own inverse. By halves, so that nearly all of the work is in products."""
    if (size := matrix.shape[-1]) <= _SMALL:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    a, b, root = slice(size // 2), slice(size // 2, None), np.zeros(matrix.shape)
    root[..., a, a] = first = inverse_root(matrix[..., a, a])
    below = matrix[..., b, a] @ first.mT
    root[..., b, b] = second = inverse_root(matrix[..., b, b] - below @ below.mT)
    root[..., b, a] = -second @ (below @ first)
    return root
