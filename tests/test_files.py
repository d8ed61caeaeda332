"""Files as people save them give the clean file's values, or a message that names the cause."""

import gzip
import json
import subprocess
import sys
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest

import ame_sql
from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Sql
from ame_sql.errors import InputError
from ame_sql.settings import Exact
from ame_sql.sources.files import plain
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import open_source
from tests.support import DATA, assert_same, cli, effect, read

CLEAN = "zip,city,treated,outcome\n01234,Köln,1,2.5\n1234,Bonn,0,-1\n01234,Köln,0,1.25\n"
ROWS = [("01234", "Köln", 1, 2.5, 1), ("1234", "Bonn", 0, -1, 2), ("01234", "Köln", 0, 1.25, 3)]
HEADER = ["zip", "city", "treated", "outcome"]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SHEET = [HEADER, *(row[:4] for row in ROWS)]


@pytest.fixture(scope="module")
def rows():
    """The values of some columns of a file, then the row number."""
    db = DuckDB.open()

    def rows(path, names=HEADER, **options):
        settings = Exact(str(path), covariates=names, **options)
        with db.work():
            source = open_source(db, settings.source, settings)
            columns = [source.column(name, "covariates") for name in names]
            selected = source.select([*columns, ROW_NUMBER])
            found = db.records("db/copy", select=Sql(f"FROM {db.sql('db/copy', select=selected)}"))
        return [tuple(row.values()) for row in found]

    yield rows
    db.close()


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def column(write, rows):
    """How a column of these cells is read."""

    def column(cells, separator="\t", name="x", **options):
        lines = [f"treated{separator}{name}", *(f"1{separator}{cell}" for cell in cells)]
        return [value for value, _ in rows(write("\n".join(lines)), [name], **options)]

    return column


