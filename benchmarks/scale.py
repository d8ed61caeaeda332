"""FLAME and DAME on large tables, in floors."""

import subprocess
import sys
import tempfile

import ame_sql
from benchmarks.harness import duck, in_floors, names, peak_memory, postgres

CENSUS_LEVELS = (2, 2, 3, 5, 2, 4, 7, 2, 3, 10, 2, 17)


def floors():
    for engine in (duck, postgres):
        with engine() as bench:
            options = bench.workload(1_000_000, 20)
            in_floors(bench, "FLAME, 1M x 20", "flame", options)
            if engine is postgres:
                in_floors(bench, "FLAME, 1M x 20, stored", "flame", options | {"into": "stored"})
            else:
                wide = bench.workload(1_200_000, 59)
                in_floors(bench, "FLAME, 1.2M x 59, independent", "flame", wide)
                rounds = options | {"max_iterations": 1000}
                in_floors(bench, "DAME, 1,000 rounds, 1M x 20", "dame", rounds)


def growth(engines=(duck, postgres)):
    for engine in engines:
        with engine() as bench:
            small, large = (
                in_floors(bench, f"FLAME, {size}M x 20", "flame", bench.workload(size * 10**6, 20))
                for size in (1, 10)
            )
            print(f"| Ten times the rows, {bench.name} | | | {large / small:.1f}x the time |")


def census():
    """As many rows and covariates as the FLAME paper's census run. Each covariate is skewed, has
    2 to 17 levels, and mostly follows one of six traits; eight of them drive the outcome."""
    levels = [CENSUS_LEVELS[j % len(CENSUS_LEVELS)] for j in range(59)]
    covariates = ", ".join(
        f"CAST(floor({n} * power((0.7 * x{60 + j % 6} + 0.3 * x{j + 1}) / 100, {1 + j % 3})) "
        f"AS integer) AS x{j + 1}"
        for j, n in enumerate(levels)
    )
    signal = " + ".join(f"{10 * 0.7**j} * x{j + 1} / {levels[j] - 1}" for j in range(8))
    with duck() as bench:
        ame_sql.simulate(1_200_000, covariates=67, levels=100, db=bench.db, into="digits")
        bench.sql(
            f"CREATE TABLE census AS SELECT *, CAST(x66 < 20 + 20 * x1 + 10 * x2 AS integer) AS "
            f"treated, {signal} + 5 * treated + x67 / 29 AS outcome "
            f"FROM (SELECT id, {covariates}, x66, x67 FROM digits)"
        )
        options = {"source": "census", "covariates": names(59)}
        in_floors(bench, "FLAME, 1.2M x 59, correlated", "flame", options)


def memory():
    """Python's peak memory while Postgres matches, with the default holdout."""
    with postgres() as bench:
        for rows in (1_000_000, 10_000_000):
            source = bench.workload(rows, 20)["source"]
            peak_memory(f"FLAME, {rows // 10**6}M x 20, Postgres", "flame", source, db=bench.db)


def beyond_memory():
    """The whole process's peak memory, while DuckDB spills."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/large.parquet"
        simulate = ["simulate", "--rows", str(10**8), "--covariates", "20", "--out", path]
        subprocess.run(
            [sys.executable, "-m", "ame_sql", *simulate], check=True, capture_output=True
        )
        peak_memory("FLAME, 100M x 20, Parquet, a limit of 2GB", "flame", path, memory_limit="2GB")
