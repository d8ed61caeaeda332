"""Calls for mypy, which `make lint` checks. An ignore that silences no error is itself an error."""

from pathlib import Path

import ame_sql


def right_calls(m: ame_sql.Result) -> None:
    ame_sql.flame(
        "t", covariates="all", holdout=0.2, weights={"a": 1}, bins={"a": 3, "b": [1, 2.5]}
    )
    ame_sql.nearest(Path("t.csv"), covariates={"a", "b"}, caliper=None, estimand="ATC")
    ame_sql.compare("t", covariates=["a"], method=["flame", "nearest"], caliper=[0.1, None], C=1)
    ame_sql.policy_tree("t", features="a", rewards=("r0", "r1"), cost=[0, 1.5], bins=10)
    ame_sql.simulate(100, seed=1)
    m.balance("a", ecdf=True)
    m.test("wilcoxon", "less")
    m.regress("linear", ["a"])
    m.sensitivity(1.5)
    m.sensitivity([1, 2])
    m.survival("days", "died", times=30)
    m.policy("cart", depth=2)


def wrong_calls(m: ame_sql.Result) -> None:
    ame_sql.flame("t")  # type: ignore[call-arg]
    ame_sql.flame("t", covariates=3)  # type: ignore[arg-type]
    ame_sql.flame("t", covariates="a", estimand="nonsense")  # type: ignore[arg-type]
    ame_sql.flame("t", covariates="a", epsilom=1)  # type: ignore[call-arg]
    ame_sql.exact("t", covariates="a", caliper=1)  # type: ignore[call-arg]
    ame_sql.shuffle("t", covariates="a", into=None)  # type: ignore[call-arg]
    ame_sql.compare("t", covariates="a", method=["flme"])  # type: ignore[list-item]
    ame_sql.load("p").efects()  # type: ignore[attr-defined]
    m.balance(ecfd=True)  # type: ignore[call-arg]
    m.test("t")  # type: ignore[arg-type]
    m.policy("forest")  # type: ignore[arg-type]
