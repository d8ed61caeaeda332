"""Storing a result, loading it, and asking it questions."""

import json
import logging

import pandas as pd
import pytest

import ame_sql
from ame_sql.db.database import Database
from tests.support import COVARIATES, TABLES, assert_same, effect, match, read

DATA, HOLDOUT = read(), read("ame_holdout.csv")
WITH_EXTRA = DATA.assign(half=DATA.id % 2)


@pytest.mark.slow
def test_a_stored_result_loads_as_it_was(engine):
    engine.sql("CREATE SCHEMA analytics")
    stored = match(engine, DATA, into="analytics.promo")
    loaded = ame_sql.load("analytics.promo", db=engine.db)
    assert engine.tables() == {"data", *(f"analytics.promo_{t}" for t in [*TABLES, "run", "codes"])}
    assert_same(loaded, stored, [*TABLES, "run"])
    assert_same(loaded, ame_sql.flame(DATA, covariates="all"))
    assert (str(loaded), loaded.to_dict()) == (str(stored), stored.to_dict())
    ame_sql.drop("analytics.promo", db=engine.db)
    assert engine.tables() == {"data"}


def test_an_unstored_result_is_gone_when_closed(engine):
    with match(engine, DATA) as result:
        assert len(result.units()) == 900
    assert engine.tables() == {"data"}
    with pytest.raises(ame_sql.InputError, match="closed"):
        result.units()


def test_load_refuses_what_it_cannot_read(engine):
    match(engine, DATA, into="promo")
    with pytest.raises(ame_sql.InputError, match=r"no stored result 'prommo'.*promo"):
        ame_sql.load("prommo", db=engine.db)
    engine.sql("UPDATE promo_run SET format_version = 99")
    with pytest.raises(ame_sql.InputError, match=r"format version 99.*Upgrade"):
        ame_sql.load("promo", db=engine.db)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [("flame", {"stratify": True}), ("exact", {}), ("nearest", {"replace": True})],
)
def test_every_statement_is_logged_and_what_is_fetched_is_bounded(
    engine, caplog, monkeypatch, method, options
):
    for size in (
        "design.review._ROWS_PER_ARM",
        "design.review._ROWS_IF_EXACT",
        "methods.ame.strata._ROWS_PER_ARM",
        "methods.distance.scores._ROWS_PER_ARM",
        "data.bins._SAMPLE_ROWS",
        "data.suspects._UNITS_PER_ARM",
    ):
        monkeypatch.setattr(f"ame_sql.{size}", 400)
    fetched = []

    def counting(fetch, size):
        def counted(*arguments, **values):
            rows = fetch(*arguments, **values)
            fetched[-1].append(size(rows))
            return rows

        return counted

    sizes = {"records": len, "frame": len, "arrays": lambda a: max(map(len, a.values()))}
    for name, size in sizes.items():
        monkeypatch.setattr(Database, name, counting(getattr(Database, name), size))
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    for rows in (5000, 20_000):
        fetched.append([])
        ame_sql.simulate(rows, covariates=5, db=engine.db, into=(source := f"data{rows}"))
        holdout = {"holdout": 800 / rows} if method == "flame" else {}
        getattr(ame_sql, method)(
            source, db=engine.db, covariates="all", **options | holdout
        ).close()
    small, large = fetched
    assert max(large) < 900  # about 400 of each arm
    assert sum(large) < 1.1 * sum(small)
    assert any(r.getMessage().startswith("-- design/sample: 0.") for r in caplog.records)


def test_group_of_and_cate(engine):
    result = match(engine, DATA, holdout=HOLDOUT, replace=True)
    unit = result.units().sort_values("n_groups").iloc[-1]
    group, every = result.group_of(unit.unit_id), result.group_of(str(unit.unit_id), all=True)
    assert set(group.group_id) == {unit.group_id}
    assert every.group_id.nunique() == unit.n_groups > 1
    shared = json.loads(group.covariates[0])
    alike = DATA[(DATA[list(shared)] == pd.Series(shared)).all(axis=1)]
    assert list(group.unit_id) == list(alike.id)
    assert result.cate(unit.unit_id) == pytest.approx(
        alike.groupby("treated").outcome.mean().diff()[1]
    )
    for unknown in (0, "x", 1.5, 10**30):
        with pytest.raises(ame_sql.InputError, match="No unit has the id"):
            result.cate(unknown)


def test_an_unmatched_unit_has_no_group(engine):
    result = match(engine, DATA)
    unit = result.units().query("status == 'unmatched'").unit_id.iloc[0]
    assert result.group_of(unit).empty
    assert result.cate(unit) is None


def test_the_best_groups_agree_on_the_most_covariates(engine):
    result = match(engine, DATA, holdout=HOLDOUT)
    best, first = result.best_groups(3), result.groups().query("iteration == 1")
    assert list(best.n_covariates) == [7, 7, 7]
    precision = "n_treated * n_control / (n_treated + n_control)"
    assert list(best.eval(precision)) == list(first.eval(precision).nlargest(3))


