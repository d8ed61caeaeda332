"""Missing treatments, outcomes and covariates."""

import json

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.oracle import least_squares_pe
from tests.support import COVARIATES, assert_same, effect, main_groups, match, read

DATA, GAPS, HOLDOUT = read(), read("ame_data_missing.csv"), read("ame_holdout.csv")


def test_a_row_without_a_treatment_is_counted_as_missing(engine):
    unknown = DATA.id <= 9
    data = DATA.assign(treated=DATA.treated.mask(unknown), outcome=DATA.outcome.mask(unknown))
    result = match(engine, data)
    assert list(result.units().status == "missing") == list(unknown)
    assert "9 row(s) have a missing treatment" in str(result)
    assert_same(
        result, ame_sql.flame(DATA[~unknown], covariates="all"), ["groups", "effects", "balance"]
    )


def test_a_missing_outcome_is_dropped_or_zero_as_asked(engine):
    lacking = DATA.id % 10 == 0
    data = DATA.assign(outcome=DATA.outcome.mask(lacking).mask(DATA.id == 10, np.inf))
    dropping = match(engine, data, missing_outcome="drop")
    complete = ame_sql.flame(DATA[~lacking], covariates="all")
    assert_same(dropping, complete, ["groups", "balance"])
    row, outside = effect(dropping), dropping.units().query("treated and status != 'holdout'")
    assert row.estimate == pytest.approx(effect(complete).estimate)
    assert row.matched_share == row.n_treated / len(outside)  # the dropped rows count against it
    assert list(dropping.units().status == "missing") == list(lacking)
    dropping.close()
    zeros = DATA.assign(outcome=DATA.outcome.mask(lacking, 0))
    assert_same(match(engine, data, missing_outcome="zero"), ame_sql.flame(zeros, covariates="all"))


def test_two_nulls_in_an_exact_column_are_not_a_match(engine):
    lacking = DATA.id <= 200
    result = match(
        engine, DATA.assign(cohort=DATA.cohort.mask(lacking)), exact=["cohort"], holdout=HOLDOUT
    )
    assert set(result.units().status[lacking]) == {"unmatched"}
    assert all("cohort" in json.loads(shared) for shared in result.groups().covariates)


def test_null_as_a_level_matches_as_any_other_level_does(engine):
    result = match(engine, GAPS, missing="level")
    filled = ame_sql.flame(
        GAPS.astype(dict.fromkeys(COVARIATES, str)).fillna("none"), covariates="all"
    )
    assert_same(result, filled, ["units", "iterations", "effects"])
    assert any(None in json.loads(shared).values() for shared in result.groups().covariates)


def test_dropped_rows_get_the_status_missing(engine):
    result = match(engine, GAPS, missing="drop")
    assert list(result.units().status == "missing") == list(GAPS.isna().any(axis=1))
    assert main_groups(result) == main_groups(ame_sql.flame(GAPS.dropna(), covariates="all"))


@pytest.mark.parametrize("mode", ["level", "drop"])
def test_missing_values_in_the_holdout(engine, mode):
    result = match(engine, DATA, holdout=GAPS, missing_holdout=mode, pe="linear")
    expected = least_squares_pe(GAPS.dropna() if mode == "drop" else GAPS, COVARIATES)
    assert result.iterations().pe[0] == pytest.approx(expected)


def test_an_imputed_holdout_recovers_the_complete_one_s_error():
    complete = ame_sql.simulate(4000, covariates=4).assign(echo=lambda d: d.x1)
    holdout = complete.assign(x1=complete.x1.mask(complete.id % 3 == 0))

    def pe(rows, mode):
        options = {"holdout": rows, "missing_holdout": mode, "covariates": ["x1", "x2", "x3"]}
        return ame_sql.flame(complete, **options).iterations().pe[0]

    assert pe(holdout, "impute") < 1.5 * pe(complete, "level") < pe(holdout, "level") / 10


def test_imputation_finds_the_values_that_other_columns_imply(engine):
    random = np.random.default_rng(0)
    city, treated = random.integers(6, size=6000), random.integers(2, size=6000)
    country = pd.Series(np.array(["fr", "de", "it"])[city // 2])
    lacking = random.random(6000) < 0.3
    data = pd.DataFrame({"id": range(6000), "city": city, "country": country.mask(lacking)})
    result = match(engine, data.assign(treated=treated), "exact", missing="impute", outcome=None)
    units = result.units().merge(result.groups(), on="group_id", how="left")
    shown = units.covariates.map(lambda text: json.loads(text)["country"], na_action="ignore")
    assert (shown[~lacking] == country[~lacking]).all()
    assert (shown[lacking] == country[lacking]).mean() > 0.98
    assert f"{lacking.sum():,} row(s) lack a covariate, which was imputed" in str(result)


def test_imputing_a_confounder_does_not_bring_the_confounding_back(engine):
    random = np.random.default_rng(0)
    sick = random.integers(2, size=30_000)
    treated = random.random(30_000) < 0.2 + 0.6 * sick
    data = pd.DataFrame({"sick": sick, "size": random.normal(size=30_000), "treated": treated})
    data = data.assign(id=data.index, outcome=2 * sick + treated + random.normal(size=30_000))
    data = data.assign(
        sick=data.sick.mask(data.id % 3 == 0), size=data["size"].mask(data.id % 7 == 0)
    )
    result = match(engine, data, "exact", missing="impute", bins={"size": 3})
    assert effect(result).matched_share == 1
    assert effect(result).estimate == pytest.approx(1, abs=0.06)


def test_an_exact_column_is_never_imputed():
    lacking = DATA.id <= 200
    data = DATA.assign(cohort=DATA.cohort.mask(lacking))
    result = ame_sql.flame(
        data, covariates="all", exact=["cohort"], missing="impute", holdout=HOLDOUT
    )
    assert set(result.units().status[lacking]) == {"unmatched"}
