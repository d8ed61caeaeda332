"""Results as files: the same rows as the frames, whole or not at all, and safe to open."""

import csv
import json
import tracemalloc

import pandas as pd
import pyarrow.parquet as pq
import pytest

import ame_sql
from tests.support import COVARIATES, TABLES, cli, read

PUBLIC = [*TABLES, "run"]


def match(engine, frame=None, **options):
    engine.put("people", read() if frame is None else frame)
    options = {"covariates": COVARIATES, "db": engine.db, "into": "m"} | options
    return ame_sql.exact("people", **options)


def cells(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("format", "into"), [("parquet", "m"), ("csv", None)])
def test_the_files_hold_the_frames(engine, tmp_path, format, into):
    folder = tmp_path / "it's new" / "day=1"
    with match(engine, into=into, covariates=["region", "plan"]) as result:
        paths = result.export(folder, format=format)
        assert paths == [folder / f"{table}.{format}" for table in PUBLIC]
        assert set(folder.iterdir()) == set(paths)
        for table, path in zip(PUBLIC, paths, strict=True):
            if format == "csv":
                found = pd.read_csv(path)
            else:
                found = pq.ParquetFile(path).read().to_pandas()
            assert cells(found) == cells(getattr(result, table)()), table


def test_parquet_keeps_types_and_text_exactly(engine, tmp_path):
    notes = ["", None, 'a "b",\r\nc\\', "\\.", "=1+1", "007", "Größe"]
    engine.put("people", read().assign(note=lambda f: [notes[id % 7] for id in f.id]))
    source = """SELECT *, CAST(12345678901234567890123 AS numeric(30)) + id AS big,
        DATE '2024-02-29' AS day,
        CAST(id / 4.0 AS numeric(9, 2)) AS price FROM people"""
    options = {"covariates": "plan", "keep": ["note", "big", "day", "price"], "into": "m"}
    ame_sql.exact(source, db=engine.db, **options).export(tmp_path / "out")
    found = pq.read_table(tmp_path / "out/units.parquet").to_pylist()
    assert [(row["note"], row["big"], row["day"], row["price"]) for row in found] == engine.sql(
        "SELECT note, big, day, price FROM m_units ORDER BY unit_id"
    )


def test_csv_cells_and_headers_are_never_formulas(engine, tmp_path):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1\n=2"]
    harmless = ["-5", "-1.5e-3", "a=b", "<script>", 'say "hi",\nthen']
    notes = [*formulas, *harmless]
    frame = read().assign(**{"=note": lambda f: [notes[id % len(notes)] for id in f.id]})
    result = match(engine, frame, keep="=note")
    result.export(tmp_path / "out", "csv")
    result.matched_data(out=tmp_path / "out/matched.csv")
    for name in ("units", "matched"):
        with (tmp_path / f"out/{name}.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert {row["'=note"] for row in rows} == {*(f"'{text}" for text in formulas), *harmless}
        assert min(float(row["outcome"]) for row in rows) < 0


def test_python_memory_does_not_grow_with_the_rows(engine, tmp_path):
    ame_sql.simulate(60_000, covariates=2, db=engine.db, into="people")
    result = ame_sql.exact("people", db=engine.db, covariates="all", into="m")
    tracemalloc.start()
    try:
        units, *_ = result.export(tmp_path / "out", "csv")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000 < units.stat().st_size


def test_a_failure_part_way_leaves_the_earlier_files(engine, tmp_path):
    match(engine).export(tmp_path / "out")
    before = contents(tmp_path / "out")
    result = match(engine, covariates="plan")
    engine.sql("DROP TABLE m_members")
    engine.sql(
        "CREATE VIEW m_members AS SELECT unit_id, CAST(status AS integer) AS group_id FROM m_units"
    )
    with pytest.raises(ame_sql.DatabaseError, match="matched"):
        result.export(tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("folder", "format", "message"),
    [
        ("units.csv", "parquet", "out: .* is not a folder"),
        ("units.csv/below", "parquet", "out: .* is not a folder"),
        (".", "csv", "out: .* is among the files to match"),
        ("out", "xlsx", "format must be one of 'parquet', 'csv'"),
        ("", "csv", "out must be a local path"),
        (None, "csv", "out must be a local path"),
    ],
)
def test_a_bad_place_is_refused(tmp_path, monkeypatch, folder, format, message):
    monkeypatch.chdir(tmp_path)
    read().to_csv("units.csv", index=False)
    before = contents(tmp_path)
    result = ame_sql.exact("*.csv", covariates=COVARIATES)
    with result, pytest.raises(ame_sql.InputError, match=message):
        result.export(folder, format)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_the_commands_write_files(engine, tmp_path):
    result = match(engine)
    shown = cli("show", "m", "--db", engine.db, "--out", "out", "--json", cwd=tmp_path)
    assert shown.returncode == 0, shown.stderr
    assert json.loads(shown.stdout)["files"] == [f"{tmp_path}/out/{t}.parquet" for t in PUBLIC]
    cli("matched-data", "m", "--db", engine.db, "--out", tmp_path / "matched.parquet")
    assert cells(pd.read_parquet(tmp_path / "matched.parquet")) == cells(result.matched_data())
