"""`extend` keeps what a stored match has, and matches what is new."""

import json

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import assert_same, check_invariants, effect, invoke, partition, printed


def people(n=900, seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "id": range(n),
            "plan": random.choice(["b", "d", "f"], n),
            "region": random.integers(0, 6, n),
            "noise": random.integers(0, 9, n),
            "age": random.normal(40, 10, n).round(2),
        }
    )
    risk = (rows.plan == "b") + (rows.age - 40) / 15
    rows["treated"] = (random.random(n) < 1 / (1 + np.exp(1.2 - risk))).astype(int)
    return rows.assign(outcome=2 * rows.treated + 3 * risk + random.normal(size=n))


def stored(engine, rows, method="flame", **options):
    options = {"covariates": "all", "db": engine.db, "into": "m"} | options
    return getattr(ame_sql, method)(engine.put("people", rows), **options)


def about(result):
    return result.to_dict()["details"]["extension"]


def memberships(result):
    return set(result.members()[["group_id", "unit_id", "is_main"]].itertuples(index=False))


def check_groups(result, rows):
    """Each group's units have the values that it claims."""
    members = result.members().merge(result.groups()).merge(rows, left_on="unit_id", right_on="id")
    for member in members.to_dict("records"):
        shared = json.loads(member["covariates"])
        assert all(member[n] == shared[n] for n in shared.keys() & {"plan", "region", "noise"})


