"""How often the default 95% intervals hold the true effect of the units that they describe.

    python -m benchmarks.coverage [--draws 200] [--first 0] [--processes 1] [cell ...]

A cell is a table, then any method and variants, as in store+nearest or measured+nearest+replace.
The default method is FLAME. To study another version of ame_sql, put it on PYTHONPATH and run this
from a folder that holds only a link to `benchmarks`.
"""

import argparse
import functools
import math
import sys
import time
import zlib
from collections import Counter, defaultdict
from contextlib import ExitStack
from multiprocessing import get_context
from typing import NamedTuple

import duckdb
import numpy as np
from threadpoolctl import threadpool_limits

import ame_sql
from benchmarks.ordinary import DESIGNED_ON, NO_OVERLAP, ORDINARY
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
    *(f"{name}+{method}" for name in ORDINARY for method in ("flame", "dame", "nearest", "aipw")),
]
VARIANTS = {
    **{method: {"method": method} for method in ("flame", "dame", "nearest", "optimal", "aipw")},
    **{flag: {flag: True} for flag in ("replace", "full")},
    "ratio": {"ratio": 2},
    "mahalanobis": {"distance": "mahalanobis"},
    "ate": {"estimand": "ATE"},
}
DRAWS = {
    **dict.fromkeys(SCENARIOS, 1000),
    **dict.fromkeys(ORDINARY, 200),
    **dict.fromkeys(DESIGNED_ON, 50),
    "small_holdout": 400,
}
HARDEST = ("weak", "schools")  # may be off by a whole standard error
HEADINGS = ["Cell", "Estimand", "Draws", "Error / SE", "Covered", "SE / SD", "Width"]
HEADINGS += ["Treated described", "No estimate", "CPU s", "Outside the band"]


class Interval(NamedTuple):
    error: float
    std_error: float
    covered: bool
    width: float
    described: float  # the share of the treated units outside the holdout


class Attempt(NamedTuple):
    intervals: dict[str, Interval]  # by estimand
    seconds: float
    problem: str  # why there are no intervals


@functools.cache
def connection():
    threadpool_limits(1)
    return duckdb.connect(config={"threads": 1})


@functools.lru_cache(1)
def table(name, draw):
    if name in ORDINARY:
        return ORDINARY[name](np.random.default_rng(draw))
    return SCENARIOS[name](np.random.default_rng([zlib.crc32(name.encode()), draw]))


def intervals(cell, draw):
    """The ATT's interval against the truth, and on the simulated scenarios the ATE's too."""
    name, *variants = cell.split("+")
    data, truth, options = table(name, draw)
    options = {"method": "flame"} | options
    for variant in variants:
        options |= VARIANTS[variant]
    method = options.pop("method")
    run = getattr(ame_sql, method)
    with run(data, db=connection(), covariates="all", progress=False, **options) as result:
        effects = result.effects().dropna(subset=["estimate", "std_error"]).set_index("estimand")
        units = result.scores() if method == "aipw" else result.units()
    used = data.index.isin(units.unit_id[units.status.isin(["matched", "scored"])] - 1)
    held_out = data.index.isin(units.unit_id[units.status == "holdout"] - 1)
    treated = data.treated.to_numpy(bool)
    targets = {"ATT": used & treated} | ({} if name in ORDINARY else {"ATE": used})
    found = {}
    for estimand, whom in targets.items():
        if estimand in effects.index:
            row, true = effects.loc[estimand], truth[whom].mean()
            if row.n_treated != (whom & treated).sum():
                raise ValueError("The units' statuses and n_treated disagree.")
            covered, width = row.ci_low <= true <= row.ci_high, row.ci_high - row.ci_low
            share = whom[treated & ~held_out].mean()
            found[estimand] = Interval(row.estimate - true, row.std_error, covered, width, share)
    return found


def one_draw(cell, draw):
    """For each estimand: the error, its standard error, and whether the interval holds."""
    return [interval[:3] for interval in intervals(cell, draw).values()]


def attempt(cell, draw):
    table(cell.split("+")[0], draw)  # made before the clock starts
    start, found, problem = time.process_time(), {}, "withheld"
    try:
        found = intervals(cell, draw)
    except ame_sql.InputError as error:
        problem = f"refused: {error}"
    except Exception as error:
        problem = f"crashed on draw {draw}: {error!r}"
    return Attempt(found, time.process_time() - start, "" if found else problem)


