"""What the reader takes a column for, and what it refuses, in every method."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import ame_sql
from ame_sql.errors import InputError
from tests.support import effect, invoke

QUICK = {"folds": 2, "outcome_model": LinearRegression(), "propensity_model": LogisticRegression()}


def table(n=200):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(n), "x": random.integers(0, 3, n)})
    data["treated"] = random.integers(0, 2, n)
    return data.assign(outcome=data.x + 5 * data.treated + random.normal(size=n))


def run(method, source, **options):
    if method == "policy_tree":
        options = {"features": options.pop("covariates"), **options}
        return ame_sql.policy_tree(source, rewards=["treated", "outcome"], depth=1, **options)
    return getattr(ame_sql, method)(source, **(QUICK if method == "aipw" else {}) | options)


@pytest.mark.parametrize("method", ["exact", "flame", "nearest", "aipw"])
def test_all_leaves_out_a_kept_column(engine, method):
    data = table().assign(later=lambda d: (d.outcome // 3).astype(int))
    options = {"db": engine.db, "keep": ["later"]}
    source = engine.put("data", data)
    found, wanted = (effect(run(method, source, covariates=c, **options)) for c in ("all", ["x"]))
    assert found.estimate == pytest.approx(wanted.estimate)


def test_all_leaves_out_the_outcome_of_the_holdout(tmp_path):
    path = tmp_path / "data.csv"
    table().assign(before=lambda d: d.x % 2).to_csv(path, index=False)
    options = ["--covariates", "all", "--holdout", path, "--holdout-outcome", "before"]
    assert "covariates x\n" in invoke("flame", path, *options, "--dry-run").output


@pytest.mark.parametrize(
    ("method", "column", "options"),
    [
        *((m, "outcome", {}) for m in ("exact", "flame", "nearest", "aipw", "policy_tree")),
        *((m, "big", {"covariates": ["x", "big"]}) for m in ("nearest", "aipw", "policy_tree")),
        ("flame", "big", {"covariates": ["x", "big"], "bins": {"big": 2}}),
        ("nearest", "big", {"score": "big"}),
        ("aipw", "big", {"predictions": ["x", "big"], "outcome_model": None}),
    ],
)
def test_a_value_whose_square_overflows_is_refused(engine, method, column, options):
    data = table().assign(big=np.linspace(0, 1, 200))
    data.loc[7, column] = -1e200
    with pytest.raises(InputError, match=f"'{column}' has a value of about 1e.200"):
        run(method, engine.put("data", data), db=engine.db, **{"covariates": ["x"]} | options)


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"propensity": "e", "propensity_model": None}])
@pytest.mark.parametrize("is_binary", [False, True])
def test_trimmed_and_missing_units_cannot_move_aipw(engine, given, is_binary):
    data = table().astype({"treated": "Int64"}).assign(e=0.5, far=0)
    data.loc[:59, ["treated", "e", "far"]] = 1, 0.999, 5
    data.loc[60, "treated"] = None
    data["outcome"] = (data.outcome > 5) * 1.0 if is_binary else data.outcome
    options = {"covariates": ["x", "far"], "overlap": "trim", "min_propensity": 0.1, **given}

    def effects():
        with run("aipw", engine.put("data", data), db=engine.db, **options) as scores:
            assert list(scores.scores().status[[0, 60]]) == ["trimmed", "missing"]
            return scores.effects().drop(columns="run_id", errors="ignore")

    before = effects()
    data.loc[[0, 60], "outcome"] = 1e15
    pd.testing.assert_frame_equal(effects(), before, check_exact=True)


@pytest.mark.parametrize("method", ["flame", "nearest", "aipw", "policy_tree"])
@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ([f"${100 + n}" for n in range(200)], "$100"),
        ([*map(str, range(199)), "unknown"], "unknown"),
    ],
)
def test_numbers_as_text_are_refused_by_their_cell(engine, method, cells, named):
    source = engine.put("data", table().assign(price=cells))
    with pytest.raises(InputError, match="'price' holds numbers as text") as caught:
        run(method, source, db=engine.db, covariates=["x", "price"])
    assert repr(named) in str(caught.value)


@pytest.mark.parametrize("method", ["nearest", "aipw"])
def test_codes_and_declared_categories_are_not_taken_for_amounts(method):
    data = table(400).assign(few=["a", "1", "2", "3"] * 100)
    data["zip"] = [f"{n % 19:05}" if n else "unknown" for n in range(400)]
    data["price"] = [f"${n % 17}" for n in range(400)]
    options = {"covariates": ["x", "few", "zip", "price"]}
    with pytest.raises(InputError, match="'price' holds numbers as text"):
        run(method, data, **options)
    found = effect(run(method, data, categorical=["price"], **options))
    assert found.estimate == pytest.approx(5, abs=0.6)


def test_nearest_does_not_advise_itself():
    data = table().assign(note=[f"note {n}" for n in range(200)])
    with pytest.raises(InputError, match="free text") as caught:
        ame_sql.nearest(data, covariates=["note"])
    assert "nearest" not in str(caught.value)


@pytest.mark.parametrize("method", ["exact", "aipw"])
@pytest.mark.parametrize("value", ["TRUE", "'mailed'"])
def test_a_treatment_of_one_value_and_null_is_sent_to_coalesce(engine, method, value):
    engine.put("data", table())
    source = f"SELECT id, x, outcome, CASE treated WHEN 1 THEN {value} END AS treated FROM data"
    with pytest.raises(InputError, match="coalesce") as caught:
        run(method, source, db=engine.db, covariates=["x"])
    assert "treated_value" not in str(caught.value)


@pytest.mark.slow
def test_the_most_covariates_stay_within_duckdbs_depth_limit():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 1000))).add_prefix("x")
    bins = {name: [-9] for name in data}
    data = data.assign(treated=[0, 1] * 4, outcome=[1.0, 3.0] * 4)
    result = ame_sql.exact(data, covariates="all", bins=bins, adjust=False)
    assert effect(result).estimate == pytest.approx(2)
