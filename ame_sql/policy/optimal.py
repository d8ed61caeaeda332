"""The optimal tree of a table, which is first reduced to sums of gain in the database.

Each sum is kept by fold, so the rule and its cross-fitted copies all come from one reduction.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, combinations_with_replacement

import numpy as np

from ame_sql.data import limits
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.raw import RawColumn, with_bins
from ame_sql.data.sample import Arrays, Floats, download
from ame_sql.db.database import Database
from ame_sql.errors import InputError
from ame_sql.policy.orders import Coded, as_tree, orders_of
from ame_sql.policy.rules import Tree
from ame_sql.policy.search.best import best_tree, best_tree_from_pairs
from ame_sql.policy.search.tree import estimated_seconds
from ame_sql.policy.task import NO_FOLD, Fitted, Task, check_folds

log = logging.getLogger("ame_sql.progress")

MOST_NUMBERS = 50_000_000  # that a reduction may bring into Python
PAIRS_FROM = 100_000  # units; below this, one GROUP BY on every feature is quicker
_MOST_CHUNKS = 30  # each pair of chunks is one pass over the units
_BINS_IF_NEEDED = 64

Pairs = Mapping[tuple[int, int], Floats]  # by two features: [fold, code, code, action or count]


def optimal_trees(db: Database, task: Task, features: Sequence[RawColumn], depth: int) -> Fitted:
    log.info("Summing the rewards")
    if task.n_units >= PAIRS_FROM and _pairs_serve(task, features, depth):
        return _from_pairs(db, task, features, depth)
    cells = db.create("policy/cells", task=task, features=features)
    if cells.rows * (len(orders_of(features)) + len(task.actions)) <= MOST_NUMBERS:
        return _from_cells(task, features, download(db, "db/all", relation=cells), depth)

    db.discard(cells)
    if depth <= 2:
        measures = {f.name: _BINS_IF_NEEDED for f in features if not f.is_coded}
        features = with_bins(db, task.units, features, measures)
        if _pairs_serve(task, features, depth):
            return _from_pairs(db, task, features, depth)
    raise InputError(
        f"The features have {cells.rows:,} distinct rows, too many to search at depth {depth}. "
        "Use fewer features, coarser bins, or a depth of at most 2."
    )


def _fitted(without: Callable[[int], Tree], features: Sequence[RawColumn]) -> Fitted:
    return Fitted(without, binned=[feature.name for feature in features if feature.bins])


def _totals(task: Task, found: Arrays) -> Floats:
    """[row, action or count]. The first action gains nothing over itself."""
    gains = [found[f"gain{action}"] for action in range(1, len(task.actions))]
    return np.column_stack([np.zeros(len(found["n_units"])), *gains, found["n_units"]])


def _from_cells(task: Task, features: Sequence[RawColumn], found: Arrays, depth: int) -> Fitted:
    coded, totals = Coded.of(features, found), _totals(task, found)
    _check_time(task, coded.features, len(totals), depth)

    folds = found["fold"]
    check_folds(folds)

    def without(fold: int) -> Tree:
        rows = np.flatnonzero(folds != fold)
        gains, counts = totals[:, :-1].take(rows, axis=0), totals[rows, -1].astype(np.int64)
        least = task.least_leaf(counts.sum())
        threads = task.threads if in_turn or fold == NO_FOLD else 1
        return coded.tree(
            rows, lambda ranks: best_tree(ranks, gains, counts, depth, least, threads).tree
        )

    # Between them, the folds' searches must not hold much more than the largest reduction.
    in_turn = totals.size + len(totals) * len(features) > MOST_NUMBERS // 4
    return replace(_fitted(without, features), suits_threads=not in_turn)


def _check_time(task: Task, features: Sequence[RawColumn], cells: int, depth: int) -> None:
    def seconds(depth: int, bins: int = cells) -> float:
        levels = [
            2 if o.feature.is_category else min(bins, o.feature.n_codes + o.feature.has_nulls)
            for o in orders_of(features)
        ]
        once = estimated_seconds(levels, cells, len(task.actions), depth, task.min_leaf)
        return once * (task.folds + 1)

    if (needed := seconds(depth)) <= limits.SEARCH_SECONDS:
        return
    bins = [f"bins={n}" for n in (256, 64, 16, 4) if seconds(depth, n) <= limits.SEARCH_SECONDS]
    depths = [f"depth={d}" for d in range(1, depth) if seconds(d) <= limits.SEARCH_SECONDS]
    remedies = ", or ".join([*bins[:1], *depths[-1:], "fewer features"])
    raise InputError(
        f"The search at depth {depth} would take about {needed / 3600:,.1f} hours, cross-fitting "
        f"included; the limit is {limits.SEARCH_SECONDS / 3600:g}. Use {remedies}."
    )


def _codebook(features: Sequence[RawColumn]) -> Codebook:
    return Codebook.pack(Covariate(f.name, range(f.n_codes), f.has_nulls, 0.0) for f in features)


def _pairs_serve(task: Task, features: Sequence[RawColumn], depth: int) -> bool:
    if depth > 2 or not all(feature.is_coded for feature in features):
        return False
    codes = sum(feature.n_codes + 1 for feature in features)
    numbers = codes**2 / 2 * task.folds * (len(task.actions) + 1)
    return numbers <= MOST_NUMBERS and len(_codebook(features).chunks) <= _MOST_CHUNKS


def _from_pairs(db: Database, task: Task, features: Sequence[RawColumn], depth: int) -> Fitted:
    by_fold = _sum_pairs(db, task, features)
    check_folds(np.flatnonzero(by_fold[0, 0][..., -1].sum(axis=(1, 2))))

    def without(fold: int) -> Tree:
        kept = np.arange(task.folds) != fold
        pairs = {pair: sums[kept].sum(axis=0) for pair, sums in by_fold.items()}
        return _tree_of_pairs(task, features, pairs, depth)

    return replace(_fitted(without, features), is_quick=True)


def _sum_pairs(db: Database, task: Task, features: Sequence[RawColumn]) -> Pairs:
    book, pairs = _codebook(features), {}
    packed = db.create("policy/packed", task=task, features=features, book=book)
    for first, second in list(combinations(book.chunks, 2)) or [(book.chunks[0],) * 2]:
        found = download(db, "policy/pairs", task=task, packed=packed, first=first, second=second)
        both, folds = np.divmod(found["cell"], task.folds)
        codes = {
            covariate.ordinal: covariate.codes_in(values, chunk.shift)
            for chunk, values in zip((first, second), np.divmod(both, second.mask + 1), strict=True)
            for covariate in chunk.covariates
        }
        totals = _totals(task, found)
        for j, k in combinations_with_replacement(codes, 2):
            if (j, k) not in pairs:
                shape = (task.folds, features[j].n_codes + 1, features[k].n_codes + 1)
                cells = np.ravel_multi_index((folds, codes[j], codes[k]), shape)
                sums = [np.bincount(cells, each, np.prod(shape)) for each in totals.T]
                pairs[j, k] = np.stack(sums, axis=-1).reshape(*shape, -1)
    db.discard(packed)
    return pairs


def _tree_of_pairs(task: Task, features: Sequence[RawColumn], pairs: Pairs, depth: int) -> Tree:
    orders = orders_of(features)
    seen = [pairs[j, j][..., -1].diagonal() > 0 for j in range(len(features))]
    n_units = pairs[0, 0][..., -1].sum()
    ranks = [order.ranks(seen[order.index]) for order in orders]
    merges = [np.equal.outer(np.arange(each.max() + 1), each).astype(float) for each in ranks]
    sums = {}
    for j, order in enumerate(orders):
        merged = {
            other: np.tensordot(merges[j], pairs[order.index, other], axes=1)
            for other in range(order.index, len(features))
        }
        for k in range(j, len(orders)):
            sums[j, k] = merges[k] @ merged[orders[k].index]
    found = best_tree_from_pairs(sums, depth, task.least_leaf(n_units))
    return as_tree(found.tree, orders, seen)