DESIGNS = [
    pytest.param("flame", {"stratify": True}, marks=pytest.mark.spark),
    ("flame", {"replace": True}),
    ("dame", {"ratio": 1, "epsilon": 1}),
    ("exact", {"covariates": ["plan", "region"], "keep": ["age"]}),
    ("nearest", {"exact": ["plan"], "trim": True}),
    ("nearest", {"replace": True, "estimand": "ATE", "propensity_model": "linear"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), DESIGNS)
def test_old_groups_stand_and_new_units_get_new_ones(engine, method, options):
    rows = people()
    rows.loc[(rows.id >= 600) & (rows.id % 4 == 0), "plan"] = "a"  # it sorts before the old levels
    result = stored(engine, rows[:600], method, **options)
    for size in (750, 900):
        before, units, last = memberships(result), result.units(), len(result.groups())
        engine.put("people", rows[:size].sample(frac=1, random_state=0))
        result = check_invariants(ame_sql.load("m", engine.db).extend())
        after, now = memberships(result), result.units()
        assert {row for row in after if row.group_id <= last} == before
        added = pd.DataFrame(after - before)
        assert (added.groupby("group_id").unit_id.max() >= len(units)).all()
        assert list(now.index[now.status == "holdout"]) == list(
            units.index[units.status == "holdout"]
        )
        assert list(now.score[: len(units)]) == pytest.approx(list(units.score), nan_ok=True)
        found = about(result)
        assert [found[f"n_{n}"] for n in ("new", "changed", "updated", "vanished")] == [
            150,
            0,
            0,
            0,
        ]
        assert found["unseen_levels"]["plan"] == ["a"]
    check_groups(result, rows)
    plans = result.members().merge(rows, left_on="unit_id", right_on="id").groupby("group_id").plan
    assert {frozenset(own) for own in plans.unique() if "a" in own} == {frozenset("a")}
    assert result.iterations().n_treated_matched.sum() == result.run().n_treated_matched[0]
    own = effect(result, options.get("estimand", "ATT"))
    assert method == "exact" or abs(own.estimate - 2) < 4 * own.std_error
    again = result.effects(outcomes=["outcome"]).set_index("estimand").estimate[own.name]
    assert again == pytest.approx(own.estimate)
    assert len(result.matched_data()) == (now.status == "matched").sum()
    assert set(result.effects(by="plan").plan) == set("abdf")


@pytest.mark.spark
def test_no_new_rows_change_nothing(engine):
    result = stored(engine, people(300), ratio=1)
    assert result.extend().to_dict() == result.to_dict()
    assert engine.sql("SELECT run_id FROM m_run") == [(result.to_dict()["run_id"],)]


def test_every_engine_gives_the_same_extension(duck, postgres):
    rows = people(500).assign(id=lambda rows: "u" + rows.id.astype(str))
    first, second = (stored(engine, rows[:400]) for engine in (duck, postgres))
    assert_same(first.extend(rows), second.extend(rows[::-1]))


def test_rows_that_vanished_or_changed_are_reported(engine):
    columns = ["id", "x", "treated", "outcome"]
    old = [(i, "aabbccdd"[i], i % 2, float(i)) for i in range(8)]
    result = stored(engine, pd.DataFrame(old, columns=columns), "exact")
    # 0 has a new outcome, 2 has moved to d, 6 has vanished, and 8 is new.
    now = [(0, "a", 0, -4.0), old[1], (2, "d", 0, 2.0), *old[3:6], old[7], (8, "b", 0, 1.0)]
    result = result.extend(engine.put("later", pd.DataFrame(now, columns=columns)))
    groups = result.members().groupby("group_id").unit_id.agg(list).to_dict()
    assert groups == {1: [0, 1], 3: [4, 5], 5: [2, 7], 6: [3, 8]}
    assert effect(result).estimate == pytest.approx((5 + 1 + 5 + 2) / 4)
    counted = ("new", "changed", "updated", "vanished", "dissolved_groups")
    assert [about(result)[f"n_{name}"] for name in counted] == [1, 1, 1, 1, 2]
    assert "1 row(s) vanished from the source, and left the result" in str(result)
    assert result.test().p_value == pytest.approx(2 / 16, abs=0.03)
    assert result.cate(8) == pytest.approx(2)

    engine.sql("DELETE FROM later WHERE id IN (3, 8)")
    result = result.extend()
    engine.sql("INSERT INTO later VALUES (9, 'z', 0, 1), (10, 'z', 1, 1)")
    assert list(result.extend().groups().group_id) == [1, 3, 5, 7]  # no number is used twice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("flame", {"stratify": True}),
        ("dame", {"flame_iterations": 1, "epsilon": 2, "replace": True}),
        ("nearest", {}),
        ("nearest", {"propensity_model": "linear", "calipers": {"noise": 4}}),
    ],
)
def test_a_copy_of_the_rows_under_an_unseen_level_is_grouped_as_they_were(engine, method, options):
    rows = people(400)
    rows.loc[rows.id % 20 == 0, "age"] = None if method == "flame" else 30 + rows.age / 7
    rows.insert(1, "country", "uk")  # set aside as constant, at first
    result = stored(engine, rows, method, **options)
    pool, before = result.units().query("status != 'holdout'").unit_id, result.members()
    copy = rows.loc[pool].assign(id=pool + 1000, country="fr")
    result = result.extend(pd.concat([rows, copy]))
    added = result.members().query(f"group_id > {before.group_id.max()}")
    assert partition(added.unit_id - 1000, added.group_id) == partition(
        before.unit_id, before.group_id
    )
    assert about(result)["n_changed"] == 0


def test_a_linear_score_with_gaps_and_bins_is_frozen(duck):
    rows = people(400)
    rows.loc[rows.id % 9 == 0, "age"] = None
    result = stored(duck, rows[:300], "nearest", propensity_model="linear", bins={"noise": 3})
    before = list(result.units().score)
    rows.loc[300::2, "plan"] = "c"
    assert list(result.extend(rows).units().score[:300]) == pytest.approx(before)


