"""Effects by cohort, by period since adoption and overall, with errors clustered on the unit.

A *cell* is a group in one period, with its n1 adopters and its n0 controls that are still
untreated. A row's `change` is its outcome less its baseline, less what the correction predicts.
Every estimate is sum(u) / sum(d) over some cells' rows, where d marks an adopter and

    u = change - c for an adopter,    u = -(n1 / n0) (change - c) for a control.

The centre c cancels in the estimate. It is the mean of the cell's controls, or of the cohort's
where those are few. With u and d summed within each cluster, the variance is

    sum((u - estimate * d)^2) / sum(d)^2,

the influence-function variance of Callaway and Sant'Anna (2021). The correction adds its own.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.data.units import salt
from ame_sql.db.values import Name, Record, Sql, nested
from ame_sql.design.balance import level_text
from ame_sql.errors import InputError
from ame_sql.estimation.intervals import ESTIMATE, critical_value, interval
from ame_sql.panel.correction import Correction, Gaps
from ame_sql.panel.matching import Matched
from ame_sql.panel.reading import Panel
from ame_sql.settings.panel import EventStudy

_WHOSE = dict.fromkeys(["outcome", "segment_column", "segment"], str)
_ARMS = {
    **dict.fromkeys(["mean_treated", "mean_control", "mean_matched"], float),
    **dict.fromkeys(["n_treated", "n_control"], int),
}
COLUMNS = {
    "effects": {
        "estimand": str,
        **_WHOSE,
        **ESTIMATE,
        **_ARMS,
        **{"n_periods": int, "n_clusters": int},
        **dict.fromkeys(["lift", "lift_low", "lift_high", "total"], float),
        **dict.fromkeys(["estimate_in_levels", "placebo_p_value", "p_adjusted"], float),
        "run_id": str,
    },
    "by_period": {
        **_WHOSE,
        "relative_period": int,
        **ESTIMATE,
        **dict.fromkeys(["band_low", "band_high"], float),
        **_ARMS,
        "n_cohorts": int,
        "role": str,
    },
    "by_cohort": {
        **_WHOSE,
        **{"cohort": str, "period": str, "relative_period": int},
        **ESTIMATE,
        **_ARMS,
    },
}
_LEAST_TO_CENTRE = 20  # controls in a cell; the mean of fewer would hide their own noise
_ROUNDING = 1e-14  # of an outcome's size
_POOLS, _DRAWS = 1_009, 4_000  # for the correlation of the periods' estimates


def estimate_effects(
    panel: Panel, matched: Matched, settings: EventStudy
) -> tuple[dict[str, list[Record]], list[str]]:
    """The rows of each table of `COLUMNS`, for all the adopters and each segment; and any notes."""
    db, size = panel.db, panel.calendar.size
    study: Record = {
        "rows": panel.rows,
        "outcomes": range(len(panel.columns.outcomes)),
        "features": range(matched.n_features),
        "before": min(size if settings.before is None else settings.before, size),
        "after": min(size if settings.after is None else settings.after, size),
        "members": matched.members,
    }
    correction = Correction.of(panel, study)
    study["slopes"] = correction.slopes
    subsets: list[tuple[Record, Name | Sql]] = [({}, matched.members)]
    for at, covariate in enumerate(matched.segments):
        for code, label in enumerate(covariate.labels, 1):
            select = db.sql("panel/segment", members=matched.members, at=at, code=code)
            segment = {"segment_column": covariate.name, "segment": level_text(label)}
            subsets.append((segment, nested(select)))
    tables: dict[str, list[Record]] = {name: [] for name in COLUMNS}
    for segment, members in subsets:
        sums = _sums(panel, study | {"members": members}, correction)
        if not sums and not segment:
            raise InputError(
                "No matched adopter is observed together with a control from its adoption on. "
                "Check that the source has rows for those periods."
            )
        for at, outcome in enumerate(panel.columns.outcomes if sums else ()):
            assert sums
            whose = dict.fromkeys(_WHOSE) | segment | {"outcome": outcome.name}
            for name, rows in _estimates(panel, sums, at, matched.lags, settings.seed).items():
                tables[name] += [dict.fromkeys(COLUMNS[name]) | whose | row for row in rows]
    return tables, correction.notes(panel, study)


class _Sums(NamedTuple):
    totals: Sequence[Record]  # by cohort and relative period; see sql/panel/totals.sql
    by_cohort: Sequence[Record]  # this and the next two are of sql/panel/variance.sql
    by_period: Sequence[Record]
    overall: Record
    pools: dict[str, Any]  # see sql/panel/pools.sql
    correction: Correction
    gaps: Gaps

    def corrected(self, cells: Sequence[Record], moments: Record, at: int) -> Record:
        """The moments of an estimate over these cells, with the correction's own variance."""
        added = self.correction.variance(cells, self.gaps, at)
        return moments | {f"uu{at}": moments[f"uu{at}"] + added}


