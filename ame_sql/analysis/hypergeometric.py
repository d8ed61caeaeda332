"""How many of a group's marked units are treated, when a mark multiplies the odds of treatment:
Fisher's noncentral hypergeometric distribution."""

import numpy as np

from ame_sql.analysis.sets import Ints
from ame_sql.data.sample import Floats

_SUMMED_WIDTH = 40  # a wider distribution is near enough to normal for the approximation


class Margins:
    """Many groups, each by its units, its marked units and its treated units."""

    def __init__(self, units: Ints, marked: Ints, treated: Ints) -> None:
        # Few distinct margins stand for many groups.
        base = int(units.max(initial=0)) + 1
        shapes = np.unique(units * base + treated, return_inverse=True)[1]
        _, first, self._place = np.unique(
            shapes * base + marked, return_index=True, return_inverse=True
        )
        self._n, self._a, self._m = (each[first].astype(float) for each in (units, marked, treated))
        self._least = np.maximum(0, self._a + self._m - self._n)
        self._width = np.minimum(self._a, self._m) - self._least

    def moments(self, odds: float) -> tuple[Floats, Floats]:
        """Each group's mean and variance."""
        mean, variance = np.zeros(len(self._n)), np.zeros(len(self._n))
        narrow = self._width <= _SUMMED_WIDTH
        chances = self._chances(narrow, odds)
        steps = np.arange(chances.shape[1])
        above = chances @ steps
        mean[narrow] = self._least[narrow] + above
        variance[narrow] = np.sum(chances * (steps - above[:, None]) ** 2, axis=1)
        wide = ~narrow
        mean[wide], variance[wide] = _approximate(self._n[wide], self._a[wide], self._m[wide], odds)
        return mean[self._place], variance[self._place]

    def distributions(self, odds: float) -> list[Floats]:
        """Each group's chances, from its least possible count upwards."""
        chances = self._chances(np.ones(len(self._n), dtype=bool), odds)
        return [chances[place, : int(self._width[place]) + 1] for place in self._place]

    def _chances(self, rows: np.ndarray, odds: float) -> Floats:
        n, a, m, least = (each[rows, None] for each in (self._n, self._a, self._m, self._least))
        k = least + np.arange(self._width[rows].max(initial=0))
        ratios = odds * np.maximum(a - k, 0) * np.maximum(m - k, 0) / (k + 1) / (n - a - m + k + 1)
        with np.errstate(divide="ignore"):  # a ratio of 0 ends the support
            logs = np.c_[np.zeros(len(n)), np.cumsum(np.log(ratios), axis=1)]
        chances = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _approximate(n: Floats, a: Floats, m: Floats, odds: float) -> tuple[Floats, Floats]:
    """The mean k and variance v obey k(n - a - m + k) + v = odds ((a - k)(m - k) + v) exactly,
    and v is close to the harmonic sum of the four expected cells."""
    if odds < 1:  # marking the others instead keeps the quadratic well conditioned
        others, variance = _approximate(n, n - a, m, 1 / odds)
        return m - others, variance
    mean, variance = np.zeros(len(n)), np.zeros(len(n))
    for _ in range(3):
        linear, constant = n + (odds - 1) * (a + m), odds * a * m + (odds - 1) * variance
        root = np.sqrt(np.maximum(linear**2 - 4 * (odds - 1) * constant, 0))
        mean = np.minimum(2 * constant / (linear + root), np.minimum(a, m))
        cells = np.maximum([mean, a - mean, m - mean, n - a - m + mean], 1e-9)
        variance = n / (n - 1) / np.sum(1 / cells, axis=0)
    return mean, variance
