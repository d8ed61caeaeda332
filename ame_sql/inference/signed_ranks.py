"""Wilcoxon's signed-rank statistic, when each pair is positive with some chance."""

import math
from functools import cached_property

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.errors import InputError
from ame_sql.inference.sets import Ints, Sets

EXACT_UNASKED = 50  # pairs that differ
_MOST_TOTAL = 300 * 301 / 2  # of the ranks, for an exact distribution


def normal_tail(excess: float, variance: float) -> float:
    """The chance of at least this much above the mean."""
    return math.erfc(excess / math.sqrt(2 * variance)) / 2 if variance > 0 else 1.0


class SignedRanks:
    def __init__(self, sets: Sets, method: str | None, *, ranks_zeros: bool = False) -> None:
        self._db = sets.db
        self._query = {
            "contrasts": sets.contrasts,
            "resolution": sets.resolution,
            "ranks_zeros": ranks_zeros,
        }
        sums = sets.db.record("inference/signed_ranks", listed=False, shift=0, **self._query)
        self.n_pairs, self.positive = int(sums["n_pairs"]), float(sums["positive"])
        self._total, self._squares = float(sums["total"]), float(sums["squares"])
        self._inflation = self._inflation_of(sets) if sets.inflation > 1 else 1.0
        is_feasible = self._total <= _MOST_TOTAL
        if method == "exact" and not is_feasible:
            raise InputError(
                "method: exact signed ranks take up to 300 ranked pairs. Use 'normal', which is "
                "accurate with this many."
            )
        is_small = is_feasible and self.n_pairs <= EXACT_UNASKED
        self.method = method or ("exact" if is_small else "normal")

    def tail(self, sign: int, odds: float = 1.0, *, continuity: bool = False) -> float:
        """The chance of a sum of ranks this far in the direction of `sign`, if each pair has
        these odds of pointing that way."""
        observed = self.positive if sign > 0 else self._total - self.positive
        chance, other = odds / (1 + odds), 1 / (1 + odds)
        expected = chance * self._total
        if self.method == "normal":
            excess = observed - expected - continuity / 2
            return normal_tail(excess, chance * other * self._squares * self._inflation)
        observed = expected + (observed - expected) / math.sqrt(self._inflation)
        chances, reach = np.zeros(round(2 * self._total) + 1), 1
        chances[0] = 1
        for rank in self._doubled.tolist():
            moved = chance * chances[:reach]
            chances[:reach] *= other
            chances[rank : rank + reach] += moved
            reach += rank
        return min(1.0, float(chances[round(2 * observed) :].sum()))

    def _inflation_of(self, sets: Sets) -> float:
        """The correction's error shifts all differences alike. Ranks feel that more than the mean
        does if the tails are long, so see how far one standard error of it moves their sum."""
        error = math.sqrt((sets.inflation - 1) * sets.totals["known_variance"])
        low, high = (
            self._db.record("inference/signed_ranks", listed=False, shift=by, **self._query)
            for by in (-error, error)
        )
        return 1 + float(high["positive"] - low["positive"]) ** 2 / (self._squares or 1)

    @cached_property
    def _doubled(self) -> Ints:
        found = self._db.arrays("inference/signed_ranks", listed=True, shift=0, **self._query)
        return np.repeat(np.rint(2 * found["place"]).astype(int), found["n_pairs"])


def hodges_lehmann(ascending: Floats) -> float:
    """The median of the averages of every two differences, found without listing them."""
    n = len(ascending)
    own, count = np.arange(n), n * (n + 1) // 2

    def at_place(place: int) -> float:
        low, high = ascending[0], ascending[-1]
        for _ in range(64):
            middle = (low + high) / 2
            partners = np.searchsorted(ascending, 2 * middle - ascending, side="right")
            is_past = np.maximum(partners - own, 0).sum() > place
            low, high = (low, middle) if is_past else (middle, high)
        return float(high)

    return float(np.mean([at_place(place) for place in {(count - 1) // 2, count // 2}]))
