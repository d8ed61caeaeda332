"""The correction for what the groups match only roughly, and what it adds to the variance.

For each length of history and period since adoption, the controls' changes and levels are fitted
on the features, within cohorts and under the comparison weights. The effect then moves by -g'b, for
the slopes b and the gap g between the adopters' features and their controls'. A control with
weight w and residual r moves b by (X'WX)^-1 x w r, which gives the variance of g'b.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.sample import Floats
from ame_sql.db.values import Record, Sql
from ame_sql.panel.matching import ridge
from ame_sql.panel.reading import Panel, small_table

_ROWS_TO_FIT, _LEAST_TO_FIT = 150_000, 2_000  # for each history: unit-periods, and units
_ROWS_PER_FEATURE = 2

Gaps = Mapping[int, Mapping[int, Floats]]  # by cohort and history, times its share of the cohort


class _Fit(NamedTuple):
    clusters: NDArray[np.int64]
    pulls: Floats  # (X'WX)^-1 x w, a column for each control
    residuals: Floats  # a column for each outcome


@dataclass(frozen=True)
class Correction:
    slopes: Sql | None
    fits: Mapping[tuple[int, int], _Fit]  # by history and relative period
    n_clusters: int = 0

    @classmethod
    def of(cls, panel: Panel, study: Record) -> Self:
        """`study` has the values of the macro `corrected`."""
        if not study["features"]:
            return cls(None, {})
        db, size = panel.db, panel.calendar.size
        most = max(_ROWS_TO_FIT // min(size, study["before"] + study["after"] + 1), _LEAST_TO_FIT)
        found = db.arrays("panel/controls", most=most, **study)
        series = [f"{kind}{at}" for kind in ("change", "level") for at in study["outcomes"]]
        features = [f"x{at}" for at in study["features"]]
        values = np.array([found[name] for name in (*features, *series)], dtype=float).T
        known, clusters = np.unique(found["cluster_id"], return_inverse=True)
        models = found["history"] * 2 * size + found["relative_period"]
        order = np.lexsort([found["row_id"], models])
        columns, fits = defaultdict[str, list[float]](list), {}
        for rows in np.split(order, np.flatnonzero(np.diff(models[order])) + 1):
            if len(rows) < _ROWS_PER_FEATURE * (len(features) + 1):
                continue
            weights = found["weight"][rows] / found["weight"][rows].mean()
            means, centred = _centred(values[rows], weights, found["cohort"][rows])
            x, y = np.hsplit(centred, [len(features)])
            pulls = ridge(x * np.sqrt(weights)[:, None]) * np.sqrt(weights)
            slopes, leverages = pulls @ y, np.minimum((x * pulls.T).sum(axis=1), 0.9)
            residuals = (y - x @ slopes)[:, study["outcomes"]] / np.sqrt(1 - leverages)[:, None]
            history, since = (int(found[name][rows[0]]) for name in ("history", "relative_period"))
            fits[history, since] = _Fit(clusters[rows], pulls, residuals)
            columns["history"].append(history)
            columns["relative_period"].append(since)
            for at, feature in enumerate(features):
                columns[f"mean_{feature}"].append(means[at].item())
                for name, slope in zip(series, slopes[at].tolist(), strict=True):
                    columns[f"{name}_{feature}"].append(slope)
        table = small_table(db, **columns) if fits else None
        return cls(table, fits, len(known))

    def gaps(self, panel: Panel, study: Record) -> Gaps:
        rows = panel.db.records("panel/gaps", **study) if self.fits else []
        sizes, gaps = defaultdict[int, int](int), defaultdict[int, dict[int, Floats]](dict)
        for row in rows:
            sizes[row["cohort"]] += row["n"]
        for row in rows:
            gap = np.array([row[f"x{at}"] for at in study["features"]], dtype=float)
            gaps[row["cohort"]][row["history"]] = gap * row["n"] / sizes[row["cohort"]]
        return gaps

    def notes(self, panel: Panel, study: Record) -> list[str]:
        rows = panel.db.records("panel/gaps", **study) if study["features"] else []
        count = sum(row["n"] for row in rows if (row["history"], 0) not in self.fits)
        return [
            f"{count:,} adopter(s) have too few controls to fit a correction on, so their effects "
            "keep whatever imbalance matching left. Use fewer lags or covariates."
        ] * bool(count)

    def variance(self, cells: Sequence[Record], gaps: Gaps, outcome: int) -> float:
        """Of the correction's total over the `n1` adopters of some cohorts and periods."""
        totals: dict[tuple[int, int], Floats] = {}
        for cell in cells:
            for history, gap in gaps.get(cell["cohort"], {}).items():
                if (model := (history, cell["relative_period"])) in self.fits:
                    totals[model] = totals.get(model, 0) + cell["n1"] * gap
        parts = np.zeros(self.n_clusters)
        for model, gap in totals.items():
            fit = self.fits[model]
            parts += np.bincount(
                fit.clusters, gap @ fit.pulls * fit.residuals[:, outcome], len(parts)
            )
        return float(parts @ parts)


def _centred(values: Floats, weights: Floats, cohorts: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """The columns' means, which stand in for missing values; and each less its cohort's mean."""
    means = np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    values, index = np.nan_to_num(values - means), np.unique(cohorts, return_inverse=True)[1]
    totals = np.array([np.bincount(index, weights * column) for column in values.T]).T
    values -= (totals / np.bincount(index, weights)[:, None])[index]
    values[:, np.abs(values).max(axis=0) <= 1e-11 * np.abs(means)] = 0  # nothing but rounding
    return means, values
