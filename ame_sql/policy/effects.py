"""The effects that doubly robust scores give, overall or by subgroup."""

from collections.abc import Iterator, Sequence

from ame_sql.data import limits
from ame_sql.data.levels import Label, spelling, subgroup_labels
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record
from ame_sql.policy.moments import ESTIMATE, estimate

EFFECT_COLUMNS = {"estimand": str, "arm": str, **ESTIMATE, "n_treated": int, "n_control": int}


def effects(db: Database, scores: Name, arms: Sequence[Label], by: Column | None) -> list[Record]:
    """With `by`, each row has its `subgroup`: in order of value, NULL last."""
    found = db.records(
        "policy/effects", scores=scores, arms=range(len(arms)), by=by, most=limits.SUBGROUPS + 1
    )
    if by is None:
        return list(_effects(found[0], arms))
    labels = subgroup_labels(by, [row["text"] for row in found if row["text"] is not None])
    places = {text: place for place, text in enumerate(labels)}
    return [
        {"subgroup": labels.get(row["text"]), **effect}
        for row in sorted(found, key=lambda row: places.get(row["text"], len(places)))
        for effect in _effects(row, arms)
    ]


def _effects(found: Record, arms: Sequence[Label]) -> Iterator[Record]:
    """Each arm against the control, then each arm's mean outcome were everyone in it."""

    def row(estimand: str, moments: str, arm: int, needed: Sequence[int]) -> Record:
        # Without units of an arm there is only the model's guess, whose error is not known.
        is_known = min(found[f"n{each}"] for each in needed) >= 2
        return {
            "estimand": estimand,
            "arm": spelling(arms[arm]),
            **(estimate(found, f"{moments}{arm}") if is_known else dict.fromkeys(ESTIMATE)),
            "n_treated": found[f"n{arm}"] if arm else found["n"] - found["n0"],
            "n_control": found["n0"],
        }

    for arm in range(1, len(arms)):
        for estimand in ("ATE", "ATT", "ATC"):
            yield row(estimand, estimand, arm, (0, arm))
    for arm, label in enumerate(arms):
        yield row(f"E[Y({spelling(label)})]", "mean", arm, (arm,)) | {"p_value": None}
