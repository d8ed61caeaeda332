"""A treatment given by store or school: finding the cluster, and errors that allow for it."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from benchmarks.clusters import stores
from tests.support import effect, match, printed

DATA = stores(40, seed=1)
COVARIATES = ["kind", "age", "area"]


def balanced(spans=False):
    """Every store has the same customers, so that matching weighs all stores alike."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(480)})
    data = data.assign(store=data.id // 24 * 7 % 20, x=data.id % 2, orders=1 + data.id % 5)
    data["treated"] = data.id // 2 % 2 if spans else data.id // 24 % 2
    shared = (
        random.normal(size=20)[data.store] + random.normal(size=(20, 2))[data.store, data.treated]
    )
    return data.assign(outcome=30 + 3 * data.x + shared + random.normal(size=480))


@pytest.mark.spark
@pytest.mark.parametrize("spans", [False, True])
def test_equal_clusters_give_the_t_test_of_their_means(engine, spans):
    from scipy.stats import ttest_ind, ttest_rel

    data = balanced(spans)
    result = match(engine, data, "exact", covariates=["x"], cluster="store" if spans else None)
    means = data.groupby(["treated", "store"]).outcome.mean()
    wanted = (
        ttest_rel(means[1], means[0]) if spans else ttest_ind(means[1], means[0], equal_var=False)
    )
    for found in (effect(result), result.effects(outcomes=["outcome"]).iloc[0]):
        assert found["estimate"] / found["std_error"] == pytest.approx(wanted.statistic, rel=1e-6)
        assert found["p_value"] == pytest.approx(wanted.pvalue, rel=1e-6)


@pytest.mark.parametrize("spans", [False, True])
def test_lifts_and_ratios_are_clustered_too(spans):
    data = balanced(spans).assign(two=2.0)
    result = ame_sql.exact(data, covariates=["x"], cluster="store")
    own, half = effect(result), result.effects(ratios={"half": ("outcome", "two")}).iloc[0]
    assert half.std_error == pytest.approx(own["std_error"] / 2)
    width = (own["ci_high"] - own["ci_low"]) / own["mean_control"]
    assert own["lift_high"] - own["lift_low"] == pytest.approx(width, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flame", "nearest"])
def test_the_cluster_is_found_and_leaves_the_covariates(engine, method):
    result = match(engine, DATA, method, covariates=[*COVARIATES, "store"])
    assert "40 levels of 'store'" in str(result)
    assert "no level has both arms: 'store'" in str(result)
    named = getattr(ame_sql, method)(DATA, covariates=COVARIATES, cluster="store")
    assert effect(result)["std_error"] == pytest.approx(effect(named)["std_error"])
    again = result.effects(outcomes=["outcome"]).iloc[0]
    assert again.std_error == pytest.approx(effect(result)["std_error"])
    assert result.effects(by="kind").p_heterogeneity.notna().all()
    assert len(result.matched_data())


def test_the_holdout_takes_whole_clusters_and_the_query_repeats_it(duck):
    result = match(duck, DATA, covariates=COVARIATES, keep=["store"])
    units = result.units()
    assert set((units.status == "holdout").groupby(units.store).mean()) == {0, 1}
    query = f"SELECT unit_id, group_id FROM ({result.sql()})"
    repeated = pd.DataFrame(duck.sql(query), columns=["unit_id", "group_id"])
    assert set(repeated.unit_id[repeated.group_id.notna()]) == set(
        units.unit_id[units.status == "matched"]
    )


def test_a_sorted_table_and_a_query_are_searched(engine):
    data = stores(2_000, seed=2).sort_values("treated").drop(columns="area")
    table = engine.put("data", data)
    for source in (table, f"SELECT * FROM {table}"):
        result = ame_sql.exact(source, db=engine.db, covariates=["kind"])
        assert "2,000 levels of 'store'" in str(result)


def test_the_coarsest_label_wins_and_an_amount_stays_a_covariate():
    data = DATA.assign(till=DATA.store * 2 + DATA.id % 2, staff=(DATA.area * 1e4).astype(int))
    summary = str(ame_sql.flame(data, covariates=["kind", "staff", "area"]))
    assert "levels of 'store'" in summary
    assert "Left out" not in summary
    summary = str(ame_sql.flame(DATA.drop(columns="store"), covariates=COVARIATES))
    assert "levels of 'area'" in summary
    assert "Left out" not in summary


def test_a_stream_loses_no_rows_to_the_search():
    import pyarrow

    result = ame_sql.exact(pyarrow.table(DATA).to_reader(100), covariates=["kind"])
    assert len(result.units()) == len(DATA)
    assert "40 levels of 'store'" in str(result)


def test_aipw_folds_and_errors_are_by_cluster(engine):
    source, options = engine.put("data", balanced()), {"db": engine.db, "covariates": ["x"]}
    found = ame_sql.aipw(source, keep=["store"], **options)
    assert "20 levels of 'store'" in str(found)
    assert set(found.scores().groupby("store").fold.nunique()) == {1}
    error = effect(ame_sql.exact(source, **options)).std_error
    assert error < effect(found, "ATE").std_error * 1.1 < 2 * error
    assert effect(ame_sql.aipw(source, cluster=False, **options), "ATE").std_error < error / 2
    assert found.effects(by="x").std_error.notna().all()


def test_a_cutoff_is_no_cluster():
    data = DATA.assign(age=40 + DATA.id % 50).drop(columns=["store", "area"])
    summary = str(
        ame_sql.nearest(
            data.assign(treated=data.age >= 65), covariates=["age", "kind"], caliper=None
        )
    )
    assert "clustered" not in summary
    assert "do not overlap" in summary


def test_the_command_names_a_cluster_or_turns_it_off(tmp_path):
    DATA.to_csv(path := tmp_path / "s.csv", index=False)
    errors = [
        printed("exact", path, "--covariates", "kind", *flags)["effects"][0]["std_error"]
        for flags in ([], ["--cluster", "store"], ["--cluster", "false"])
    ]
    assert errors[0] == errors[1] > 1.5 * errors[2]


@pytest.mark.slow
def test_no_analysis_gives_an_unclustered_p_value(tmp_path):
    result = ame_sql.nearest(DATA, covariates=COVARIATES)
    for analysis in (result.test, result.sensitivity, lambda: result.regress("linear")):
        with pytest.raises(InputError, match="share levels of 'store'"):
            analysis()
    with pytest.raises(InputError, match="share levels of 'store'"):
        result.survival(time="age", event="kind")
    assert "clustered by it" in result.report(tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "options", [{"missing": "impute"}, {"replace": True}, {"estimand": "ATE", "adjust": False}]
)
def test_clusters_and_further_outcomes_survive_each_option(options):
    data = DATA.assign(kind=DATA.kind.where(DATA.id % 20 > 0), twice=2 * DATA.outcome)
    found = ame_sql.flame(data, covariates=COVARIATES, outcome=["outcome", "twice"], **options)
    assert found.effects().std_error[1] == pytest.approx(2 * found.effects().std_error[0], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "shop"}, "cluster: there is no column 'shop'"),
        ({"cluster": "treated"}, "both treatment and cluster"),
        ({"cluster": True}, "cluster must be a column's name"),
        ({"covariates": ["store"]}, "nothing to match on"),
    ],
)
def test_a_bad_cluster_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        ame_sql.exact(DATA, **{"covariates": ["kind"], **options})