def _sums(panel: Panel, study: Record, correction: Correction) -> _Sums | None:
    db, outcomes = panel.db, study["outcomes"]
    cells = db.create("panel/cells", least=_LEAST_TO_CENTRE, **study)
    totals = db.records("panel/totals", cells=cells, outcomes=outcomes)
    if not any(row["relative_period"] >= 0 for row in totals):
        return None
    rows = nested(db.sql("panel/influence", cells=cells, **study))

    def summed(rows: Name | Sql, *keys: str, repeated: str | None = None) -> Sql:
        return db.sql("panel/clusters", rows=rows, keys=keys, repeated=repeated, outcomes=outcomes)

    def variance(clusters: Name | Sql, *keys: str) -> list[Record]:
        found = db.records("panel/variance", rows=clusters, keys=keys, outcomes=outcomes)
        if not panel.columns.cluster:
            return found
        arms = db.records("panel/arms", rows=rows, keys=keys)
        by_key = {tuple(map(row.get, keys)): row for row in arms}
        return [row | by_key[tuple(map(row.get, keys))] for row in found]

    both = "cohort", "relative_period"
    by_cohort = variance(nested(summed(rows, *both, repeated="is_repeated_in_cohort")), *both)
    clusters = db.create("db/copy", select=summed(rows, "relative_period", repeated="is_repeated"))
    (overall,) = variance(nested(summed(clusters)))
    signs: Record = {"is_condensed": panel.originals is not None, "salt": salt(0)}
    pools = db.arrays("panel/pools", rows=clusters, pools=_POOLS, outcomes=outcomes, **signs)
    by_period = variance(clusters, "relative_period")
    db.discard(clusters)
    db.discard(cells)
    gaps = correction.gaps(panel, study)
    return _Sums(totals, by_cohort, by_period, overall, pools, correction, gaps)


def _estimates(panel: Panel, sums: _Sums, at: int, lags: int, seed: int) -> dict[str, list[Record]]:
    cells, label = defaultdict[int, dict[int, Record]](dict), panel.calendar.label
    for row in sums.totals:
        cells[row["relative_period"]][row["cohort"]] = row

    by_cohort = []
    for moments in sorted(sums.by_cohort, key=lambda row: (row["cohort"], row["relative_period"])):
        cohort, since = moments["cohort"], moments["relative_period"]
        when = {"cohort": label(cohort), "period": label(cohort + since), "relative_period": since}
        own = [cells[since][cohort]]
        by_cohort.append(when | _effect(own, sums.corrected(own, moments, at), at))

    by_period, freedoms = [], []
    for moments in sorted(sums.by_period, key=lambda row: row["relative_period"]):
        since = moments["relative_period"]
        role = "effect" if since >= 0 else "matched" if since >= -lags else "placebo"
        role = "baseline" if since == -1 and not lags else role
        when = {"relative_period": since, "n_cohorts": len(cells[since]), "role": role}
        own = [*cells[since].values()]
        by_period.append(when | _effect(own, sums.corrected(own, moments, at), at))
        freedoms.append(_clusters(moments) - 1)
    placebo = _add_bands(by_period, freedoms, sums.pools, at, seed)

    after = [row for row in sums.totals if row["relative_period"] >= 0]
    moments = sums.corrected(after, sums.overall, at)
    overall, count = _effect(after, moments, at), sum(row["n1"] for row in after)
    overall |= _lift(overall, moments, at, count) | {
        "estimand": "ATT",
        "n_periods": count,
        "n_clusters": _clusters(moments),
        "total": overall["estimate"] * count,
        "estimate_in_levels": _total(after, f"level{at}") / count if lags else None,
        "placebo_p_value": placebo,
    }
    return {"effects": [overall], "by_period": by_period, "by_cohort": by_cohort}


