"""`ratio` on FLAME and DAME: a reproducible list of controls from inside each group."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import COVARIATES, assert_same, match, printed, read

OPTIONS = {"covariates": COVARIATES, "epsilon": 2}


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize(("method", "ratio"), [("flame", 1), ("dame", 2)])
def test_a_group_keeps_so_many_controls_for_each_treated_unit(engine, method, ratio):
    data = read().query("treated == 0 or id % 3 == 0")
    whole = getattr(ame_sql, method)(data, **OPTIONS).units()
    shuffled = data.sample(frac=1, random_state=1)
    result = match(engine, shuffled, method, ratio=ratio, **OPTIONS)
    assert_same(result, getattr(ame_sql, method)(data, ratio=ratio, **OPTIONS), ["units", "groups"])

    units = result.units()
    is_matched, is_treated = units.status == "matched", units.treated.astype(bool)
    assert list(units.status[is_treated]) == list(whole.status[is_treated])
    before = pd.crosstab(whole.group_id, is_treated)
    after = pd.crosstab(whole.group_id[is_matched], is_treated[is_matched])
    assert list(after[False]) == list(np.minimum(before[False], ratio * before[True]))
    assert set(units.status[units.status != whole.status]) == {"unmatched"}
    assert result.iterations().n_control_matched.sum() == after[False].sum()
    assert list(result.effects().estimand) == ["ATT"]


def test_the_query_picks_the_same_controls(engine):
    data = read().assign(id=lambda rows: "u" + rows.id.astype(str))
    result = match(engine, data, ratio=1, into="m", **OPTIONS)
    found = engine.sql(f"SELECT * FROM ({result.sql()}) AS repeated")
    rows = {row[0]: row for row in found}
    for unit in result.units().itertuples():
        group = None if pd.isna(unit.group_id) else unit.group_id
        assert rows[unit.unit_id][2:4] == (unit.status, group)
        assert rows[unit.unit_id][6] == pytest.approx(unit.weight)


def test_the_seed_picks_the_controls(duck):
    duck.put("data", pd.DataFrame({"id": range(82), "x": [0, 1] * 41}).eval("treated = id < 2"))
    flags = "--covariates", "x", "--outcome", "none", "--weights", "x=1", "--ratio", 3
    for seed in (0, 1):
        run = printed(
            "flame", "data", "--db", duck.db, *flags, "--seed", seed, "--into", f"m{seed}"
        )
        assert run["n_control_matched"] == 6
    assert duck.sql("SELECT unit_id FROM m0_members EXCEPT SELECT unit_id FROM m1_members")


@pytest.mark.parametrize("other", [{"replace": True}, {"estimand": "ATE"}])
def test_ratio_serves_only_the_att_without_replacement(other):
    with pytest.raises(ame_sql.InputError, match="Leave out ratio"):
        ame_sql.flame(read(), ratio=2, **OPTIONS, **other)


def test_beside_nearest_in_a_grid_flame_keeps_whole_groups():
    data = ame_sql.simulate(600, covariates=3)
    grid = ame_sql.compare(data, method=["flame", "nearest"], ratio=[1, 2], covariates="all")
    assert list(grid.table.method) == ["flame", "nearest", "nearest"]
