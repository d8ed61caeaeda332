"""A few matched groups, spelled out for the report."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ame_sql.data.codebook import Covariate
from ame_sql.db.values import Record
from ame_sql.design.balance import level_text
from ame_sql.report.data import ReportData
from ame_sql.report.text import number
from ame_sql.settings import METHODS

_GROUPS, _COVARIATES = 3, 8
_EPOCH = datetime.fromtimestamp(0, UTC)


class Example(NamedTuple):
    group: Record
    means: tuple[float | None, float | None]  # treated, control
    rows: list[tuple[str, ...]]  # a covariate, then its shared value or that of each arm
    more: int  # covariates not shown


def examples(data: ReportData) -> list[Example]:
    groups = data.query("result/best_groups", groups=data.tables["groups"], most=_GROUPS)
    if not groups:
        return []
    ids = [group["group_id"] for group in groups]
    found = data.query("report/examples", groups=ids, run=data.run)
    firsts = {(row["group_id"], bool(row["treated"])): row for row in found}
    return [
        _example(data, group, *(firsts[group["group_id"], arm] for arm in (True, False)))
        for group in groups
    ]


def _example(data: ReportData, group: Record, treated: Record, control: Record) -> Example:
    rows: list[tuple[str, ...]]
    if METHODS[data.run.method].reads_numbers:
        rows = [(c.name, _value(c, treated), _value(c, control)) for c in data.run.spec.book]
    else:
        rows = [
            (name, level_text(value)) for name, value in json.loads(group["covariates"]).items()
        ]
        if data.run.strata:  # it is the last value, and must not be cut
            rows.insert(0, rows.pop())
    means = treated["mean"], control["mean"]
    return Example(group, means, rows[:_COVARIATES], len(rows[_COVARIATES:]))


def _value(covariate: Covariate, unit: Record) -> str:
    if not covariate.bins or (raw := unit[f"r{covariate.place}"]) is None:
        return level_text(covariate.label(int(covariate.codes_in(unit[f"k{covariate.word}"]))))
    value = raw + covariate.bins.origin
    if covariate.bins.is_time:
        return str((_EPOCH + timedelta(seconds=round(value))).date())
    return number(0 if abs(value) < 1e-12 * abs(raw) else value)
