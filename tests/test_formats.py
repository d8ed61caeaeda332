"""Lake tables, URLs, the files of statistical packages, archives and files without a header."""

import json
import logging
import os
import secrets
import shutil
import struct
import sys
import traceback
import zipfile
from pathlib import Path

import deltalake
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyroaring import BitMap64

import ame_sql
from ame_sql.errors import InputError
from tests import stores
from tests.support import assert_same, effect, invoke

DATA = ame_sql.simulate(120)[["id", "x1", "x2", "x3", "treated", "outcome"]].round(2)
DATA = DATA.astype(dict.fromkeys(["id", "x1", "x2", "x3", "treated"], "int64"))
ROLES = {"covariates": ["x1", "x2", "x3"]}
SMALL = pd.DataFrame({"id": [1, 2, 3], "x": [1, 2, 1], "treated": [1, 0, 0], "outcome": [3, 1, 9]})
# Before a delete and an update, which leave DATA.
EARLIER = pd.concat(
    [DATA.assign(outcome=DATA.outcome.mask(DATA.id == 5, 99)), DATA[:9].assign(id=-1)]
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    monkeypatch.chdir(tmp_path / "files")
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not stores.MINIO:
        pytest.skip("MinIO is not installed.")
    with stores.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def bucket(minio, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in stores.aws_environment(minio).items():
        monkeypatch.setenv(name, value)
    fsspec.filesystem("s3").mkdir(name := secrets.token_hex(6))
    yield f"s3://{name}"
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def site():
    with stores.web_server(os.getcwd()) as url:
        yield url


@pytest.fixture(params=["bucket", "site"])
def publish(request):
    """Gives the URL of the working folder, as it is by then."""
    url = request.getfixturevalue(request.param)

    def publish():
        for path in Path().rglob("*") if request.param == "bucket" else ():
            if path.is_file():
                fsspec.filesystem("s3").put_file(str(path), f"{url}/{path}")
        return url

    return publish


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def delta(folder="t"):
    options = {"storage_options": {"allow_http": "true"}}
    deltalake.write_deltalake(folder, arrow(EARLIER), partition_by="x1", **options)
    table = deltalake.DeltaTable(folder, **options)
    table.delete("id = -1")
    table.update(new_values={"outcome": DATA.outcome[DATA.id == 5].item()}, predicate="id = 5")
    return f"{folder}/"


def new_iceberg(frame, folder="t"):
    io = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    catalog = InMemoryCatalog("c", warehouse=os.getcwd(), **io)
    catalog.create_namespace("n")
    location = folder if "://" in folder else Path(folder).absolute().as_uri()
    table = catalog.create_table("n.t", arrow(frame).schema, location=location)
    table.append(arrow(frame))
    return table


def iceberg(folder="t"):
    table = new_iceberg(EARLIER, folder)
    table.delete("id = -1")
    table.overwrite(arrow(DATA[DATA.id == 5]), "id = 5")
    return f"{folder}/"


def labelled(suffix, writer):
    def write():
        getattr(pyreadstat, f"write_{writer}")(DATA, f"t.{suffix}")
        return f"t.{suffix}"

    return write


def archive():
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("study/t.csv", DATA.to_csv(index=False))
        for name in ("README.txt", "codebook.pdf", "__MACOSX/study/._t.csv"):
            out.writestr(name, "notes")
    return "t.zip"


def partitioned():
    for value, rows in DATA.groupby("x1"):
        os.makedirs(f"t/x1={value}")
        rows.drop(columns="x1").to_csv(f"t/x1={value}/0.csv", index=False)
    Path("t/_SUCCESS").touch()
    return "t/"


def headless():
    DATA.to_csv("t.csv", index=False, header=False)
    return "t.csv"


def parquet():
    DATA.to_parquet("t.parquet")
    return "t.parquet"


WRITERS = {
    "delta": delta,
    "iceberg": iceberg,
    "dta": labelled("dta", "dta"),
    "sav": labelled("sav", "sav"),
    "xpt": labelled("xpt", "xport"),
    "sas7bdat": labelled("sas7bdat", "sas7bdat"),
    "zip": archive,
    "partitioned": partitioned,
    "headless": headless,
}


@pytest.fixture(scope="module")
def expected():
    return ame_sql.flame(DATA, holdout=DATA, **ROLES)


def check_stored(source, db, expected, **options):
    """As source and holdout, and read again by a later call."""
    ame_sql.flame(source, holdout=source, db=db, into="p", **ROLES, **options)
    result = ame_sql.load("p", db)
    assert_same(result, expected, ["units", "effects"])
    rows = result.matched_data()
    pd.testing.assert_frame_equal(rows, expected.matched_data(), check_like=True, check_dtype=False)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_result_of_its_rows(engine, expected, name):
    options = {"column_names": list(DATA)} if name == "headless" else {}
    check_stored(WRITERS[name](), engine.db, expected, **options)


@pytest.mark.slow
@pytest.mark.parametrize("write", [delta, partitioned])
def test_a_url_gives_the_result_of_its_rows(engine, expected, publish, write):
    name = write()
    check_stored(f"{publish()}/{name}", engine.db, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*WRITERS, "url"])
def test_a_command_and_a_job_read_each_format(duck, expected, site, name):
    source = f"{site}/{parquet()}" if name == "url" else WRITERS[name]()
    options = {"source": source, "holdout": source, "covariates": "x1,x2,x3", "db": duck.db}
    options |= {"column_names": ",".join(DATA)} if name == "headless" else {}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    invoke("flame", source, *flags[1:], "--into=a")
    job = {key: text.split(",") if "," in text else text for key, text in options.items()}
    job |= {"method": "flame", "into": "b"}
    Path("j.toml").write_text("\n".join(f"{key} = {json.dumps(job[key])}" for key in job))
    invoke("run", "j.toml")
    for prefix in "ab":
        assert_same(ame_sql.load(prefix, duck.db), expected, ["effects"])


def ids(source, **options):
    return list(ame_sql.exact(source, covariates=["x"], **options).units().unit_id)


@pytest.mark.parametrize(
    ("write", "module", "extra"),
    [
        (delta, "deltalake", "delta"),
        (iceberg, "pyiceberg", "iceberg"),
        (WRITERS["dta"], "pyreadstat", "stat-files"),
        (lambda: "http://127.0.0.1:1/t.csv", "aiohttp", "remote"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, write, module, extra):
    source = write()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"needs an extra.*\[{extra}\]"):
        ame_sql.exact(source, **ROLES)


# Lake tables


def test_only_the_needed_columns_are_streamed(monkeypatch):
    source, scan, asked = delta(), deltalake.DeltaTable.scan, []
    monkeypatch.setattr(
        deltalake.DeltaTable, "scan", lambda t, c, **k: asked.append(c) or scan(t, c, **k)
    )
    ame_sql.exact(source, covariates=["x2"])
    assert sorted(asked[-1]) == ["id", "outcome", "treated", "x2"]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_lake_table_keeps_its_names_types_and_row_numbers(kind):
    rows = DATA.drop(columns="id").rename(columns={"x2": "Plan A"})
    rows = rows.assign(note="é", day=pd.Timestamp("2024-01-02").date())
    if kind == "delta":
        deltalake.write_deltalake("t", arrow(rows), partition_by=["x1", "x3"])
    else:
        new_iceberg(rows)
    result = ame_sql.exact("t/", covariates=["plan a"])
    found = result.matched_data()
    assert sorted(found.outcome) == sorted(rows.outcome)
    assert (found.note[0], str(found.day[0])[:10]) == ("é", "2024-01-02")
    assert_same(result, ame_sql.exact("t/", covariates=["plan a"]), ["units"])


def test_a_deletion_vector_is_applied():
    deltalake.write_deltalake(
        "t", arrow(SMALL), configuration={"delta.enableDeletionVectors": "true"}
    )
    log = Path("t/_delta_log", f"{0:020}.json").read_text().splitlines()
    (file,) = [action["add"] for action in map(json.loads, log) if "add" in action]
    bitmap = struct.pack("<I", 1681511377) + BitMap64([2]).serialize()
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.iter_unpack(">I", bitmap + bytes(-len(bitmap) % 4))
    z85 = "".join(digits[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))
    vector = {
        "storageType": "i",
        "pathOrInlineDv": z85,
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    actions = [
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector}},
    ]
    Path("t/_delta_log", f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert ids("t/") == [1, 2]


def add_deletes(table, rows, content):
    pq.write_table(pa.table(rows), path := os.path.abspath("t/data/deletes.parquet"))
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=os.path.getsize(path),
    )
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)


