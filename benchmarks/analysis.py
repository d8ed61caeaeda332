"""What the analyses of 1M pairs cost, beside the match that made them."""

import time

import ame_sql
from benchmarks.harness import best, duck, names, postgres, report

ANALYSES = {
    "balance with eCDFs": lambda m: m.balance(ecdf=True),
    "balance, a column of the source": lambda m: m.balance(["other"], ecdf=True),
    "balance_tests": lambda m: m.balance_tests(),
    "randomization test": lambda m: m.test(),
    "wilcoxon": lambda m: m.test("wilcoxon"),
    "sensitivity": lambda m: m.sensitivity(),
}


def analyses(pairs=1_000_000, engines=(duck, postgres)):
    """Five continuous covariates and five categories; about 40% of the rows are treated."""
    for engine in engines:
        with engine() as bench:
            plain = bench.workload(round(pairs * 2.55), 10)["source"]
            jittered = [f"{x} + sin(id * {j + 1.5}) AS {x}" for j, x in enumerate(names(5))]
            columns = ", ".join([*jittered, *names(10)[5:], "cos(id) AS other"])
            bench.sql(f"CREATE TABLE mixed AS SELECT id, treated, outcome, {columns} FROM {plain}")
            bench.settle()
            options = {"covariates": names(10), "categorical": names(10)[5:], "caliper": None}
            options |= {"db": bench.db, "progress": False}
            ame_sql.nearest("SELECT * FROM mixed WHERE id <= 2000", **options).close()  # warms up
            started = time.perf_counter()
            with ame_sql.nearest("mixed", **options) as match:
                matching = time.perf_counter() - started
                for name, analysis in ANALYSES.items():
                    ours = best(lambda analysis=analysis: analysis(match), runs=2)
                    work = f"{name}, {match.run().n_groups[0]:,} pairs, {bench.name}"
                    report(work, ours, "the match", matching, f"{ours / matching:.2f} of it")