def workbook(path, merge=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
        for cells in merge:
            sheet.merge_cells(cells)
    book.save(path)
    return path


LAYOUTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Sales, 2024\n\n" + SEMICOLONS,
    "padded title": "Report,,,\n,,,\nOutcome,spend,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("2.5\n", "2.5\n\n,,,\n") + " , , ,\n",
    "line of spaces": CLEAN.replace("2.5\n", "2.5\n  \n"),
    "stray spaces": CLEAN.replace(",", " ,\xa0"),
    "spaces before quotes": CLEAN.replace(",Köln", ',  "Köln"'),
    "header case": CLEAN.replace("city,treated", "City,TREATED"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator in the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_csv_gives_the_clean_rows_and_row_numbers(layout, write, rows):
    assert rows(write(LAYOUTS[layout])) == ROWS


@pytest.mark.parametrize("layout", ["tabs", "utf-16", "title"])
def test_gzip_is_unpacked(layout, write, rows):
    plain = write(LAYOUTS[layout]).read_bytes()
    assert rows(write(gzip.compress(plain), "data.tsv.gz")) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN + "3 rows\n", "Line 5 .* 1 field.*'3 rows'"),
        (CLEAN + "1,Ulm,1,2,5\n", "Line 5 .* 5 field"),
        (CLEAN + "1,Ulm,Bad,1,\n", "Line 5 .* 5 field"),
        (CLEAN + '1,"Ulm,1,2\n1,Ulm,0,2\n', "not valid CSV from line 5"),
        (CLEAN + "Total,,1,2.75\n", "row 4 .* 'Total' .* a total"),
        (CLEAN + "Source: CRM,,,\n", "row 4 .* 'Source: CRM' .* a note"),
        (CLEAN.replace("outcome\n", "outcome\n,,,EUR\n"), "row 1 .* 'EUR' .* a second header"),
        (CLEAN.replace("outcome\n", "outcome\n,,-,-\n"), "row 1 .* '-' .* a second header"),
        (CLEAN.replace("zip", "city"), "'city' could be any of"),
        (CLEAN.encode("cp1252"), "'city' holds 'K.ln'.* Set encoding"),
        (CLEAN.replace("city", "cité").encode("cp1252"), "header is not UTF-8.* Set encoding"),
        (b"PK\3\4\0\0binary", "is not text"),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_cause(content, message, write, rows):
    with pytest.raises(InputError, match=message):
        rows(write(content), HEADER[1:])


def test_a_windows_file_is_read_with_its_encoding(write, rows):
    path = write(CLEAN.encode("cp1252"))
    assert rows(path, encoding="Windows-1252") == ROWS
    with pytest.raises(InputError, match="is not utf-8 text"):
        rows(path, encoding="utf8")
    with pytest.raises(InputError, match="encoding must be"):
        rows(path, encoding="windows")


def test_ids_that_differ_only_in_case_are_distinct(write):
    path = write("id,x,treated,outcome\nab,u,1,5\nAb,u,0,2\naB,v,0,9\n")
    with ame_sql.exact(path, covariates="all") as result:
        assert set(result.units().unit_id) == {"ab", "Ab", "aB"}


def test_trouble_in_unused_columns_is_ignored(write, rows):
    text = 'a,a,b,c,d,treated\nä,NA,"1,234",01/02/2024,total,1\nö,EU,5,02/03/2024,part,0\n'
    assert rows(write(text.encode("cp1252")), ["treated"]) == [(1, 1), (0, 2)]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "NA", "", "n/a", "#DIV/0!", "."], {}, [1, None, None, None, None, None]),
        (["1.5", "NaN", "2e3", "-.5"], {}, [1.5, None, 2000, -0.5]),
        (["1", "-99"], {"na_values": ["-99"]}, [1, None]),
        (["EU", "NA", ""], {"na_values": []}, ["EU", "NA", None]),
        (["EU", "NA"], {"na_values": ["NA"]}, ["EU", None]),
        (["EU", "NA", "NULL"], {"na_values": ["NULL"]}, ["EU", "NA", None]),
        (["Yes", "TRUE", " no", "False", "NA"], {}, [True, True, False, False, None]),
        (["1.234", "5"], {}, [1.234, 5]),
        (["1.234", "2,5", "1.000.000"], {}, [1234, 2.5, 1e6]),
        (["1,234", "2.5", "1,000,000.5"], {}, [1234, 2.5, 1000000.5]),
        (["1,234", "0,125"], {}, [1.234, 0.125]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1.234", "5"], {"decimal": ",", "separator": ";"}, [1234, 5]),
        (["250.1", "250.10"], {"categorical": ["x"]}, ["250.1", "250.10"]),
        (["9007199254740993", "1"], {}, [9007199254740993, 1]),
        (["12345678901234567891", "1"], {}, ["12345678901234567891", "1"]),
        (["2024-02-01", "NA"], {}, [date(2024, 2, 1), None]),
        (["2024-02-01T10:30"], {}, [datetime(2024, 2, 1, 10, 30)]),
        (["01/02/2024", "13.02.2024"], {}, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["01/02/2024", "1/13/2024"], {}, [date(2024, 1, 2), date(2024, 1, 13)]),
        (["01/02/2024"], {"categorical": ["x"]}, ["01/02/2024"]),
        (["a", "A"], {"categorical": ["x"]}, ["a", "A"]),
        (["Total", "Partial", "Total"], {}, ["Total", "Partial", "Total"]),
    ],
)
def test_cells_get_the_values_they_mean(cells, options, expected, column):
    assert column(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["EU", "NA", "null"], {}, "'x' holds 'NA', 'null'.* na_values"),
        (["free", "paid", "Free"], {}, "'Free', 'free', which may be one category"),
        (["free", "free.", "\uff46ree"], {}, r"'free', 'free\.', '.ree', which may be one"),
        (["NO", "NA"], {}, "'x' holds 'NA'.* na_values"),
        (["1,234", "5"], {}, "'x' holds '1,234'.* Set decimal"),
        (["1.234", "5"], {"separator": ";"}, r"'x' holds '1\.234'.* Set decimal"),
        (["1.5", "2,5"], {}, r"both '1\.5' and '2,5'"),
        (["1.5"], {"decimal": ","}, r"'1\.5', but decimal is ','"),
        (["01/02/2024", "03/04/2024"], {}, "'x' holds '01/02/2024'.* YYYY-MM-DD"),
        (["$1.50", "$2", "$3"], {"name": "outcome"}, r"numbers as text, such as '\$1\.50'"),
        (["1,5", "2,5", "ca. 3"], {"name": "outcome"}, r"numbers as text, such as 'ca\. 3'"),
    ],
)
def test_ambiguous_cells_are_refused_with_the_fix(cells, options, message, column):
    with pytest.raises(InputError, match=message):
        column(cells, **options)


@pytest.mark.parametrize(("last", "expected"), [("1.7", [1, 1.7]), ("01", ["1", "01"])])
def test_the_last_cell_of_a_long_file_decides_its_type(last, expected, column):
    assert column(["1"] * 50_000 + [last])[-2:] == expected


@pytest.mark.parametrize("name", ["data[1].csv", 'it\'s "x".csv', "a [b]/D*.CSV", "city=x/d.csv"])
def test_a_file_is_read_whatever_its_name(name, write, rows):
    write("other\n1\n", "data1.csv")
    assert rows(write(CLEAN, name)) == ROWS


