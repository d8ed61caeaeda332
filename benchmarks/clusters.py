"""How often a treatment that is given by store, and does nothing, comes out significant.

    python -m benchmarks.clusters [--draws 500] [--method flame] [stores ...]

Each draw is a new table, matched with the defaults, so the cluster has to be found.
"""

import argparse

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import ame_sql


def stores(count, seed):
    """Stores of unequal size. A store's area and its customers' ages confound, and a fifth of the
    noise is shared within a store."""
    random = np.random.default_rng(seed)
    area, mean_age, shared = random.normal(size=(3, count))
    wish = 0.5 * area + 0.5 * mean_age + random.logistic(size=count)
    size = max(4, 1_200 // count)
    store = np.repeat(np.arange(count), random.integers(size // 2, size * 3 // 2 + 1, count))
    kind, (age, noise) = random.integers(3, size=len(store)), random.normal(size=(2, len(store)))
    age += 0.3 * mean_age[store]
    return pd.DataFrame(
        {
            "id": np.arange(len(store)),
            "store": store,
            "kind": kind,
            "age": age,
            "area": area[store],
            "treated": (wish > np.quantile(wish, 0.6))[store],
            "outcome": 10 + kind + age + 0.5 * (area + shared)[store] + noise,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", type=int, default=[30, 60, 500])
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--method", default="flame")
    asked = parser.parse_args()
    for count in asked.stores:
        rows = []
        for seed in range(asked.draws):
            with getattr(ame_sql, asked.method)(
                stores(count, seed), covariates=["kind", "age", "area"], threads=1
            ) as result:
                rows.append(result.effects().head(1))
        found = pd.concat(rows).dropna(subset="p_value")
        print(
            f"{count} stores: {(found.p_value < 0.05).mean():.1%} false alarms in {len(found)} of "
            f"{asked.draws} draws; mean {found.estimate.mean():.3f}, "
            f"SD {found.estimate.std():.3f}, mean standard error {found.std_error.mean():.3f}",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