def attempts(cells, draw):
    return [attempt(cell, draw) for cell in cells]


def faults(cell, draws, found, bias):
    """The targets that a cell misses. The bands widen where there are too few draws."""
    name, *variants = cell.split("+")
    enough = 200 if name in ORDINARY else 1000
    widening = math.sqrt(max(1, enough / draws))
    band = 0.03 * widening + 1e-9
    if name in NO_OVERLAP:
        return ["confident"] * int((1 - found.covered).sum() / draws > 0.05 + band)
    least = 0.95 - band + 0.01 * ("aipw" in variants)
    most_bias = (1 if name in HARDEST else 0.5) + 2 * (widening - 1) / math.sqrt(enough)
    missed = {
        "no estimate": len(found.error) < draws,
        "coverage": not least <= found.covered.mean() <= 0.95 + band,
        "error": abs(bias) > most_bias,
        "described": name in ORDINARY and found.described.mean() < 0.7,
    }
    return [target for target, is_missed in missed.items() if is_missed]


def report(cell, tried):
    """Print a cell's rows, and return whether it met its targets."""
    draws, passed = len(tried), True
    problems = Counter(one.problem for one in tried if one.problem)
    for estimand in dict.fromkeys(["ATT", *(name for one in tried for name in one.intervals)]):
        given = [one.intervals[estimand] for one in tried if estimand in one.intervals]
        figures, missed = [""] * 5, ["no estimate"] * (cell.split("+")[0] not in NO_OVERLAP)
        if given:
            found = Interval(*np.array(given, float).T)
            bias = found.error.mean() / found.std_error.mean()
            spread = found.error.std(ddof=1) if len(given) > 1 else math.nan
            figures = [f"{bias:+.2f}", f"{found.covered.mean():.1%}"]
            figures += [f"{math.sqrt(np.mean(found.std_error**2)) / spread:.2f}"]
            figures += [f"{found.width.mean():.4g}", f"{found.described.mean():.0%}"]
            missed = faults(cell, draws, found, bias)
        missed += ["crashed"] * any(problem.startswith("crashed") for problem in problems)
        seconds = f"{np.mean([one.seconds for one in tried]):.2f}"
        show(cell, estimand, f"{draws:,}", *figures, draws - len(given), seconds, ", ".join(missed))
        passed &= not missed
    for problem, count in problems.items():
        print(f"{cell}, {count} of {draws}: {problem}", file=sys.stderr)
    return passed


def too_wide(results):
    """The matches of `wide` whose intervals are over 1.5 times as wide as those of `aipw`."""
    widths = {
        cell: np.mean(given)
        for cell, tried in results.items()
        if (given := [one.intervals["ATT"].width for one in tried if "ATT" in one.intervals])
    }
    most = 1.5 * widths.get("wide+aipw", math.inf)
    cells = ("wide", "wide+flame", "wide+nearest")
    return [f"{cell} (width)" for cell in cells if widths.get(cell, 0) > most]


def show(*columns):
    print("|", " | ".join(map(str, columns)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=CELLS)
    parser.add_argument("--draws", type=int, help="default: 50 to 1,000, by the table")
    parser.add_argument("--first", type=int, default=0, help="the first draw's seed")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    tables = defaultdict(list)
    for cell in arguments.cells:
        name, *variants = cell.split("+")
        if name not in DRAWS or not VARIANTS.keys() >= set(variants):
            parser.error(f"{cell} is not one of {list(DRAWS)}, then any of {list(VARIANTS)}")
        tables[name].append(cell)

    print(f"Studying {ame_sql.__path__[0]}", file=sys.stderr)
    show(*HEADINGS)
    show(*["---"] * len(HEADINGS))
    failed = []
    with ExitStack() as stack:
        each = map
        if arguments.processes != 1:
            each = stack.enter_context(get_context("spawn").Pool(arguments.processes)).imap
        for name, cells in tables.items():
            seeds = range(arguments.first, arguments.first + (arguments.draws or DRAWS[name]))
            by_cell = zip(*each(functools.partial(attempts, cells), seeds), strict=True)
            results = dict(zip(cells, by_cell, strict=True))
            failed += [cell for cell, tried in results.items() if not report(cell, tried)]
            failed += too_wide(results)
    if failed:
        raise SystemExit(f"Outside the band: {', '.join(failed)}")


if __name__ == "__main__":
    main()
