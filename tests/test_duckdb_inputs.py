"""DuckDB knows the tables and files behind a table, view, query or lazy frame."""

import os

import duckdb
import pandas as pd
import pyarrow.dataset
import pytest

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name, Sql, nested

CATALOG = """
CREATE TABLE t AS SELECT 1 AS id;
CREATE SCHEMA s;
CREATE TABLE s.t AS SELECT 2 AS id;
CREATE VIEW s.v AS FROM t;
CREATE VIEW "a AS b" (id) AS FROM 's.csv';
CREATE VIEW nested AS FROM "A as B" UNION FROM s.v;
CREATE MACRO rows_of(n, path) AS TABLE FROM read_csv(path) LIMIT n;
CREATE MACRO highest() AS (SELECT max(id) FROM t);
"""


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text("id\n1\n")
    with duckdb.connect() as connection:
        connection.execute(CATALOG)
        yield DuckDB(connection)


def listed(inputs):
    assert all(map(os.path.isabs, inputs.paths))
    found = {*map(str, inputs.tables), *map(os.path.relpath, inputs.paths)}
    return found if inputs.is_complete else found | {"?"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("FROM T", {"main.t"}),
        ("FROM s.v", {"s.v", "s.t"}),
        ("FROM nested", {"main.nested", 'main."a AS b"', "s.csv", "s.v", "s.t"}),
        ("FROM 'd/*.csv', s.csv", {"d/*.csv", "s.csv"}),
        ("FROM read_parquet(['a.parquet', 'd/**'], union_by_name = true)", {"a.parquet", "d/**"}),
        ("WITH t AS (FROM s.t) FROM t", {"s.t"}),
        ("WITH t AS (FROM t) FROM t", {"main.t"}),
        ("FROM (WITH t AS (SELECT 1) FROM t), t", {"main.t"}),
        ("WITH RECURSIVE r AS (FROM t UNION FROM r) FROM r", {"main.t"}),
        ("SELECT highest() FROM range(3) WHERE 1 IN (FROM s.t)", {"main.t", "s.t"}),
        ("FROM rows_of(1, 's.csv')", {"s.csv"}),
        ("FROM rows_of(path := 's.csv', n := 1)", {"s.csv"}),
        ("FROM t, read_csv('s' || '.csv')", {"main.t", "?"}),
        ("FROM query_table('t')", {"?"}),
        ("FROM a_python_variable", {"?"}),
    ],
)
def test_a_query_is_followed_to_its_tables_and_files(db, query, expected):
    assert listed(db.inputs_of(nested(Sql(query)))) == expected


def test_a_view_is_among_its_own_inputs(db):
    assert db.inputs_of(Name("v", ("s",))).tables == {Name("v", ("s",)), Name("t", ("s",))}


def test_only_a_lazy_frame_reads_anything(db):
    frame, other = pd.DataFrame({"id": [1]}), DuckDB.open()
    dataset = pyarrow.dataset.dataset("s.csv", format="csv")
    assert listed(other.inputs_of_frame(db.connection.view("s.v").limit(1))) == {"s.v", "s.t"}
    assert listed(db.inputs_of_frame(duckdb.read_csv("s.csv").filter("id > 0"))) == {"s.csv"}
    assert listed(db.inputs_of_frame(dataset)) == {"s.csv"}
    assert listed(db.inputs_of_frame(dataset.scanner())) == {"?"}
    assert listed(db.inputs_of_frame(db.connection.from_arrow(dataset))) == {"?"}
    for in_memory in (frame, pyarrow.table(frame), duckdb.sql("FROM frame")):
        assert listed(db.inputs_of_frame(in_memory)) == set()
