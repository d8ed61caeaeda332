"""Tests of no effect, within the matched groups."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ame_sql.data.sample import Floats, download
from ame_sql.db.values import Record
from ame_sql.design.design import TARGETS
from ame_sql.errors import InputError
from ame_sql.estimation.intervals import interval
from ame_sql.inference import bounds
from ame_sql.inference.bounds import SignedRanks, hodges_lehmann, normal_tail
from ame_sql.inference.sets import Cells, Sets
from ame_sql.settings.inference import EffectTest

_DRAWS = 9_999
_CELLS_UNASKED = 10_000  # past this, the normal approximation is as good as the draws
_MOST_WORK = 2_000_000_000  # cells times draws
_PAIRS_TO_LOCATE = 100_000  # for the Hodges-Lehmann estimate, which needs every difference
_MOST_TIES = 0.1  # of the pairs
_NAMES = {
    "randomization": ("Randomization test", "mean difference"),
    "paired_t": ("Paired t-test", "t"),
    "wilcoxon": ("Wilcoxon signed-rank test", "V"),
    "mcnemar": ("McNemar's test", "chi-square"),
}
_METHODS = {"exact": "exact", "monte_carlo": "Monte Carlo", "normal": "normal approximation"}


@dataclass(frozen=True, repr=False)
class Significance:
    statistic: float
    p_value: float
    method: str  # exact, monte_carlo, normal or t
    estimate: float | None  # the mean difference; Hodges and Lehmann's for wilcoxon
    details: Record = field(default_factory=dict)
    kind: str = ""
    alternative: str = ""
    n_groups: int = 0
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        name, statistic = _NAMES[self.kind]
        how = ", ".join(filter(None, [self.alternative, _METHODS.get(self.method)]))
        p = f"= {self.p_value:.3g}" if self.p_value > 1e-300 else "< 1e-300"
        finding = f"{name} on {self.n_groups:,} group(s): {statistic} = {self.statistic:.6g}"
        return " ".join([f"{finding}, p {p} ({how}).", *self.notes])

    __repr__ = __str__


def test_effect(sets: Sets, options: EffectTest) -> Significance:
    _refuse_idle(options)
    _ = sets.outcome
    if options.kind == "randomization":
        sets.require_disjoint("The randomization test")
        found = _randomization(sets, options)
    else:
        sets.require_pairs(options.kind)
        if options.kind == "wilcoxon" and _has_many_ties(sets):
            why = "wilcoxon cannot rank corrected outcomes when many pairs tie"
            sets = sets.without_correction(why, "Use test('randomization')")
        paired = {"paired_t": _paired_t, "wilcoxon": _wilcoxon, "mcnemar": _mcnemar}
        found = paired[options.kind](sets, options)
    notes = [*found.notes, *sets.caveats()]
    if options.seed is not None and found.method != "monte_carlo":
        notes.append("seed had no effect, since this p-value needs no draws.")
    return replace(
        found, kind=options.kind, alternative=options.alternative, n_groups=sets.count, notes=notes
    )


def _has_many_ties(sets: Sets) -> bool:
    """The correction would break ties, and mostly in one direction."""
    raw = sets.uncorrected
    return raw is not None and raw.totals["n_varying"] < (1 - _MOST_TIES) * sets.count


def _refuse_idle(options: EffectTest) -> None:
    kind, method = options.kind, options.method
    if method and (kind == "paired_t" or (method == "monte_carlo" and kind != "randomization")):
        raise InputError(f"method: {kind} has no method {method!r}. Leave it out.")
    may_draw = kind == "randomization" and method in (None, "monte_carlo")
    for name in ("draws", "seed"):
        if getattr(options, name) is not None and not may_draw:
            raise InputError(f"{name} applies only to the Monte Carlo test. Leave it out.")
    if options.continuity and (kind not in ("wilcoxon", "mcnemar") or method == "exact"):
        raise InputError(
            "continuity applies only to the normal approximation of wilcoxon or mcnemar. "
            "Leave it out."
        )


def _sided(tail: Callable[[int], float], alternative: str) -> float:
    """The p-value of a symmetric statistic, from the chance of each direction's tail."""
    if alternative == "two-sided":
        return min(1.0, 2 * min(tail(1), tail(-1)))
    return tail(1 if alternative == "greater" else -1)