def _total(cells: Sequence[Record], name: str) -> float:
    return math.fsum(row[name] for row in cells)


def _clusters(moments: Record) -> int:
    """Those of the smaller arm."""
    return int(min(moments["treated_clusters"], moments["control_clusters"]))


def _effect(cells: Sequence[Record], moments: Record, at: int) -> Record:
    count = _total(cells, "n1")
    effect, treated = (_total(cells, f"{name}{at}") / count for name in ("change", "treated"))
    row = {
        "estimate": effect,
        "mean_treated": treated,
        "mean_control": treated - effect,
        "mean_matched": _total(cells, f"matched{at}") / count,
        "n_treated": moments.get("n_treated", moments["treated_clusters"]),
        "n_control": moments.get("n_control", moments["control_clusters"]),
    }
    squares = moments[f"uu{at}"] - 2 * effect * moments[f"ud{at}"] + effect**2 * moments["dd"]
    rounding = count * (_ROUNDING * treated) ** 2
    if (clusters := _clusters(moments)) < 2 or moments[f"uu{at}"] <= rounding:
        return row | {"std_error": None}
    error = math.sqrt(max(squares, 0) * clusters / (clusters - 1)) / count
    return row | interval(effect, error, clusters - 1)


def _lift(effect: Record, moments: Record, at: int, count: int) -> Record:
    """The effect over the mean without it, with the delta method's interval. v is an adopter's
    outcome, so the lift is sum(u) / sum(v - u)."""
    if abs(effect["mean_control"]) <= _ROUNDING * abs(effect["mean_treated"]):
        return {}
    lift = effect["estimate"] / effect["mean_control"]
    if effect["std_error"] is None:
        return {"lift": lift}
    uu, uv, vv = (moments[f"{name}{at}"] for name in ("uu", "uv", "vv"))
    squares, clusters = (
        (1 + lift) ** 2 * uu - 2 * lift * (1 + lift) * uv + lift**2 * vv,
        _clusters(moments),
    )
    error = math.sqrt(max(squares, 0) * clusters / (clusters - 1)) / abs(
        effect["mean_control"] * count
    )
    margin = critical_value(clusters - 1) * error
    return {"lift": lift, "lift_low": lift - margin, "lift_high": lift + margin}


def _add_bands(
    periods: Sequence[Record], freedoms: Sequence[int], pools: dict[str, Any], at: int, seed: int
) -> float | None:
    """Give the periods sup-t bands, which hold all of their effects at once 95% of the time.
    Returns the p-value of the same test that every placebo period's effect is zero."""
    from scipy.special import ndtr, ndtri, stdtrit

    known = [
        (row, freedom) for row, freedom in zip(periods, freedoms, strict=True) if row["std_error"]
    ]
    if not known:
        return None
    influence = np.zeros((int(pools["pool"].max()) + 1, len(known)))
    for ordinal, (row, _) in enumerate(known):
        own = pools["relative_period"] == row["relative_period"]
        influence[pools["pool"][own], ordinal] = (
            pools[f"u{at}"][own] - row["estimate"] * pools["d"][own]
        )
    influence /= np.maximum(np.linalg.norm(influence, axis=0), 1e-300)
    z: Floats = np.abs(
        np.random.default_rng(seed).normal(size=(_DRAWS, len(influence))) @ influence
    )
    level = max(float(ndtr(np.quantile(z.max(axis=1), 0.95))), 0.975)
    for row, freedom in known:
        margin = float(stdtrit(freedom, level)) * row["std_error"]
        row |= {"band_low": row["estimate"] - margin, "band_high": row["estimate"] + margin}

    placebos = [ordinal for ordinal, (row, _) in enumerate(known) if row["role"] == "placebo"]
    if not placebos:
        return None
    least = float(min(known[ordinal][0]["p_value"] for ordinal in placebos))
    beyond = int((z[:, placebos].max(axis=1) >= -ndtri(least / 2)).sum())
    return max(least, min((1 + beyond) / (1 + _DRAWS), least * len(placebos)))
