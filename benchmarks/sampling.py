"""Does FLAME match as well when it counts BF on a sample as when it counts everyone?

python -m benchmarks.sampling [ROWS]
"""

import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit

import ame_sql
from ame_sql.methods.ame import pool

LEVELS = (2, 2, 3, 5, 2, 4, 7, 2, 3, 10, 2, 17)


def table(rows, *, skew=1.0, correlation=0.0, treated=0.4, large=0):
    """24 covariates of 2 to 17 levels, of which six drive the outcome."""
    random = np.random.default_rng(0)
    traits, own = random.random((rows, 4)), random.random((rows, 24))
    levels = np.array(LEVELS * 2)
    levels[-1] = large or levels[-1]
    x = ((correlation * np.tile(traits, 6) + (1 - correlation) * own) ** skew * levels).astype(int)
    data = pd.DataFrame(x).add_prefix("x")
    data["treated"] = random.random(rows) < expit(np.log(treated / (1 - treated)) + x[:, 0] - 0.5)
    signal = x[:, :6] / (levels[:6] - 1) @ (10 * 0.7 ** np.arange(6))
    return data.assign(outcome=signal + 5 * data.treated + random.normal(size=rows))


SHAPES = {
    "Independent": {},
    "Skewed": {"skew": 3},
    "Skewed and correlated": {"skew": 2, "correlation": 0.7},
    "1% treated": {"treated": 0.01},
    "One covariate of 5,000 levels": {"large": 5000},
}


def quality(data):
    """The treated units matched, and the mean number of covariates that they match on."""
    with ame_sql.flame(data, covariates="all", adjust=False, progress=False) as result:
        rounds = result.iterations()
    kept = [24 - len(json.loads(names)) for names in rounds.dropped]
    return rounds.n_treated_matched.sum(), np.average(kept, weights=rounds.n_treated_matched)


def main(rows=200_000):
    for name, shape in SHAPES.items():
        data = table(int(rows), **shape)
        sampled = quality(data)
        with mock.patch.object(pool, "SAMPLE", len(data)):
            exact = quality(data)
        print(
            f"| {name} |", *(f"{n:,} on {kept:.2f} |" for n, kept in (sampled, exact)), flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