def test_clusters_and_further_outcomes_carry_over(engine):
    rows = people(600).assign(
        store=lambda rows: "s" + (rows.id % 20 + 20 * rows.treated).astype(str)
    )
    rows["orders"] = rows.id % 5 * 1.0
    options = {"covariates": ["plan", "store"], "outcome": ["outcome", "orders"]}
    result = stored(engine, rows[:500], "exact", **options)
    rows.loc[0, "orders"] = 9
    result = result.extend(engine.put("people", rows))
    assert (about(result)["n_updated"], about(result)["n_changed"]) == (1, 0)
    assert "clustered by 'store'" in result.run().notes[0]
    again = result.effects(outcomes=["outcome", "orders"])
    assert sorted(result.effects().std_error) == pytest.approx(sorted(again.std_error))
    flags = "--db", engine.db, "--covariates", "plan,store", "--into", "m", "--extend"
    same = printed("exact", "people", *flags, "--outcome", "outcome,orders")
    assert same["run_id"] == result.to_dict()["run_id"]
    with pytest.raises(ame_sql.InputError, match="another 'outcome'"):
        invoke("exact", "people", *flags)


def test_a_changed_survey_weight_is_taken_up(engine):
    rows = people(200).assign(w=1.0)
    result = stored(engine, rows, "exact", covariates=["plan"], sample_weight="w")
    rows.loc[:49, "w"] = 3.0
    result = result.extend(engine.put("people", rows))
    fresh = ame_sql.exact(rows, covariates=["plan"], sample_weight="w")
    assert about(result)["n_updated"] == 50
    assert effect(result).estimate == pytest.approx(effect(fresh).estimate)


def test_drift_is_reported_only_where_there_is_some(duck):
    rows = people(3000)
    assert about(stored(duck, rows[:2500], "nearest").extend(rows))["drift"] == []
    rows.loc[2500:, "age"] += 10
    assert (
        "differ from the others in 'age'" in stored(duck, rows[:2500]).extend(rows).run().notes[0]
    )


def test_a_failed_gate_or_a_part_of_the_table_leaves_the_result(engine):
    rows = people(400)
    result = stored(engine, rows, "exact", covariates=["plan"], min_matched_share=0.95)
    lonely = people(200).assign(id=range(400, 600), plan="z", treated=1)
    with pytest.raises(ame_sql.GateError):
        result.extend(pd.concat([rows, lonely]))
    with pytest.raises(ame_sql.InputError, match="takes the whole table"):
        result.extend(people(600)[400:])
    with pytest.raises(ame_sql.InputError, match="The run reads"):
        result.extend("SELECT people.* FROM people JOIN m_units ON id = unit_id")
    assert len(result.units()) == 400
    extended = result.extend(people(401))
    with pytest.raises(ame_sql.DatabaseError, match="Load it again"):
        result.extend()
    with pytest.raises(ame_sql.InputError, match="cannot repeat an extended match"):
        extended.sql("people")


@pytest.mark.parametrize(
    ("method", "options", "remedy"),
    [
        ("optimal", {}, "Use one of those"),
        ("flame", {"into": None}, "Match with into"),
        ("nearest", {"distance": "mahalanobis"}, "on the logit"),
    ],
)
def test_what_cannot_be_frozen_is_refused(duck, method, options, remedy):
    with pytest.raises(ame_sql.InputError, match=remedy):
        stored(duck, people(100), method, **options).extend()


@pytest.mark.slow
def test_a_job_matches_at_first_and_then_extends(engine, tmp_path):
    rows, job = people(600), tmp_path / "job.toml"
    keys = f"""
        method = "flame"
        db = '{engine.db}'
        source = "people"
        covariates = "all"
        into = "m"
        extend = true
        history = "past"
        epsilon = inf
    """
    job.write_text(keys)
    engine.put("people", rows[:400])
    assert "extension" not in printed("run", job)["details"]
    engine.put("people", rows[:500])
    assert printed("run", job, "--dry-run")["extends"].endswith("m")
    assert printed("run", job)["details"]["extension"]["n_new"] == 100
    engine.put("later", rows)
    flags = "--db", engine.db, "--source", "later", "--history", "past"
    assert "Extended by 100 new row(s)" in invoke("extend", "m", *flags).stdout
    assert engine.sql("SELECT count(DISTINCT run_id) FROM past") == [(3,)]
    job.write_text(f"{keys}\nseed = 1")
    with pytest.raises(ame_sql.InputError, match="another 'seed', which extend cannot change"):
        invoke("run", job)
