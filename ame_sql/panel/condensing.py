"""Many units as a few stand-ins, where outcomes play no part in the match.

Units of one *kind* adopt together, are seen in the same periods and have the same covariates, so
exact matching treats them alike. Every estimate and variance then depends on only the mean and the
covariance of their outcomes. In T periods, T + 1 stand-ins can have just those. The moments are
of the steps between periods, so that a large level rounds nothing away, and no change stays none.
"""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from ame_sql.data.sample import Floats, upload
from ame_sql.db.values import Name, Record
from ame_sql.panel.reading import Panel

LEAST_UNITS = 10_000  # fewer are as quick to match one by one

_MOST_MOMENTS = 1_000  # in a statement
_MOST_STAND_INS = 50_000
_LEAST_GAIN = 5  # units for each stand-in
_ROUNDING, _WIDEST = 1e-13, 1e9  # ratios of mean squares
_FEW = 100  # units, whose steps may all be equal by chance


def condensed(panel: Panel) -> Panel:
    """Or the panel itself, if it has clusters, changing covariates, many periods, many kinds, or
    steps of very different sizes."""
    db, size, outcomes = panel.db, panel.calendar.size, range(len(panel.columns.outcomes))
    pairs = list(combinations_with_replacement(range(size), 2))
    is_long = len(outcomes) * (size + len(pairs)) > _MOST_MOMENTS
    if panel.columns.cluster or panel.units.rows < LEAST_UNITS or is_long:
        return panel
    covariates = [replace(c, ref=Name(f"v{at}")) for at, c in enumerate(panel.columns.covariates)]
    values: Record = {"panel": panel, "covariates": covariates, "outcomes": outcomes}
    values["paths"] = paths = db.create("panel/paths", **values)
    found = db.record("panel/kind_count", **values)
    most = min(_MOST_STAND_INS, panel.units.rows / _LEAST_GAIN)
    if found["n_changing"] or found["n_kinds"] * (size + 1) > most:
        db.discard(paths)
        return panel

    kinds = db.create("panel/kinds", pairs=pairs, **values)
    sums = db.arrays("panel/kind_sums", kinds=kinds, pairs=pairs, **values)
    counts = np.minimum(sums["n_units"], size + 1).astype(int)
    points = {
        "stand_in": np.arange(counts.sum()).repeat(size),
        "kind": sums["kind"].repeat(counts * size),
        "n_units": (sums["n_units"] / counts).repeat(counts * size),
        "period": np.tile(np.arange(size), counts.sum()),
    }
    for at in outcomes:
        means = np.nan_to_num([sums[f"y{at}_{t}"] for t in range(size)]).T
        products = np.empty((len(means), size, size))
        for s, t in pairs:
            products[:, s, t] = products[:, t, s] = np.nan_to_num(sums[f"yy{at}_{s}_{t}"])
        if not all(map(_is_faithful, means, products, sums["n_units"], strict=True)):
            return panel
        steps = np.concatenate(list(map(_stand_ins, means, products, counts, strict=True)))
        points[f"y{at}"] = steps.cumsum(axis=1).ravel()
    values |= {"kinds": kinds, "points": upload(db, [points])}
    units, rows = (db.create(f"panel/stand_in_{name}", **values) for name in ("units", "rows"))
    return replace(panel, units=units, rows=rows, originals=db.sql("panel/originals", **values))


def _is_faithful(mean: Floats, products: Floats, n_units: int) -> bool:
    """Is no step so large that the others' variance would be lost in rounding it?"""
    later = np.flatnonzero(products.diagonal())[1:]  # the first step is the level
    squares = products.diagonal()[later]
    variances = squares - mean[later] ** 2
    least = variances[variances > _ROUNDING * squares].min(initial=np.inf)
    if least == np.inf:
        return n_units < _FEW or not len(later)
    return bool(squares.max() <= _WIDEST * least)


def _stand_ins(mean: Floats, products: Floats, count: int) -> Floats:
    """`count` rows with this mean and these mean products."""
    scale = np.sqrt(products.diagonal())
    divisor = np.where(scale > 0, scale, 1)
    variances, axes = np.linalg.eigh((products - np.outer(mean, mean)) / np.outer(divisor, divisor))
    variances[variances < _ROUNDING] = 0
    largest = (scale[:, None] * axes * np.sqrt(variances))[:, len(mean) - (count - 1) :]
    # The columns after the first are orthonormal, and each sums to zero.
    contrasts = np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
    return np.asarray(mean + np.sqrt(count) * contrasts @ largest.T)
