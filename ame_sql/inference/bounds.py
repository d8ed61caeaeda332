"""Rosenbaum's bounds for each kind of design.

Each gives the one-sided p-value as a function of the odds by which a hidden trait favours the
units with the more extreme outcomes: Gamma for the upper bound, 1 / Gamma for the lower.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.design.design import TARGETS
from ame_sql.errors import InputError
from ame_sql.inference.sets import Cells, Ints, Sets

_EXACT_SPAN = 2_000  # the range of the treated events that is convolved


class Bound(NamedTuple):
    test: str
    method: str
    p_value: Callable[[float], float]


def signed_rank(sets: Sets, sign: int, method: str | None, *, ranks_zeros: bool) -> Bound:
    ranks = SignedRanks(sets, method, ranks_zeros=ranks_zeros)
    return Bound("signed_rank", ranks.method, partial(ranks.tail, sign))


def events(sets: Sets, sign: int, method: str | None) -> Bound:
    """The number of treated events: McNemar's statistic in pairs, else Mantel and Haenszel's."""
    from scipy.special import bdtrc

    found = sets.tables()
    treated, count = found["n_treated"], found["n_groups"]
    units, marked, hits = treated + found["n_control"], found["events"], found["treated_events"]
    if sign < 0:
        marked, hits = units - marked, treated - hits
    least = np.maximum(0, marked + treated - units)
    widths = np.minimum(marked, treated) - least
    span, above = int(count @ widths), int(count @ (hits - least))
    margins = Margins(units, marked, treated)

    def binomial(odds: float) -> float:
        return float(bdtrc(above - 1, span, odds / (1 + odds))) if above else 1.0

    def convolved(odds: float) -> float:
        total = np.ones(1)
        for chances, times in zip(margins.distributions(odds), count * (widths > 0), strict=True):
            for _ in range(times):
                total = np.convolve(total, chances)
        return min(1.0, float(total[above:].sum()))

    def normal(odds: float) -> float:
        mean, variance = margins.moments(odds)
        return normal_tail(float(count @ (hits - mean)) - 0.5, float(count @ variance))

    test = "mcnemar" if sets.is_paired else "mantel_haenszel"
    if method != "normal" and (sets.is_paired or span <= _EXACT_SPAN):
        return Bound(test, "exact", binomial if sets.is_paired else convolved)
    if method == "exact":
        raise InputError("method: there are too many events for 'exact'. Use 'normal'.")
    return Bound(test, "normal", normal)


def aligned_rank(sets: Sets, sign: int, method: str | None) -> Bound:
    """The treated's sum of the ranks of outcomes less their group's mean."""
    if method == "exact":
        raise InputError("method: a continuous outcome has 'exact' bounds only in pairs.")
    cells = sets.cells()
    ordinal = np.unique(np.rint(cells.outcome / sets.resolution), return_inverse=True)[1]
    tied = np.bincount(ordinal, cells.units)
    ranks = (np.cumsum(tied) - tied / 2)[ordinal] / tied.sum()
    scores = ranks - cells.in_group(ranks * cells.units) / cells.in_group(cells.units)
    return Bound("aligned_rank", "normal", _separable(cells, scores, sign))


def mean_difference(sets: Sets, sign: int) -> Bound:
    """The statistic of the randomization test. Corrected outcomes are not 0 or 1, and their ranks
    would order tied outcomes by the correction alone."""
    totals, inflation = sets.totals, sets.inflation

    def paired(odds: float) -> float:
        lean = (odds - 1) / (odds + 1)
        variance = totals["null_variance"] * (inflation - lean**2)
        return normal_tail(sign * totals["difference"] - lean * totals["mean_gap"], variance)

    if sets.is_paired:
        return Bound("mean_difference", "normal", paired)
    cells = sets.cells()
    scores = cells.scores(TARGETS[sets.estimand], totals["size"])
    scale = np.abs(scores).max(initial=0) or 1.0
    added = (inflation - 1) * totals["null_variance"] / scale**2
    return Bound("mean_difference", "normal", _separable(cells, scores / scale, sign, added))


def _separable(
    cells: Cells, scores: Floats, sign: int, added_variance: float = 0.0
) -> Callable[[float], float]:
    """The bound for the treated's sum of scores, which are at most 1 and centred in each group.

    In each group the trait goes to the units above whichever cut moves the expected sum furthest,
    which is the worst case in large samples (Gastwirth, Krieger and Rosenbaum's separability).
    """
    if not len(cells.group):
        return lambda odds: 1.0
    units, treated = cells.in_group(cells.units), cells.in_group(cells.treated)
    observed = sign * float(scores @ cells.treated)

    first = np.searchsorted(cells.group, cells.group)
    cuts = np.flatnonzero(np.arange(len(first)) > first)  # each lies just below a cell

    def sides(values: Floats) -> Floats:
        """The sums on the side of each cut that has the trait, then on the other."""
        before = np.cumsum(values) - values
        below = (before - before[first])[cuts]
        return np.array([cells.in_group(values)[cuts] - below, below][::sign])

    sizes = sides(cells.units.astype(float))
    means = sides(sign * scores * cells.units) / sizes
    squares = np.maximum(sides(scores**2 * cells.units) - sizes * means**2, 0)
    spreads = np.where(sizes > 1, squares / np.maximum(sizes - 1, 1) / sizes, 0)
    group, m, gap = cells.group[cuts], treated[cuts], means[0] - means[1]
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    margins = Margins(units[cuts].astype(int), sizes[0].astype(int), m.astype(int))

    def normal(odds: float) -> float:
        k, v = margins.moments(odds)
        side = 1 if odds >= 1 else -1
        mean = side * (k * gap + m * means[1])
        variance = v * gap**2
        for taken, size, spread in zip((k, m - k), sizes, spreads, strict=True):
            variance += (taken * (size - taken) - v) * spread
        furthest = np.maximum.reduceat(mean, starts)
        is_worst = mean >= furthest[group] - 1e-11
        widest = np.maximum.reduceat(np.where(is_worst, side * variance, -np.inf), starts)
        return normal_tail(observed - side * furthest.sum(), side * widest.sum() + added_variance)

    return normal


# How many of a group's marked units are treated, when a mark multiplies the odds of treatment:
# Fisher's noncentral hypergeometric distribution.


_SUMMED_WIDTH = 40  # a wider distribution is near enough to normal for the approximation


class Margins:
    """Many groups, each by its units, its marked units and its treated units."""

    def __init__(self, units: Ints, marked: Ints, treated: Ints) -> None:
        # Few distinct margins stand for many groups.
        base = int(units.max(initial=0)) + 1
        shapes = np.unique(units * base + treated, return_inverse=True)[1]
        _, first, self._ordinal = np.unique(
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
        return mean[self._ordinal], variance[self._ordinal]

    def distributions(self, odds: float) -> list[Floats]:
        """Each group's chances, from its least possible count upwards."""
        chances = self._chances(np.ones(len(self._n), dtype=bool), odds)
        return [chances[ordinal, : int(self._width[ordinal]) + 1] for ordinal in self._ordinal]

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


# Wilcoxon's signed-rank statistic, when each pair is positive with some chance.


_EXACT_UNASKED = 50  # pairs that differ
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
        is_small = is_feasible and self.n_pairs <= _EXACT_UNASKED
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
        return np.repeat(np.rint(2 * found["ordinal"]).astype(int), found["n_pairs"])


def hodges_lehmann(ascending: Floats) -> float:
    """The median of the averages of every two differences, found without listing them."""
    n = len(ascending)
    own, count = np.arange(n), n * (n + 1) // 2

    def at_ordinal(ordinal: int) -> float:
        low, high = ascending[0], ascending[-1]
        for _ in range(64):
            middle = (low + high) / 2
            partners = np.searchsorted(ascending, 2 * middle - ascending, side="right")
            is_past = np.maximum(partners - own, 0).sum() > ordinal
            low, high = (low, middle) if is_past else (middle, high)
        return float(high)

    return float(np.mean([at_ordinal(ordinal) for ordinal in {(count - 1) // 2, count // 2}]))
