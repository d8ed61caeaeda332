"""How much hidden bias it would take to explain a finding away."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ame_sql.design.profiles import outcome_label
from ame_sql.errors import InputError
from ame_sql.inference import bounds
from ame_sql.inference.sets import Sets
from ame_sql.settings.inference import Bounding

if TYPE_CHECKING:
    import pandas as pd

_GAMMAS = (1.0, 1.25, 1.5, 2.0, 2.5, 3.0)
_MOST_DRAWN = 1_000_000
_FURTHER = (4.0, 5.0, 6.0, 8.0, *(s * 10.0**power for power in range(1, 9) for s in (1, 2, 5)))


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    bounds: pd.DataFrame  # gamma, p_lower, p_upper
    critical_gamma: float | None  # None if there is no finding to lose
    p_value: float  # one-sided, with no hidden bias
    alpha: float
    alternative: str
    outcome: str
    test: str
    method: str
    notes: Sequence[str]
    is_binary: bool

    def __str__(self) -> str:
        verb = "raises" if self.alternative == "greater" else "lowers"
        chance = "the chance of " * self.is_binary
        claim = f"treatment {verb} {chance}{self.outcome}"
        if self.critical_gamma is None:
            sentence = (
                f"Even with no hidden bias, this test does not show that {claim} (one-sided "
                f"p = {self.p_value:.3g}, above {self.alpha:g})."
            )
        else:
            sentence = (
                f"The finding that {claim} holds at the {self.alpha:g} level unless something "
                f"unmeasured gives some units {self.critical_gamma:,.2f} times the odds of "
                "treatment of those they were matched with, or more."
            )
        return " ".join([sentence, *self.notes])

    __repr__ = __str__


def sensitivity(sets: Sets, options: Bounding, *, as_curve: bool = False) -> Sensitivity:
    """`as_curve` gives the bounds at enough values of Gamma to draw them."""
    import pandas as pd

    outcome = sets.outcome
    sets.require_disjoint("sensitivity")
    if options.zeros or options.method == "exact":
        option = "zeros" if options.zeros else "method='exact'"
        sets = sets.without_correction(f"{option} is for uncorrected outcomes", "Leave it out")
    direction = options.alternative or ("less" if sets.effect["estimate"] < 0 else "greater")
    bound = _bound(sets, 1 if direction == "greater" else -1, options)
    p_value = cache(bound.p_value)
    critical = _critical(p_value, options.alpha)
    gammas = options.gamma or (_curve if as_curve else _grid)(critical or 1)
    rows = [(g, p_value(1 / g), p_value(g)) for g in gammas]
    return Sensitivity(
        pd.DataFrame(rows, columns=["gamma", "p_lower", "p_upper"]),
        critical,
        p_value(1.0),
        options.alpha,
        direction,
        outcome_label(outcome.name, sets.settings["positive"]),
        bound.test,
        bound.method,
        sets.caveats(),
        outcome.type == "binary",
    )


def _bound(sets: Sets, sign: int, options: Bounding) -> bounds.Bound:
    if sets.corrected:
        return bounds.mean_difference(sets, sign)
    is_binary = sets.outcome.type == "binary"
    if sets.is_paired and not is_binary:
        return bounds.signed_rank(sets, sign, options.method, ranks_zeros=options.zeros == "pratt")
    if options.zeros:
        raise InputError("zeros applies only to pairs with a continuous outcome. Leave it out.")
    return (bounds.events if is_binary else bounds.aligned_rank)(sets, sign, options.method)


def _critical(p_value: Callable[[float], float], alpha: float) -> float | None:
    from scipy.optimize import brentq

    if p_value(1.0) > alpha:
        return None
    low, high = 1.0, 2.0
    while p_value(high) < alpha:  # the bound tends to at least a half, which is above any alpha
        low, high = high, 2 * high
    if math.isclose(p_value(low), alpha, rel_tol=1e-12):
        return low
    return float(brentq(lambda gamma: p_value(gamma) - alpha, low, high, rtol=1e-11))


def _grid(critical: float) -> list[float]:
    gammas = list(_GAMMAS)
    for gamma in _FURTHER:
        if gammas[-1] <= critical:
            gammas.append(gamma)
    return gammas


def _curve(critical: float) -> list[float]:
    top = min(max(1.5, 1.6 * critical - 0.6), _MOST_DRAWN)
    # Close together near the critical value, where a large study's bound rises like a wall.
    near = critical * np.array([0.97, 0.99, 1, 1.01, 1.03])
    return list(np.unique(np.clip(np.r_[np.linspace(1, top, 31), near], 1, top)))
