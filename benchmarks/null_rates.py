"""How often each test rejects at 0.05 when treatment does nothing.

    python -m benchmarks.null_rates [--draws 1000] [design ...]

A design is matched once. Each draw then writes new outcomes into its stored `units`: a level
that the group shares, plus skewed noise. In `mixed`, that level rises with the share treated.
"""

import argparse
import math
import zlib

import duckdb
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import ame_sql

DESIGNS = {  # each group's treated and controls
    "12 pairs": [(1, 1)] * 12,
    "100 pairs": [(1, 1)] * 100,
    "mixed": [(1, 1), (1, 3), (3, 1), (2, 5)] * 25,
}
TESTS = {  # by outcome, then name: the p-value, and whether the test needs pairs
    "y": {
        "randomization": (lambda m, seed: m.test(seed=seed, draws=199).p_value, False),
        "randomization, exact": (lambda m, _: m.test(method="exact").p_value, True),
        "randomization, normal": (lambda m, _: m.test(method="normal").p_value, False),
        "paired_t": (lambda m, _: m.test("paired_t").p_value, True),
        "wilcoxon": (lambda m, _: m.test("wilcoxon").p_value, True),
        "sensitivity at 1": (lambda m, _: m.sensitivity(1, alternative="greater").p_value, False),
        "linear": (lambda m, _: m.regress("linear").p_value[0], False),
        "gee": (lambda m, _: m.regress("gee").p_value[0], False),
    },
    "event": {
        "mcnemar": (lambda m, _: m.test("mcnemar").p_value, True),
        "binary sensitivity at 1": (
            lambda m, _: m.sensitivity(1, alternative="greater").p_value,
            False,
        ),
        "conditional_logit": (lambda m, _: m.regress("conditional_logit").p_value[0], False),
        "binary gee": (lambda m, _: m.regress("gee").p_value[0], False),
    },
}
SMALL = ["randomization, exact", "paired_t", "wilcoxon", "sensitivity at 1", "linear", "mcnemar"]


def _draw(groups, random):
    sizes = np.sum(groups, axis=1)
    group = np.repeat(np.arange(len(groups)), sizes)
    treated = np.concatenate([[1] * t + [0] * c for t, c in groups])
    share = np.array(groups)[:, 0] / sizes
    level, n = (random.normal(size=len(groups)) + 2 * share - 1)[group], len(group)
    ends, censored = random.exponential(np.exp(-level)), random.exponential(2, n)
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "matched_set": group,
            "treated": treated,
            "y": level + random.gamma(2, size=n),
            "event": (level + random.logistic(size=n) > 0).astype(int),
            "days": np.minimum(ends, censored),
            "died": (ends < censored).astype(int),
            "x": random.normal(size=n),
            "kind": random.choice(["a", "b", "c"], n),
        }
    )


def _applicable(design):
    is_paired, is_small = design.endswith("pairs"), len(DESIGNS[design]) < 20
    return [
        name
        for tests in TESTS.values()
        for name, (_, needs_pairs) in tests.items()
        if (name in SMALL if is_small else "exact" not in name) and (is_paired or not needs_pairs)
    ]


def _further(match):
    """The p-values of the survival and balance tests."""
    survival, balance = match.survival("days", "died"), match.balance_tests(["x", "kind"])
    after = balance[balance["sample"] == "after"]
    return (
        dict(zip("cox, " + survival.models.model, survival.models.p_value, strict=True))
        | dict(zip("log-rank, " + survival.log_rank.test, survival.log_rank.p_value, strict=True))
        | dict(zip("balance, " + after.test, after.p_value, strict=True))
    )


def rejection_rates(design, draws, names=None):
    """By test. Without `names`, every test that the design supports."""
    groups, random = DESIGNS[design], np.random.default_rng(zlib.crc32(design.encode()))
    chosen, kept, rows = names or _applicable(design), ["days", "died", "x", "kind"], []
    with duckdb.connect(config={"threads": 1}) as db, threadpool_limits(1):
        data = _draw(groups, random).assign(z=lambda frame: frame.x)
        roles = {"group": "matched_set", "covariates": ["z"], "keep": kept, "adjust": False}
        wanted = {y: tests for y, tests in TESTS.items() if tests.keys() & set(chosen)}
        matches = {y: ame_sql.from_groups(data, db=db, outcome=y, into=y, **roles) for y in wanted}
        for seed in range(draws):
            db.register("drawn", _draw(groups, random))
            row = {}
            for y, tests in wanted.items():
                changes = ", ".join([f"outcome = drawn.{y}", *(f"{c} = drawn.{c}" for c in kept)])
                db.execute(f"UPDATE {y}_units SET {changes} FROM drawn WHERE id = unit_id")
                row |= {n: test(matches[y], seed) for n, (test, _) in tests.items() if n in chosen}
            rows.append(row | (_further(matches["y"]) if not names and len(groups) >= 20 else {}))
    return (pd.DataFrame(rows) <= 0.05).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    rates = pd.DataFrame({d: rejection_rates(d, arguments.draws) for d in arguments.designs})
    print(f"| Test | {' | '.join(rates)} |\n{'|---' * (1 + rates.shape[1])}|")
    for name, row in rates.iterrows():
        print(f"| {name} | {' | '.join('' if math.isnan(r) else f'{r:.1%}' for r in row)} |")
    most = 0.05 + 3 * math.sqrt(0.05 * 0.95 / arguments.draws)
    if failed := list(rates.index[(rates > most).any(axis=1)]):
        raise SystemExit(f"Above {most:.1%}: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