def test_aipw_does_not_tell_clusters_apart_by_a_measure_that_they_share():
    row = effect(ame_sql.aipw(stores(60, 2), covariates=["kind", "age", "area"]))
    assert abs(row.estimate) < 2 * row.std_error < 0.5


def decided_by_age(n=1_500):
    random = np.random.default_rng(1)
    age, sex = random.integers(50, 80, n), random.integers(2, size=n)
    return pd.DataFrame({"age": age, "sex": sex, "outcome": age / 2 + random.normal(size=n)})


@pytest.mark.parametrize("method", ["flame", "nearest"])
@pytest.mark.parametrize(
    ("spelled", "is_treated"),
    [
        (lambda age: age, lambda age: age.between(70, 76)),
        (lambda age: pd.Categorical(age), lambda age: age >= 65),
        (lambda age: (age // 2 * 7 % 15).map("band {}".format), lambda age: age >= 66),
    ],
    ids=["range", "category", "bands"],
)
def test_a_confounder_that_decides_the_treatment_is_no_cluster(method, spelled, is_treated):
    data = decided_by_age()
    data = data.assign(treated=is_treated(data.age), age=spelled(data.age))
    result = getattr(ame_sql, method)(data, covariates="all")
    assert "clustered" not in str(result)
    assert not (result.effects().p_value < 0.05).any()


def test_the_column_that_a_treatment_was_derived_from_is_no_cluster():
    data = decided_by_age().assign(treated=lambda d: d.age > 64, fee=lambda d: d.age * 7 % 30 / 4)
    assert "clustered" not in str(ame_sql.exact(data, covariates=["sex"]))


def test_sorted_store_numbers_few_stores_and_a_stray_row_are_still_clusters(engine):
    data = DATA.drop(columns="area").assign(treated=DATA.store < 4)
    data.loc[0, "treated"] = False
    result = ame_sql.exact(engine.put("data", data), db=engine.db, covariates=["kind"])
    assert "40 levels of 'store'" in str(result)


@pytest.mark.parametrize("cluster", [None, "store"])
def test_a_whole_number_that_stores_share_is_matched_in_bins(cluster):
    data = DATA.assign(staff=DATA.area.rank(method="dense").astype(int))
    data = data.drop(columns=["area", *["store"] * (not cluster)])
    result = ame_sql.flame(data, covariates=["kind", "staff"], cluster=cluster)
    assert "Left out" not in str(result)
    assert effect(result).matched_share > 0.5
    assert effect(result).p_value > 0.05


def test_the_label_of_a_row_of_counts_is_no_cluster():
    cells = DATA.assign(outcome=DATA.outcome.round()).groupby(["kind", "treated", "outcome"]).size()
    cells = cells.rename("n").reset_index().assign(row=lambda d: d.index * 37 % 101)
    assert "clustered" not in str(ame_sql.exact(cells, covariates=["kind"], frequency="n"))
