"""Effects by iteration, or by the values of a column."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ame_sql.data import limits
from ame_sql.data.levels import Label, check_subgroups, subgroup_labels
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Table
from ame_sql.design.weighing import Design, weigh
from ame_sql.estimation.effects import effects
from ame_sql.settings.options import NAME
from ame_sql.sources.source import places_of
from ame_sql.store.origin import further_columns


def effects_by(
    db: Database, tables: Mapping[str, Name], run: Record, design: Design, by: str, source: Any
) -> list[Record]:
    by = NAME.check("by", by)
    values, labels = None, dict[str, Label]()
    if by != "iteration":
        values, labels = _subgroups(db, tables, run, design, by, source)
    links = db.sql("result/links", tables=tables, design=design, values=values, texts=list(labels))
    parts = weigh(db, links, design, range(2)).parts

    estimand = json.loads(run["settings"])["estimand"]
    names: dict[int, Label] = {**dict(enumerate(labels.values(), 1)), 0: None}
    eligible = None
    if values is None:
        names = {part: part for part in sorted(parts)}
        eligible = json.loads(run["details"])["eligible"]
    return [
        {"subgroup": label, **row}
        for part, label in names.items()
        for row in effects(parts.get(part, {}), design, estimand, eligible)
    ]


def _subgroups(
    db: Database, tables: Mapping[str, Name], run: Record, design: Design, by: str, given: Any
) -> tuple[Table, dict[str, Label]]:
    """Each unit's value as text, and the label of each text, in order."""
    unit_id, book = Name("unit_id"), design.book
    for covariate in (book.covariates[place] for place in places_of(by, book.names)[:1]):
        if covariate.is_number:  # its code says only that it has a value
            break
        check_subgroups(by, len(covariate.labels))
        values = db.create(
            "result/subgroup_values", rows=tables["codes"], id=unit_id, covariate=covariate
        )
        return values, {str(code): label for code, label in enumerate(covariate.labels, 1)}

    ((rows, column),) = further_columns(db, tables["units"], run, [by], "by", given)
    values = db.create(
        "result/subgroup_values", rows=rows, id=unit_id, covariate=None, column=column
    )
    found = db.records("result/subgroups", values=values, most=limits.SUBGROUPS)
    return values, subgroup_labels(replace(column, name=by), [row["text"] for row in found])
