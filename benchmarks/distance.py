"""Greedy and optimal matching beside the R packages MatchIt and optmatch.

R is needed only here: conda-forge's r-matchit and r-optmatch, with Rscript on the PATH.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ame_sql
from benchmarks.harness import best, names, peak_memory, postgres, report

COVARIATES = names(10)
MATCHIT = """
suppressMessages({{library(MatchIt); library(optmatch)}})
options(optmatch_max_problem_size = Inf)
d <- read.csv("{path}", colClasses = "numeric")
cat(system.time(matchit(treated ~ {terms}, data = d, {arguments}))[["elapsed"]])
"""
LOGIT = 'distance = "glm", link = "linear.logit"'
LINEAR = {"propensity_model": "linear"}  # MatchIt's glm
CASES = [
    (
        "Greedy, linear logit with caliper",
        1_000_000,
        "nearest",
        LINEAR | {"caliper": 0.2, "order": "largest"},
        f'{LOGIT}, caliper = 0.2, m.order = "largest"',
    ),
    (
        "The same, without the correction",
        1_000_000,
        "nearest",
        LINEAR | {"caliper": 0.2, "order": "largest", "adjust": False},
        f'{LOGIT}, caliper = 0.2, m.order = "largest"',
    ),
    (
        "Greedy, Mahalanobis",
        50_000,
        "nearest",
        {"distance": "mahalanobis", "caliper": None, "order": "id"},
        'distance = "mahalanobis", m.order = "data"',
    ),
    (
        "Optimal, linear logit",
        20_000,
        "optimal",
        LINEAR | {"caliper": None},
        f'{LOGIT}, method = "optimal"',
    ),
]


def people(rows):
    """Ten normal covariates, and about 20% treated."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 10))
    treated = random.random(rows) < 1 / (1 + np.exp(1.55 - x[:, :5] @ [0.5, 0.4, 0.3, 0.2, 0.1]))
    outcome = x.sum(axis=1) + treated + random.normal(size=rows)
    return pd.DataFrame(x, columns=COVARIATES).assign(treated=treated.astype(int), outcome=outcome)


def ours(method, data, **options):
    run, options = getattr(ame_sql, method), {"covariates": COVARIATES} | options
    return best(lambda: run(data, progress=False, **options).close(), patience=20)


def matchit(cases=CASES):
    if not shutil.which("Rscript"):
        print("MatchIt was not run: Rscript is not on the PATH.", file=sys.stderr)
        return
    for label, rows, method, options, arguments in cases:
        data = people(rows)
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder, "people.csv"), index=False)
            script = MATCHIT.format(path=path, terms=" + ".join(COVARIATES), arguments=arguments)
            slow = float(subprocess.check_output(["Rscript", "-"], input=script.encode()))
        fast = ours(method, data, **options)
        report(f"{label}, {rows:,} x 10", fast, "MatchIt", slow, f"{slow / fast:.1f}x faster")


def optimal_pairs():
    data = people(1_000_000)
    greedy, optimal = ours("nearest", data), ours("optimal", data)
    report(
        "Optimal, logit with caliper, 1M x 10",
        optimal,
        "greedy",
        greedy,
        f"{optimal / greedy:.1f}x",
    )


def optimal_overlap(rows=20_000):
    """Mahalanobis without a caliper, as a fifth of the units are moved away from the rest."""
    random, treated = np.random.default_rng(0), np.arange(rows) % 5 == 0
    for columns in (1, 2):
        options = {"covariates": names(columns), "distance": "mahalanobis", "caliper": None}
        times = {}
        for gap in (0.3, 1, 2):
            x = random.normal(size=(rows, columns)) + treated[:, None] * gap / columns**0.5
            data = pd.DataFrame(x, columns=names(columns))
            data = data.assign(treated=treated, outcome=x.sum(axis=1) + random.normal(size=rows))
            times[gap] = ours("optimal", data, **options)
        for gap in (1, 2):
            work = f"Optimal, Mahalanobis, {rows:,} x {columns}, arms {gap} SD apart"
            report(work, times[gap], "0.3 SD", times[0.3], f"{times[gap] / times[0.3]:.1f}x")


def greedy_memory():
    """Python's peak memory while the rows are in Postgres."""
    with postgres() as bench:
        noise = ", ".join(f"random() + random() AS {name}" for name in COVARIATES)
        bench.sql(
            "CREATE TABLE people AS SELECT *, random() < x1 / 5 AS treated, x1 + x2 AS outcome "
            f"FROM (SELECT id, {noise} FROM generate_series(1, 10000000) AS id) AS drawn"
        )
        peak_memory("Greedy, 10M x 10, Postgres", "nearest", "people", db=bench.db)
