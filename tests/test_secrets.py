"""Credentials are refused where they enter, and other text is left as it is."""

import logging
import os
import sqlite3
import traceback
from contextlib import closing

import duckdb
import pytest

import ame_sql
from ame_sql import DatabaseError, InputError
from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name
from ame_sql.errors import redact, refuse_credentials
from tests.support import invoke

CSV = "id,x,treated,outcome\n1,a,1,3\n2,a,0,1\n3,b,1,9\n"
ROLES = {"id": "id", "covariates": ["x"]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text(CSV)


@pytest.mark.parametrize("into", [None, "p"])
@pytest.mark.parametrize(
    "db",
    [
        "Driver={PostgreSQL};Server=h;Uid=u;Pwd=Xyzzy",
        "u:Xyzzy@h:5432",
        "u/Xyzzy@h",
        "u:Xyzzy@h/my.duckdb",
        "md:Xyzzy",
        "duckdb:///md:db?motherduck_token=Xyzzy",
        "ducklake:Xyzzy.duckdb",
    ],
)
def test_an_unknown_db_is_refused_unquoted_and_makes_no_file(db, into):
    with pytest.raises(InputError, match="db must be") as refusal:
        ame_sql.exact("s.csv", db=db, into=into, **ROLES)
    assert "Xyzzy" not in "".join(traceback.format_exception(refusal.value))
    assert os.listdir() == ["s.csv"]


@pytest.mark.parametrize("db", ["password=no/w.db", "./10:30.duckdb"])
def test_a_file_may_have_the_marks_of_a_connection_string(db):
    os.mkdir("password=no")
    ame_sql.exact("s.csv", db=db, into="p", **ROLES)
    assert len(ame_sql.load("p", db.removeprefix("./")).units()) == 3


def test_a_source_that_only_mentions_passwords_is_stored_intact(engine, tmp_path):
    engine.sql(
        "CREATE TABLE t AS SELECT *, TRUE AS has_password, 'x' AS password "
        "FROM (VALUES (1, 'a', 1, 3), (2, 'a', 0, 1), (3, 'b', 1, 9)) "
        "AS s (id, x, treated, outcome)"
    )
    os.renames("s.csv", "password=no/s.csv")
    query = "select * from t where has_password = true and password = 'x'"
    for source in (query, str(tmp_path / "password=no/s.csv")):
        ame_sql.exact(source, db=engine.db, into="p", **ROLES)
        assert engine.sql("SELECT source FROM p_run") == [(source,)]
        assert len(ame_sql.load("p", engine.db).matched_data()) == 2


@pytest.mark.parametrize(
    "text",
    [
        "from postgres_scan('host=h password=Xyzzy', 'public', 't')",
        "from postgres_scan('password = Xyzzy dbname = d', 'public', 't')",
        "from postgres_scan('password=Xyzzy', 'public', 't')",
        "select * from dblink($$host=h password='Xyzzy 1'$$, 'table t') as t (a int)",
        "from odbc_query('Server=h;Pwd={a;Xyzzy}', 'select 1')",
        "from read_x('h', password := 'Xyzzy')",
        "from 'https://u:Xyzzy@h/s.csv'",
        "https://h/s.csv?a=1&X-Amz-Signature=Xyzzy",
        "s3://b/s.csv?s3_secret_access_key=Xyzzy",
        "postgresql://u:a b/'Xyzzy@h/d",
        "sc://h/;token=Xyzzy",
    ],
)
def test_a_credential_is_recognised(text):
    with pytest.raises(InputError, match="source holds a password"):
        refuse_credentials(text, "source")
    assert "Xyzzy" not in redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "select a = 1, password = 'x' from t where user = 'u' and password = 'x' or pwd=''",
        "from read_csv('password=no/s.csv'), 'year=1/password=no/s.csv'",
        "from t where url like 'https://%?token=%' or url = 'http://h:80/@me'",
        "from t where note = 'password=reset' and a = 1",
    ],
)
def test_other_text_is_not_taken_for_one(text):
    assert redact(text) == text


@pytest.mark.parametrize("option", ["source", "holdout"])
def test_a_query_with_a_credential_reaches_no_table_or_log(engine, caplog, option):
    caplog.set_level(logging.DEBUG)
    given = {"source": "s.csv", option: "SELECT 'host=h password=Xyzzy' AS x"}
    with pytest.raises(InputError, match="holds a password") as refusal:
        ame_sql.flame(**given, db=engine.db, into="p", **ROLES)
    assert "Xyzzy" not in caplog.text + str(refusal.value)
    assert not engine.tables()


def test_the_definition_of_a_view_stays_out_of_the_log(caplog):
    caplog.set_level(logging.DEBUG)
    with duckdb.connect() as connection:
        connection.execute("CREATE MACRO m() AS 'Xyzzy'; CREATE VIEW v AS SELECT m(), 'Xyzzy'")
        assert DuckDB(connection).inputs_of(Name("v")).is_complete
    assert "json_serialize_sql" in caplog.text
    assert "Xyzzy" not in caplog.text


def test_no_extension_is_downloaded_to_open_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # where no extension is installed
    with closing(sqlite3.connect("s.db")) as sqlite:
        sqlite.execute("CREATE TABLE t (a)")
    for into in (None, "p"):
        with pytest.raises(DatabaseError, match="Install it first"):
            ame_sql.exact("t", db="s.db", into=into, **ROLES)


def test_no_extension_can_be_downloaded_during_a_run():
    setting = "current_setting('autoinstall_known_extensions')"
    query = f"SELECT *, {setting} AS can FROM 's.csv'"
    with duckdb.connect("theirs.duckdb") as theirs:
        for db in (None, "ours.duckdb", "theirs.duckdb", theirs):
            result = ame_sql.exact(query, db=db, into=db and "p", keep=["can"], **ROLES)
            assert not result.units().can.any()
        assert theirs.execute(f"SELECT {setting}").fetchall() == [(True,)]


def test_a_credential_reaches_no_dry_run_or_later_call(engine, caplog):
    caplog.set_level(logging.DEBUG)
    query = "SELECT 'host=h password=Xyzzy' AS x"
    result = ame_sql.exact("s.csv", db=engine.db, into="p", **ROLES)
    for call in (
        lambda: invoke("exact", query, "--db", engine.db, "--covariates", "x", "--dry-run"),
        lambda: ame_sql.load("p", engine.db, source=query),
        lambda: result.sql(query),
    ):
        with pytest.raises(InputError, match="holds a password") as refusal:
            call()
        assert "Xyzzy" not in caplog.text + str(refusal.value)
