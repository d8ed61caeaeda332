"""Speed, as ratios within one run: against a floor, and against other tools.

python -m benchmarks.speed [benchmark ...]
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import warnings

import ame_sql
from benchmarks import analysis, distance, policy, shapes, shuffling, tree_search
from benchmarks.harness import best, duck, in_floors, peak_memory, postgres, report


def floors():
    for engine in (duck, postgres):
        with engine() as bench:
            options = bench.workload(1_000_000, 20)
            in_floors(bench, "FLAME, 1M x 20", "flame", options)
            if engine is duck:
                rounds = options | {"max_iterations": 1000}
                in_floors(bench, "DAME, 1,000 rounds, 1M x 20", "dame", rounds)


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


def memory():
    """Python's peak memory while Postgres matches, with the default holdout."""
    with postgres() as bench:
        for rows in (1_000_000, 10_000_000):
            source = bench.workload(rows, 20)["source"]
            peak_memory(f"FLAME, {rows // 10**6}M x 20, Postgres", "flame", source, bench.db)


def start_up():
    """The command, beside importing the libraries that any such tool needs."""

    def timed(*arguments):
        command = [sys.executable, *arguments]
        return best(lambda: subprocess.run(command, check=True, capture_output=True), runs=5)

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
            ours, bare = timed("-m", "ame_sql", *arguments), timed("-c", f"import {imports}")
            report(work, ours, f"import {imports}", bare, f"{ours / bare:.1f}x")


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        floors,
        start_up,
        dame_flame,
        memory,
        distance.matchit,
        distance.optimal_pairs,
        distance.greedy_memory,
        analysis.analyses,
        shuffling.shuffles,
        tree_search.tree_growth,
        tree_search.tree_pystreed,
        policy.policy_floors,
        shapes.shapes,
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
