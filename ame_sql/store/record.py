"""Writes a finished match down as the tables of the stored result."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ame_sql.data.levels import spelling
from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Small, Sql, free_names
from ame_sql.design.balance import without_overlap
from ame_sql.design.design import Matching
from ame_sql.design.weighing import TARGETS, ArmSums, Design, Weighing
from ame_sql.errors import listing, redact
from ame_sql.settings import Settings
from ame_sql.settings.common import missing_notes
from ame_sql.settings.options import Options, is_number
from ame_sql.sources.source import ROW_NUMBER, Source, kind_of
from ame_sql.store import layout

_GAPS = {
    "keep": "lack a covariate, and match only on sets they have values for",
    "indicator": "lack a covariate, which the models mark with an indicator",
    "drop": "lack a covariate, and were left out",
    "impute": "lack a covariate, which was imputed",
    "level": "lack a covariate, and NULL was matched as a level",
}


def carried(units: Units, matching: Matching) -> list[str]:
    """The links' columns that the stored tables need, besides those that a weighing keeps."""
    kept = [f"kept{place}" for place in range(len(units.columns.keep))]
    distances = ["score", "distance", "is_trimmed"] * matching.has_distance
    return ["unit_id", "y", "is_usable", "iteration", *kept, *distances]


def selects(
    db: Database,
    small: Small,
    units: Units,
    matching: Matching,
    weighing: Weighing,
    design: Design,
    estimand: str,
) -> dict[str, Sql]:
    links, book = weighing.links, design.book
    mix = [_mix(weighing.parts[0][arm], TARGETS[estimand], arm) for arm in (0, 1)]
    ever_shared = set(book.names) - frozenset.intersection(*(r.dropped for r in matching.rounds))
    shared = [
        chunk for chunk in book.chunks if any(c.name in ever_shared for c in chunk.covariates)
    ]
    sizes = [len(book.names) - len(each.dropped) for each in matching.rounds]
    return {
        "units": db.sql(
            "result/units",
            links=links,
            pooled=weighing.units,
            matching=matching,
            design=design,
            mix=mix,
            kept=_kept(units).values(),
        ),
        "groups": db.sql(
            "result/groups", groups=weighing.groups, chunks=shared, sizes=sizes, matching=matching
        ),
        "members": db.sql("result/members", links=links, matching=matching),
        "codes": db.sql("result/codes", links=links, book=book),
        **{
            name: layout.select_rows(db, layout.COLUMNS[name], rows) for name, rows in small.items()
        },
    }


def iterations(matching: Matching, arms: Mapping[int, ArmSums]) -> list[Record]:
    everyone = Arms(*(arms[arm].totals["n_matched"] for arm in (0, 1)))
    return [
        {
            "iteration": iteration,
            "dropped": json.dumps(sorted(each.dropped) if each.matched else [], ensure_ascii=False),
            "pe": each.pe,
            "bf": each.bf,
            "n_treated_matched": (each.matched or everyone).treated,
            "n_control_matched": (each.matched or everyone).control,
        }
        for iteration, each in enumerate(matching.rounds, 1)
    ]


def run(
    settings: Settings,
    source: Source,
    fingerprint: str,
    units: Units,
    matching: Matching,
    weighing: Weighing,
    design: Design,
    started: datetime,
) -> Record:
    arms = weighing.parts[0]
    notes = [*matching.notes, *_notes(units, arms, settings)]
    row = layout.run_header(
        settings.method, describe(settings), source.label, source.kind, notes, started
    ) | {
        "fingerprint": fingerprint,
        "n_rows": units.table.rows,
        "n_treated": units.usable.treated,
        "n_control": units.usable.control,
        "n_treated_matched": arms[1].totals["n_matched"],
        "n_control_matched": arms[0].totals["n_matched"],
        "n_treated_holdout": units.held_out.treated,
        "n_control_holdout": units.held_out.control,
        "n_missing": units.table.rows - sum(units.usable),
        "n_groups": weighing.groups.rows,
        "stop_reason": matching.stop.reason,
        "stop_detail": matching.stop.detail,
        "columns": json.dumps(_columns(source, units), ensure_ascii=False),
        "details": json.dumps({"eligible": units.eligible} | matching.details, ensure_ascii=False),
        "design": layout.design_to_text(design),
    }
    return {name: row[name] for name in layout.COLUMNS["run"]}


def describe(settings: Options) -> Record:
    """Every option but `db`, as plain values."""
    described = {o.name: _plain(o.name, getattr(settings, o.name)) for o in settings.declared()}
    del described["db"]
    return described


def _plain(option: str, value: Any) -> Any:
    if value is None:
        return None
    if option in ("source", "holdout", "members") and not is_number(value):
        return (
            f"<{type(value).__name__}>" if kind_of(value) == "frame" else redact(os.fspath(value))
        )
    if option in ("treated_value", "control_value", "positive"):
        return spelling(value)
    if option in ("pe", "propensity_model", "outcome_model") and not isinstance(value, str):
        return getattr(value, "__qualname__", None) or redact(repr(value))
    return (
        str(value) if value == float("inf") else value.item() if hasattr(value, "item") else value
    )


def _mix(arm: ArmSums, targets: Sequence[int], treated: int) -> tuple[float, float]:
    """The factors of a unit's own 1 and of what it lends, so that matched units average 1."""
    own, lends = targets[treated], targets[1 - treated]
    scale = arm.totals["n_matched"] / (arm.weighted("n", own, lends) or 1)
    return own * scale, lends * scale


def _kept(units: Units) -> dict[str, str]:
    """Each kept column's name in `units`."""
    names = [column.name for column in units.columns.keep]
    return dict(zip(names, free_names(names, layout.UNIT_COLUMNS), strict=True))


def _columns(source: Source, units: Units) -> Record:
    columns, encoding = units.columns, units.encoding
    spelled = {column.ref: column.name for column in source.columns}
    return {
        "id": columns.id.name if columns.id and columns.id != ROW_NUMBER else None,
        "covariates": [column.name for column in columns.covariates],
        "matched_on": units.book.names,
        "keep": _kept(units),
        "outcome_type": units.outcome and units.outcome.type,
        "holdout_cuts": units.holdout_cuts,
        # What the standalone query needs to read the source as this run did.
        "read": {c.name: [spelled[c.ref], c.kind] for c in columns.used if c.ref in spelled},
        "categories": [c.name for c in source.columns if c.ref in source.categories],
        "arms": encoding.arms,
        "outcome_is_coded": encoding.outcome_codes is not None,
        "exact": sorted(columns.exact),
        "is_imputed": [c.has_gaps for c in encoding.book] != [c.has_gaps for c in units.book],
    }


def _notes(units: Units, arms: Mapping[int, ArmSums], settings: Settings) -> Iterator[str]:
    census = units.census
    yield from settings.remarks()
    if units.encoding.constants:
        yield f"Set aside as constant: {listing(units.encoding.constants, 10)}."
    if apart := without_overlap(arms, units.book):
        yield (
            f"No overlap on {listing(apart, 10)}: no value occurs in both arms, so the effect "
            "cannot be told apart from that covariate's."
        )
    no_outcome = census["n_no_outcome"] if units.outcome else 0
    yield from missing_notes(census["n_no_treatment"], no_outcome, settings.missing_outcome)
    if census["n_incomplete"]:
        how = (
            "indicator"
            if settings.reads_numbers and settings.missing == "keep"
            else settings.missing
        )
        fate = f"{_GAPS[how]} (missing={settings.missing!r})"
        yield f"{census['n_incomplete']:,} row(s) {fate}."
