"""Stopping rules, the size of DAME's search, and the FLAME paper's experiment."""

import logging
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql.methods.ame import blocks, pool, rehearsal
from tests.support import assert_same, check_invariants, dropped, effect, match, read

DATA, HOLDOUT = read(), read("ame_holdout.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "epsilon"),
        ({"max_iterations": 2}, "max_iterations"),
        ({"min_unmatched_treated": 0.5}, "min_unmatched_treated"),
        ({"min_unmatched_control": 0.5}, "min_unmatched_control"),
        (
            {"exact": ["region", "plan", "device", "tenure", "channel", "student"]},
            "no_covariates_left",
        ),
        ({"covariates": ["plan"]}, "all_matched"),
        ({"epsilon": 1e9, "stratify": False}, "all_treated_matched"),
        ({"treated_value": 0, "epsilon": 1e9, "stratify": False}, "all_control_matched"),
    ],
)
def test_each_stop_records_its_reason(engine, options, reason):
    run = match(engine, DATA, holdout=HOLDOUT, **options).run().iloc[0]
    assert run.stop_reason == reason
    for arm in ("treated", "control"):
        assert 1 - run[f"n_{arm}_matched"] / run[f"n_{arm}"] >= options.get(
            f"min_unmatched_{arm}", 0
        )


def test_a_lattice_too_large_to_finish_is_left_to_flame_early(caplog):
    data = ame_sql.simulate(4000, covariates=40)
    caplog.set_level(logging.INFO, "ame_sql.progress")
    result = check_invariants(ame_sql.dame(data, covariates="all"))
    assert "so FLAME chose those after round" in result.run().stop_detail[0]
    assert effect(result).matched_share > 0.5
    assert len(caplog.records) < 150
    assert len(dropped(ame_sql.dame(data, covariates="all", max_iterations=200))) == 200


def test_dame_does_not_query_sets_that_cannot_match(engine, caplog):
    data = ame_sql.simulate(2000, covariates=40)
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    result = match(engine, data, "dame", max_iterations=300)
    assert len(dropped(result)) == 300
    assert sum(record.args[0].startswith("ame/") for record in caplog.records) < 40


COPIES = [f"copy{j}" for j in range(9)]


def two_words():
    """Copies of covariates make the key two words long, and the forecasts far too low."""
    data = ame_sql.simulate(12_000, covariates=14)
    data = data.assign(**{name: data.x1 * 30 + data.x2 * 7 + j for j, name in enumerate(COPIES)})
    return data.assign(x13=data.x13.where(data.id % 9 > 0), x14=data.x14 * 1000 + data.x12)


def steps(caplog):
    return {record.args[0] for record in caplog.records}


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
def test_the_published_rule_counts_everyone_as_a_rehearsal_would(
    engine, monkeypatch, caplog, replace
):
    options = {"exact": COPIES, "replace": replace, "pe_scale": 5}
    rehearsed = ame_sql.flame(two_words(), covariates="all", **options)
    monkeypatch.setattr(pool, "SAMPLE", 1000)
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    assert_same(match(engine, two_words(), **options), rehearsed)
    assert steps(caplog) & {"ame/count", "ame/sample"} == {"ame/count"}


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize("replace", [False, True])
def test_a_sample_gives_one_result_on_every_engine_however_it_is_played(
    engine, monkeypatch, caplog, replace
):
    data, options = two_words().drop(columns=COPIES[1:]), {"replace": replace, "stratify": False}
    exact = ame_sql.flame(data, covariates="all", **options)
    monkeypatch.setattr(pool, "SAMPLE", 3000)
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    sampled = match(engine, data, **options)
    assert "ame/near" in steps(caplog)
    monkeypatch.setattr(pool, "_sparse", lambda ahead: [])
    assert_same(sampled, ame_sql.flame(data[::-1], covariates="all", **options))
    assert effect(sampled).n_treated == pytest.approx(effect(exact).n_treated, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
def test_skipping_the_barren_rounds_of_a_wide_table_changes_nothing(
    engine, monkeypatch, caplog, replace
):
    data = ame_sql.simulate(1500, covariates=140)
    options = {"replace": replace, "stratify": False, "adjust": False}
    monkeypatch.setattr(pool, "SAMPLE", 900)
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    skipping = match(engine, data, **options)
    assert sum(record.args[0] == "ame/match" for record in caplog.records) < 40
    monkeypatch.setattr(pool, "_sparse", lambda ahead: [])
    monkeypatch.setattr(rehearsal, "_SIEVE", 1000)
    assert_same(skipping, ame_sql.flame(data, covariates="all", **options))


@pytest.mark.slow
def test_a_sample_whose_treated_are_all_matched_already_is_not_used():
    random = np.random.default_rng(0)
    x = random.integers(4, size=(25_000, 10))
    data = pd.DataFrame(np.vstack([x, x, x[:150], random.integers(4, size=(1, 10))]))
    data = data.add_prefix("x").assign(treated=data.index >= 50_000, id=data.index)
    data["outcome"] = random.normal(size=len(data)) + 2 * data.x0
    holdout = data.sample(3000, random_state=0).assign(treated=np.arange(3000) % 2 == 0)
    result = ame_sql.flame(data, covariates="all", holdout=holdout, seed=4)
    assert effect(result).n_treated == 151


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dame", {"flame_iterations": 2, "max_iterations": 60}),
        ("dame", {"replace": True, "max_iterations": 40}),
        ("dame", {"min_unmatched_treated": 0.9, "max_iterations": 90}),
    ],
)
def test_joining_for_many_sets_at_once_changes_nothing(
    engine, monkeypatch, caplog, method, options
):
    data, options = two_words(), {"exact": COPIES, **options}
    monkeypatch.setattr(blocks, "STATEMENT", 1000)
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    joined = match(engine, data, method, **options)
    assert "ame/match_pairs" in {record.args[0] for record in caplog.records}
    monkeypatch.setattr(blocks.Planner, "_split", lambda *_, **__: [])
    assert_same(joined, getattr(ame_sql, method)(data, covariates="all", **options))
    assert len(joined.members()) > 500


