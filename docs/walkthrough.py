"""Prints walkthrough.md, from the statements that a tiny FLAME run really sends."""

import logging
import re
import textwrap
from logging.handlers import BufferingHandler

import duckdb
import pandas as pd

import ame_sql

CUSTOMERS = pd.DataFrame(
    [
        (1, "north", "basic", 1, 12),
        (2, "north", "basic", 0, 10),
        (3, "north", "plus", 1, 15),
        (4, "south", "plus", 1, 24),
        (5, "south", "plus", 0, 21),
        (6, "south", "basic", 0, 20),
        (7, "north", "free", 0, 11),
        (8, "west", "free", 1, 30),
    ],
    columns=["id", "region", "plan", "treated", "outcome"],
)
OPTIONS = {"covariates": "all", "weights": {"region": 9, "plan": 1}, "adjust": False}

INTRODUCTION = """# The SQL of a FLAME run

`make docs` writes this page from a real run on DuckDB. Each heading names a template in `sql/`.
Scratch tables' names are shortened, and the hash of the id is left out. To see every statement of
your own run, add `--show-sql`.

{customers}

The call is `flame("customers", {options})`.
The weights take the place of a holdout, and say that `plan` is dropped first."""

# In the order that they run.
STEPS = [
    (
        "data/encode",
        "The source is read into one row for each unit. Each covariate's code takes a few bits of "
        "the key `k0`: here `region` has the lowest two, and `plan` the next two.",
    ),
    ("ame/patterns", "Units with the same key collapse to one pattern, with a count for each arm."),
    ("ame/match", "Round 1 is on every covariate, so it matches the patterns that have both arms."),
    ("ame/refresh", "The matched patterns leave the pool."),
    (
        "ame/match",
        "Round 2 drops `plan`. The mask 3 keeps the bits of `region`, and two semi-joins find the "
        "masked keys that both arms have. Dropping `region` too would pass `epsilon`, so the "
        "search stops.",
    ),
    (
        "design/memberships",
        "The patterns are joined back to the units. A group is a round and a masked key. Every "
        "method hands over such memberships, and shares the statements from here on.",
    ),
    ("design/groups", "The groups are numbered, and their sizes give each arm's weight."),
    (
        "design/members",
        "Each unit gets its group and its weight. With the groups, this is the design. "
        "`estimation/groups` then takes each group's means and variances, and `estimation/totals` "
        "sums them for each arm.",
    ),
]

GLOSSARY = """## Glossary

| Word | Meaning |
|---|---|
| arm | The treated, or the controls. |
| code | A covariate's level or bin as a number from 1. Code 0 is NULL. |
| key: `k0`, `k1`, ... | A unit's codes, packed into 63-bit words. |
| mask | The bits of a key that belong to a covariate set. |
| `r0`, `r1`, ... | The raw value of the binned or numeric covariate with that index. |
| `ordinal` | An index: a covariate's among the covariates, or a unit's in the order of ids. |
| `y` | The outcome. |
| `draw` | A seeded hash of the unit's id. It picks holdouts and samples. |
| pattern | A distinct key, with its count in each arm. |
| pool | The patterns that a round may match. |
| iteration | A round: one covariate set. |
| membership | A unit in a group. With replacement a unit has several. |
| `is_main` | This is the group that first matched the unit, and gives its CATE. |
| `g0`, `g1`, ... | What a group's members share, before groups are numbered. |
| `comparison_weight` | How many units of the other arm a member stands in for. |
| subgroup | A segment that gets its own estimate. It is 0 for the whole match. |
| series | One number for each unit that is averaged by group: an outcome, or its residual. |
| stratum | An interval of the propensity score, matched like a covariate. |"""


def table(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def shortened(statement: str) -> str:
    statement = re.sub(r'"_ame_[0-9a-f]+_\d+_(\w+)"', r"\1", statement)
    statement = re.sub(r"coalesce\(xor.* AS draw", "... AS draw", statement)
    return "\n".join(line.rstrip() for line in statement.splitlines() if line.strip())


def main() -> None:
    connection, log = duckdb.connect(), BufferingHandler(capacity=10_000)
    connection.from_df(CUSTOMERS).create("customers")
    logging.getLogger("ame_sql.sql").addHandler(log)
    logging.getLogger("ame_sql.sql").setLevel(logging.DEBUG)
    result = ame_sql.flame("customers", db=connection, progress=False, **OPTIONS)
    statements = (record.args for record in log.buffer)

    options = ", ".join(f"{name}={value!r}" for name, value in OPTIONS.items()).replace("'", '"')
    parts = [INTRODUCTION.format(customers=table(CUSTOMERS), options=options)]
    for number, (step, text) in enumerate(STEPS, 1):
        statement = next(sql for name, _, sql in statements if name == step)
        parts += [f"## {number}. `{step}`", textwrap.fill(text, 100)]
        parts += [f"```sql\n{shortened(statement)}\n```"]
    groups = result.groups()[["group_id", "iteration", "covariates", "cate"]]
    print(*parts, "## The groups", table(groups), GLOSSARY, sep="\n\n")


if __name__ == "__main__":
    main()
