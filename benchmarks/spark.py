"""FLAME on Spark, with two executors in processes of their own: floors, shuffles and memory."""

import logging
import resource
import time
from pathlib import Path

import ame_sql
from benchmarks.harness import Bench, report
from tests import cluster

SETTINGS = {"spark.driver.memory": "1g", "spark.executor.memory": "4g"}


class SparkBench(Bench):
    FLOOR = "CREATE TABLE f USING parquet"  # Spark has no temporary tables

    def sql(self, statement):
        return self.connection.sql(statement)

    def shuffled(self):
        """Bytes written to shuffles so far."""
        executors = self.connection.sparkContext._jsc.sc().statusStore().executorList(False)
        return sum(executors.apply(at).totalShuffleWrite() for at in range(executors.size()))

    def driver_heap(self):
        """Bytes that the driver's Java still holds after a collection."""
        java = self.connection._jvm.java.lang
        java.System.gc()
        return java.Runtime.getRuntime().totalMemory() - java.Runtime.getRuntime().freeMemory()

    def driver_peak(self):
        pid = self.connection._jvm.java.lang.ProcessHandle.current().pid()
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


class Statements(logging.Handler):
    def __init__(self):
        super().__init__()
        self.steps = []

    def emit(self, record):
        self.steps.append(record.args[0])


def spark(sizes=(1_000_000, 10_000_000)):
    logger = logging.getLogger("ame_sql.sql")
    with cluster.spark("local-cluster[2,1,4096]", SETTINGS) as (session, _):
        bench = SparkBench("Spark", session, session)
        for rows in sizes:
            options, work = bench.workload(rows, 20), f"FLAME, {rows // 10**6}M x 20, Spark"
            floor, before = bench.floor(**options), bench.shuffled()
            logger.setLevel(logging.DEBUG)
            logger.addHandler(statements := Statements())
            started = time.perf_counter()
            with ame_sql.flame(db=session, progress=False, **options):
                ours, heap = time.perf_counter() - started, bench.driver_heap()
            logger.removeHandler(statements)
            logger.setLevel(logging.NOTSET)
            report(work, ours, "a floor", floor, f"{ours / floor:.1f} floors")
            queries = sum(not step.startswith("db/d") for step in statements.steps)
            python = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(
                f"| {work} | {queries} queries | {(bench.shuffled() - before) / rows:.0f} bytes "
                f"shuffled a row | driver: Java holds {heap / 2**20:.0f} MB and peaked at "
                f"{bench.driver_peak() / 2**20:.0f} MB, Python at {python:.0f} MB |",
                flush=True,
            )
