"""The answers to a job's questions, and the table that keeps them from run to run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ame_sql.db import store
from ame_sql.db.values import NAME_BYTES, Name, Record, nested, parse_name
from ame_sql.design.balance import level_text
from ame_sql.errors import InputError
from ame_sql.estimation.effects import COLUMNS
from ame_sql.runner.life_cycle import Maker, Work
from ame_sql.runner.questions import SEGMENT_COLUMNS, answer
from ame_sql.settings.effects import Effects, Routine
from ame_sql.store.format import select_rows
from ame_sql.store.reading import StoredMatch
from ame_sql.store.tables import Finished

# Unlike the other marks, it lets nothing replace the table.
_MARK = "A history of effects, to which ame_sql only adds."
_COLUMNS = dict.fromkeys(["run_id", "result", "segment_by", "segment"], str) | SEGMENT_COLUMNS


def check_questions(work: Work, routine: Routine) -> None:
    parts = [name for pair in (routine.ratios or {}).values() for name in pair]
    by = () if routine.by == ("iteration",) else routine.by
    for option, names in {"outcomes": routine.outcomes, "ratios": parts, "by": by}.items():
        for name in names or ():
            work.sources[0].column(name, option)


def answers(draft: Maker, routine: Routine) -> list[Record]:
    """The overall effects, then those of each segment, which have a `segment`."""
    finished = draft()
    if finished.run.withheld or not finished.run.n_groups:
        return []
    overall = Effects(outcomes=routine.outcomes, ratios=routine.ratios)
    with finished.storage.open() as db:
        match = StoredMatch(db, finished.storage.names, finished.run, finished.frame)
        rows = finished.summaries["effects"]
        if routine.outcomes or routine.ratios:
            rows = answer(match, overall).rows
        segments = answer(match, replace(overall, by=routine.by)).rows if routine.by else []
    return [*({name: row.get(name) for name in COLUMNS} for row in rows), *segments]


def claim(work: Work, history: str) -> Name:
    """Check that the table is a history of ours, or can be made."""
    db = work.db
    name = db.claim(parse_name(history, fold=True))
    found = db.find(name)
    if len(name.name.encode()) > NAME_BYTES:
        raise InputError(f"history is too long: {name.name} is over {NAME_BYTES} bytes.")
    if str(name).casefold() in (str(table).casefold() for table in work.outputs):
        raise InputError(f"history: {name} is part of the result. Choose another name.")
    if found and _MARK not in (found["comment"] or ""):
        raise InputError(
            f"history: {name} exists and is not a history that ame_sql made, so it is left alone. "
            "Choose another name."
        )
    if found and found["name"] in work.guard.tables:
        raise InputError(f"history: the run reads {name}. Choose another name.")
    if not found:
        store.claim(db, history)
    return name


def append(
    work: Work, name: Name, finished: Finished[Any], rows: Sequence[Record], routine: Routine
) -> None:
    db, run = work.db, finished.run

    def labelled(row: Record) -> Record:
        row = row | {"run_id": run.run_id, "result": finished.prefix}
        if "segment" not in row:
            return row
        segment = ", ".join(map(level_text, row["segment"]))
        return row | {"segment_by": ", ".join(routine.by or ()), "segment": segment}

    values: Record = {
        "rows": nested(select_rows(db, _COLUMNS, list(map(labelled, rows)))),
        "time": f"{run.finished_at:%Y-%m-%d %H:%M:%S.%f}",  # in UTC
    }
    db.append(name, db.sql("result/history", columns=_COLUMNS, **values), _MARK)
