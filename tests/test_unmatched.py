"""A unit that is not in the estimate cannot move it, nor its rounding, nor a verdict."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ame_sql
from tests.support import effect, invoke, match, printed

BINS = {"age": [30, 45, 60]}


def people(seed, n=400):
    """The first unit is alone in its region, so it matches no one."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.choice(list("abc"), n) for name in ("region", "plan", "ad")})
    data["age"], data["id"] = random.uniform(20, 70, n), range(n)
    data["score"] = (data.age - 50) / 30
    data["treated"] = random.logistic(size=n) < data.score
    data["outcome"] = data.age / 10 + (data.plan == "a") + data.treated + random.normal(size=n)
    data["set"] = data.region + (data.age // 10).astype(str)
    data.loc[0, ["region", "set", "age"]] = "alone", None, 69.0
    return data


FLAME = {"bins": BINS, "exact": ["region"], "holdout": people(0)[1:]}
DESIGNS = {
    "exact": (ame_sql.exact, {"bins": BINS}),
    "flame": (ame_sql.flame, FLAME),
    "flame without strata": (ame_sql.flame, FLAME | {"stratify": False}),
    "nearest": (ame_sql.nearest, {"score": "score", "exact": ["region"]}),
    "from_groups": (ame_sql.from_groups, {"group": "set"}),
}


# A propensity score is fitted on every unit's covariates, so an age may move the strata.
CHANGES = [(design, "outcome", 1e15) for design in DESIGNS]
CHANGES += [(design, "age", 999_999_999.0) for design in DESIGNS if design != "flame"]


@pytest.mark.slow
@pytest.mark.parametrize(("design", "column", "value"), CHANGES)
@settings(max_examples=2)
@given(seed=st.integers(1, 10**6), is_treated=st.booleans())
@example(seed=7, is_treated=True)
def test_an_unmatched_unit_moves_nothing(engine, design, column, value, seed, is_treated):
    def figures(data):
        (method, options), covariates = DESIGNS[design], ["region", "plan", "ad", "age"]
        with method(data, db=engine.db, covariates=covariates, **options) as result:
            assert result.units().status[0] == "unmatched"
            return {
                "members": result.members(),
                "effects": result.effects().drop(columns=["run_id", "raw_difference"]),
                "groups": result.groups(),
                "cates": result.units()[["cate"]],
                "verdicts": result.balance()[["covariate", "level", "smd_matched", "verdict"]],
            }

    data = people(seed)
    data.loc[0, "treated"] = is_treated
    plain = figures(data)
    assert plain["effects"].std_error.gt(0).all()
    data.loc[0, column] = value
    for name, table in figures(data).items():
        pd.testing.assert_frame_equal(table, plain[name], rtol=1e-7, atol=1e-9, obj=name)


def test_a_huge_unmatched_outcome_does_not_round_the_effect_away(engine, tmp_path):
    data = pd.DataFrame(
        {"id": [1, 2, 3], "x": list("aab"), "treated": [1, 0, 1], "outcome": [3, 1, 1e15]}
    )
    result = match(engine, data, "exact")
    assert (effect(result).estimate, effect(result).unadjusted, result.cate(1)) == (2, 2, 2)
    data.to_csv(tmp_path / "s.csv", index=False)
    assert printed("exact", tmp_path / "s.csv", "--covariates", "x")["effects"][0]["estimate"] == 2


def test_an_unmatched_outlier_does_not_set_the_scale_of_a_gate(engine, tmp_path):
    data = pd.DataFrame({"age": [60, 61, 20, 21, 999_999_999], "treated": [1, 1, 0, 0, 1]})
    data = data.assign(id=data.index, outcome=[5, 6, 1, 3, 2])
    with pytest.raises(ame_sql.GateError, match=r"'age' is .* above max_smd"):
        match(engine, data, "exact", bins={"age": [100]}, max_smd=0.1)
    balance = match(engine, data, "exact", bins={"age": [100]}).balance()
    assert list(balance.verdict[balance.level.isna()]) == ["serious"]
    data.to_csv(path := tmp_path / "ages.csv", index=False)
    with pytest.raises(ame_sql.GateError, match="'age'"):
        invoke("exact", path, "--covariates", "age", "--bins", "age=2", "--max-smd", 0.1)