def test_a_glob_or_folder_lines_columns_up_by_name(write, rows):
    write(CLEAN, "in [1]/a.csv")
    write("", "in [1]/_SUCCESS")
    folder = write("Outcome;treated;city;zip;note\n3.5;1;Ulm;7;x\n", "in [1]/b.csv").parent
    assert rows(folder / "*.csv") == rows(folder) == [*ROWS, ("7", "Ulm", 1, 3.5, 4)]
    with pytest.raises(InputError, match=r"'note' is in some of the files but not in .*a\.csv"):
        rows(folder, ["note"])
    write("{}", "in [1]/c.jsonl")
    with pytest.raises(InputError, match="several formats"):
        rows(folder)


def test_parquet_files_must_agree_on_the_columns_used(tmp_path, rows):
    first = {"y": [1], "code": [1.0], "late": [None], "only": [1]}
    pd.DataFrame(first).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"late": ["NA"], "code": ["1"], "Y": [2.5]}).to_parquet(tmp_path / "b.parquet")
    assert rows(tmp_path / "*.parquet", ["y", "late"]) == [(1, None, 1), (2.5, "NA", 2)]
    with pytest.raises(InputError, match=r"'code' is DOUBLE in .*a\.parquet but VARCHAR"):
        rows(tmp_path, ["code"])
    with pytest.raises(InputError, match=r"'only' is in some of the files but not in .*b\.parq"):
        rows(tmp_path, ["only"])


@pytest.mark.parametrize("below", ["/day=1", "/*/*.parquet"])
def test_the_files_of_a_delta_table_are_refused(tmp_path, below):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "day=1").mkdir()
    ame_sql.simulate(100).to_parquet(tmp_path / "day=1" / "part.parquet")
    with pytest.raises(InputError, match="include deleted rows"):
        ame_sql.exact(f"{tmp_path}{below}", covariates=["x1"])


def test_partition_folders_are_columns(tmp_path, rows):
    pd.DataFrame(SHEET[1:], columns=HEADER).to_parquet(tmp_path, partition_cols=["zip", "treated"])
    assert sorted(row[:4] for row in rows(tmp_path)) == sorted(SHEET[1:])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(encoding, write, rows):
    lines = [json.dumps(dict(zip(HEADER, row, strict=True))) for row in SHEET[1:]]
    lines[1] = "\n" + lines[1].replace("city", "City").replace("}", ', "more": {"a": [1]}}')
    assert rows(write("\n".join(lines).encode(encoding), "data.jsonl")) == ROWS


def test_a_sheet_is_found_by_its_header(tmp_path, rows):
    data = [[], [None, "Report"], *([None, *row] for row in [*SHEET[:2], [], *SHEET[2:]])]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Empty=[], Data=data)
    assert rows(path) == ROWS


def test_several_fitting_sheets_need_a_choice(tmp_path, rows):
    path = workbook(tmp_path / "a.xlsx", Old=SHEET[:2], New=SHEET)
    assert rows(path, sheet="new") == ROWS
    with pytest.raises(InputError, match=r"'Old', 'New'.* with sheet"):
        rows(path)
    with pytest.raises(InputError, match=r"no sheet 'Nev'.* 'New'"):
        rows(path, sheet="Nev")


def test_a_sheet_keeps_its_types_and_merged_cells(tmp_path, rows):
    names = ["group", "treated", "y", "day"]
    data = [["a", True, 1.234, date(2024, 2, 1)], [None, False, "NA", date(2024, 1, 2)]]
    path = workbook(
        tmp_path / "a.xlsx", ["B3:B4"], Data=[[], *([None, *r] for r in [names, *data])]
    )
    expected = [("a", True, 1.234, date(2024, 2, 1), 1), ("a", False, None, date(2024, 1, 2), 2)]
    assert rows(path, names) == rows(path, names, decimal=",") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.xls", r"\(\.xls\) is not supported.* xlsx"),
        ("a.xlsx", "Could not read .* as xlsx"),
        ("a.parquet", "Could not read .* as Parquet"),
        ("a.jsonl", "Could not read .* as JSON"),
        ("a.csv.gz", "Could not read .* gzip"),
    ],
)
def test_a_file_of_another_type_is_refused(name, message, write, rows):
    with pytest.raises(InputError, match=message):
        rows(write(CLEAN, name))


def test_a_file_option_that_cannot_apply_is_refused(write):
    with pytest.raises(InputError, match="sheet applies only to xlsx"):
        ame_sql.exact(write(CLEAN), covariates=["city"], sheet="Data")
    with pytest.raises(InputError, match="na_values applies only to CSV"):
        ame_sql.exact(read(), covariates=["plan"], na_values=["NA"])


