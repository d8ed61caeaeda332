"""The stored format: which tables a result has, and the columns of those made in Python."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ame_sql.data.codebook import Codebook
from ame_sql.data.responses import Outcome
from ame_sql.db.database import Database
from ame_sql.db.values import Array, Record, Sql
from ame_sql.design import balance
from ame_sql.design.weighing import Design
from ame_sql.errors import redact
from ame_sql.estimation import effects
from ame_sql.models.correction import Model
from ame_sql.version import __version__

FORMAT_VERSION = 1
PUBLIC_TABLES = ("units", "groups", "members", "iterations", "effects", "balance", "run")
INTERNAL_TABLES = ("codes",)
TABLES = (*PUBLIC_TABLES, *INTERNAL_TABLES)
UNIT_COLUMNS = (
    *("unit_id", "treated", "outcome", "status", "group_id"),
    *("iteration", "n_groups", "weight", "cate", "score"),
)
COUNTS = (
    *("n_rows", "n_treated", "n_control", "n_treated_matched", "n_control_matched"),
    *("n_treated_holdout", "n_control_holdout", "n_missing", "n_groups"),
)
COLUMNS: dict[str, Mapping[str, type]] = {
    "iterations": {
        "iteration": int,
        "dropped": str,
        "pe": float,
        "bf": float,
        "n_treated_matched": int,
        "n_control_matched": int,
    },
    "effects": {**effects.COLUMNS, "position": int},
    "balance": {**balance.COLUMNS, "position": int},
    "run": {
        "format_version": int,
        **dict.fromkeys(["run_id", "package_version", "method", "settings"], str),
        **dict.fromkeys(["source", "source_kind", "fingerprint"], str),
        **dict.fromkeys(COUNTS, int),
        **dict.fromkeys(["stop_reason", "stop_detail", "notes", "started_at", "finished_at"], str),
        "seconds": float,
        **dict.fromkeys(["columns", "details", "design"], str),
    },
}
_ARRAYS: dict[type, Any] = {int: "bigint", float: "double precision", str: "text"}


def run_header(
    method: str, settings: Record, source: str, kind: str, notes: Iterable[str], started: datetime
) -> Record:
    """What the table `run` says of a match, of scores and of a policy alike."""
    finished = datetime.now(UTC)
    return {
        "format_version": FORMAT_VERSION,
        "run_id": str(uuid.uuid4()),
        "package_version": __version__,
        "method": method,
        "settings": json.dumps(settings, ensure_ascii=False),
        "source": redact(source),
        "source_kind": kind,
        "notes": json.dumps(list(notes), ensure_ascii=False),
        "started_at": started.isoformat(timespec="milliseconds"),
        "finished_at": finished.isoformat(timespec="milliseconds"),
        "seconds": (finished - started).total_seconds(),
    }


def select_rows(db: Database, columns: Mapping[str, type], rows: Sequence[Record]) -> Sql:
    """A query that gives these rows. A table has no order, so `position` records theirs."""
    rows = [{"position": place, **row} for place, row in enumerate(rows, 1)]
    arrays = {name: Array([row[name] for row in rows], _ARRAYS[of]) for name, of in columns.items()}
    return db.sql("engine.rows", columns=arrays)


def design_to_text(design: Design) -> str:
    return json.dumps(
        {
            "book": [vars(c) | {"bins": c.bins and asdict(c.bins)} for c in design.book],
            "outcome": design.outcome and asdict(design.outcome),
            "model": design.model and design.model.to_text(),
            "id_kind": design.id_kind,
            "overlapping": design.overlapping,
            "estimands": list(design.estimands),
        }
    )


def design_from_text(text: str) -> Design:
    stored = json.loads(text)
    return Design(
        Codebook.from_json(stored["book"]),
        stored["outcome"] and Outcome(**stored["outcome"]),
        stored["model"] and Model.from_text(stored["model"]),
        stored["id_kind"],
        stored["overlapping"],
        stored["estimands"],
    )
