"""Each unit's doubly robust scores, and the check of overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

from ame_sql.data.source import ROW_NUMBER, Source
from ame_sql.db.values import Record, Table, free_names
from ame_sql.errors import InputError
from ame_sql.policy.arms import read_study
from ame_sql.settings.policy import Aipw


@dataclass(frozen=True)
class Scored:
    table: Table
    details: Record
    notes: Sequence[str]


def score(source: Source, settings: Aipw) -> Scored:
    db, study = source.db, read_study(source, settings)
    arms, columns = range(len(study.arms)), study.columns
    fitted, notes = None, list[str]()
    if not (settings.propensity and settings.predictions):
        from ame_sql.policy.nuisance import cross_fit

        fitted, notes = cross_fit(db, study, settings)

    own = [f"{name}{arm}" for name in ("e", "mu", "gamma") for arm in arms]
    names = [column.name for column in columns.carried]
    stored = free_names(names, ["unit_id", "arm", "outcome", "status", "fold", *own])
    table = db.create(
        "policy/scores",
        table=study.table,
        fitted=fitted,
        arms=arms,
        floor=settings.min_propensity,
        trims=settings.overlap == "trim",
        carried=list(zip(columns.carried, stored, strict=True)),
    )
    found = db.record("policy/overlap", scores=table, arms=arms, floor=settings.min_propensity)
    sizes = [found[f"n{arm}"] for arm in arms]
    details = {
        "id": None if columns.id == ROW_NUMBER else columns.id.name,
        "arms": list(study.arms),
        "names": list(study.names),
        "sizes": sizes,
        "n_rows": table.rows,
        "covariates": [column.name for column in columns.covariates],
        "categorical": list(columns.categorical),
        "stored": dict(zip(names, stored, strict=True)),
        "overlap": _overlap(found, sizes, settings),
        "n_extreme": found["n_extreme"],
        "n_capped": found["n_capped"] if settings.overlap == "clip" else 0,
        "n_trimmed": found["n_units"] - sum(sizes),
    }
    return Scored(table, details, [*study.notes, *notes])


def _overlap(found: Record, sizes: Sequence[int], settings: Aipw) -> str:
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
    if count == found["n_units"] or min(sizes) < 2:
        raise InputError(
            f"The arms do not overlap: {extreme}. Look for a covariate that gives away the "
            "treatment, or for a very rare arm lower min_propensity."
        )
    if settings.overlap == "trim":
        return f"{extreme}. They were trimmed, so the effects describe the other {sum(sizes):,}."
    return (
        f"{extreme}, so their effects rest on the outcome model, and the intervals may be too "
        f"narrow. {found['n_capped']:,} weight(s) were clipped to {1 / floor:.4g}. "
        "overlap='trim' leaves such units out."
    )
