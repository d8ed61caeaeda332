"""Every function and command, on each engine and at three sizes, so that an outlier shows.

python -m benchmarks.features [--rows N ...] [--engines duck postgres] [--ways api cli] [--only X]
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import chdir, closing, contextmanager
from functools import partial

import duckdb
import psycopg

import ame_sql
from benchmarks.harness import best, names
from tests import server

CATEGORIES, NUMBERS = names(10), ["u1", "u2", "u3", "x4", "x5"]
PEOPLE = """
CREATE TABLE people AS
SELECT *, x1 + sin(id * 1.5) AS u1, x2 + sin(id * 2.5) AS u2, x3 + sin(id * 3.5) AS u3,
    id - id % 4 AS team, 1 + id * 7919 % 1000 AS days, id % 3 > 0 AS churned,
    outcome AS stay, outcome + (x3 - 1) * (x7 - 1) + sin(id) AS switch, x3 - 1 AS effect
FROM plain
"""
ON_CATEGORIES, ON_NUMBERS = {"covariates": CATEGORIES}, {"covariates": NUMBERS}

# A function, its source or the prefix of a stored result, and its keywords.
RUNS = [
    ("flame", "people", ON_CATEGORIES | {"into": "ame"}),
    ("dame", "people", ON_CATEGORIES),
    ("exact", "people", ON_CATEGORIES),
    ("nearest", "people", ON_NUMBERS | {"into": "pairs", "keep": ["days", "churned"]}),
    ("nearest", "people", ON_NUMBERS | {"distance": "mahalanobis", "replace": True}),
    ("optimal", "people", ON_NUMBERS),
    ("from_groups", "people", ON_NUMBERS | {"group": "team"}),
    ("shuffle", "people", ON_NUMBERS | {"runs": 5}),
    ("compare", "people", ON_NUMBERS | {"caliper": [0.1, 0.2]}),
    ("aipw", "people", ON_NUMBERS | {"into": "scores"}),
    (
        "policy_tree",
        "people",
        {"features": CATEGORIES, "rewards": ["stay", "switch"], "into": "rule"},
    ),
]
READS = [
    ("effects", "ame", {"by": "x1"}),
    ("group_of", "ame", {"id": 7}),
    ("cate", "ame", {"id": 7}),
    ("best_groups", "ame", {}),
    ("matched_data", "ame", {"into": "chosen"}),
    ("sql", "ame", {}),
    ("dbt_sources", "ame", {}),
    ("export", "ame", {"dir": "tables"}),
    ("policy", "ame", {"features": CATEGORIES}),
    ("report", "ame", {"path": "ame.html"}),
    ("propensity", "pairs", {}),
    ("balance", "pairs", {"ecdf": True}),
    ("balance_tests", "pairs", {}),
    ("sample_sizes", "pairs", {}),
    ("unmatched", "pairs", {}),
    ("test", "pairs", {}),
    ("sensitivity", "pairs", {}),
    ("regress", "pairs", {}),
    ("survival", "pairs", {"time": "days", "event": "churned"}),
    ("plot", "pairs", {"kind": "overlap", "out": "overlap.png"}),
    ("report", "pairs", {"path": "pairs.html"}),
    ("policy", "scores", {"features": NUMBERS}),
    ("value", "rule", {}),
    ("predict", "rule", {"source": "people", "out": "actions.parquet"}),
    ("regret", "rule", {"source": "people", "truth": "effect"}),
    ("confusion", "rule", {"source": "people", "truth": "effect"}),
]
# Where a command spells a function or a keyword otherwise; None is an argument.
SPELLED = {"export": "show", "dir": "out", "path": "out", "id": None, "kind": None, "source": None}


def call(db, name, subject, keywords):
    if subject == "people":
        made = getattr(ame_sql, name)(subject, db=db, progress=False, **keywords)
    else:
        made = getattr(ame_sql.load(subject, db=db), name)(**keywords)
    str(made)  # a summary may ask for what was put off


def command(db, name, subject, keywords):
    arguments = [SPELLED.get(name, name), subject, "--db", db]
    for keyword, value in keywords.items():
        flag = SPELLED.get(keyword, keyword)
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        arguments += [f"--{flag}"] * bool(flag) + [text] * (value is not True)
    subprocess.run([sys.executable, "-m", "ame_sql", *arguments], check=True, capture_output=True)


@contextmanager
def duck():
    yield "warehouse.duckdb", lambda: duckdb.connect("warehouse.duckdb")


@contextmanager
def postgres():
    with server.server() as url:
        yield url, lambda: psycopg.connect(url, autocommit=True)


def column(engine, rows, ways, only):
    """For each way, the time of each feature on one table."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), engine() as (db, connect):
        ame_sql.simulate(rows, db=db, into="plain")
        with closing(connect()) as connection:
            connection.execute(PEOPLE)
            connection.execute("VACUUM ANALYZE")
        times = {way: {} for way in ways}
        for name, subject, keywords in RUNS + READS:
            label = " ".join([name, keywords.get("distance") or subject]).removesuffix(" people")
            if only in label or "into" in keywords:
                for way in ways:
                    act = partial(WAYS[way], db, name, subject, keywords)
                    times[way][label] = best(act, runs=2, patience=0.7)
        return times


WAYS, ENGINES = {"api": call, "cli": command}, {"duck": duck, "postgres": postgres}


def features(rows=(1000, 100_000, 1_000_000), engines=ENGINES, ways=WAYS, only=""):
    columns = {
        f"{engine} {size:,} {way}": times
        for engine in engines
        for size in rows
        for way, times in column(ENGINES[engine], size, ways, only).items()
    }
    print(f"\n| Seconds | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(f'{times[label]:.2f}' for times in columns.values())} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--engines", nargs="+", choices=ENGINES)
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--only")
    features(**vars(parser.parse_args()))
