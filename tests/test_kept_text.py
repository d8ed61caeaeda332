"""A file's column that was kept as written is a number or a date to the analyses that name it."""

import duckdb
import pytest

import ame_sql
from ame_sql.errors import InputError

ROWS = 200


@pytest.fixture
def study(tmp_path):
    """A file whose kept columns no type gives back as written, and the frame that it means."""
    frame = ame_sql.simulate(ROWS)[["id", "x1", "treated", "outcome"]]
    frame = frame.assign(fee=frame.id % 3 * 4.5 + 1, days=frame.id % 7 + 1, ended=frame.id % 4 > 0)
    frame.assign(
        fee=frame.fee.map("{:.2f}".format),
        days=frame.days.map("+{}".format),
        ended=frame.ended.map({True: "yes", False: "no"}),
        signed=[f"{13 + row % 2}/02/2024" for row in range(ROWS)],
        unclear="01/02/2024",
    ).to_csv(tmp_path / "s.csv", index=False)
    return tmp_path / "s.csv", frame


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize("keep", [["fee", "days", "ended", "signed", "unclear"], ["fee"], []])
def test_a_match_analyses_a_carried_column_by_its_meaning(engine, study, keep):
    path, frame = study
    options = {"covariates": ["x1"], "db": engine.db}
    with ame_sql.exact(path, keep=keep, **options) as m, ame_sql.exact(frame, **options) as clean:
        for ask in (
            lambda m: m.effects(by="fee").drop(columns="run_id", errors="ignore"),
            lambda m: m.balance(columns=["fee", "days"]).drop(columns="run_id", errors="ignore"),
        ):
            assert ask(m).round(8).equals(ask(clean).round(8))
        assert list(m.effects(by="signed").signed.unique()) == ["2024-02-13", "2024-02-14"]
        with pytest.raises(InputError, match=r"'unclear' holds '01/02/2024'.* YYYY-MM-DD"):
            m.balance(columns=["unclear"])


@pytest.mark.parametrize("keep", [["fee", "days", "ended"], ["fee"]])
def test_a_rule_and_survival_read_a_carried_column_by_its_meaning(engine, study, keep):
    path, frame = study
    options = {"covariates": ["x1"], "db": engine.db}
    with ame_sql.exact(path, keep=keep, **options) as m, ame_sql.exact(frame, **options) as clean:
        rules = [each.policy(features=["fee", "days"], depth=1).sql() for each in (m, clean)]
        assert rules[0] == rules[1]
        curves = [each.survival(time="days", event="ended") for each in (m, clean)]
        assert str(curves[0]) == str(curves[1])


def test_scores_analyse_a_kept_column_by_its_meaning(engine, study):
    options = {"covariates": ["x1"], "keep": ["fee"], "db": engine.db}
    with ame_sql.aipw(study[0], **options) as s, ame_sql.aipw(study[1], **options) as clean:
        assert set(s.scores().fee) == {"1.00", "5.50", "10.00"}
        assert set(s.effects(by="fee").fee) == {1, 5.5, 10}
        assert s.policy(features=["fee"]).sql() == clean.policy(features=["fee"]).sql()


def test_a_result_of_format_1_finds_its_source_unchanged(tmp_path):
    """0.2.0 read these ids as numbers, and took the amounts for categories."""
    path, db = tmp_path / "s.csv", tmp_path / "r.duckdb"
    rows = "id,x,treated,outcome\n{},$1,1,3\n{},$1,0,1\n7.5,$2,1,9\n"
    path.write_text(rows.format("250.1", "12000.0"))
    ame_sql.exact(path, covariates=["x"], categorical=["x"], db=db, into="p").close()
    with duckdb.connect(db) as connection:
        connection.execute(
            """UPDATE p_run SET "columns" = json_merge_patch("columns", '{"meanings": null}'),
            settings = json_merge_patch(settings, '{"categorical": []}')"""
        )
    path.write_text(rows.format("250.10", "12E3"))
    with ame_sql.load("p", db=db) as m:
        assert list(m.matched_data().id) == [250.1, 12000]


def test_predictions_keep_the_ids_as_written(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("code,x,a,b\n1.1,1,0,1\n1.10,2,1,0\n")
    frame = ame_sql.simulate(ROWS).assign(a=0, b=1).rename(columns={"x1": "x"})
    rule = ame_sql.policy_tree(frame, features=["x"], rewards=["a", "b"])
    assert list(rule.predict(path, id="code").index) == ["1.1", "1.10"]


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_blank_among_whole_numbers_or_dates_is_missing(tmp_path, blank):
    rows = ["1,2024-01-01,1,3", "1,2024-01-01,0,1", f"{blank},2024-01-02,1,9", f"2,{blank},0,9"]
    (path := tmp_path / "s.csv").write_text("\n".join(["size,day,treated,outcome", *rows]))
    result = ame_sql.exact(path, covariates="all", missing="drop")
    assert list(result.units().status) == ["matched", "matched", "missing", "missing"]
