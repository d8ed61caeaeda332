"""Ordinary tables whose confounders an additive model misses: the defaults get the effect right,
and give no number where the arms do not overlap."""

import json

import numpy as np
import pandas as pd
import pytest

import ame_sql
from benchmarks.ordinary import eligibility, pilot
from benchmarks.scenarios import weak_confounder
from tests.support import assert_same, effect, invoke, match, printed

EFFECT = 0.2
PUBLISHED = {"stratify": False, "adjust": False}


def flags(n, count):
    random = np.random.default_rng(0)
    return random, pd.DataFrame(random.integers(2, size=(n, count))).add_prefix("f")


def finish(random, data, log_odds, untreated):
    treated = (random.logistic(size=len(data)) < log_odds).astype(int)
    outcome = untreated + EFFECT * treated + random.normal(size=len(data))
    return data.assign(id=data.index, treated=treated, outcome=outcome)


def store(label="s{}".format):
    random, data = flags(8000, 6)
    which = random.integers(300, size=8000)
    quality, others = random.normal(size=300)[which], data.sum(axis=1)
    data["store"] = list(map(label, which))
    return finish(random, data, quality - 1.2, 0.4 * quality + 0.7 * others)


def numbered_store():
    return store(label=int)


def segment():
    """Aimed at ANDs of flags, whose members also buy more."""
    random, data = flags(8000, 14)
    aimed = data.eval(
        "(f0 == 1 & f1 == 0 & f3 == 0) | (f1 == 1 & f2 == 1) | (f0 + f2 == 0 & f3 == 1)"
    )
    return finish(random, data, 2 * aimed - 2, aimed + 0.4 * data.iloc[:, 4:].sum(axis=1))


def xor():
    random, data = flags(6000, 13)
    either = data.f0 ^ data.f1
    return finish(random, data, 2 * either - 2, either + 0.5 * data.iloc[:, 2:].sum(axis=1))


def cutoff():
    """Everyone over a threshold is treated, and no one else. There is no effect."""
    random, data = flags(2000, 2)
    data["prior"] = random.lognormal(4, 1, 2000).round(2)
    outcome = 3 * data.prior**0.7 * random.gamma(4, 0.25, 2000)
    return data.assign(id=data.index, treated=(data.prior > 100) * 1, outcome=outcome)


def errors_off(result):
    return abs(effect(result).estimate - EFFECT) / effect(result).std_error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "confounder"),
    [(store, "store"), (numbered_store, "store"), (segment, "f0 x f1.*"), (xor, "f0 x f1")],
)
def test_flame_finds_the_effect_that_the_published_rule_misses(engine, table, confounder):
    with match(engine, table()) as result:
        assert errors_off(result) < 3
        assert effect(result).matched_share > 0.7
        assert effect(result).std_error < 0.06
    options = {"db": engine.db, "covariates": "all"} | PUBLISHED
    with ame_sql.flame("data", **options) as result:
        assert errors_off(result) > 3
    with pytest.raises(ame_sql.GateError, match=f"'{confounder}' is .* above max_smd"):
        ame_sql.flame("data", max_smd=0.1, **options)


