"""A model's columns, and the sums over rows that a fit needs of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.models.algebra import blocks

_MOST_CELLS = 256  # of a chunk, so that two chunks' codes fit in 16 bits
_MOST_CHUNKS = 16
LEAST_TO_COUNT = 4_000  # rows


class Part(NamedTuple):
    """The columns table[cells], times a multiplier if there is one."""

    table: Floats  # [cell, column]
    cells: Floats
    multiplier: Floats | None = None


class Columns:
    """Ones, and then each part's columns."""

    def __init__(self, values: Floats) -> None:
        self._values, self.width = values, len(values)

    @property
    def values(self) -> Floats:
        """[column, row]."""
        return self._values

    def times(self, coefficients: Floats) -> Floats:
        return coefficients @ self.values

    def sums(self, weights: Floats) -> Floats:
        return self.values @ weights

    def gram(self, weights: Floats) -> Floats:
        """As `cross` with itself in half the time, for weights that are not negative."""
        gram = np.zeros((self.width, self.width))
        for rows in blocks(len(weights)):
            part = self.values[:, rows] * np.sqrt(weights[rows])
            gram += part @ part.T
        return gram

    def cross(self, other: Columns, weights: Floats) -> Floats:
        """The weighted sum of each of these columns times each of the other's."""
        cross = np.zeros((self.width, other.width))
        for rows in blocks(len(weights)):
            cross += (self.values[:, rows] * weights[rows]) @ other.values[:, rows].T
        return cross

    def lengths(self, root: Floats) -> Floats:
        """Each row's squared length, once it is multiplied by `root`."""
        turned = (root @ self.values[:, rows] for rows in blocks(self.values.shape[1]))
        return np.concatenate([np.einsum("ij,ij->j", own, own) for own in turned])


class _Chunk(NamedTuple):
    """A few categories as one."""

    table: Floats
    cells: Floats
    span: slice  # among the columns


class _Counted(Columns):
    """Categories alone need no matrix: their sums follow from the counts of each two chunks."""

    def __init__(self, chunks: Sequence[_Chunk], dtype: Any) -> None:
        self._chunks, self._dtype, self.width = chunks, dtype, chunks[-1].span.stop

    @cached_property
    def values(self) -> Floats:
        return np.vstack([c.table.T.astype(self._dtype).take(c.cells, 1) for c in self._chunks])

    def times(self, coefficients: Floats) -> Floats:
        first, *others = ((c.table @ coefficients[c.span]).take(c.cells) for c in self._chunks)
        return sum(others, first)

    def sums(self, weights: Floats) -> Floats:
        counts = (np.bincount(c.cells, weights, len(c.table)) @ c.table for c in self._chunks)
        return np.concatenate(list(counts))

    def gram(self, weights: Floats) -> Floats:
        gram, weights = np.empty((self.width, self.width)), np.asarray(weights, float)
        for table, cells, span in self._chunks:
            gram[span, span] = table.T * np.bincount(cells, weights, len(table)) @ table
        for a, b in combinations(self._chunks, 2):
            counts = np.bincount(
                a.cells * len(b.table) + b.cells, weights, len(a.table) * len(b.table)
            )
            gram[a.span, b.span] = a.table.T @ counts.reshape(len(a.table), -1) @ b.table
            gram[b.span, a.span] = gram[a.span, b.span].T
        return gram

    def cross(self, other: Columns, weights: Floats) -> Floats:
        return self.gram(weights) if other is self else super().cross(other, weights)

    def lengths(self, root: Floats) -> Floats:
        turned = [(c.table @ root[:, c.span].T, c.cells) for c in self._chunks]
        lengths = np.sum([np.sum(own**2, axis=1).take(cells) for own, cells in turned], axis=0)
        for (a, first), (b, second) in combinations(turned, 2):
            lengths += (2 * a @ b.T).take(first * len(b) + second)
        return np.asarray(lengths)


def columns_of(parts: Sequence[Part], rows: int, dtype: Any = float) -> Columns:
    if rows >= LEAST_TO_COUNT and (chunks := _chunks(parts, rows)):
        return _Counted(chunks, dtype)
    values, end = np.empty((1 + sum(part.table.shape[1] for part in parts), rows), dtype), 1
    values[0] = 1
    for table, cells, multiplier in parts:
        own = values[end : (end := end + table.shape[1])]
        if len(table) == 1:
            own[:] = table.T
        else:
            table.T.astype(dtype).take(cells, axis=1, out=own, mode="clip")
        if multiplier is not None:
            own *= multiplier
    return Columns(values)


def _chunks(parts: Sequence[Part], rows: int) -> list[_Chunk] | None:
    """The parts packed into chunks, if they are all categories and fit in a few."""
    if any(part.multiplier is not None or len(part.table) > _MOST_CELLS for part in parts):
        return None
    most = min(_MOST_CELLS, 1.5 * rows**0.5)
    chunks = [_Chunk(np.ones((1, 1)), np.zeros(rows, np.uint16), slice(0, 1))]
    for table, cells, _ in parts:
        cells, last = cells.astype(np.uint16), chunks[-1]
        table, cells = table[(lowest := cells.min()) : cells.max() + 1], cells - lowest
        stop = last.span.stop + table.shape[1]
        if len(last.table) * len(table) <= most:
            both = last.table.repeat(len(table), axis=0), np.tile(table, (len(last.table), 1))
            cells += last.cells * len(table)
            chunks[-1] = _Chunk(np.hstack(both), cells, slice(last.span.start, stop))
        elif len(chunks) < _MOST_CHUNKS:
            chunks.append(_Chunk(table, cells, slice(last.span.stop, stop)))
        else:
            return None
    return chunks
