"""Postgres and Spark say which tables and files a source reads."""

import pandas as pd
import pytest

from ame_sql.db.connect import opened
from ame_sql.sources.source import open_source


def inputs(db, source):
    with opened(db) as database, database.work():
        found = database.inputs_of(open_source(database, source).relation)
        assert all(database.find(name)["name"] == name for name in found.tables)
        return found


def names(db, source):
    found = inputs(db, source)
    assert found.is_complete
    return " ".join(sorted(table.name for table in found.tables))


def test_postgres_follows_views_children_policies_and_functions(postgres):
    postgres.sql("""
        CREATE TABLE a (x int); CREATE TABLE "B b" (x int); CREATE TABLE child () INHERITS (a);
        CREATE TABLE p (x int) PARTITION BY LIST (x);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
        CREATE VIEW v AS SELECT * FROM child WHERE x IN (SELECT x FROM "B b");
        CREATE MATERIALIZED VIEW m AS SELECT * FROM v;
        CREATE TABLE guarded (x int); CREATE POLICY mine ON guarded USING (x IN (TABLE p1));
        CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
        CREATE FUNCTION parsed() RETURNS int RETURN (SELECT max(x) FROM child);
        CREATE FUNCTION quoted() RETURNS SETOF a LANGUAGE sql AS 'TABLE a';
        CREATE VIEW hidden AS SELECT * FROM quoted()
    """)
    for source, expected in {
        "a": "a child",
        "p": "p p1",
        "m": "B b child m v",
        "guarded": "guarded p1",
        "with a as (select * from v) select 1 / x as y, twice(x) from a": "B b child v",
        "select parsed() from p where false": "child p p1",
    }.items():
        assert names(postgres.db, source) == expected
    assert not inputs(postgres.db, "hidden").is_complete
    assert not inputs(postgres.db, "select * from quoted()").is_complete


@pytest.mark.parametrize("through", ["db", "url"])
def test_spark_follows_views_subqueries_and_paths(spark, tmp_path, through):
    db, folder = getattr(spark, through), tmp_path / ("a long, long name " * 8).strip()
    folder.mkdir()
    pd.DataFrame({"x": [1]}).to_parquet(folder / "part.parquet")
    spark.put("a", pd.DataFrame({"x": [1]}))
    spark.sql(f"CREATE VIEW v AS SELECT x, (SELECT max(x) FROM parquet.`{folder}`) AS y FROM a")
    query = f"select 1 as x where exists (select * from {spark.schema}.V)"
    assert names(db, f"{spark.schema}.v") == names(db, query) == "a v"
    assert str(folder) in inputs(db, f"{spark.schema}.v").paths
    if through == "db":
        assert {"a", "v"} < set(names(db, db.table("v").filter("x > 0")).split())
        rows = db.read.parquet(str(folder))
        assert inputs(db, rows).paths == {str(folder)}
        assert not inputs(db, rows.cache()).is_complete  # its long path is cut short
        assert not inputs(db, db.table("a").localCheckpoint()).is_complete
