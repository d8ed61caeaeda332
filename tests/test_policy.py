"""Rules: what they earn, that their SQL is the rule, and how they are stored."""

import json
import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql.policy import learn, optimal
from tests.support import DATA, printed, read

REWARDS = {"features": "all", "rewards": ["r0", "r1"]}
GIVEN = {"propensity": "e", "predictions": ["zero", "zero"]}


def messy(rows, seed, actions=2):
    """Few-valued features of several types, each with NULLs."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            'a"b': random.choice([-0.1, 0.1, 0.7, np.nan], rows).astype("float32"),
            "Group": random.choice(["it's", "50%\\", "{{ z }}", None], rows),
            "fold": pd.array(random.choice([1, 2, 30, None], rows), dtype="Int64"),
            "x0": pd.array(random.choice([True, False, None], rows), dtype="boolean"),
            "day": pd.to_datetime(random.choice(["2023-05-01", "2024-01-31", None], rows)),
        }
    )
    rewards = {f"r{action}": random.normal(size=rows) for action in range(actions)}
    return data.assign(id=range(rows), **rewards)


def exhaustive(data, rewards, depth):
    """The greatest reward of any tree, by trying every one."""
    tests = []
    for name, column in data.drop(columns=["id", *rewards]).items():
        null = column.isna().to_numpy()
        tests.append(null)
        for value in column.dropna().unique():
            passes = column == value if name in ("Group", "x0") else column <= value
            passes = passes.fillna(False).to_numpy(bool)
            tests += [passes] if name in ("Group", "x0") else [passes, passes | null]
    table = data[rewards].to_numpy()

    def best(rows, depth):
        splits = (best(rows & t, depth - 1) + best(rows & ~t, depth - 1) for t in tests if depth)
        return max([table[rows].sum(axis=0).max(), *splits])

    return best(np.ones(len(data), dtype=bool), depth)


def in_sql(engine, policy, table):
    return [action for (action,) in engine.sql(f"SELECT {policy.sql()} FROM {table} ORDER BY id")]


def trial(data, effect):
    """A randomised trial with this effect, and the columns that `GIVEN` names."""
    random = np.random.default_rng(0)
    treated = random.random(len(data)) < 0.5
    outcome = (treated - 0.5) * effect + random.normal(size=len(data)) / 10
    return data.assign(treated=treated, outcome=outcome, effect=effect, e=0.5, zero=0.0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["policy_continuous", "policy_discrete"])
def test_every_reward_equals_the_reference(engine, name):
    data = read(f"{name}.csv")
    rewards = [column for column in data if column.startswith("gamma")]
    options = {"db": engine.db, "features": "all", "rewards": rewards, "folds": 2}
    engine.put("data", data)
    for case in json.loads((DATA / "policy.json").read_text())[name]["cases"]:
        policy = ame_sql.policy_tree(
            "data", depth=case["depth"], min_leaf=case["min_node_size"], **options
        )
        assert policy.reward == pytest.approx(case["total_reward"], rel=1e-10)
    earned = data[rewards].to_numpy()[data.index, policy.predict(data)]
    assert earned.sum() == pytest.approx(policy.reward)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_nulls_and_text_are_searched_exactly_and_routed_alike(engine, seed, monkeypatch):
    data, rewards = messy(60, seed, actions=3), ["r0", "r1", "r2"]
    options = {"db": engine.db, "features": "all", "rewards": rewards}
    policy = ame_sql.policy_tree(engine.put("data", data), **options)
    assert policy.reward == pytest.approx(exhaustive(data, rewards, 2))
    assert data[rewards].to_numpy()[data.index, in_sql(engine, policy, "data")].sum() == (
        pytest.approx(policy.reward)
    )
    unseen = messy(200, 9).replace({"Group": {"it's": "new"}, "fold": {2: 7}})
    expected = in_sql(engine, policy, engine.put("unseen", unseen))
    assert list(policy.predict(unseen)) == list(policy.predict("unseen")) == expected

    monkeypatch.setattr(optimal, "PAIRS_FROM", 0)
    from_pairs = ame_sql.policy_tree(engine.put("reversed", data[::-1]), **options)
    assert from_pairs.sql() == policy.sql()
    pd.testing.assert_frame_equal(from_pairs.value(), policy.value(), rtol=1e-9)


def test_nan_goes_where_null_does(engine):
    data = pd.DataFrame({"id": range(30), "x": [1, 2, None] * 10, "r0": 0, "r1": [1, -1, 1] * 10})
    policy = ame_sql.policy_tree(data, depth=1, **REWARDS)
    assert policy.text() == "if x <= 1 or NULL: r1\nelse: r0"
    rows = "(SELECT 1 AS id, CAST('NaN' AS double precision) AS x) AS t"
    assert in_sql(engine, policy, rows) == [1]
    assert list(policy.predict(pd.DataFrame({"x": [None]}, index=["k"])).items()) == [("k", 1)]
    with pytest.raises(ame_sql.InputError, match="'x' holds text"):
        policy.predict(pd.DataFrame({"x": ["1"]}))


def test_the_value_is_held_out_and_not_the_training_reward():
    random = np.random.default_rng(0)
    data = trial(pd.DataFrame(random.normal(size=(400, 3)), columns=[*"abc"]), 0.0)
    scores = ame_sql.aipw(data, covariates=[*"abc"], **GIVEN)
    policy, rows = scores.policy(), scores.scores()
    earned = pd.Series(0.0, rows.index)
    for fold, own in rows.groupby("fold"):
        others = rows[rows.fold != fold]
        rule = ame_sql.policy_tree(others, features=[*"abc"], rewards=["gamma0", "gamma1"])
        earned[own.index] = own.gamma1.where(rule.predict(own) == 1, own.gamma0)
    value = policy.value().set_index("policy")
    assert list(value.index) == ["rule", "treat none", "treat all"]
    assert list(value.estimate) == pytest.approx(
        [s.mean() for s in (earned, rows.gamma0, rows.gamma1)]
    )
    assert value.std_error["rule"] == pytest.approx(earned.sem())
    assert value.gain_std_error["treat all"] == pytest.approx((earned - rows.gamma1).sem())
    assert value.ci_low["rule"] < 0 < value.ci_high["rule"] < policy.reward / len(data)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["tree", "cart", "lasso"])
def test_each_method_finds_the_rule_and_its_sql_is_its_prediction(engine, method):
    data = messy(400, 0)
    data = trial(data, np.where(data.Group == "it's", 3, 1) - 2 * data["fold"].isna().to_numpy())
    options = {"db": engine.db, "covariates": list(data.columns[:5]), "folds": 2, **GIVEN}
    with ame_sql.aipw(engine.put("data", data), **options) as scores:
        policy, costly = scores.policy(method), scores.policy(method, cost=0.5, minimize=True)
    assert list(policy.predict(data)) == in_sql(engine, policy, "data") == list(data.effect > 0)
    assert list(costly.predict("data")) == list(data.effect < -0.5)
    assert costly.regret(data, "effect").accuracy[0] == 1


def test_cost_and_minimize_are_in_the_reward():
    data = messy(50, 1)
    policy = ame_sql.policy_tree(data, cost=0.3, minimize=True, **REWARDS)
    losses = data.assign(r0=-data.r0, r1=-data.r1 - 0.3)
    assert policy.reward == pytest.approx(-exhaustive(losses, ["r0", "r1"], 2))


def test_a_large_shift_of_the_rewards_changes_nothing():
    data = messy(200, 2).round({"r0": 0, "r1": 0})
    shifted = data.assign(r0=data.r0 + 1e12, r1=data.r1 + 1e12)
    assert (
        ame_sql.policy_tree(shifted, **REWARDS).sql() == ame_sql.policy_tree(data, **REWARDS).sql()
    )


def test_regret_and_confusion_count_the_mistakes(engine):
    data = pd.DataFrame({"id": range(20), "x": range(20), "r0": 0, "r1": np.arange(20) - 9.5})
    policy = ame_sql.policy_tree(data, depth=1, **REWARDS)
    table = engine.put("truth", data.assign(effect=data.x - 7))
    assert policy.regret(table, "effect", engine.db).iloc[0].tolist() == [20, 0.9, 3, 0.15]
    assert policy.confusion(table, ["r0", "effect"], engine.db).to_numpy().tolist() == [
        [8, 0],
        [2, 10],
    ]


def test_binning_is_said_whether_asked_for_or_needed(engine, monkeypatch):
    x = np.random.default_rng(0).normal(size=(30_000, 1))[:, 0]
    data = pd.DataFrame({"id": range(len(x)), "x": x, "r0": 0, "r1": x - 0.4})
    options = {"db": engine.db, "depth": 1, "folds": 2, **REWARDS}
    asked = ame_sql.policy_tree(engine.put("data", data), bins={"x": [0, 0.5]}, **options)
    assert asked.text() == "if x < 0.5: r0\nelse: r1"
    assert "Binned 'x': " in str(asked)
    monkeypatch.setattr(optimal, "MOST_NUMBERS", 50_000)
    needed = ame_sql.policy_tree("data", **options)
    assert "Binned 'x', since" in str(needed)
    assert needed.reward == pytest.approx(data.r1.clip(lower=0).sum(), rel=0.01)


def test_a_search_of_hours_is_refused_with_its_remedies():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 12))).add_prefix("r")
    with pytest.raises(ame_sql.InputError, match=r"about [\d,.]+ hours.*bins=\d+, or depth=2"):
        ame_sql.policy_tree(data, depth=3, **REWARDS)


def test_a_match_gives_a_policy_valued_by_group(engine):
    data = pd.DataFrame({"id": range(600), "a": np.arange(600) % 3, "b": np.arange(600) % 20})
    data = trial(data, np.where(data.a == 2, 1.0, -1.0))
    options = {"db": engine.db, "covariates": ["a", "b"], "keep": "a", "into": "m"}
    match = ame_sql.exact(engine.put("data", data), **options)
    policy = ame_sql.load("m", engine.db).policy(depth=1)
    assert policy.text() == "if a <= 1: control\nelse: treat"
    units = match.units().dropna(subset="cate")
    groups = units.groupby("group_id").cate.agg(["sum", "size"])
    error = (groups["sum"] - units.cate.mean() * groups["size"]).sem() / groups["size"].mean()
    everyone = policy.value().iloc[2]
    assert [everyone.estimate, everyone.std_error] == pytest.approx([units.cate.mean(), error])
    engine.sql("DROP TABLE data")
    assert match.policy(features="a").reward == pytest.approx(policy.reward)


def test_scores_and_rules_are_stored_loaded_and_dropped(engine):
    data = trial(messy(100, 0), np.arange(100) % 2 - 0.5)
    options = {"db": engine.db, "covariates": list(data.columns[:5]), **GIVEN}
    scores = ame_sql.aipw(engine.put("data", data), into="s", **options)
    loaded = ame_sql.load("s", engine.db)
    assert (str(loaded), loaded.to_dict()["sizes"]) == (str(scores), scores.to_dict()["sizes"])
    pd.testing.assert_frame_equal(loaded.effects(), scores.effects())
    policy = loaded.policy(into="p")
    again = ame_sql.load("p", engine.db)
    assert (str(again), again.sql(), again.reward) == (str(policy), policy.sql(), policy.reward)
    pd.testing.assert_frame_equal(again.value(), policy.value())
    with pytest.raises(ame_sql.InputError, match="holds scores, not a policy"):
        loaded.policy(into="s")
    with pytest.raises(ame_sql.InputError, match="holds a policy, not a match"):
        ame_sql.exact("data", db=engine.db, covariates="Group", into="p")
    with pytest.raises(ame_sql.InputError, match="no group_of on a policy"):
        again.group_of(1)
    engine.sql("UPDATE p_run SET format_version = 99")
    with pytest.raises(ame_sql.InputError, match="format version 99"):
        ame_sql.load("p", engine.db)
    for prefix in "sp":
        ame_sql.drop(prefix, engine.db)
    assert engine.tables() == {"data"}


@pytest.mark.slow
def test_commands_and_job_files(engine, tmp_path):
    data = trial(pd.DataFrame({"id": range(80), "x": np.arange(80) % 4}), np.arange(80) % 4 - 1.5)
    db, job = ["--db", engine.db], tmp_path / "job.toml"
    flags = ["--covariates", "x", "--propensity", "e", "--predictions", "zero,zero", "--into", "s"]
    assert len(printed("aipw", engine.put("data", data), *flags, *db, "--dry-run")["creates"]) == 3
    assert len(printed("aipw", "data", *flags, *db, "--out", tmp_path / "out")["files"]) == 3
    with pytest.raises(ame_sql.InputError, match="which into would replace"):
        printed("aipw", "s_scores", *flags, *db, "--dry-run")
    assert len(printed("effects", "s", "--by", "x", *db)["effects"]) == 20
    with pytest.raises(ame_sql.InputError, match="--outcomes does not apply"):
        printed("effects", "s", "--outcomes", "x", *db)
    job.write_text(f'method = "tree"\nsource = "s"\ndb = "{engine.db}"\ndepth = 1\ninto = "p"')
    assert printed("run", job, "--dry-run")["creates"]
    rule = printed("run", job)["sql"]
    assert (
        printed("policy", "s", "--method", "cart", *db)["sql"]
        == printed("sql", "p", *db)["sql"]
        == rule
    )
    assert (
        printed("policy_tree", "data", "--features", "x", "--rewards", "zero,effect", *db)["sql"]
        == rule
    )
    assert printed("value", "p", *db)["value"][0]["estimate"] == pytest.approx(
        printed("show", "p", *db)["value"][0]["estimate"]
    )
    assert printed("predict", "p", "data", *db)["actions"][2] == {"unit_id": 2, "action": 1}
    assert printed("regret", "p", "data", "--truth", "effect", *db)["regret"][0]["accuracy"] == 1
    cells = printed("confusion", "p", "data", "--truth", "effect", *db)["confusion"]
    assert [cell["n_units"] for cell in cells] == [40, 0, 0, 40]


def test_ids_and_features_of_any_type_give_one_rule_on_both_engines(duck, postgres):
    rows = """
        SELECT 'u' || n AS "Key", CAST(n % 7 * 0.1 AS decimal(4, 1)) AS price,
            CAST('2024-01-01 10:00+02' AS timestamptz) + n % 5 * INTERVAL '1 day' AS seen,
            n % 11 AS code, CAST(NULL AS text) AS blank, 0 AS r0,
            CASE WHEN n % 11 = 4 OR (n % 7 < 3 AND n % 5 > 1) THEN 2 ELSE -1 END AS r1
        FROM generate_series(1, 400) AS numbers (n)
    """
    options = {"id": "key", "categorical": "code", "depth": 3, **REWARDS}
    first, second = (ame_sql.policy_tree(rows, db=e.db, **options) for e in (duck, postgres))
    assert first.sql() == second.sql()
    assert all(test in first.text() for test in ("code = 4", "price <= 0.2", "2024-01-02 08:00"))
    pd.testing.assert_frame_equal(first.value(), second.value(), rtol=1e-9)
    pd.testing.assert_series_equal(first.predict(rows), second.predict(rows), check_dtype=False)
    assert second.regret(rows, "r1").accuracy[0] == 1


def test_a_drawn_tree_shows_names_as_text(tmp_path):
    days = [date(2024, 1, 1), date(2024, 6, 1)] * 10
    data = pd.DataFrame({"$<b>^$": days, "r0": 0, "r1": [1, -1] * 10})
    figure = ame_sql.policy_tree(data, **REWARDS).plot(tmp_path / "tree.svg")
    texts = {text.get_text() for text in figure.axes[0].texts}
    assert texts == {"$<b>^$ <= 2024-01-01", "yes", "no", "r0", "r1"}
    assert "<b>" not in (tmp_path / "tree.svg").read_text()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"r1": np.nan}, {}, "'r1' is NULL, NaN or infinite in 20"),
        ({"r1": "a"}, {}, "must hold numbers"),
        ({"id": 1}, {}, "must be unique"),
        ({}, {"rewards": "r0"}, "at least two"),
        ({}, {"features": "r0"}, "is the reward"),
        ({}, {"min_leaf": 21}, "more than the 20 units"),
        ({}, {"cost": [1, 2, 3]}, "each of the 2 actions"),
        ({}, {"depth": 4}, "from 1 to 3"),
        ({}, {"bins": {"Group": 2}}, "cannot be binned"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.policy_tree(messy(20, 0).assign(**change), **REWARDS | options)


def test_a_value_asked_for_later_is_the_one_that_the_database_gives(engine, monkeypatch):
    table = engine.put("d", messy(300, 4, actions=3).assign(none=pd.array([None] * 300, "string")))
    given = {"features": "all", "rewards": ["r0", "r1", "r2"], "db": engine.db, "cost": 0.1}
    later = ame_sql.policy_tree(table, **given)
    monkeypatch.setattr(learn, "_FEW_NUMBERS", 0)
    described_in_sql = ame_sql.policy_tree(table, **given)
    monkeypatch.setattr(learn, "_MOST_HELD", 0)
    at_once = ame_sql.policy_tree(table, **given)
    engine.sql(f"DROP TABLE {table}")
    for policy in (later, pickle.loads(pickle.dumps(described_in_sql))):
        assert policy.sql() == at_once.sql()
        pd.testing.assert_frame_equal(policy.value(), at_once.value(), rtol=1e-10)


def test_the_folds_are_searched_once_and_only_for_the_value(monkeypatch):
    searches, search = [], optimal.best_tree
    monkeypatch.setattr(optimal, "best_tree", lambda *a: searches.append(a) or search(*a))
    policy = ame_sql.policy_tree(messy(60, 0), threads=1, **REWARDS)
    assert all([policy.reward, policy.sql(), policy.text()])
    assert len(searches) == 1
    assert all([len(policy.value()), str(policy)])
    assert [threads for *_, threads in searches] == [1] * 6


def test_a_category_of_numbers_is_split_by_level_unless_it_is_binned():
    zone = np.tile([1, 2, 3], 20)
    data = pd.DataFrame({"zone": pd.Categorical(zone), "r0": 0.0, "r1": np.where(zone == 2, 1, -1)})
    assert ame_sql.policy_tree(data, depth=1, **REWARDS).reward == 20
    assert ame_sql.policy_tree(data, depth=1, bins={"zone": [2]}, **REWARDS).reward == 0
    treated = np.arange(60) % 2
    data = data.assign(treated=treated, outcome=data.r1 * treated, e=0.5, zero=0.0)
    with ame_sql.aipw(data, covariates="zone", **GIVEN) as scores:
        assert "zone = 2" in scores.policy(depth=1).text()
    for keep in ([], ["zone"]):
        with ame_sql.exact(data, covariates=["zone"], keep=keep) as match:
            assert "zone = 2" in match.policy(depth=1).text()
