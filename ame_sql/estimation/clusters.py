"""The variance of an arm's mean, where the units of a cluster are not independent.

Each cluster has a *score*: the sum of (u + d) e over its units, for the weights u and d of
correction.py and residuals e that are centred in the arm. The variance is the sum of the squared
scores. A cluster pulls the fit towards itself, so its score is inflated by its leverage, and the
degrees of freedom follow from the clusters' weights (Bell and McCaffrey, 2002). Both take the
cautious view that a cluster's units share all of their noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ame_sql.data.sample import Arrays, Floats

_LEAST_LEFT = 0.05  # of a cluster's noise in its residual, however great its leverage


class Influence(NamedTuple):
    """What the correction does to each sampled cluster."""

    ids: Floats
    weights: Floats  # the sum of d
    scores: Floats  # the sum of d e
    left: Floats  # the share of its noise that the covariates' terms leave in its residual


class Clusters:
    """The sums of sql/estimation/clusters.sql."""

    def __init__(self, sums: Arrays) -> None:
        self._sums = sums
        self._ids, self._index = np.unique(sums["cluster_id"], return_inverse=True)

    def count(self, subgroup: int, arm: int, targets: Sequence[int]) -> int:
        return int(np.count_nonzero(self._total(subgroup, arm, targets)))

    def scores(
        self,
        subgroup: int,
        arm: int,
        targets: Sequence[int],
        series: int,
        influence: Influence | None = None,
    ) -> tuple[Floats, float]:
        """Every cluster's score, and the degrees of freedom of the sum of their squares."""
        weights, sums = (self._total(subgroup, arm, targets, of) for of in ("", series))
        size = weights.sum() or 1
        weights = weights / size
        scores, left = sums / size - weights * sums.sum() / size, noise_left(weights)
        if influence:
            _, ours, theirs = np.intersect1d(self._ids, influence.ids, return_indices=True)
            weights[ours] += influence.weights[theirs]
            scores[ours] += influence.scores[theirs]
            left[ours] *= influence.left[theirs]
        left = np.maximum(left, _LEAST_LEFT)
        freedom = np.sum(weights**2) ** 2 / (np.sum(weights**4 / left) or 1)
        return scores / np.sqrt(left), max(1.0, float(freedom))

    def _total(self, subgroup: int, arm: int, targets: Sequence[int], of: int | str = "") -> Floats:
        sums = self._sums
        rows = (sums["subgroup"] == subgroup) & (sums["treated"] == arm)
        matched, compared = sums[f"matched{of}"][rows], sums[f"compared{of}"][rows]
        values = targets[arm] * matched + targets[1 - arm] * compared
        return np.bincount(self._index[rows], values, len(self._ids))


def noise_left(shares: Floats) -> Floats:
    """The variance of each cluster's distance from a mean with these weights, over its own."""
    return np.asarray(1 - 2 * shares + shares @ shares)
