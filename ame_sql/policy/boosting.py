"""The default models: gradient boosting, helped by an additive fit.

Boosting alone shrinks both the propensity and the outcomes towards their means. An estimate's bias
is the product of those two errors, and in a small sample it makes intervals miss.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

from ame_sql.data.sample import Floats
from ame_sql.policy.additive import Additive

MANY_UNITS = 20_000  # with fewer, threads slow boosting down, and it needs its held-out units back
_HELD_OUT = 0.2
_SHARES = np.linspace(0, 1, 11)

Predictor = Callable[[Floats], Floats]


def outcome_model(matrix: Floats, y: Floats, seed: int) -> Predictor:
    """The additive fit, and boosting of what it leaves."""
    center, spread = y.mean(), y.std()
    target = (y - center) / spread  # boosting works in single precision
    additive = Additive(matrix, target)
    left = target - additive.predict(matrix)
    scale = left.std() or 1.0
    trees = _stopped(HistGradientBoostingRegressor, matrix, left / scale, seed)
    if not trees.validation_score_.argmax():
        return lambda rows: center + spread * additive.predict(rows)
    _refit(trees, matrix, left / scale)
    return lambda rows: center + spread * (additive.predict(rows) + scale * trees.predict(rows))


def propensity_model(matrix: Floats, arms: Floats, seed: int) -> Predictor:
    """The mix of the additive fit and boosting that best predicts held-out units' arms."""
    seen, held, seen_arms, held_arms = train_test_split(
        matrix, arms, test_size=_HELD_OUT, stratify=arms, random_state=seed % 2**32
    )
    trees = _stopped(HistGradientBoostingClassifier, seen, seen_arms, seed)
    smooth, rough = (
        predict(held)[np.arange(len(held)), held_arms]
        for predict in (_additive_chances(seen, seen_arms), trees.predict_proba)
    )
    fits = [np.log(share * rough + (1 - share) * smooth + 1e-12).sum() for share in _SHARES]
    share, additive = _SHARES[np.argmax(fits)], _additive_chances(matrix, arms)
    if not share:
        return additive
    _refit(trees, matrix, arms)
    return lambda rows: share * trees.predict_proba(rows) + (1 - share) * additive(rows)


def _additive_chances(matrix: Floats, arms: Floats) -> Predictor:
    """Each arm against the rest. Of two arms, one fit gives both."""
    fitted = [1] if arms.max() == 1 else range(arms.max() + 1)
    models = [Additive(matrix, arms == arm, logistic=True) for arm in fitted]

    def predict(rows: Floats) -> Floats:
        each = [np.clip(model.predict(rows), 1e-12, 1 - 1e-12) for model in models]
        chances = np.column_stack([1 - each[0], *each] if len(each) == 1 else each)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    return predict


def _stopped(kind: Any, matrix: Floats, target: Floats, seed: int) -> Any:
    """Trees that grow with the sample, added until held-out units have stopped gaining."""
    return kind(
        max_iter=300,
        max_leaf_nodes=int(np.clip(np.sqrt(len(target)) / 4, 4, 31)),
        min_samples_leaf=int(np.clip(len(target) // 20, 2, 20)),
        early_stopping=True,
        n_iter_no_change=10,
        validation_fraction=_HELD_OUT,
        random_state=seed % 2**32,
    ).fit(matrix, target)


def _refit(trees: Any, matrix: Floats, target: Floats) -> None:
    if len(target) < MANY_UNITS:
        best = max(int(trees.validation_score_.argmax()), 1)
        trees.set_params(max_iter=best, early_stopping=False).fit(matrix, target)
