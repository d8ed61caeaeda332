"""A value that is only carried comes out as it went in, and a doubtful covariate is named."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql.db.duck import DuckDB
from ame_sql.errors import InputError
from ame_sql.sources.source import open_source
from tests.test_files import workbook

WRITTEN = {
    "code": ["250.10", "250.1", "3", "4"],
    "phone": ["+15551234567", "15551234567", "1", "2"],
    "well": ["12E3", "12000", "1", "2"],
    "absent": ["N/A", "1", "#N/A", "2"],
    "region": ["NA", "EU", "K\u00f6ln", "Ko\u0308ln"],
    "answer": ["yes", "no", "Yes", "NO"],
    "day": ["13/02/2024", "01/02/2024", "1/2/2024", "02/02/2024"],
    "unclear": ["01/02/2024", "02/01/2024", "03/01/2024", "04/01/2024"],
    "agent": ["007", "7", "8", "9"],
    "long": ["9007199254740993", "9007199254740992", "0.5", "1"],
}
STUDY = {"x": list("aabb"), "treated": [1, 0, 1, 0], "outcome": [3, 1, 9, 7]}


def save(folder, suffix, **columns):
    frame, path = pd.DataFrame(STUDY | columns, dtype=object), folder / f"s.{suffix}"
    if suffix == "csv":
        frame.to_csv(path, index=False)
    elif suffix == "jsonl":
        path.write_text("\n".join(json.dumps(row) for row in frame.to_dict("records")))
    else:
        workbook(path, Data=[list(frame), *frame.values.tolist()])
    return path


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
def test_kept_and_other_columns_come_out_as_written(engine, tmp_path, suffix):
    # A sheet's #N/A is an error, not text.
    written = WRITTEN | ({"absent": ["N/A", "1", "2", "3"]} if suffix == "xlsx" else {})
    path = save(tmp_path, suffix, **written)
    with ame_sql.exact(path, covariates=["x"], keep=list(written), db=engine.db) as kept:
        assert kept.units()[list(written)].to_dict("list") == written
    with ame_sql.exact(path, covariates=["x"], db=engine.db) as plain:
        assert plain.matched_data()[list(written)].to_dict("list") == written


@pytest.mark.slow
@pytest.mark.parametrize("ids", [*WRITTEN.values(), ["1", "1.0", "2", "3"]], ids=str)
def test_ids_stay_distinct_and_as_written(tmp_path, ids):
    with ame_sql.exact(save(tmp_path, "csv", id=ids), covariates="all") as result:
        assert list(result.units().unit_id) == list(result.matched_data().id) == sorted(ids)


@pytest.mark.parametrize(("suffix", "decimal"), [("csv", None), ("xlsx", None), ("xlsx", ",")])
def test_a_column_that_survives_its_type_keeps_it(tmp_path, suffix, decimal):
    columns = {
        "id": [1, 2, 3, 4],
        "amount": [1.234, 2, 1e-7, -0.5],
        "flag": [True, False, True, True],
        "day": [date(2024, 2, day) for day in (1, 2, 3, 13)],
        "time": [datetime(2024, 2, 1, hour) for hour in range(4)],
    }
    path = save(tmp_path, suffix, **columns, mixed=[1.234, "a", 2, "1.2340"])
    with ame_sql.exact(path, covariates=["x"], keep=["amount"], decimal=decimal) as result:
        rows = result.matched_data()
        assert list(result.units().amount) == list(rows.amount) == columns["amount"]
    assert [rows[name].dtype.kind for name in columns] == list("ifbMM")
    assert list(rows.mixed) == ["1.234", "a", "2", "1.2340"]


def test_an_analysis_interprets_a_column_of_the_source(tmp_path):
    path = save(tmp_path, "csv", fee=["9.50", "8.00", "10.50", "N/A"])
    with ame_sql.exact(path, covariates=["x"]) as result:
        (row,) = result.balance(columns=["fee"]).query("covariate == 'fee'").head(1).itertuples()
    assert (row.mean_treated_before, row.mean_control_before) == (10, 8)


def test_an_irregular_csv_is_read_again_for_its_matched_rows(tmp_path):
    path = tmp_path / "s.csv"
    path.write_bytes(b"x,treated,outcome\r\na,1,3\n  \na,0,1\nb,1,9\n")
    with ame_sql.exact(path, covariates=["x"]) as result:
        assert list(result.matched_data().outcome) == [3, 1]


def test_members_and_groups_are_not_merged(tmp_path):
    path = save(tmp_path, "csv", id=WRITTEN["code"], pair=["1.1", "1.1", "1.10", "1.10"])
    members = tmp_path / "members.csv"
    members.write_text("group_id,unit\n1,250.10\n1,4\nNA,3\n")
    with ame_sql.from_groups(path, covariates=["x"], members=members, adjust=False) as result:
        assert result.effects().estimate[0] == 3 - 7
    with ame_sql.from_groups(path, covariates=["x"], group="pair") as result:
        assert len(result.groups()) == 2


@pytest.mark.parametrize("method", ["exact", "flame", "nearest", "aipw"])
@pytest.mark.parametrize(
    ("cells", "named"), [(["$100", "$5", "$5", "$7"], r"\$100"), ([1, 2, "unknown", 4], "unknown")]
)
def test_a_covariate_that_is_nearly_numbers_names_the_cell(tmp_path, method, cells, named):
    with pytest.raises(InputError, match=f"'x' holds '{named}'.* na_values.* categorical"):
        getattr(ame_sql, method)(save(tmp_path, "csv", x=cells), covariates=["x"])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["$1", "$1", "$2", "$3"], {"categorical": ["x"]}),
        ([1, 1, 2, "unknown"], {"na_values": ["unknown"]}),
        ([1, 1, 2, "3+"], {}),
        (["1.2", "1.2", "1.3", "1.3.1"], {}),
    ],
)
def test_categories_that_look_like_numbers_are_matched(tmp_path, cells, options):
    path = save(tmp_path, "csv", x=cells)
    with ame_sql.exact(path, covariates=["x"], adjust=False, **options) as result:
        assert result.effects().estimate[0] == 2


@pytest.mark.parametrize("arms", [(1, 0), ("treated", "control")])
def test_a_file_without_a_header_is_told_so(tmp_path, arms):
    path = tmp_path / "s.csv"
    path.write_text("1,a,{},3\n2,a,{},1\n".format(*arms))
    with pytest.raises(InputError, match=r"seems to have no header: '1', 'a'.* Add a first row"):
        ame_sql.exact(path, covariates=["x"])


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**63 + 1, 2**63 + 2], dtype="uint64"),
        pd.Categorical([2**53 + 1, None]),
        *(
            pd.Series(values, dtype=object)
            for values in [
                [2**53 + 1, 1.0],
                [2**70 + 1, 1],
                [2**127 + 1, 1],
                [Decimal(10**40 + 1), Decimal(10**40 + 2)],
                [Decimal(2**60 + 1), Decimal("NaN")],
            ]
        ),
    ],
)
def test_long_numbers_in_a_frame_are_read_exactly(values):
    frame = pd.DataFrame({"id": values, "arrow": pd.array([1, 2], dtype="int64[pyarrow]")})
    expected = [None if pd.isna(value) else int(value) for value in frame.id.astype(object)]
    db = DuckDB.open()
    for given in (frame, frame[["id"]]):
        with db.work():
            source = open_source(db, given)
            rows = db.records("db/all", relation=source.select(source.columns[:1]))
        assert [row["c0"] and int(row["c0"]) for row in rows] == expected
    db.close()
