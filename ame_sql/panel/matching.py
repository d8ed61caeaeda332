"""Match every cohort to its risk set in one match, with the cohort as an exact covariate.

A row of the *stack* is a unit as it was before one cohort adopted. A later cohort's past is an
earlier one's future, so bins and scores come from each cohort's own rows, and FLAME's PE from the
first cohort's.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Category, Tally, check_subgroups
from ame_sql.data.limits import LEVELS_UNASKED
from ame_sql.data.sample import Floats
from ame_sql.data.units import read_units, salt
from ame_sql.db.values import Column, Name, Record, Sql, Table, free_names
from ame_sql.design.balance import Moments, Sums, balance_row
from ame_sql.design.design import TARGETS, Design
from ame_sql.errors import InputError
from ame_sql.panel.reading import LOTS, Panel, small_table
from ame_sql.settings import Exact, Flame, Nearest, Settings
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.source import Source

BASELINE = 3  # the most periods, before the lags, that change is measured from
_CONTROLS_PER_ADOPTER, _LEAST_CONTROLS = 5, 2_000  # in a sampled risk set
_MOST_SPARE = 20_000  # controls beyond one for each adopter
_SPARE_IN_STRATUM = 100  # the fewest, among units that agree on what is never dropped
_ROWS_PER_ARM, _LEAST_ROWS = 1_000, 50  # of a cohort, for its bins and its score
_LEAST_TO_RANK, _MOST_TO_RANK = 200, 20_000  # rows
_LEVEL_BINS, _BINS = 10, 5
_NEIGHBOURS, _CALIPER = 5, 0.2
_MOST_INDICATORS = 60
_COHORT_STREAM = 8_101


class Measure(NamedTuple):
    name: str
    column: Name  # of the stack
    bins: int = _BINS


@dataclass(frozen=True)
class Matched:
    """`members` has each matched adopter once, and each control once for each of its groups:
    group_id, row_id, draw, cohort, history, unit_id, cluster_id, adopted, treated, weight,
    base<n> for each outcome, x<n> for each feature of the correction, and segment<n>."""

    members: Table
    n_features: int
    segments: Sequence[Covariate]
    balance: Sequence[Record]
    counts: Record
    lags: int  # the most that any adopter was matched on


def lags_within(history: int, most: int) -> int:
    """A short history is shared between the lags and the baseline."""
    return min(most, max(history - BASELINE, math.ceil(history / 2)))


def match_cohorts(panel: Panel, settings: EventStudy) -> Matched:
    db, columns = panel.db, panel.columns
    longest = settings.lags + BASELINE if settings.lags else 1
    cohorts, counts = _cohorts(panel, settings)
    stacked = [replace(c, ref=Name(f"v{at}")) for at, c in enumerate(columns.covariates)]
    measures = [Measure(c.name, c.ref) for c in stacked if _is_measure(c, panel, settings)]
    categories = [column for column in stacked if not _is_measure(column, panel, settings)]
    strict = [c for c in categories if settings.method != "flame" or c.name in columns.exact]
    stack = db.create(
        "panel/stack",
        panel=panel,
        covariates=stacked,
        categories=categories,
        cohorts=cohorts,
        lots=LOTS,
        strict=strict if counts["n_sampled_cohorts"] else [],
        spare=_SPARE_IN_STRATUM,
        never=settings.controls == "never",
        lags=settings.lags,
        lags_within=[lags_within(history, settings.lags) for history in range(1, longest + 1)],
        salt=salt(settings.seed, _COHORT_STREAM),
    )
    sizes = _sizes(panel, stack)
    if not (sizes["n_treated"] and sizes["n_control_rows"]):
        raise _nobody(panel, settings)
    _check_categories(panel, stack, categories)
    most = lags_within(sizes["history"], settings.lags)
    lags = [
        [Measure(f"{outcome.name}, lag {k}", Name(f"lag{at}_{k}")) for k in range(1, most + 1)]
        for at, outcome in enumerate(columns.outcomes)
    ]
    design = _match(panel, stack, measures, categories, settings)
    if not design.groups.rows:
        raise InputError(
            "No adopter has a match among the units that had not adopted. Use fewer or coarser "
            "covariates, or lags=0."
        )

    book, sums = design.spec.book, Sums.of(design, weighs_everyone=True) if categories else None
    named = {column.name for column in categories}
    indicators = _indicators(sums, named & design.spec.inexact) if sums else []
    segments = [covariate for name in columns.by for covariate in book if covariate.name == name]
    for covariate in segments:
        check_subgroups(covariate.name, len(covariate.labels))
    members = db.create(
        "panel/members",
        design=design,
        stack=stack,
        lags=lags,
        measures=measures,
        indicators=indicators,
        segments=segments,
    )
    numbers = [*(lag for own in lags for lag in own), *measures]
    balance = [*_balance(panel, stack, members, numbers)]
    balance += [row for row in sums.balance("ATT") if row["covariate"] in named] if sums else []
    matched = _sizes(panel, members)
    counts |= {
        "n_no_history": counts["n_adopters"] - sizes["n_treated"],
        "n_unmatched": sizes["n_treated"] - matched["n_treated"],
        "n_matched": matched["n_treated"],
    }
    design.discard()
    db.discard(stack)
    most = lags_within(matched["history"], settings.lags)
    return Matched(members, len(numbers) + len(indicators), segments, balance, counts, most)


def _sizes(panel: Panel, stack: Table) -> Record:
    found = panel.db.record("panel/stack_sizes", stack=stack)
    return found | {"n_treated": round(found["n_treated"])}


def _cohorts(panel: Panel, settings: EventStudy) -> tuple[Sql, Record]:
    """Each cohort, with the run of lots that its controls come from; and the counts of units."""
    size, least = panel.calendar.size, 2 if settings.lags else 1
    found = panel.db.arrays("panel/entries", units=panel.units)
    adopted, first, n = found["adopted"], found["first_period"], found["n"].round()
    is_adopter = (adopted > 0) & (adopted < size)
    rows = []
    for cohort in map(int, np.unique(adopted[is_adopter])):
        is_known = first <= cohort - least
        is_at_risk = adopted == size if settings.controls == "never" else adopted > cohort
        adopters, at_risk = n[is_known & (adopted == cohort)].sum(), n[is_known & is_at_risk].sum()
        wanted = min(_CONTROLS_PER_ADOPTER * adopters, adopters + _MOST_SPARE)
        wanted = max(wanted, _LEAST_CONTROLS)
        lots = LOTS if settings.is_plain else math.ceil(LOTS * wanted / max(at_risk, wanted))
        if adopters:
            rows.append((cohort, salt(settings.seed, cohort)[0] % LOTS, lots))
    if not rows:
        raise _nobody(panel, settings)
    cohorts, starts, lengths = zip(*rows, strict=True)
    counts = {
        "n_units": int(n.sum()),
        "n_never": int(n[adopted == size].sum()),
        "n_already": int(n[adopted <= 0].sum()),
        "n_adopters": int(n[is_adopter].sum()),
        "n_sampled_cohorts": sum(length < LOTS for length in lengths),
    }
    return small_table(panel.db, cohort=cohorts, first_lot=starts, n_lots=lengths), counts


def _nobody(panel: Panel, settings: EventStudy) -> InputError:
    needs = "two earlier periods (one, with lags=0)" if settings.lags else "an earlier period"
    waits = "never adopt" if settings.controls == "never" else "have not yet adopted"
    return InputError(
        f"There is nothing to compare in {panel.calendar}. A cohort needs {needs}, and controls "
        f"that {waits}. Check that {panel.columns.adopted.name!r} counts time as "
        f"{panel.columns.time.name!r} does, and is NULL for never."
    )


def _is_measure(column: Column, panel: Panel, settings: EventStudy) -> bool:
    is_number = column.is_number or column.is_time
    return is_number and settings.method != "exact" and column.name not in panel.columns.categorical


def _check_categories(panel: Panel, stack: Table, categories: Sequence[Column]) -> None:
    """Refuse a measure that exact matching would take value by value."""
    for column in categories:
        if (column.is_number or column.is_time) and column.name not in panel.columns.categorical:
            distinct = Tally(panel.db, stack, [Category(column)]).distinct(column)
            if distinct > LEVELS_UNASKED:
                raise InputError(
                    f"The covariate {column.name!r} has {distinct:,} distinct values and looks "
                    "continuous. Use method='flame', which bins it, or list it in categorical if "
                    "each value is a category."
                )


def _match(
    panel: Panel,
    stack: Table,
    measures: Sequence[Measure],
    categories: Sequence[Column],
    settings: EventStudy,
) -> Design:
    db, given = panel.db, panel.columns.covariates
    own = ["row_id", "treated", "cohort", "history", "level", "lag", "score", "n_units", "change"]
    row_id, treated, cohort, history, level, lag, score, n_units, outcome = free_names(
        own, [c.name for c in given]
    )
    summaries = [Measure(level, Name("level0"), _LEVEL_BINS), Measure(lag, Name("lag0_1"))]
    binned, scored = [*summaries * bool(settings.lags), *measures], []
    if settings.method == "nearest":
        lags = (Measure(lag, Name(f"lag0_{k}")) for k in range(1, settings.lags + 1))
        binned, scored = [], [*lags, *measures]
    rows = stack
    if binned or scored:
        learned = _learned(panel, stack, binned, scored)
        values: Record = {"binned": binned, "scored": scored, "categories": categories}
        rows = db.create("panel/coarsened", stack=stack, learned=learned, **values)

    covariates = [
        Column(cohort, "integer", Name("cohort")),
        Column(history, "integer", Name("history")),
        *(Column(each.name, "integer", each.column) for each in binned),
        *categories,
    ]
    columns = [
        Column(row_id, "integer", Name("row_id")),
        Column(treated, "integer", Name("treated")),
        *covariates,
        *[Column(score, "float", Name("score"))] * bool(scored),
        *[Column(n_units, "float", Name("n_units"))] * bool(panel.originals),
    ]
    names = [column.name for column in covariates]
    options: dict[str, Any] = {
        "source": "stack",
        "id": row_id,
        "treatment": treated,
        "outcome": None,
        "covariates": names,
        "categorical": [name for name in names if name != history],
        # A binned covariate is kept even if constant, so there is always one to match on.
        "bins": {history: [at + 0.5 for at in range(settings.lags + BASELINE)]},
        "missing": "level",
        "cluster": False,
        "seed": settings.seed,
    }
    chosen: Settings
    holdout = None
    if settings.method == "flame":
        order = [lag] * bool(settings.lags) + [column.name for column in reversed(given)]
        exact = [name for name in names if name not in order or name in panel.columns.exact]
        if len({column.name for column in given} - {*exact}) > 1:
            holdout = _holdout(panel, stack, rows, columns, outcome, has_lags=bool(settings.lags))
        # BF would count the later cohorts too, so it has no say.
        options |= {"exact": exact, "replace": True, "stratify": False, "epsilon": math.inf, "C": 0}
        weights = dict.fromkeys(names, 1.0) | {name: 2.0 + at for at, name in enumerate(order)}
        options |= (
            {"holdout": "past", "holdout_outcome": outcome} if holdout else {"weights": weights}
        )
        chosen = Flame(**options)
    elif settings.method == "nearest":
        near: dict[str, Any] = {"ratio": _NEIGHBOURS, "caliper": None, "max_distance": _CALIPER}
        chosen = Nearest(**options, **near, exact=names, score=score, replace=True)
    else:
        chosen = Exact(**options, sample_weight=n_units if panel.originals else None)
    units = read_units(_source(panel, rows, columns), chosen)
    design: Design = REGISTRY[settings.method].function()(db, units, holdout, chosen).design
    return design


def _source(panel: Panel, rows: Table, columns: Sequence[Column]) -> Source:
    aliases = {column.ref: column.ref for column in columns}
    return Source(panel.db, "table", "the panel", rows, False, columns, aliases, True, is_copy=True)


def _holdout(
    panel: Panel,
    stack: Table,
    rows: Table,
    columns: Sequence[Column],
    outcome: str,
    *,
    has_lags: bool,
) -> Source | None:
    """None if the first cohort's past is too small or too flat to rank the covariates. The last
    lag is part of the holdout's outcome, so it is held constant there."""
    values: Record = {"stack": stack, "rows": rows, "has_lags": has_lags, "most": _MOST_TO_RANK}
    past = panel.db.create(
        "panel/holdout", covariates=columns[2:], constant=[Name("lag0_1")], **values
    )
    columns = [*columns, Column(outcome, "float", Name("y"))]
    return _source(panel, past, columns) if past.rows >= _LEAST_TO_RANK else None


