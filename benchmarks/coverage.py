"""How often the default 95% intervals hold the matched units' true effect.

    python -m benchmarks.coverage [--draws 1000] [cell ...]

A cell is a scenario, then any variants, as in measured+nearest+replace. The default is FLAME.
"""

import argparse
import functools
import math
import zlib
from multiprocessing import get_context

import duckdb
import numpy as np
from threadpoolctl import threadpool_limits

import ame_sql
from benchmarks.scenarios import SCENARIOS

REPLACED = ["continuous", "varying_effects", "weak_confounder", "few_treated"]
CELLS = [
    *(name for name in SCENARIOS if not name.startswith("measured")),
    *(f"{name}+replace" for name in REPLACED),
    "weak_confounder+dame",
    "measured+nearest",
    "measured+nearest+ratio",
    "measured+nearest+mahalanobis",
    "measured_unequal+nearest+replace+ate",
    "measured+optimal",
    "measured_unequal+optimal+full",
]
VARIANTS = {
    **{method: {"method": method} for method in ("dame", "nearest", "optimal")},
    **{flag: {flag: True} for flag in ("replace", "full")},
    "ratio": {"ratio": 2},
    "mahalanobis": {"distance": "mahalanobis"},
    "ate": {"estimand": "ATE"},
}
LARGE = {"small_holdout": 0.4}  # the share of the draws that such a scenario gets


@functools.cache
def connection():
    threadpool_limits(1)
    return duckdb.connect(config={"threads": 1})


def one_draw(cell, draw):
    """For the ATT and the ATE: the error, its standard error, and whether the interval holds."""
    scenario, *variants = cell.split("+")
    random = np.random.default_rng([zlib.crc32(scenario.encode()), draw])
    data, truth, options = SCENARIOS[scenario](random)
    for variant in variants:
        options = options | VARIANTS[variant]
    method = getattr(ame_sql, options.pop("method", "flame"))
    with method(data, db=connection(), covariates="all", progress=False, **options) as match:
        matched = (match.units().status == "matched").to_numpy()
        effects = match.effects().set_index("estimand")
    results = []
    for estimand, whom in (("ATT", matched & data.treated.to_numpy()), ("ATE", matched)):
        if estimand in effects.index:
            row, true = effects.loc[estimand], truth[whom].mean()
            results.append((row.estimate - true, row.std_error, row.ci_low <= true <= row.ci_high))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=CELLS)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()

    print(
        "| Cell | Draws | ATT covered | bias / SD | SE / SD | ATE covered | bias / SD | SE / SD |"
    )
    print("|---" * 8 + "|")
    failed = []
    with get_context("spawn").Pool(arguments.processes) as pool:
        for cell in arguments.cells:
            draws = round(arguments.draws * LARGE.get(cell.split("+")[0], 1))
            results = np.array(pool.map(functools.partial(one_draw, cell), range(draws), 5))
            band = 0.03 * math.sqrt(max(1, 1000 / draws))
            figures = []
            for errors, stated, covered in results.transpose(1, 2, 0):
                spread, typical = errors.std(), math.sqrt(np.mean(stated**2))
                figures += [f"{covered.mean():.1%}", f"{errors.mean() / spread:+.2f}"]
                figures.append(f"{typical / spread:.2f}")
                failed += [cell] * int(abs(covered.mean() - 0.95) > band + 1e-9)
            figures += [""] * (6 - len(figures))
            print(f"| {cell} | {draws:,} | {' | '.join(figures)} |", flush=True)
    if failed:
        raise SystemExit(f"Outside the band: {', '.join(dict.fromkeys(failed))}")


if __name__ == "__main__":
    main()