def test_storage_under_replacement_is_linear_in_a_group_s_size(engine):
    data = pd.DataFrame(
        {"id": range(20_001), "a": [0] * 20_000 + [1], "b": [0, 0, 1, 1] * 5000 + [0]}
    )
    data = data.assign(treated=(data.id + 1) % 2, outcome=1.0)
    result = match(engine, data, weights={"a": 1, "b": 9}, replace=True)
    assert len(result.members()) == 20_000 + 10_001


def test_the_flame_paper_s_experiment(engine):
    """Wang et al., JMLR 22 (2021): 10 covariates matter, and 20 only predict treatment."""
    random = np.random.default_rng(0)
    a, b = random.normal(random.choice([-10, 10], 10), 1), random.normal(1.5, 0.15, 10)

    def draw():
        treated = np.repeat([0, 1], 10_000)
        x = random.integers(2, size=(20_000, 10))
        irrelevant = random.random((20_000, 20)) < np.where(treated, 0.9, 0.1)[:, None]
        effects = x @ b + sum(x[:, i] * x[:, j] for i, j in combinations(range(5), 2))
        frame = pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(irrelevant).add_prefix("z"))
        outcome = x @ a + treated * effects + random.normal(0, 0.1, 20_000)
        return frame.assign(id=frame.index, treated=treated, outcome=outcome), effects

    (data, effects), (holdout, _) = draw(), draw()
    result = match(engine, data, holdout=holdout)
    assert dropped(result)[-1] == sorted(f"z{j}" for j in range(20))
    assert result.run().stop_reason[0] == "epsilon"
    units = result.units()
    matched = (units.status == "matched").to_numpy()
    assert matched.sum() > 15_000
    assert np.abs(units.cate - effects)[matched].max() < 0.7  # five SDs of a pair's difference
    assert np.sqrt(np.mean((units.cate - effects)[matched] ** 2)) < 0.12
    assert effect(result).estimate == pytest.approx(
        effects[matched & units.treated].mean(), abs=0.01
    )


def test_the_summary_names_options_that_others_make_idle():
    result = ame_sql.flame(DATA, covariates=["plan"], weights={"plan": 1}, C=5, holdout=0.5)
    assert "so C, holdout had no effect" in str(result)
    assert "holdout" not in set(result.units().status)
    assert "C had no effect" in str(ame_sql.dame(DATA, covariates=["plan"], C=5))
    assert "order had no effect" in str(
        ame_sql.nearest(DATA, covariates=["plan"], replace=True, order="id")
    )


@pytest.mark.slow
def test_flame_does_not_query_each_round_of_a_small_wide_table(caplog):
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    rounds = len(dropped(ame_sql.flame(ame_sql.simulate(1000, covariates=150), covariates="all")))
    assert sum(record.args[0].startswith("ame/") for record in caplog.records) < rounds > 130