def _randomization(sets: Sets, options: EffectTest) -> Significance:
    totals, method, draws = sets.totals, options.method, options.draws or _DRAWS
    difference = totals["difference"]
    if options.draws:
        method = "monte_carlo"
    most = {None: _CELLS_UNASKED, "exact": 100_000, "monte_carlo": _MOST_WORK // draws, "normal": 0}
    limit = most[method]
    cells = sets.cells(limit) if limit and 2 * totals["n_varying"] <= limit else None
    if cells is not None and len(cells.group) <= limit:
        deals = Deals(cells, TARGETS[sets.estimand], totals["size"])
        observed = deals.observed / math.sqrt(sets.inflation)

        def extreme(values: Floats) -> Floats:
            gaps = {
                "two-sided": np.abs(values) - abs(observed),
                "greater": values - observed,
                "less": observed - values,
            }
            slack = max(sets.resolution / totals["size"], 1e-11 * totals["null_variance"] ** 0.5)
            return np.asarray(gaps[options.alternative] >= -slack, dtype=float)

        if method != "monte_carlo" and (every := deals.every()):
            p_value = min(1.0, float(extreme(every[0]) @ every[1]))
            return Significance(difference, p_value, "exact", difference)
        if method != "exact":
            seed = sets.settings["seed"] if options.seed is None else options.seed
            beyond = int(extreme(deals.drawn(draws, seed)).sum())
            notes = [] if beyond else [f"No smaller p can come of {draws:,} draws."]
            details = {"draws": draws, "seed": seed}
            p_value = (beyond + 1) / (draws + 1)
            return Significance(
                difference, p_value, "monte_carlo", difference, details, notes=notes
            )
    if method == "exact":
        raise InputError(
            f"method: 'exact' lists up to {MOST_DEALS:,} assignments, and there are more. "
            "Use 'monte_carlo'."
        )
    if method == "monte_carlo":
        raise InputError(
            f"method: too many outcomes for {draws:,} draws. Lower draws, or use 'normal'."
        )
    variance = totals["null_variance"] * sets.inflation
    p_value = _sided(lambda sign: normal_tail(sign * difference, variance), options.alternative)
    notes = []
    if (totals["concentration"] or 0) > 0.1:
        notes = ["A few outcomes dominate, so the approximation is rough. Try 'monte_carlo'."]
    details = {"std_error": variance**0.5}
    return Significance(difference, p_value, "normal", difference, details, notes=notes)


def _paired_t(sets: Sets, options: EffectTest) -> Significance:
    from scipy.special import stdtr

    difference, spread, freedom = sets.totals["difference"], sets.totals["spread"], sets.count - 1
    if math.sqrt(spread or 0) <= sets.resolution:
        raise InputError(
            "paired_t needs pairs whose differences vary, and these do not. "
            "Use test('randomization')."
        )
    error = max(math.sqrt(spread / sets.count), (sets.corrected or {}).get("std_error") or 0)
    t, details = difference / error, interval(difference, error, freedom) | {"df": freedom}
    del details["p_value"]
    p_value = _sided(lambda sign: float(stdtr(freedom, -sign * t)), options.alternative)
    return Significance(t, p_value, "t", difference, details)


def _wilcoxon(sets: Sets, options: EffectTest) -> Significance:
    ranks = SignedRanks(sets, "normal" if options.continuity else options.method)
    p_value = _sided(lambda s: ranks.tail(s, continuity=options.continuity), options.alternative)
    estimate = None
    if sets.count <= _PAIRS_TO_LOCATE:
        found = download(sets.db, "inference/differences", contrasts=sets.contrasts)
        estimate = hodges_lehmann(found["difference"])
    details = {"n_zero": sets.count - ranks.n_pairs}
    return Significance(ranks.positive, p_value, ranks.method, estimate, details)


def _mcnemar(sets: Sets, options: EffectTest) -> Significance:
    sets.require_binary("mcnemar", "test('wilcoxon') or test('paired_t')")
    tables = sets.tables()
    kinds = tables["events"] + tables["treated_events"]
    counts = np.bincount(kinds, tables["n_groups"], 4).astype(int).tolist()
    details = dict(zip(["neither", "control_only", "treated_only", "both"], counts, strict=True))
    gap, discordant = counts[2] - counts[1], counts[2] + counts[1]
    allowance = int(options.continuity)
    method = "normal" if options.continuity else options.method or "exact"
    if sets.corrected and options.method == "exact":
        why = "The exact mcnemar test needs outcomes of 0 and 1"
        sets = sets.without_correction(why, "Leave method out")
    if sets.corrected:  # the sum of the differences and of their squares, as the counts are
        method, gap = "normal", sets.totals["difference"] * sets.count
        discordant = sets.totals["null_variance"] * sets.inflation * sets.count**2

    def tail(sign: int) -> float:
        if method == "exact":
            return bounds.events(sets, sign, method).p_value(1.0)
        return normal_tail(sign * gap - allowance, discordant)

    statistic = max(0, abs(gap) - allowance) ** 2 / (discordant or 1)
    p_value = _sided(tail, options.alternative)
    return Significance(statistic, p_value, method, gap / sets.count, details)


# The distribution of the mean difference when treatment is dealt again within each group.
#
# Units of a group with the same outcome are one *cell*. Treatment is dealt a cell at a time, so a
# large group with a binary outcome costs no more than a pair.


MOST_DEALS = 2**20


class Deals:
    def __init__(self, cells: Cells, targets: Sequence[int], size: int) -> None:
        """`size` is the number of units that the estimand averages over."""
        units, treated = cells.in_group(cells.units), cells.in_group(cells.treated)
        self._scores = cells.scores(targets, size)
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
