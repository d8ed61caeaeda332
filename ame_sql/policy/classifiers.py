"""Rules for two actions, from classifying the sign of each unit's gain, weighted by its size."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from ame_sql.data.raw import RawColumn, values_of
from ame_sql.data.sample import Arrays, Floats, download
from ame_sql.db.database import Database
from ame_sql.models.features import Features, count_features
from ame_sql.policy.orders import Coded, Ints, level_test
from ame_sql.policy.rules import Decision, Linear, Term
from ame_sql.policy.search.tree import Leaf, Split
from ame_sql.policy.task import Fitted, Task, check_folds

log = logging.getLogger("ame_sql.progress")

_MOST_UNITS, _MOST_NUMBERS = 50_000, 10_000_000
_TUNING_FOLDS = 5
_LEAF_PRICES = np.geomspace(0.5, 1e-4, 40)  # as shares of the total weight, dearest first
_PENALTIES = np.geomspace(1, 0.004, 13)  # as shares of the least that keeps every term out
_PATIENCE = 2  # weaker penalties that do worse than the best


def pruned_trees(db: Database, task: Task, features: Sequence[RawColumn], depth: int) -> Fitted:
    found, notes = _sample(db, task, features)
    coded = Coded.of(features, found)

    def without(fold: int) -> Decision:
        rows, tuning = _part(task, found, fold)
        return coded.tree(rows, partial(_cart, task, depth, found["gain1"][rows], tuning))

    return Fitted(without, notes, [feature.name for feature in features if feature.bins])


def lasso_rules(db: Database, task: Task, features: Sequence[RawColumn]) -> Fitted:
    features = [feature.as_measure() for feature in features]
    found, notes = _sample(db, task, features)
    values = values_of(features, found)
    design = Features.of_raw(features, values)
    matrix = design.matrix(values)
    terms = [
        Term(features[index].name, None if spread else level_test(features[index], code), center)
        for index, code, center, spread in design.columns
    ]

    def without(fold: int) -> Decision:
        rows, tuning = _part(task, found, fold)
        return _lasso(terms, matrix[rows], found["gain1"][rows], tuning)

    return Fitted(without, notes)


def _sample(db: Database, task: Task, features: Sequence[RawColumn]) -> tuple[Arrays, list[str]]:
    log.info("Learning the rule")
    most = min(_MOST_UNITS, _MOST_NUMBERS // count_features(features, "features"))
    found = download(db, "policy/sample", task=task, features=features, most=most)
    check_folds(found["fold"])
    note = f"The rule was fitted on a seeded sample of {most:,} units, and valued on all."
    return found, [note] * (task.n_units > most)


def _part(task: Task, found: Arrays, fold: int) -> tuple[Ints, Ints]:
    """The rows outside a fold, and their folds for tuning."""
    rows = found["fold"] != fold
    return rows, found["draw"][rows] // task.folds % _TUNING_FOLDS


def _is_one_sided(gains: Floats) -> bool:
    return not ((gains > 0).any() and (gains < 0).any())


def _cart(task: Task, depth: int, gains: Floats, tuning: Ints, ranks: Ints) -> Leaf | Split:
    """Grow a tree, and prune it at the price per leaf that gains most on held-out units."""
    if _is_one_sided(gains):
        return Leaf(int(gains.sum() > 0))
    matrix = np.ascontiguousarray(ranks.T, dtype=np.float32)

    def grow(rows: Ints) -> tuple[Any, Floats, Ints, Floats]:
        """The tree, each node's gain, and by price: which nodes split, and the held-out gain."""
        model = DecisionTreeClassifier(
            max_depth=depth, min_samples_leaf=task.least_leaf(rows.sum()), random_state=0
        )
        weights = np.abs(gains[rows])
        tree = model.fit(matrix[rows], gains[rows] > 0, weights / weights.mean()).tree_
        paths = model.decision_path(matrix).T
        own, others = paths @ (gains * rows), paths @ (gains * ~rows)
        worth = np.maximum(own, 0)[:, None] - _LEAF_PRICES * weights.sum()
        earned = np.outer(others * (own > 0), np.ones(len(_LEAF_PRICES)))
        splits = np.zeros(worth.shape, dtype=bool)
        for node in np.flatnonzero(tree.children_left >= 0)[::-1]:  # children before parents
            children = [tree.children_left[node], tree.children_right[node]]
            splits[node] = worth[children].sum(axis=0) > worth[node]
            for table in (worth, earned):
                table[node] = np.where(splits[node], table[children].sum(axis=0), table[node])
        return tree, own, splits, earned[0]

    parts = (tuning != fold for fold in range(_TUNING_FOLDS))
    price = np.argmax(sum(grow(rows)[3] for rows in parts if gains[rows].any()))
    tree, own, splits, _ = grow(np.ones(len(gains), dtype=bool))

    def pruned(node: int) -> Leaf | Split:
        if not splits[node, price]:
            return Leaf(int(own[node] > 0))
        left, right = pruned(tree.children_left[node]), pruned(tree.children_right[node])
        return Split(int(tree.feature[node]), int(tree.threshold[node]), left, right)

    return pruned(0)


def _lasso(terms: Sequence[Term], matrix: Floats, gains: Floats, tuning: Ints) -> Decision:
    """The relaxed Lasso: the penalty chooses the terms, which are then refitted almost freely.

    Otherwise the only way to unshrink a real term is to let noise in. The penalty is the strongest
    whose held-out loss is within a standard error of the least.
    """
    everyone = int(gains.sum() > 0)
    parts = [tuning != fold for fold in np.unique(tuning)]
    if any(_is_one_sided(gains[rows]) for rows in parts):
        parts = [np.ones(len(gains), dtype=bool)]  # too few units on one side to hold any out
    if _is_one_sided(gains):
        return everyone
    means, spreads = matrix.mean(axis=0), np.where(np.ptp(matrix, axis=0), matrix.std(axis=0), 1)
    matrix, signs = (matrix - means) / spreads, np.where(gains > 0, 1, -1)
    weights = np.abs(gains) / np.abs(gains).mean()
    residuals = weights * (signs - np.average(signs, weights=weights)) / 2
    if not (strongest := np.abs(residuals @ matrix).max() / len(gains)):
        return everyone

    def fit(rows: Ints, columns: Ints, share: float) -> Any:
        model = LogisticRegression(alpha=share * strongest * rows.sum(), l1_ratio=1)
        return model.fit(matrix[rows] * columns, signs[rows], weights[rows])

    def relaxed(rows: Ints, share: float) -> Any:
        chosen = fit(rows, np.ones(matrix.shape[1]), share).coef_[0] != 0
        return fit(rows, chosen, _PENALTIES[-1])

    losses: list[Floats] = []
    for share in _PENALTIES:
        scores = np.zeros(len(gains))
        for rows in parts:
            model, judged = relaxed(rows, share), ~rows if len(parts) > 1 else rows
            scores[judged] = matrix[judged] @ model.coef_[0] + model.intercept_[0]
        losses.append(weights * np.logaddexp(0, -signs * scores))
        totals = np.sum(losses, axis=1)
        best = int(totals.argmin())
        if np.sum(totals[best:] > totals[best]) > _PATIENCE:
            break
    excess = np.array(losses) - losses[best]
    close = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(gains))
    model = relaxed(np.ones(len(gains), dtype=bool), _PENALTIES[np.argmax(close)])
    slopes = model.coef_[0] / spreads
    used = [replace(t, weight=float(s)) for t, s in zip(terms, slopes, strict=True) if s]
    return Linear(float(model.intercept_[0] - means @ slopes), used) if used else everyone
