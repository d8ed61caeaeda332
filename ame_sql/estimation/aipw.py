"""Each unit's doubly robust scores, and the check of overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import numpy as np

from ame_sql.data import limits
from ame_sql.data.levels import Label, spelling, subgroup_labels
from ame_sql.data.preflight import checked_raw_units
from ame_sql.data.raw import RawUnits
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Table, free_names
from ame_sql.errors import InputError
from ame_sql.estimation.clusters import noise_left
from ame_sql.estimation.intervals import ESTIMATE, estimate, interval
from ame_sql.settings.policy import Aipw
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import Source

_MOST_LEFT_OUT = 0.01  # of the units that an estimand describes
_LEAST_OVERLAP = 0.1  # the share of some arm's units that must overlap


class ScoresDetails(TypedDict):
    id: str | None  # None for the row number
    arms: list[Label]  # the control first
    names: list[str]  # of the arms, for display
    sizes: list[int]
    n_rows: int
    covariates: list[str]
    categorical: list[str]
    stored: dict[str, str]  # each covariate's and kept column's name in the table `scores`
    meanings: NotRequired[Record]  # by stored name, how to read a file's text; not in format 1
    cluster: NotRequired[str | None]  # with one, the table has `cluster_id`; not in format 1
    overlap: str
    n_extreme: int
    n_capped: int
    n_trimmed: int


@dataclass(frozen=True)
class Scored:
    table: Table
    details: ScoresDetails
    notes: Sequence[str]


def score(source: Source, settings: Aipw) -> Scored:
    db, units = source.db, checked_raw_units(source, settings)
    arms, columns = range(len(units.arms)), units.columns
    if settings.propensity and settings.overlap == "withhold":
        # The user vouches for these propensities, so a few low ones are no sign of a gap.
        counts = db.records(
            "aipw/extreme", table=units.table, arms=arms, floor=settings.min_propensity
        )
        if all(row["n_extreme"] <= _MOST_LEFT_OUT * row["n_units"] for row in counts):
            settings = replace(settings, overlap="clip")
    fitted, notes, floors = None, list[str](), settings.floors(units.sizes)
    if not (settings.propensity and settings.predictions):
        from ame_sql.estimation.nuisance import cross_fit

        fitted, notes = cross_fit(db, units, settings)

    own = [f"{name}{arm}" for name in ("e", "mu", "gamma") for arm in arms]
    own += ["cluster_id"] * bool(columns.cluster)
    names = [column.name for column in columns.carried]
    stored = free_names(names, ["unit_id", "arm", "outcome", "status", "fold", *own])
    table = db.create(
        "aipw/scores",
        table=units.table,
        fitted=fitted,
        arms=arms,
        floors=floors,
        overlap=settings.overlap,
        is_clustered=bool(columns.cluster),
        carried=list(zip(columns.carried, stored, strict=True)),
    )
    found = db.record("aipw/overlap", scores=table, arms=arms, floors=floors)
    sizes = [found[f"n{arm}"] for arm in arms]
    details: ScoresDetails = {
        "id": columns.id.name if columns.id and columns.id != ROW_NUMBER else None,
        "arms": list(units.arms),
        "names": list(units.names),
        "sizes": sizes,
        "n_rows": table.rows,
        "covariates": [column.name for column in columns.covariates],
        "categorical": [name for name in names if name in columns.categorical],
        "stored": dict(zip(names, stored, strict=True)),
        "meanings": {
            name: source.meanings[column.ref]
            for column, name in zip(columns.carried, stored, strict=True)
            if column.ref in source.meanings
        },
        "cluster": columns.cluster.name if columns.cluster else None,
        "overlap": _overlap(found, sizes, units, settings),
        "n_extreme": found["n_extreme"],
        "n_capped": found["n_capped"] if settings.overlap == "clip" else 0,
        "n_trimmed": found["n_units"] - sum(sizes),
    }
    return Scored(table, details, [*units.notes, *notes])


def _overlap(found: Record, sizes: Sequence[int], units: RawUnits, settings: Aipw) -> str:
    """What the check found and did; or an error, where it cannot or may not go on."""
    floor, count = settings.min_propensity, found["n_extreme"]
    if found["n_impossible"] and not floor:
        raise InputError(
            f"{found['n_impossible']:,} unit(s) are in an arm whose propensity is 0, so their "
            "weight is infinite. Set min_propensity above 0."
        )
    if not count:
        return f"Every unit has a chance of at least {found['lowest']:.2g} of each arm."
    extreme = f"{count:,} of {found['n_units']:,} unit(s) have a chance below {floor:g} of some arm"
    if settings.overlap == "error":
        raise InputError(f"{extreme}. Set overlap to 'clip' or 'trim', or lower min_propensity.")
    # On either side of a cutoff, a few units seem to overlap only because the model is smooth.
    is_apart = settings.overlap == "withhold" and all(
        size < _LEAST_OVERLAP * whole for size, whole in zip(sizes, units.sizes, strict=True)
    )
    if is_apart or count == found["n_units"] or min(sizes) < 2:
        raise InputError(
            f"The arms do not overlap: {extreme}. Look for a covariate that gives away the "
            "treatment, or for a very rare arm lower min_propensity."
            + " If the other units were in an experiment, set overlap to 'trim'."
            * is_apart
        )
    if settings.overlap == "withhold":
        names = ["control", "treatment"] if len(sizes) == 2 else [f"arm {n}" for n in units.names]
        lacking = " and ".join(
            f"{found[f'n_below{arm}']:,} have a chance below {least:.2g} of {names[arm]}"
            for arm, least in enumerate(settings.floors(units.sizes))
            if found[f"n_below{arm}"]
        )
        return (
            f"Of {found['n_units']:,} units, {lacking}. The data cannot show their effects, so "
            "effects and rules leave them out, and an estimand is withheld if they are more than "
            "a few of its units. overlap='trim' describes only the units that overlap."
        )
    if settings.overlap == "trim":
        return f"{extreme}. They were trimmed, so the effects describe the other {sum(sizes):,}."
    return (
        f"{extreme}, so their effects rest on the outcome model, and the intervals may be too "
        f"narrow. {found['n_capped']:,} weight(s) were clipped to {1 / floor:.4g}. "
        "overlap='trim' leaves such units out."
    )


EFFECT_COLUMNS = {"estimand": str, "arm": str, **ESTIMATE, "n_treated": int, "n_control": int}


def effects(db: Database, scores: Name, details: ScoresDetails, by: Column | None) -> list[Record]:
    """With `by`, each row has its `subgroup`: in order of value, NULL last."""
    arms = details["arms"]
    values: Record = {"scores": scores, "arms": range(len(arms)), "by": by}
    found = db.records("aipw/effects", by_cluster=False, most=limits.SUBGROUPS + 1, **values)
    if details.get("cluster"):
        clusters = db.records("aipw/effects", by_cluster=True, **values)
        for row in found:
            row["clusters"] = [each for each in clusters if each.get("text") == row.get("text")]
    if by is None:
        return list(_effects(found[0], arms))
    labels = subgroup_labels(by, [row["text"] for row in found if row["text"] is not None])
    order = {text: index for index, text in enumerate(labels)}
    return [
        {"subgroup": labels.get(row["text"]), **effect}
        for row in sorted(found, key=lambda row: order.get(row["text"], len(order)))
        for effect in _effects(row, arms)
    ]


def _clustered(value: float, clusters: Sequence[Record], moments: str, arm: int) -> Record:
    """An estimate with its interval, from each cluster's sums; see clusters.py."""

    def sums(name: str) -> np.ndarray:
        return np.array([cluster[name] or 0 for cluster in clusters], dtype=float)

    is_mean, name = moments == "mean", f"{moments}{arm}"
    sizes = sums({"mean": f"scored{arm}", "ATE": f"compared{arm}"}.get(moments, f"{name}_d"))
    counted = [f"own{arm}"] if is_mean else [f"treated{arm}", f"controls{arm}"]
    counts = list(map(sums, counted))
    if min(map(np.count_nonzero, counts)) < 2:
        return {"estimate": value}
    scores = (sums(f"{name}_u") - value * sizes) / sizes.sum()
    error = float(np.sum(scores**2 / noise_left(sizes / sizes.sum()))) ** 0.5
    freedom = min(own.sum() ** 2 / (own @ own) for own in counts) - 1
    return {"estimate": value, **interval(value, error, max(1.0, freedom))}


