"""Speed, as ratios within one run: against a floor, and against other tools.

python -m benchmarks.speed [benchmark ...]
"""

import argparse
import compileall
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import warnings

import ame_sql
from benchmarks import (
    analysis,
    distance,
    features,
    local,
    policy,
    scale,
    shapes,
    shuffling,
    spark,
    tree_search,
)
from benchmarks.harness import best, report


def dame_flame():
    """The same frames go to both tools; dame-flame matches and then computes its ATE."""
    from dame_flame import matching
    from dame_flame.utils import post_processing

    data = ame_sql.simulate(100_000).drop(columns="id")
    holdout = ame_sql.simulate(10_000, seed=1).drop(columns="id")
    for label, method, ours, theirs in (
        ("FLAME", "flame", {}, {}),
        ("DAME, 30 rounds", "dame", {"max_iterations": 30}, {"early_stop_iterations": 30}),
    ):

        def peer(method=method, theirs=theirs):
            model = getattr(matching, method.upper())(repeats=False, verbose=0, **theirs)
            model.fit(holdout.copy())
            model.predict(data.copy())
            post_processing.ATE(model)

        def own(method=method, ours=ours):
            getattr(ame_sql, method)(
                data, holdout=holdout, covariates="all", progress=False, **ours
            ).close()

        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            slow = best(peer)
        fast = best(own)
        report(f"{label}, 100,000 x 10", fast, "dame-flame", slow, f"{slow / fast:.0f}x faster")


def start_up():
    """The command, beside importing the libraries that any such tool needs: medians, in turns."""

    def timed(*arguments):
        command = [sys.executable, *arguments]
        return best(lambda: subprocess.run(command, check=True, capture_output=True), runs=1)

    compileall.compile_dir(ame_sql.__path__[0], quiet=1)  # as pip does when it installs a wheel
    with tempfile.TemporaryDirectory() as folder:
        ame_sql.simulate(1000).to_csv(path := f"{folder}/small.csv", index=False)
        for work, arguments, imports in (
            ("`ame-sql --help`", ["--help"], "duckdb"),
            (
                "`ame-sql flame`, 1,000-row CSV",
                ["flame", path, "--covariates", "all"],
                "duckdb, pandas",
            ),
        ):
            turns = [
                (timed("-m", "ame_sql", *arguments), timed("-c", f"import {imports}"))
                for _ in range(11)
            ]
            ours, bare = map(statistics.median, zip(*turns, strict=True))
            report(work, ours, f"import {imports}", bare, f"{ours / bare:.1f}x")


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        scale.floors,
        scale.growth,
        scale.census,
        start_up,
        dame_flame,
        scale.memory,
        local.local,
        scale.beyond_memory,
        spark.spark,
        distance.matchit,
        distance.optimal_pairs,
        distance.optimal_overlap,
        distance.greedy_memory,
        analysis.analyses,
        shuffling.shuffles,
        tree_search.tree_growth,
        tree_search.tree_pystreed,
        policy.policy_floors,
        policy.aipw_doubleml,
        shapes.shapes,
        features.features,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "benchmarks", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all"
    )
    chosen = [BENCHMARKS[name] for name in parser.parse_args().benchmarks or BENCHMARKS]
    print("| Work | ame_sql | Beside | Result |\n|---|---|---|---|")
    for benchmark in chosen:
        benchmark()


if __name__ == "__main__":
    main()
