"""What the speed benchmarks share: an engine with simulated tables, floors, and a report."""

import subprocess
import sys
import time
from contextlib import contextmanager

import duckdb
import psycopg

import ame_sql
from tests import server


class Bench:
    """One engine. `db` is what ame_sql is given, and `connection` runs plain SQL."""

    FLOOR = "CREATE TEMP TABLE f"

    def __init__(self, name, db, connection):
        self.name, self.db, self.connection = name, db, connection
        self._made = set()

    def sql(self, statement):
        return self.connection.execute(statement)

    def workload(self, rows, covariates, levels=3):
        """A simulated table, and a separate holdout of 10%, at most 100,000 rows."""
        name = f"plain_{rows}_{covariates}_{levels}"
        if name not in self._made:
            shape = {"covariates": covariates, "levels": levels, "db": self.db}
            ame_sql.simulate(rows, into=name, **shape)
            ame_sql.simulate(min(rows // 10, 100_000), into=f"{name}_holdout", seed=1, **shape)
            self.settle()
            self._made.add(name)
        return {"source": name, "holdout": f"{name}_holdout", "covariates": names(covariates)}

    def settle(self):
        if self.name == "Postgres":
            self.sql("VACUUM ANALYZE")
            self.sql("CHECKPOINT")

    def floor(self, source, covariates, **_):
        """The time of exact matching written by hand: one GROUP BY on every covariate."""
        listed = ", ".join(covariates)
        source = f"'{source}'" if "/" in source else source
        times = []
        for _ in range(3):
            started = time.perf_counter()
            self.sql(
                f"{self.FLOOR} AS SELECT {listed}, count(*) AS n, sum(treated) AS n_treated "
                f"FROM {source} GROUP BY {listed}"
            )
            times.append(time.perf_counter() - started)
            self.sql("DROP TABLE f")
            if len(times) > 1 and times[-1] > 5:
                break
        return min(times)

    def time(self, method, **options):
        """The whole call, effects and balance included."""
        return best(lambda: getattr(ame_sql, method)(db=self.db, progress=False, **options).close())


def names(covariates):
    return [f"x{j + 1}" for j in range(covariates)]


def best(action, runs=3, patience=5):
    """The best of a few runs; one run of anything slow."""
    times = []
    while len(times) < runs and sum(times) < patience:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


@contextmanager
def duck():
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        yield Bench("DuckDB", connection, connection)


@contextmanager
def postgres():
    """A server with stock settings."""
    with server.server() as url, psycopg.connect(url, autocommit=True) as connection:
        yield Bench("Postgres", url, connection)


def peak_memory(work, method, source, **options):
    """Report a fresh Python's peak memory during a call. getrusage would count its parent's."""
    script = (
        f"import ame_sql; ame_sql.{method}({source!r}, covariates='all', **{options!r}).close();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    started = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", script])) / 1024
    print(f"| {work} | {time.perf_counter() - started:.3g} s | | {peak:.0f} MB |", flush=True)


def report(work, ours, against, theirs, ratio):
    print(f"| {work} | {ours:.3g} s | {against}: {theirs:.3g} s | {ratio} |", flush=True)


def in_floors(bench, label, method, options):
    floor, ours = bench.floor(**options), bench.time(method, **options)
    report(f"{label}, {bench.name}", ours, "a floor", floor, f"{ours / floor:.1f} floors")
    return ours
