"""FLAME on a Postgres table, in place and with compute="local": python -m benchmarks.local ROWS"""

import argparse

from benchmarks.harness import peak_memory, postgres, report


def local(rows=1_000_000, in_place=True):
    with postgres() as bench:
        options, work = bench.workload(rows, 20), f"FLAME, {rows:,} x 20, Postgres, local"
        for label, stored in (("", {}), (", stored", {"into": "result"})):
            if in_place:
                theirs = bench.time("flame", **options, **stored)
                bench.settle()
                ours = bench.time("flame", **options, **stored, compute="local")
                report(work + label, ours, "in place", theirs, f"{theirs / ours:.1f}x faster")
            where = {"db": bench.db, "compute": "local", **stored}
            peak_memory(f"{work}{label}, a new process", "flame", options["source"], **where)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--memory-only", action="store_true", help="skip the runs in place")
    given = parser.parse_args()
    local(given.rows, not given.memory_only)
