"""Agreement with R's glm, MatchIt and exact optima."""

import json

import numpy as np
import pytest

from tests.support import DATA, effect, match, pairs_of, read, study

PROPENSITY, GREEDY, OPTIMAL = (
    json.loads((DATA / f"{name}.json").read_text()) for name in ("propensity", "greedy", "optimal")
)


def cases(reference):
    return [(data, case) for data in reference for case in reference[data]]


@pytest.mark.parametrize("name", PROPENSITY)
def test_the_propensity_model_is_glm_s(engine, name):
    (data, roles), expected = study(name), PROPENSITY[name]
    result = match(engine, data, "nearest", propensity_model="linear", **roles)
    fitted = result.propensity()
    terms = [term.replace("=", "").replace("(i", "(I") for term in fitted.term]
    assert dict(zip(terms, fitted.coefficient, strict=True)) == pytest.approx(
        expected["coef"], rel=1e-7
    )
    assert dict(zip(terms, fitted.std_error, strict=True)) == pytest.approx(
        expected["se"], rel=1e-5
    )
    assert list(result.units().score) == pytest.approx(
        list(read(f"{name}_scores.csv").score), rel=1e-7
    )
    details = result.to_dict()["details"]
    assert details["log_likelihood"] == pytest.approx(expected["loglik"], rel=1e-10)
    assert details["caliper_width"] == pytest.approx(0.2 * expected["sd_logit"], rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case"), cases(GREEDY))
def test_greedy_matching_is_matchit_s(engine, name, case):
    (data, roles), expected = study(name), GREEDY[name][case]
    given = expected["settings"]
    result = match(
        engine,
        data,
        "nearest",
        propensity_model="linear",
        distance=given["distance"].split("_")[0],
        order=given["m.order"].replace("data", "id"),
        ratio=given["ratio"],
        replace=given["replace"],
        ties="one" if given["replace"] else "all",
        caliper=given.get("caliper"),
        trim="discard" in given,
        exact=given.get("exact", ()),
        **roles,
    )
    pairs, units = pairs_of(result), result.units()
    trimmed = units[units.status == "trimmed"].treated
    assert [trimmed.sum(), (~trimmed).sum()] == [
        expected[f"n_{arm}_discarded"] for arm in ("treated", "control")
    ]
    assert result.to_dict()["details"]["caliper_width"] == pytest.approx(expected["caliper_width"])
    if expected["n_pairs_tie_invariant"]:
        assert (len(pairs), pairs.unit_id_t.nunique()) == (
            expected["n_pairs"],
            expected["n_treated_matched"],
        )
    if expected["total_distance_tie_invariant"]:
        assert pairs.distance.sum() == pytest.approx(expected["total_distance"], rel=1e-7)
    if name == "synth":
        theirs = read("synth_greedy_pairs.csv").query("case == @case")
        assert set(zip(pairs.unit_id_t, pairs.unit_id_c, strict=True)) == set(
            zip(theirs.treated_id, theirs.control_id, strict=True)
        )
        np.testing.assert_allclose(units.weight, read("synth_greedy_weights.csv")[case])
        assert effect(result).unadjusted == pytest.approx(expected["att"])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case"), cases(OPTIMAL))
def test_optimal_matching_reaches_the_least_total(engine, name, case):
    (data, roles), expected = study(name), OPTIMAL[name][case]
    options = {"full": True} if expected["method"] == "full" else {"ratio": expected["ratio"]}
    options["propensity_model"] = "linear"
    result = match(
        engine, data, "optimal", distance=expected["distance"], caliper=None, **options, **roles
    )
    assert result.members().distance.sum() == pytest.approx(
        expected["exact_total_distance"], rel=1e-7
    )
