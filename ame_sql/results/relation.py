"""A result's rows as a DuckDB relation, which outlives the work that made it."""

from contextlib import ExitStack
from typing import Any

from ame_sql.db.connect import opened
from ame_sql.db.values import Record
from ame_sql.settings.options import choice
from ame_sql.store.home import Home
from ame_sql.store.layout import PUBLIC_TABLES
from ame_sql.store.reading import matched_rows, public_rows

_TABLE = choice(*PUBLIC_TABLES, "matched_data")


def relation_of(home: Home, run: Record, source: Any, table: str, lent: ExitStack) -> Any:
    """It reads a temporary copy, so it locks no file and a rerun does not change it.
    Closing `lent` ends a connection that was opened for it."""
    table = _TABLE.check("table", table)
    with ExitStack() as stack:
        if home.held:
            db = stack.enter_context(home.open())
        else:
            db = stack.enter_context(opened(home.target, keep_open=True))
            lent.callback(db.close)
            stack.enter_context(db.work(home.limits))
            stack.enter_context(db.atomic())
            home.check_current(db)
        db.relation(public_rows(db, home, "run"))  # an engine without relations says so at once
        if table == "matched_data":
            rows = matched_rows(db, home, run, source, in_order=True)
        else:
            rows = public_rows(db, home, table)
        kept = db.keep(f"result/{table}", rows)
    return db.relation(db.sql("result/read", table=kept, columns=[], order=[]))