def test_messy_source_and_holdout_give_the_clean_result(engine, tmp_path, write):
    data, holdout = read().drop(columns="id"), read("ame_holdout.csv")
    data["größe"] = pd.Series(["NA", "EU"] * len(data))
    text = "Export\n\n" + data.to_csv(sep=";", decimal=",", index=False)
    book = workbook(
        tmp_path / "h.xlsx", Data=[["Holdout"], list(holdout), *holdout.values.tolist()]
    )
    options = {"covariates": ["region", "plan", "tenure"], "db": engine.db}
    messy = ame_sql.flame(
        write(text.encode("cp1252")), holdout=book, encoding="cp1252", into="messy", **options
    )
    assert_same(messy, ame_sql.flame(data, holdout=holdout, into="clean", **options))
    again = ame_sql.load("messy", db=engine.db).matched_data()
    assert set(again["größe"]) == {"NA", "EU"}


def test_long_ids_stay_exact(engine, write):
    ids = ["12345678901234567891", "12345678901234567892"]
    path = write(f"id,x,treated,outcome\n{ids[0]},a,Yes,5\n{ids[1]},a,NO,2\n3,b,no,9\n")
    with ame_sql.exact(path, covariates=["x"], db=engine.db, adjust=False) as result:
        assert list(result.units().unit_id) == [*ids, "3"]
        assert effect(result).estimate == 3


@pytest.mark.slow
def test_the_command_takes_the_file_options(write):
    path = write("x;treated;outcome\nNA;1;1,500\nNA;0;1,250\nÖ;0;9\n".encode("cp1252"))
    command = ["exact", path, "--covariates", "x", "--no-adjust", "--json"]
    refused = cli(*command)
    assert refused.returncode == 2
    assert "Set decimal" in refused.stderr
    done = cli(*command, "--encoding", "cp1252", "--decimal", ",", "--na-values", "")
    assert {row["estimate"] for row in json.loads(done.stdout)["effects"]} == {0.25}


@pytest.mark.parametrize(("method", "covariates"), [("exact", "plan"), ("flame", "all")])
def test_a_clean_csv_loads_no_heavy_library(method, covariates):
    arguments = [method, DATA / "ame_data.csv", "--covariates", covariates]
    command = [sys.executable, "-X", "importtime", "-m", "ame_sql", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"pandas", "pyarrow", "sklearn", "sqlalchemy"}


def _long_file(write, late, usual="{}", separator=","):
    """A file whose column x has one other cell, far below the lines that suggest its pattern."""
    cells = [usual.format(at) for at in range(300)]
    cells[-2] = late
    lines = [("treated", "x", "note"), *(("1", cell, '"a,""b"""') for cell in cells)]
    return write("\n".join(map(separator.join, lines)))


@pytest.mark.parametrize(
    ("late", "usual", "separator", "options"),
    [
        *((late, "{}", ",", {}) for late in ("7", "1.7", "007", "", "NA", " 7", "-0", "9" * 20)),
        *((late, "{}", ",", {}) for late in ("1e3", "1_0", "0x1", "7,7", '"1\n2"', "Total")),
        *((late, "{}.5", ",", {}) for late in ("7", "1e-3", "", "01.5", "inf", '"1,5"')),
        ("1.234", "{}", ";", {}),
        ("-99", "{}", "|", {"na_values": ["-99"]}),
        ("1.50", "{}.5", "\t", {"categorical": ["x"]}),
        ("7", "{}.5", ";", {"decimal": ","}),
    ],
)
def test_a_large_file_is_read_as_a_small_one(
    write, rows, monkeypatch, late, usual, separator, options
):
    def outcome():
        try:
            return repr(rows(path, ["x", "note"], **options))
        except InputError as error:
            return str(error)

    path = _long_file(write, late, usual, separator)
    expected = outcome()
    monkeypatch.setattr(plain, "_LEAST_BYTES", 0)
    assert outcome() == expected


def test_the_cells_of_plain_numbers_are_not_judged_one_by_one(write, rows, monkeypatch, caplog):
    monkeypatch.setattr(plain, "_LEAST_BYTES", 0)
    path = write("treated,x\r\n" + "1,2\r\n" * 300 + "0,\r\n\r\n0,2.5\r\n")
    with caplog.at_level("DEBUG", "ame_sql.sql"):
        assert rows(path, ["x"])[-3:] == [(2, 300), (None, 301), (2.5, 302)]
    assert "files/shapes" not in caplog.text