def _effects(found: Record, arms: Sequence[Label]) -> Iterator[Record]:
    """Each arm against the control, then each arm's mean outcome were everyone in it."""

    def row(estimand: str, moments: str, arm: int, n: int, shown: int, wanted: int) -> Record:
        """The moments are over `n` units. It describes `shown` of the `wanted` units."""
        if moments == "mean":
            control = found[f"scored_controls{arm}"]
            treated = found[f"own{arm}"] if arm else n - control
            least = found[f"own{arm}"]
        else:
            treated, control = found[f"treated{arm}"], found[f"controls{arm}"]
            least = min(treated, control)
        # Without units of an arm there is only the model's guess, whose error is not known.
        # Leaving out half the root of n units moves a mean by about half its standard error.
        is_known = least >= 2 and wanted - shown <= max(_MOST_LEFT_OUT * wanted, wanted**0.5 / 2)
        known = estimate({**found, "n": n}, f"{moments}{arm}") if is_known else {}
        if known and "clusters" in found:
            known = _clustered(known["estimate"], found["clusters"], moments, arm)
        return {
            "estimand": estimand,
            "arm": spelling(arms[arm]),
            **dict.fromkeys(ESTIMATE) | known,
            "n_treated": treated,
            "n_control": control,
        }

    for arm in range(1, len(arms)):
        n = found[f"compared{arm}"]
        yield row("ATE", "ATE", arm, n, n, found["n"])
        yield row("ATT", "ATT", arm, n, found[f"treated{arm}"], found[f"n{arm}"])
        yield row("ATC", "ATC", arm, n, found[f"controls{arm}"], found["n0"])
    for arm, label in enumerate(arms):
        n = found[f"scored{arm}"]
        yield row(f"E[Y({spelling(label)})]", "mean", arm, n, n, found["n"]) | {"p_value": None}
