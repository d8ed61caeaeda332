"""Policy learning: a simulation study beside its targets, and a large table in floors.

python -m benchmarks.policy [draws]

DoubleML needs an older scikit-learn than ours. Install it elsewhere, and set DOUBLEML_PYTHON to
that Python.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from scipy.stats import norm

import ame_sql
from benchmarks.harness import best, duck, names, report

FEATURES = names(10)
# By rule: its options, and the targets for its accuracy and summed regret.
RULES = {
    "classification tree": ({"method": "cart"}, 0.913, 47.2),
    "Lasso": ({"method": "lasso"}, 0.965, 12.0),
    "depth-1 tree": ({"depth": 1}, 0.976, 5.3),
    "depth-2 tree": ({"depth": 2}, 0.942, 24.1),
}
DOUBLEML = """
import sys, time, doubleml, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
data = pd.read_csv(sys.argv[1])
started = time.perf_counter()
learners = HistGradientBoostingRegressor(), HistGradientBoostingClassifier()
model = doubleml.DoubleMLIRM(doubleml.DoubleMLData(data, "outcome", "treated"), *learners).fit()
print(time.perf_counter() - started, model.coef[0], model.se[0])
"""


def draw(random, rows=1000):
    """The effect is 2 sin(x1), so the best rule treats x1 > 0."""
    x = random.uniform(-np.pi, np.pi, (rows, len(FEATURES)))
    signal = np.sin(x[:, 0])
    treated = random.random(rows) < norm.cdf(signal)
    potential = np.where(treated, signal, np.cos(x[:, 0] + np.pi / 2)) + random.normal(size=rows)
    outcome = potential + random.normal(size=rows)
    return pd.DataFrame(x, columns=FEATURES).assign(
        treated=treated,
        outcome=outcome,
        effect=2 * signal,
        e=norm.cdf(signal),
        mu0=-signal,
        mu1=signal,
    )


def true_effects():
    signal = np.sin(np.linspace(-np.pi, np.pi, 100_001))
    return {"ATE": 0.0, "ATT": np.average(2 * signal, weights=norm.cdf(signal))}


def study(draws=100, known=False):
    """Each rule is learned on 1,000 units with two folds, and judged on 1,000 new ones.

    With `known`, the true propensity and outcomes replace the fitted ones: the best that any
    learners could do on these draws.
    """
    options = {"covariates": FEATURES, "folds": 2, "progress": False}
    if known:
        options |= {"propensity": "e", "predictions": ["mu0", "mu1"]}
    judged, estimates = {name: [] for name in RULES}, []
    for seed in range(draws):
        random = np.random.default_rng(seed)
        data, new = draw(random), draw(random)
        with ame_sql.aipw(data, seed=seed, **options) as scores:
            estimates.append(scores.effects())
            for name, (rule, *_) in RULES.items():
                judged[name].append(scores.policy(progress=False, **rule).regret(new, "effect"))

    print("| Rule | Accuracy | Target | Summed regret | Target |\n|---|---|---|---|---|")
    for name, (_, accuracy, regret) in RULES.items():
        found = pd.concat(judged[name])
        mean, error = found.mean(), found.sem()
        print(
            f"| {name} | {mean.accuracy:.1%} ± {error.accuracy:.1%} | {accuracy:.1%} "
            f"| {mean.regret:.1f} ± {error.regret:.1f} | {regret} |"
        )
    print("\n| Estimand | Bias | SD | Mean std. error | Coverage |\n|---|---|---|---|---|")
    for estimand, truth in true_effects().items():
        found = pd.concat(estimates).set_index("estimand").loc[estimand]
        covered = (found.ci_low <= truth) & (truth <= found.ci_high)
        print(
            f"| {estimand} | {found.estimate.mean() - truth:+.3f} | {found.estimate.std():.3f} "
            f"| {found.std_error.mean():.3f} | {covered.mean():.0%} |"
        )


def policy_floors(rows=10_000_000):
    """Depth 2 on 20 three-level features, with its cross-fitted value."""
    with duck() as bench:
        workload = bench.workload(rows, 20)
        bench.sql(
            "CREATE TABLE rewards AS SELECT *, outcome AS gamma0, "
            "outcome + (x3 - 1) * (x17 - 1) + 4 * (treated - 0.4) AS gamma1 "
            f"FROM {workload['source']}"
        )
        options = {"features": names(20), "rewards": ["gamma0", "gamma1"], "progress": False}
        floor = bench.floor("rewards", names(20))
        ours = best(lambda: ame_sql.policy_tree("rewards", db=bench.db, **options))
        work = f"Policy tree, depth 2, {rows / 1e6:g}M x 20, {bench.name}"
        report(work, ours, "a floor", floor, f"{ours / floor:.1f} floors")


def aipw_doubleml(rows=1_000_000):
    """The ATE, which is 0, from five folds. DoubleML has no default learners, so it gets
    scikit-learn's boosted trees."""
    if not (python := os.environ.get("DOUBLEML_PYTHON")):
        print("DoubleML was not run: DOUBLEML_PYTHON is not set.", file=sys.stderr)
        return
    data = draw(np.random.default_rng(0), rows)[[*FEATURES, "treated", "outcome"]]
    with tempfile.TemporaryDirectory() as folder:
        data.astype({"treated": int}).to_csv(path := f"{folder}/draw.csv", index=False)
        slow, *theirs = map(float, subprocess.check_output([python, "-c", DOUBLEML, path]).split())
    found = []

    def own():
        with ame_sql.aipw(data, covariates=FEATURES, progress=False) as scores:
            found[:] = scores.effects().iloc[0][["estimate", "std_error"]]

    fast = best(own, patience=15)
    estimates = "ATE {:.3f} ± {:.3f} against {:.3f} ± {:.3f}".format(*found, *theirs)
    report(
        f"aipw, {rows:,} x 10", fast, "DoubleML", slow, f"{slow / fast:.1f}x faster; {estimates}"
    )


if __name__ == "__main__":
    for known, title in ((False, "Fitted models"), (True, "True models")):
        print(f"\n{title}\n")
        study(*map(int, sys.argv[1:]), known=known)
