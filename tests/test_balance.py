"""Balance on any column, sample sizes, and the units that were left out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ame_sql
from ame_sql import InputError
from tests.support import match, read

ODD = 'a"b {{ z }} 50%'


def customers():
    data = read("synth.csv").rename(columns={"treat": "treated", "y": "outcome"})
    return data.assign(
        x1=data.x1.where(data.id % 17 > 0),
        weight=data.x4 + 1e9,
        fixed=1e9 + 0.1,
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.id % 300, unit="D"),
        **{ODD: data.g.map({"a": "it's", "b": "<script>"})},
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("flame", {"bins": {"x2": 4}, "replace": True, "estimand": "ATE"}),
        ("nearest", {"ratio": 2, "trim": True}),
    ],
)
def test_recomputed_balance_is_the_stored_balance(engine, method, options):
    result = match(engine, customers(), method, covariates=["x2", "g", "yb", ODD], **options)
    again = result.balance(ecdf=True)
    pd.testing.assert_frame_equal(again.iloc[:, :-2], result.balance(), rtol=1e-9, atol=1e-9)
    sizes, units = result.sample_sizes().set_index("arm"), result.units()
    controls = units[~units.treated.astype(bool)]
    counts = controls.status.value_counts()
    assert dict(sizes.loc["control", counts.index]) == dict(counts)
    assert sizes.effective["control"] == pytest.approx(
        controls.weight.sum() ** 2 / (controls.weight**2).sum()
    )


@pytest.mark.slow
def test_columns_come_from_keep_or_else_from_an_unchanged_source(engine):
    data, columns = customers(), ["x1", "weight", ODD, "joined", "fixed"]
    match(engine, data, "nearest", covariates=["x3"], keep=columns, into="kept")
    result = match(engine, data, "nearest", covariates=["x3"], into="plain")
    table = result.balance(columns, ecdf=True)
    assert list(table.level.fillna("")) == [
        *("", "(missing)", "", "<script>", "it's", "(missing)", "", "")
    ]
    assert table.smd_after.iloc[-1] == 0
    rows = data.assign(matched=result.units().status == "matched").dropna(subset="x1")
    treated, control = (rows[rows.treated == arm] for arm in (1, 0))
    after = [arm.x1[arm.matched] for arm in (treated, control)]
    assert table.ecdf_after[0] == pytest.approx(stats.ks_2samp(*after).statistic)
    assert table.smd_after[0] == pytest.approx(
        (after[0].mean() - after[1].mean()) / treated.x1.std()
    )
    assert table.smd_after[2] == pytest.approx(result.balance("x4").smd_after[0], rel=1e-6)

    engine.put("data", data.assign(x3=data.x3 + 1))
    loaded = ame_sql.load("kept", engine.db)
    pd.testing.assert_frame_equal(loaded.balance(columns, ecdf=True), table)
    assert len(result.balance(["x3", "outcome"])) == 2
    with pytest.raises(InputError, match="has changed since the match"):
        result.balance(["x1"])


def test_the_unmatched_treated_are_compared_with_the_matched(engine):
    data = customers()
    result = match(engine, data, "nearest", covariates=["x3", "x4", "g"], caliper=0.02)
    treated = data.assign(matched=result.units().status == "matched").query("treated == 1")
    means, row = treated.groupby("matched").x3.mean(), result.unmatched().iloc[0]
    assert [row.mean_matched, row.mean_unmatched, row.smd, row.n_unmatched] == pytest.approx(
        [means[True], means[False], -np.diff(means)[0] / treated.x3.std(), (~treated.matched).sum()]
    )


def test_exact_groups_of_uneven_size_test_as_balanced(engine):
    result = match(engine, customers(), "exact", covariates=["g"])
    before, after = result.balance_tests().p_value
    assert (before < 1e-6, after) == (True, pytest.approx(1))
    assert result.unmatched().empty
    assert list(result.balance("yb", categorical="yb").level) == ["0", "1"]
    assert result.balance_tests("fixed").empty
    for options, message in [
        ({"columns": "nope"}, "columns: there is no column 'nope'"),
        ({"categorical": "x2"}, "not among the columns"),
        ({"denominator": "matched"}, "denominator must be one of"),
    ]:
        with pytest.raises(InputError, match=message):
            result.balance(**options)


def test_the_ecdf_distance_is_exact_where_an_outlier_crowds_the_rest_together(engine):
    data = customers().assign(crowded=lambda d: d.x2.round(1).where(d.id > 1, 1e5), empty=np.nan)
    result = match(engine, data, "nearest", covariates=["x3"], keep=["crowded", "empty"])
    table = result.balance(["crowded", "empty"], ecdf=True)
    arms = (data.crowded[data.treated == arm] for arm in (0, 1))
    assert table.ecdf_before[0] == pytest.approx(stats.ks_2samp(*arms).statistic)
    assert np.isnan(table.ecdf_before[1])


@pytest.mark.parametrize("replace", [False, True])
def test_the_variance_ratio_of_a_number_with_nulls_uses_its_own_weights(engine, replace):
    data = customers()[["id", "treated", "outcome", "x1", "x2"]]
    m = match(engine, data, "nearest", replace=replace, ratio=3)
    rows = data.assign(w=m.units().weight.to_numpy()).dropna()
    control, treated = (np.cov(arm.x1, aweights=arm.w) for _, arm in rows.groupby("treated"))
    stored = m.balance().query("covariate == 'x1' and level.isna()")
    assert stored.variance_ratio_after.item() == pytest.approx(treated / control, rel=1e-9)