def _learned(
    panel: Panel, stack: Table, binned: Sequence[Measure], scored: Sequence[Measure]
) -> Sql:
    """For each cohort, from a sample of its own rows: the cuts of its bins, or its score."""
    measures = [*binned, *scored]
    found = panel.db.arrays("panel/sample", stack=stack, measures=measures, most=_ROWS_PER_ARM)
    values = np.array([found[f"x{at}"] for at in range(len(measures))], dtype=float).T
    rows = []
    for cohort in np.unique(found["cohort"]):
        controls, adopters = (
            values[(found["cohort"] == cohort) & (found["treated"] == arm)] for arm in (0, 1)
        )
        row: Record = {"cohort": int(cohort)}
        mixed = np.concatenate([adopters, controls[: max(len(adopters), _LEAST_ROWS)]])
        for at, each in enumerate(binned):
            row |= {f"cut{at}_{n}": cut for n, cut in enumerate(_cuts(mixed[:, at], each.bins))}
        if scored:
            for at, (mean, slope) in enumerate(
                zip(*_discriminant(adopters, controls), strict=True)
            ):
                row |= {f"mean{at}": float(mean), f"slope{at}": float(slope)}
        rows.append(row)
    return small_table(panel.db, **{name: [row[name] for row in rows] for name in rows[0]})