def test_position_deletes_are_applied_and_equality_deletes_refused():
    table = new_iceberg(SMALL)
    (task,) = table.scan().plan_files()
    deleted = {"file_path": [task.file.file_path], "pos": [2]}
    add_deletes(table, deleted, DataFileContent.POSITION_DELETES)
    assert ids("t/") == [1, 2]
    add_deletes(table, {"id": [1]}, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(InputError, match=r"equality deletes.*export its current rows"):
        ids("t/")


def test_an_iceberg_metadata_file_is_read_as_of_its_version():
    table = new_iceberg(SMALL)
    earlier = table.metadata_location.removeprefix("file://")
    table.delete("id = 3")
    assert (ids(earlier), ids("t/")) == ([1, 2, 3], [1, 2])


def test_an_iceberg_folder_whose_current_rows_are_in_doubt_is_refused():
    new_iceberg(SMALL).delete("id = 3")
    shutil.copytree("t", "copy")
    with pytest.raises(InputError, match=r"copy is a copy .* still names the files in .*/t\."):
        ids("copy/")
    new_iceberg(SMALL)
    with pytest.raises(InputError, match="Only its catalog knows"):
        ids("t/")


@pytest.mark.parametrize("kind", ["delta", "iceberg", "metadata"])
def test_nothing_is_written_into_a_lake_table(kind):
    source = (delta if kind == "delta" else iceberg)()
    result = ame_sql.exact(
        max(Path().glob("t/*/*.json")) if kind == "metadata" else source, **ROLES
    )
    os.symlink("t", "link")
    before = set(Path("t").rglob("*"))
    for out in ("t/m.csv", "t/_delta_log/m.parquet", "t/.hidden/m.csv", "link/m.csv"):
        with pytest.raises(InputError, match="among the files"):
            result.matched_data(out=out)
    with pytest.raises(InputError, match="among the files"):
        result.export("t/out")
    assert set(Path("t").rglob("*")) == before
    result.matched_data(out="t.csv")


def test_a_later_call_notices_a_new_version():
    result = ame_sql.exact(delta(), **ROLES)
    deltalake.DeltaTable("t").delete("id = 7")
    with pytest.raises(InputError, match="has changed"):
        result.matched_data()


# URLs


@pytest.mark.slow
def test_an_iceberg_table_is_read_on_s3(engine, expected, bucket):
    check_stored(iceberg(f"{bucket}/t"), engine.db, expected)
    latest = max(fsspec.filesystem("s3").glob(f"{bucket}/t/metadata/*.json"))
    assert len(ame_sql.exact(f"s3://{latest}", **ROLES).units()) == len(DATA)
    with pytest.raises(InputError, match="is an Iceberg table"):
        ame_sql.exact(f"{bucket}/t/data", **ROLES)


@pytest.mark.slow
def test_a_url_may_be_a_file_folder_or_glob(publish):
    os.makedirs("d/a b")
    SMALL[:2].to_csv("d/a b/1.csv", index=False)
    SMALL[2:].to_csv("d/2.csv", index=False)
    SMALL.to_parquet("p", partition_cols=["x"])
    SMALL.to_parquet("s.parquet")
    SMALL.to_stata("s.dta", write_index=False)
    url = publish()
    for name in ("d", "d/", "d/**/*.csv", "p", "p/*/*.parquet", "s.parquet", "*.dta"):
        assert ids(f"{url}/{name}") == [1, 2, 3], name
    assert ids(f"{url}/d/a*/*.csv") == ids(f"{url}/d/a b/1.csv", na_values=["?"]) == [1, 2]
    for name in ("none.csv", "none/", "d/*.tsv"):
        with pytest.raises(InputError, match=r"No file matches|HTTP 404"):
            ids(f"{url}/{name}")


def test_the_files_of_a_lake_table_are_refused_at_a_url(publish):
    delta("lake/t")
    os.makedirs("h/.hoodie")
    Path("h/.hoodie/hoodie.properties").touch()
    DATA.to_parquet("h/0.parquet")
    url = publish()
    for name in ("lake", "lake/t/*/*.parquet", next(Path().glob("lake/t/*/*.parquet")), "h"):
        with pytest.raises(InputError, match=f"{url}/(lake/t is a Delta|h is a Hudi) table"):
            ame_sql.exact(f"{url}/{name}", **ROLES)


def test_a_message_names_the_url_and_not_its_copy(publish):
    with zipfile.ZipFile("s.zip", "w") as out:
        out.writestr("s.csv", SMALL.to_csv(index=False) + "4,1\n")
    url = publish()
    with pytest.raises(InputError, match=f"Line 5 of {url}/s.zip/s.csv has"):
        ids(f"{url}/s.zip")


@pytest.mark.slow
def test_a_change_on_the_server_is_seen(publish):
    os.mkdir("d")
    SMALL[:2].to_csv("d/1.csv", index=False)
    assert ids(f"{publish()}/d") == [1, 2]
    SMALL[2:].to_csv("d/2.csv", index=False)
    assert ids(f"{publish()}/d") == [1, 2, 3]


def test_a_url_of_another_kind_is_refused_unquoted():
    with pytest.raises(InputError, match=r"^A URL must begin with s3://[^?]*$"):
        ids("ftp://127.0.0.1:1/s.csv?key=Xyzzy")


def test_wrong_keys_are_refused_unquoted(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "Xyzzy-Xyzzy")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    with pytest.raises(InputError, match="AWS credentials") as refusal:
        ids(f"{bucket}/s.csv")
    assert "Xyzzy" not in str(refusal.value)


def test_a_signature_reaches_no_table_log_or_error(engine, site, caplog):
    caplog.set_level(logging.DEBUG)
    os.mkdir("private")
    DATA.to_csv("private/t.csv", index=False)
    url = f"{site}/private/t.csv?{stores.SIGNATURE}"
    result = ame_sql.flame(url, holdout=url, db=engine.db, into="p", **ROLES)
    assert len(result.matched_data())
    assert engine.sql("SELECT source FROM p_run") == [(f"{site}/private/t.csv",)]
    seen = [engine.sql("SELECT * FROM p_run"), result, result.to_dict()]
    seen += [invoke("flame", url, f"--holdout={url}", "--covariates=all", "--dry-run").output]
    calls = {
        "HTTP 403.*give it anew": ame_sql.load("p", engine.db).matched_data,
        "HTTP 403": lambda: ids(url + "x"),
        "HTTP 404": lambda: ids(url.replace("t.csv", "u.csv")),
        "not supported": lambda: ids(url.replace("t.csv", "t")),
        "no column 'x'": lambda: ids(url.replace("://", "://u:Xyzzy@")),
        "Could not read": lambda: ids(url.replace(site, "http://127.0.0.1:1")),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message) as refusal:
            call()
        seen += traceback.format_exception(refusal.value, limit=0)
    assert "Xyzzy" not in f"{seen}{caplog.text}"


def test_a_url_that_s3_signed_is_read(bucket):
    SMALL.to_csv(f"{bucket}/a b+c.csv", index=False)
    assert ids(fsspec.filesystem("s3").sign(f"{bucket}/a b+c.csv")) == [1, 2, 3]


# Stata, SAS and SPSS

SURVEY = pd.DataFrame(
    {
        "region": [1, 1, 2, 2, 3, 9],
        "age": [30, 40, 50, 99, 30, 40],
        "treated": [1, 0, 1, 0, 1, 0],
        "outcome": [1, 2, 1, 2, 2, 1],
        "note": ["a", "", "é", "b", "b", "b"],
    }
)
LABELS = {
    "region": {1: "North", 2: "Other", 3: "Other", 9: "Refused"},
    "age": {99: "99 or more"},
    "treated": {0: "Control", 1: "Programme"},
    "outcome": {1: "Yes", 2: "No"},
}


@pytest.fixture(params=["dta", "sav"])
def survey(request):
    """Region 9 is missing, as each format declares it."""
    if request.param == "sav":
        missing = {"missing_ranges": {"region": [9]}}
        pyreadstat.write_sav(SURVEY, "s.sav", variable_value_labels=LABELS, **missing)
    else:
        rows = SURVEY.assign(region=[1, 1, 2, 2, 3, "a"])
        missing = {"missing_user_values": {"region": ["a"]}}
        pyreadstat.write_dta(rows, "s.dta", variable_value_labels=LABELS, **missing)
    return f"s.{request.param}"


def test_labels_and_missing_codes_are_read(survey):
    result = ame_sql.exact(survey, covariates=["region"], keep=["region", "age", "note"])
    units = result.units().astype(object).fillna("-")
    assert list(units.region) == ["North", "North", "Other (2)", "Other (2)", "Other (3)", "-"]
    assert list(units.age) == list(SURVEY.age)
    assert list(units.note) == ["a", "-", "é", "b", "b", "b"]
    assert effect(result).estimate == 1  # as numbers, the codes would give -1
    assert len(result.matched_data()) == 4


@pytest.mark.parametrize(
    ("options", "estimate"),
    [({"positive": 2}, -1), ({"positive": "No"}, -1), ({"treated_value": "Control"}, -1)],
)
def test_a_value_is_named_by_its_code_or_its_label(survey, options, estimate):
    assert effect(ame_sql.exact(survey, covariates=["region"], **options)).estimate == estimate


@pytest.mark.parametrize(("catalog", "format"), [("formats", "REGION"), ("s", "region8.")])
def test_sas_labels_come_from_a_catalog_beside_the_file(catalog, format):
    shutil.copy(Path(__file__).parent / "data" / "formats.sas7bcat", f"{catalog}.sas7bcat")
    pyreadstat.write_sas7bdat(SURVEY, "s.sas7bdat", variable_format={"region": format})
    with zipfile.ZipFile("s.zip", "w") as out:
        for name in ("s.sas7bdat", f"{catalog}.sas7bcat"):
            out.write(name)
    for source in ("s.sas7bdat", "s.zip"):
        units = ame_sql.exact(source, covariates=["region"], keep=["region"]).units()
        assert list(units.region[1:]) == ["North", "Other (2)", "Other (2)", "Other (3)", "Refused"]


def test_na_values_may_be_codes_or_labels(survey):
    options = {"keep": ["region", "age"], "na_values": ["99", "North"]}
    units = ame_sql.exact(survey, covariates=["note"], **options).units()
    assert list(units.age.isna()) == [False, False, False, True, False, False]
    assert list(units.region.isna()) == [True, True, False, False, False, True]


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt", "sas7bdat", "zip"])
def test_a_file_of_another_format_is_refused(suffix):
    SMALL.to_csv(f"s.{suffix}", compression=None)
    with pytest.raises(InputError, match=rf"Could not (read|unpack) .*s\.{suffix}"):
        ids(f"s.{suffix}")


# Archives, headers and partitions


def test_an_archive_of_two_tables_is_refused():
    with zipfile.ZipFile("s.zip", "w") as out:
        for name in ("a.csv", "b.csv"):
            out.writestr(name, SMALL.to_csv(index=False))
    with pytest.raises(InputError, match=r"must hold one table, but holds 'a\.csv', 'b\.csv'"):
        ids("s.zip")


def test_a_table_may_be_named_zip(engine):
    engine.sql("CREATE SCHEMA geo")
    assert ids(engine.put("geo.zip", SMALL), db=engine.db) == [1, 2, 3]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1,a,1,3.5\r\n2,a,0,1.5\r\n3,b,1,9\r\n",
        "\n1,a,1,3.5,\n\n2,a,0,1.5,\n3,b,1,9,\n",
        "1;a,b,c;1;3,5\n2;a,b,c;0;1,5\n3;d,e,f;1;9,5\n",
        "ID,x,treated,outcome\n1,a,1,3.5\n2,a,0,1.5\n3,b,1,9\n",
    ],
)
def test_column_names_lose_no_row(text):
    Path("s.csv").write_bytes(text.encode())
    result = ame_sql.exact("s.csv", covariates=["x"], column_names=list(SMALL))
    assert (list(result.units().unit_id), effect(result).estimate) == ([1, 2, 3], 2)


def test_column_names_must_fit():
    with pytest.raises(InputError, match=r"column_names has 4 names, but a row .* has 6 fields"):
        ids(headless(), column_names=list(SMALL))
    with pytest.raises(InputError, match="column_names applies only to CSV"):
        ids(parquet(), column_names=list(SMALL))


def test_partition_folders_are_read_as_cells():
    for at, value in enumerate(["007", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]):
        os.makedirs(folder := f"t/code={value}/x=9")
        Path(folder, "0.csv").write_text(SMALL[at : at + 1].to_csv(index=False) + ",,,\n")
    units = ame_sql.exact("t/", covariates=["x"], keep=["code", "x"]).units()
    assert (list(units.code.fillna("-")), list(units.x)) == (["007", "a/b", "-"], [1, 2, 1])
