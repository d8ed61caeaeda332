"""One declaration gives an option its signature and its check, and a wrong name a true answer."""

import inspect

import pytest

import ame_sql
from ame_sql.settings import Dame, Exact, Flame, Nearest, Optimal
from ame_sql.settings.inference import EffectTest
from ame_sql.settings.options import as_method
from ame_sql.settings.registry import REGISTRY
from ame_sql.settings.robustness import AXES, Grid
from tests.support import invoke

FOR_STORING = {"into", "keep", "min_matched_share", "max_smd"}


def test_compare_takes_the_options_of_every_method_that_it_runs():
    kinds = (Flame, Dame, Exact, Nearest, Optimal)
    expected = {f.name: f for kind in kinds for f in inspect.signature(kind).parameters.values()}
    found = inspect.signature(Grid).parameters
    assert found.keys() == expected.keys() - FOR_STORING | {"method"}
    for name in found.keys() - {"method", *AXES}:
        assert found[name] == expected[name]
    Grid(source="t", covariates="a", method=[kind.method for kind in kinds])


def test_a_signature_offers_only_what_is_accepted():
    assert not FOR_STORING & inspect.signature(ame_sql.shuffle).parameters.keys()


def test_a_method_has_the_signature_and_checks_of_its_declaration():
    class Holder:
        def _test(self, asked: EffectTest) -> tuple:
            """Test it."""
            return self, asked.kind, asked.alternative, asked.draws

        test = as_method(EffectTest, _test)

    holder = Holder()
    assert holder.test("WILCOXON", "less", draws=99) == (holder, "wilcoxon", "less", 99)
    assert list(inspect.signature(holder.test).parameters)[:3] == ["kind", "alternative", "method"]
    assert holder.test.__doc__.startswith("Test it.\n\nkind: The test.")
    with pytest.raises(ame_sql.InputError, match="test takes only kind, alternative by position"):
        holder.test("wilcoxon", "less", "exact")
    with pytest.raises(ame_sql.InputError, match="kind must be one of 'randomization', 'paired_t'"):
        holder.test("t")


def by_api(name, folder):
    ame_sql.flame("t", covariates="a", **{name: 1})


def by_flag(name, folder):
    invoke("flame", "t", "--covariates", "a", f"--{name}", 1)


def by_job(name, folder):
    (folder / "job.toml").write_text(f'method = "flame"\n"{name}" = 1')
    invoke("run", folder / "job.toml")


@pytest.mark.parametrize("ask", [by_api, by_flag, by_job])
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("antiexact", "No option makes matched units differ on a column.$"),
        ("s.weights", "Its counterpart here is ('sample_weight'|--sample-weight).$"),
        ("freq_weights", "Its counterpart here is ('frequency'|--frequency).$"),
        ("random_state", "Its counterpart here is ('seed'|--seed).$"),
        ("m_order", "Choose from"),  # FLAME has no order
        ("inexact", "Choose from"),
        ("min_iterations", "Choose from"),
        ("exatc", "Did you mean ('exact'|--exact)"),
        ("covariate", "Did you mean ('covariates'|--covariates)"),
    ],
)
def test_only_a_misspelling_is_answered_with_a_similar_name(ask, name, answer, tmp_path):
    with pytest.raises(ame_sql.InputError, match=answer):
        ask(name, tmp_path)


@pytest.mark.parametrize("kind", [m.options for m in REGISTRY.values()], ids=list(REGISTRY))
def test_every_default_is_a_value_that_its_option_accepts(kind):
    for option in kind.declared():
        if not option.required:
            option.check(option.default)
        if option.default is None:
            assert option.parse("none") is None