def test_chance_among_many_levels_fails_neither_the_verdict_nor_the_gate():
    random, data = flags(3000, 3)
    data["store"] = random.integers(300, size=3000).astype(str)
    data = finish(random, data, -1, data.f0)  # a randomised trial
    assert set(ame_sql.flame(data, covariates="all").balance().verdict) == {"adequate"}
    ame_sql.flame(data, covariates="all", max_smd=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("table", [store, numbered_store, segment, xor])
def test_nearest_finds_the_effect(table):
    result = ame_sql.nearest(table(), covariates="all")
    assert errors_off(result) < 3
    assert effect(result).matched_share > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flame", "dame", "exact", "nearest", "optimal"])
def test_a_cutoff_gives_no_confident_effect(engine, method):
    run, source = getattr(ame_sql, method), engine.put("data", cutoff())
    options = {"db": engine.db, "covariates": "all", "bins": 5 if method == "exact" else None}
    with run(source, **options) as result:
        effects, summary = result.effects(), " ".join(str(result).split())
    assert not (effects.p_value < 0.05).any()
    if effects.empty:
        assert "The arms do not overlap: 'prior'" in summary or "No units matched" in summary
        assert "ATT:" not in summary
    for gate in ({"max_smd": 0.1}, {"min_matched_share": 0.5}):
        with pytest.raises(ame_sql.GateError):
            run(source, **options | gate)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flame", "dame", "exact", "nearest", "optimal"])
def test_the_command_gives_no_confident_effect_of_a_cutoff(tmp_path, method):
    cutoff().to_csv(tmp_path / "cutoff.csv", index=False)
    command = [method, tmp_path / "cutoff.csv", "--covariates", "all"]
    command += ["--bins", "prior=5"] * (method == "exact")
    assert all((row["p_value"] or 1) >= 0.05 for row in printed(*command)["effects"])
    with pytest.raises(ame_sql.GateError):
        invoke(*command, "--min-matched-share", 0.5)


def test_an_estimate_stays_withheld_when_it_is_loaded(engine):
    ame_sql.nearest(cutoff(), db=engine.db, covariates="all", caliper=None, into="m").close()
    result = ame_sql.load("m", db=engine.db)
    assert len(result.groups()) > 400
    assert result.effects().empty
    assert result.units().cate.isna().all()
    assert "The arms do not overlap: 'prior'" in str(result)
    with pytest.raises(ame_sql.GateError, match="do not overlap"):
        ame_sql.nearest(cutoff(), covariates="all", caliper=None, min_matched_share=0.01)


def strata_of(result):
    return result.groups().covariates.map(json.loads).str.get("propensity_stratum")


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize(
    ("method", "options"), [("flame", {}), ("dame", {"replace": True, "max_iterations": 20})]
)
def test_every_group_lies_in_one_stratum_and_says_which(engine, method, options):
    data = xor()
    result = match(engine, data, method, **options)
    strata = strata_of(result).set_axis(result.groups().group_id)
    assert strata.notna().all()
    assert f"one of {strata.nunique()} strata of a propensity" in " ".join(str(result).split())
    members = result.members().merge(data, left_on="unit_id", right_on="id")
    members = members.assign(stratum=members.group_id.map(strata), either=members.f0 ^ members.f1)
    assert members.groupby("id").stratum.nunique().max() == 1
    # The score is a function of the covariates, and rises with the confounder.
    assert members.groupby(list(data.filter(regex="^f"))).stratum.nunique().max() == 1
    assert members.groupby("stratum").either.mean().round().is_monotonic_increasing
    assert (members.groupby("group_id").either.nunique() == 1).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stratify", "options", "has_strata"),
    [
        ("auto", {}, True),
        ("auto", {"pe_scale": 1}, False),
        (True, {"pe_scale": 1}, True),
        (False, {}, False),
    ],
)
def test_stratify_by_keyword_flag_and_job_file(duck, tmp_path, stratify, options, has_strata):
    data = xor()[["id", "treated", "outcome", "f0", "f1", "f2", "f3"]][:1500]
    with match(duck, data, stratify=stratify, into="keyword", **options) as result:
        assert ("strata of a propensity" in str(result)) == has_strata
    given = {"db": duck.db, "covariates": "all", "stratify": stratify} | options
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
    invoke("flame", "data", "--into", "flag", *flags)
    keys = given | {"method": "flame", "source": "data", "into": "job"}
    (tmp_path / "job.toml").write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in keys.items()))
    invoke("run", tmp_path / "job.toml")
    first, *others = (ame_sql.load(name, db=duck.db) for name in ("keyword", "flag", "job"))
    assert set(strata_of(first).notna()) == {has_strata}
    for other in others:
        assert_same(first, other)


def test_a_loaded_result_s_summary_gives_its_strata(engine):
    summary = str(match(engine, xor()[:2000], stratify=True, into="m"))
    assert "strata of a propensity" in summary
    assert str(ame_sql.load("m", db=engine.db)) == summary


@pytest.mark.parametrize("method", ["flame", "nearest"])
def test_engines_agree_with_strata_and_many_levels(duck, postgres, method):
    random, data = flags(4000, 6)
    data["store"] = random.integers(80, size=4000)
    pull = random.normal(size=80)[data.store] + (data.f0 ^ data.f1)
    data = finish(random, data.astype({"store": str}), pull - 1.5, pull + data.f2)
    first, second = match(duck, data, method), match(postgres, data[::-1], method)
    assert method == "nearest" or strata_of(first).nunique() > 3
    assert_same(first, second)


def test_the_score_of_a_rare_treatment_converges():
    data, _, _ = pilot(np.random.default_rng(1002))
    units = ame_sql.nearest(data, covariates="all").units()
    assert units.score.mean() == pytest.approx(data.treated.mean(), rel=0.15)
    assert (units.status[units.treated] == "matched").mean() > 0.95


def test_one_plain_category_is_left_to_the_correction():
    data, _, _ = weak_confounder(np.random.default_rng(0))
    row = effect(ame_sql.flame(data, covariates="all"))
    assert row.matched_share > 0.6
    assert abs(row.estimate - 2) < 3 * row.std_error


@pytest.mark.parametrize("method", [ame_sql.flame, ame_sql.nearest])
def test_the_sliver_on_the_edge_of_a_rule_gives_no_effect(method):
    data, _, _ = eligibility(np.random.default_rng(1000))
    result = method(data, covariates="all")
    assert result.effects().empty
    assert "do not overlap" in str(result)
