"""FLAME's rounds, rehearsed on a bounded sample of the pool to count BF.

The sample is of whole *cells*: all the patterns that agree on some covariates, its anchors. No set
that keeps the anchors has a group in two cells, so the sample matches exactly as those patterns do
in the pool. A small pool is its own sample, and its counts are exact.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.codebook import Codebook
from ame_sql.data.limits import COVARIATES
from ame_sql.data.sample import Arrays
from ame_sql.data.units import Arms
from ame_sql.methods.ame.blocks import Dropped

Rows = NDArray[np.intp]

_FEW_CANDIDATES = 3  # so few are counted without narrowing the rows first
_SIEVE = 2  # words of a long key, which rule out most rows before the rest are read
_ODD = np.random.default_rng(0).integers(2**64, size=(COVARIATES, 1), dtype=np.uint64) | 1


class Rehearsal:
    def __init__(
        self, book: Codebook, patterns: Arrays, anchors: Dropped | None, *, replace: bool
    ) -> None:
        """`anchors` is None if the patterns are the whole pool."""
        self._book, self._replace, self.anchors = book, replace, anchors
        self._keys = np.array([patterns[f"k{word}"] for word in book.words], dtype=np.int64)
        self._sizes = np.array([patterns["n_control"], patterns["n_treated"]], dtype=np.int64)
        self._is_unmatched = np.ones(self._keys.shape[1], dtype=bool)
        self._lacking = {
            c.name: c.codes_in(self._keys[c.word]) == c.null_code for c in book if c.has_gaps
        }
        self.total = self.unmatched = self._units(self._pool())

    @property
    def size(self) -> Arms:
        return self.total if self._replace else self.unmatched

    def factors(self, dropped: Dropped, names: Sequence[str]) -> dict[str, float]:
        """BF, were each of `names` dropped too. An anchor cannot be counted, so its BF is judged
        from the others', by how many more pairs of units agree without each."""
        anchors = self.anchors or frozenset()
        counted = [name for name in names if name not in anchors]
        factors = dict.fromkeys(counted, 0.0)
        for name, newly in self._count(self._pool(), dropped, counted):
            factors[name] = balancing_factor(newly, self.size)
        if len(counted) == len(names):
            return factors
        freed = {c.name: 1 / max(c.agreement, 1e-9) - 1 for c in self._book}
        rate = sum(factors.values()) / (sum(map(freed.__getitem__, counted)) or 1)
        most = min(2.0, 2 * max(factors.values(), default=0))
        return {name: factors.get(name, min(rate * freed[name], most)) for name in names}

    def play(self, dropped: Dropped) -> Arms:
        rows = self._grouped(self._pool(), dropped)
        newly = self._units(rows)
        self._is_unmatched[rows], self.unmatched = False, self.unmatched.less(newly)
        return newly

    def _count(
        self, rows: Rows, dropped: Dropped, names: Sequence[str]
    ) -> Iterator[tuple[str, Arms]]:
        """A row that cannot match without all of some covariates cannot without one of them."""
        if len(names) <= _FEW_CANDIDATES:
            for name in names:
                yield name, self._units(self._grouped(rows, dropped | {name}))
            return
        for half in (names[0::2], names[1::2]):
            if len(left := self._grouped(rows, dropped.union(half))):
                yield from self._count(left, dropped, half)

    def _grouped(self, rows: Rows, dropped: Collection[str]) -> Rows:
        """Those whose group, on a covariate set, has both arms."""
        for name, lacks in self._lacking.items():
            rows = rows if name in dropped else rows[~lacks[rows]]
        masks = np.array(self._book.masks(dropped))[:, None]
        if len(masks) > 2 * _SIEVE:
            fullest = np.bitwise_count(masks[:, 0]).argsort()[-_SIEVE:]
            rows = self._shared(rows, self._keys[fullest].take(rows, axis=1) & masks[fullest])
        return self._shared(rows, self._keys.take(rows, axis=1) & masks)

    def _shared(self, rows: Rows, keys: NDArray[np.int64]) -> Rows:
        """Those whose key occurs in both arms."""
        found, groups = np.unique(_hashed(keys), return_inverse=True)
        has_arm = np.zeros((2, len(found)), dtype=bool)
        for has, sizes in zip(has_arm, self._sizes, strict=True):
            has[groups[sizes[rows] > 0]] = True
        return rows.compress(has_arm.all(axis=0)[groups])

    def _pool(self) -> Rows:
        return np.flatnonzero(self._is_unmatched | self._replace)

    def _units(self, rows: Rows) -> Arms:
        """The unmatched units of these patterns."""
        return Arms(*self._sizes.take(rows[self._is_unmatched[rows]], axis=1).sum(axis=1).tolist())


def balancing_factor(newly_matched: Arms, pool: Arms) -> float:
    return sum(new / size for new, size in zip(newly_matched, pool, strict=True))


def _hashed(words: NDArray[np.int64]) -> NDArray[np.uint64]:
    """One number for each key: its only word, or else a 64-bit hash of them all."""
    mixed = words.view(np.uint64)
    if len(mixed) > 1:
        mixed = mixed * _ODD[: len(mixed)]
        mixed ^= mixed >> 32
        mixed *= _ODD[: len(mixed)]
    return np.asarray(mixed.sum(axis=0))
