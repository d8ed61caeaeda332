"""What a prefix can hold: a match, scores, or a policy. One kind never replaces another."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ame_sql.db import store
from ame_sql.db.database import Database
from ame_sql.db.values import Name, parse_name
from ame_sql.errors import InputError
from ame_sql.estimation.aipw import EFFECT_COLUMNS
from ame_sql.policy.value import VALUE_COLUMNS
from ame_sql.settings.policy import RULE_METHODS, Aipw, PolicyTree
from ame_sql.store import layout

# The small tables of scores and policies.
COLUMNS: dict[str, Mapping[str, type]] = {
    "effects": {**EFFECT_COLUMNS, "position": int},
    "value": {**VALUE_COLUMNS, "position": int},
    "run": {
        "format_version": int,
        **dict.fromkeys(["run_id", "package_version", "method", "settings"], str),
        **dict.fromkeys(["source", "source_kind", "notes", "started_at", "finished_at"], str),
        "seconds": float,
        "details": str,
    },
}


class StoredKind(NamedTuple):
    called: str
    tables: Sequence[str]
    columns: Mapping[str, Mapping[str, type]]  # of the small tables
    internal: Sequence[str] = ()  # the tables that are not exported

    @property
    def exported(self) -> list[str]:
        return [table for table in self.tables if table not in self.internal]


MATCH = StoredKind("a match", layout.TABLES, layout.COLUMNS, layout.INTERNAL_TABLES)
SCORES = StoredKind("scores", ("scores", "effects", "run"), COLUMNS)
POLICY = StoredKind("a policy", ("value", "run"), COLUMNS)
_BY_METHOD = {Aipw.method: SCORES, **dict.fromkeys([PolicyTree.method, *RULE_METHODS], POLICY)}


def stored_under(db: Database, prefix: str) -> StoredKind:
    """A match, unless the prefix's run says otherwise; reading it as one says what is wrong."""
    kinds = (_kind(db, name) for name in (parse_name(prefix, fold=True), parse_name(prefix)))
    return next(filter(None, kinds), MATCH)


def claim(db: Database, into: str, kind: StoredKind) -> Name:
    prefix = store.claim(db, into, kind.tables)
    if (found := _kind(db, prefix)) and found != kind:
        raise InputError(
            f"into: {prefix} holds {found.called}, not {kind.called}. "
            "Choose another name, or drop it first."
        )
    return prefix


def _kind(db: Database, prefix: Name) -> StoredKind | None:
    run = db.find(store.table_of(prefix, "run"))
    if run and "method" in (column.name for column in db.columns(run["name"])):
        for row in db.records("result/read", table=run["name"], columns=["method"], order=[]):
            return _BY_METHOD.get(row["method"], MATCH)
    return None
