"""The distribution of the mean difference when treatment is dealt again within each group.

Units of a group with the same outcome are one *cell*. Treatment is dealt a cell at a time, so a
large group with a binary outcome costs no more than a pair.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ame_sql.analysis.sets import Cells
from ame_sql.data.sample import Floats

MOST_DEALS = 2**20


class Deals:
    def __init__(self, cells: Cells, targets: Sequence[int], size: int) -> None:
        """`size` is the number of units that the estimand averages over."""
        units, treated = cells.in_group(cells.units), cells.in_group(cells.treated)
        control = units - treated
        share = (targets[0] * control + targets[1] * treated) / size
        # What each treated unit of a cell adds to the mean difference.
        self._scores = share * units / (treated * control) * cells.outcome
        self._cells, self._units, self._treated = cells, units.astype(int), treated.astype(int)
        self.observed = float(self._scores @ cells.treated)

    def every(self) -> tuple[Floats, Floats] | None:
        """Each possible difference and its chance, unless there are too many."""
        from scipy.special import gammaln

        def log_choose(n: object, k: object) -> Floats:
            n, k = np.asarray(n), np.asarray(k)
            return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))

        totals, logs, left = np.zeros(1), np.zeros(1), np.zeros(1, dtype=int)
        for score, count, rest, fresh in self._steps():
            left = left + fresh
            least = np.maximum(0, left - rest)
            ways = np.minimum(left, count) - least + 1
            if ways.sum() > MOST_DEALS:
                return None
            parent = np.repeat(np.arange(len(left)), ways)
            taken = least[parent] + np.arange(len(parent)) - (np.cumsum(ways) - ways)[parent]
            totals, left = totals[parent] + score * taken, left[parent] - taken
            logs = logs[parent] + (log_choose(count, taken) if count > 1 else 0)
        chances = np.exp(logs - logs.max())
        return totals, chances / chances.sum()

    def drawn(self, draws: int, seed: int) -> Floats:
        random = np.random.default_rng(seed)
        totals, left = np.zeros(draws), np.zeros(draws, dtype=int)
        for score, count, rest, fresh in self._steps():
            taken = left = left + fresh
            if rest and count == 1:
                taken = random.random(draws) * (rest + 1) < left
            elif rest:
                taken = random.hypergeometric(count, rest, left)
            totals, left = totals + score * taken, left - taken
        return totals

    def _steps(self) -> Iterator[tuple[float, int, int, int]]:
        """Each cell's score and units, its group's later units, and at a group's first cell the
        number of treated to deal."""
        rest = 0
        for score, count, units, treated in zip(
            self._scores, self._cells.units, self._units, self._treated, strict=True
        ):
            fresh, rest = (0, rest - count) if rest else (treated, units - count)
            yield score, count, rest, fresh