def _cuts(values: Floats, bins: int) -> list[float]:
    """Quantiles, each moved halfway to the next value, so that rounding moves no unit. A value
    that fills a bin, such as zero spending, is alone in it."""
    values = np.sort([float(f"{value:.11g}") for value in values[np.isfinite(values)]])
    distinct = np.unique(values)
    ends = distinct
    if len(distinct) > bins:
        ends = np.unique(values[np.arange(1, bins) * len(values) // bins])
    ordinals = np.searchsorted(distinct, ends[ends < distinct.max(initial=-np.inf)])
    cuts = ((distinct[ordinals] + distinct[ordinals + 1]) / 2).tolist()
    return [*cuts, *[math.inf] * (bins - 1 - len(cuts))]


def _discriminant(adopters: Floats, controls: Floats) -> tuple[Floats, Floats]:
    """The means and slopes of Fisher's linear discriminant, scaled to a standard deviation of 1."""
    x = np.concatenate([adopters, controls])
    means = np.nansum(x, axis=0) / np.maximum(np.isfinite(x).sum(axis=0), 1)
    x = np.nan_to_num(x - means)
    slopes = ridge(x) @ (np.arange(len(x)) < len(adopters))
    return means, slopes / ((x @ slopes).std() or 1)


def ridge(x: Floats) -> Floats:
    """(X'X + K)^-1 X' of centred columns. K is just enough for a small or collinear sample."""
    scale = np.sqrt((x**2).mean(axis=0))
    scale[scale == 0] = 1
    z = x / scale
    return np.asarray(np.linalg.inv(z.T @ z + 0.1 * np.eye(len(scale))) @ z.T / scale[:, None])


def _indicators(sums: Sums, names: set[str]) -> list[tuple[Covariate, int]]:
    """The levels of these categories that most adopters have."""
    sizes = Counter[tuple[int, int]]()
    for covariate in sums.book:
        for code, n in enumerate(sums.arms[1][covariate.ordinal].matched[0]):
            if n and covariate.name in names:
                sizes[covariate.ordinal, code] = round(n)
    return [
        (sums.book.covariates[at], code) for (at, code), _ in sizes.most_common(_MOST_INDICATORS)
    ]


def _balance(
    panel: Panel, stack: Table, members: Table, numbers: Sequence[Measure]
) -> Iterator[Record]:
    if not numbers:
        return
    found = panel.db.records("panel/balance", stack=stack, members=members, measures=numbers)
    arms = sorted(found, key=lambda row: row["treated"])

    def moments(row: Record, when: str, at: int) -> Moments:
        if (mean := row[f"mean_{when}{at}"]) is None:
            return Moments(math.nan, math.nan)
        return Moments(row[f"origin{at}"] + mean, max(row[f"square_{when}{at}"] - mean**2, 0.0))

    for at, each in enumerate(numbers):
        before, after = ([moments(r, when, at) for r in arms] for when in ("before", "after"))
        yield balance_row(each.name, None, before, after, TARGETS["ATT"], has_ratio=True)