def test_matched_data_as_a_frame_a_table_and_a_view(engine):
    result = match(engine, WITH_EXTRA, covariates=COVARIATES, into="promo")
    units = result.units().query("status == 'matched'")[["unit_id", "group_id", "weight"]]
    expected = WITH_EXTRA.merge(units.rename(columns={"unit_id": "id"}))
    pd.testing.assert_frame_equal(result.matched_data(), expected, check_dtype=False)
    result.matched_data(into="as_table")
    result.matched_data(into="as_view", view=True)
    for name in ("as_table", "as_view"):
        assert engine.sql(f"SELECT * FROM {name} ORDER BY id") == list(
            expected.itertuples(index=False)
        )
    with pytest.raises(ame_sql.InputError, match="not made by ame_sql"):
        result.matched_data(into="data")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE data SET outcome = outcome + 1e-9 WHERE id = 3",
        "UPDATE data SET plan = 'pro' WHERE id = 3",
        "UPDATE data SET treated = 1 - treated WHERE id IN (2, 3)",
        "UPDATE data SET id = 5 - id WHERE id IN (2, 3)",
        "DELETE FROM data WHERE id = 3",
    ],
)
def test_a_changed_source_is_refused_but_stored_columns_still_serve(engine, change):
    match(engine, WITH_EXTRA.assign(other=1), covariates=COVARIATES, keep=["half"], into="promo")
    engine.sql(change)
    result = ame_sql.load("promo", db=engine.db)
    for ask in (result.matched_data, lambda: result.effects(by="other")):
        with pytest.raises(ame_sql.InputError, match="has changed since the match"):
            ask()
    assert [len(result.effects(by=by)) for by in ("half", "plan")] == [6, 3 * DATA.plan.nunique()]


def test_a_loaded_result_of_a_frame_needs_the_frame_again(engine):
    frame = DATA.drop(columns="id")
    expected = ame_sql.flame(frame, db=engine.db, covariates="all", into="promo").matched_data()
    with pytest.raises(ame_sql.InputError, match="source=frame"):
        ame_sql.load("promo", db=engine.db).matched_data()
    assert ame_sql.load("promo", db=engine.db, source=frame).matched_data().equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("by", ["region", "iteration"])
def test_effects_by_what_groups_share_add_up_to_the_whole(engine, by, replace):
    result = match(engine, DATA, holdout=HOLDOUT, replace=replace)
    parts, whole = result.effects(by=by).query("estimand == 'ATT'"), effect(result)
    assert list(parts[by]) == (
        sorted(set(DATA.region)) if by == "region" else list(result.iterations().iteration)
    )
    assert parts.n_treated.sum() == whole.n_treated
    for column in ("estimate", "unadjusted"):
        assert parts[column] @ parts.n_treated / whole.n_treated == pytest.approx(whole[column])


def test_a_subgroup_s_own_level_is_not_mistaken_for_its_effect(engine):
    data = ame_sql.simulate(8000, covariates=4)
    data["vip"] = (data.id % 2 == 0).astype("boolean").mask(data.id <= 800)
    vip = data.vip.fillna(False).astype(int)
    data["outcome"] += 50 * vip + 2 * vip * data.treated
    parts = (
        match(engine, data, "exact", covariates=["x1", "x2"])
        .effects(by="vip")
        .query("estimand == 'ATT'")
    )
    assert list(parts.vip) == [False, True, None]
    assert list(parts.estimate) == pytest.approx([5, 7, 5], abs=0.25)
    assert list(parts.std_error[:2]) == pytest.approx([0.036, 0.036], rel=0.15)


def test_simulated_tables_have_the_stated_effect_and_agree_across_engines(engine):
    ame_sql.simulate(20_000, covariates=14, effect=2, db=engine.db, into="data")
    frame = ame_sql.simulate(20_000, covariates=14, effect=2)
    assert engine.sql("SELECT * FROM data ORDER BY id") == list(frame.itertuples(index=False))
    noise = frame.filter(like="x").iloc[:, 2:].corr().to_numpy()
    assert abs(noise[noise < 1]).max() < 0.03
    row = effect(ame_sql.flame("data", db=engine.db, covariates="all"))
    assert row.ci_low < 2 < row.ci_high < 2.1
    assert frame.groupby("treated").outcome.mean().diff()[1] > 5  # confounded


def test_a_run_never_replaces_what_it_reads(engine):
    match(engine, DATA, keep=["plan"], into="promo")
    with pytest.raises(ame_sql.InputError, match="promo_units, which into would replace"):
        ame_sql.exact("promo_units", db=engine.db, id="unit_id", covariates=["plan"], into="promo")
    assert ame_sql.load("promo", db=engine.db).run().method[0] == "flame"
