"""A table that is only added to, as a history is."""

import pytest

from ame_sql.db.connect import locate, opened
from ame_sql.db.values import Name
from ame_sql.store.format import select_rows


@pytest.mark.spark
def test_rows_are_added_to_the_columns_that_the_table_has(engine):
    for row in ({"a": 1}, {"newer": 3, "a": 2}):
        with opened(locate(engine.db), write=True) as db, db.work():
            name = db.claim(Name("past"))
            db.append(name, select_rows(db, dict.fromkeys(row, int), [row]), "A mark.")
            assert "A mark." in db.find(name)["comment"]
    assert engine.sql("SELECT * FROM past ORDER BY a") == [(1,), (2,)]
