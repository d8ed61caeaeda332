"""One arm's PE by boosting, a scikit-learn estimator or a function. Each set is fitted once."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from ame_sql.data.sample import Floats, Sample
from ame_sql.errors import InputError
from ame_sql.models.estimators import fresh_copy, running
from ame_sql.models.least_squares import FOLDS
from ame_sql.settings import Flame

_MOST_TREE_LEVELS = 255  # scikit-learn's limit; the rarest levels share the last
_MOST_DENSE_CELLS = 20_000_000


class Learner:
    def __init__(self, arm: Sample, names: Sequence[str], settings: Flame) -> None:
        self._arm, self._names, self._model = arm, names, settings.pe
        self._seed, self._threads = settings.seed % 2**32, settings.threads or os.cpu_count()
        self._classes = np.array(arm.outcome.classes if arm.outcome else (), dtype=object)
        self._truth = arm.targets if len(self._classes) else arm.y[:, None]
        self._is_function = not isinstance(self._model, str) and not hasattr(self._model, "fit")
        self._codes = np.array([_by_frequency(codes) for codes in arm.codes])
        self._errors: dict[tuple[int, ...], float] = {}
        self._controller = ThreadpoolController().select(user_api="openmp")

    def error(self, kept: Sequence[int]) -> float:
        return float(self._errors_of([tuple(kept)])[0])

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats:
        return self._errors_of([tuple(k for k in kept if k != index) for index in each])

    def _errors_of(self, sets: Sequence[tuple[int, ...]]) -> Floats:
        rows = np.arange(len(self._arm))
        folds = [None] if self._is_function else [rows % FOLDS == f for f in rows[:FOLDS]]
        with ThreadPoolExecutor(self._threads) as threads, running("pe"):
            try:
                jobs = {
                    kept: [threads.submit(self._loss, kept, fold) for fold in folds]
                    for kept in sets
                    if kept not in self._errors
                }
                for kept, losses in jobs.items():
                    self._errors[kept] = sum(loss.result() for loss in losses) / len(rows)
            finally:
                threads.shutdown(cancel_futures=True)
        return np.array([self._errors[kept] for kept in sets])

    def _loss(self, kept: tuple[int, ...], test: Any) -> float:
        with self._controller.limit(limits=1):  # the sets and folds are the parallel work
            loss = self._function_loss(kept) if test is None else self._fold_loss(kept, test)
        if not np.isfinite(loss):
            raise InputError("The model given as pe predicted NaN or infinity.")
        return loss

    def _fold_loss(self, kept: tuple[int, ...], test: Any) -> float:
        truth = self._truth[~test]
        if not kept or not len(truth) or not np.ptp(truth, axis=0).any():
            predicted = (truth if len(truth) else self._truth).mean(axis=0)
        elif isinstance(self._model, str):
            predicted = self._boost(kept, test)
        else:
            predicted = self._estimate(kept, test)
        return float(np.sum((self._truth[test] - predicted) ** 2))

    def _boost(self, kept: tuple[int, ...], test: Any) -> Floats:
        x = np.minimum(self._codes[list(kept)].T, _MOST_TREE_LEVELS - 1).astype(float)
        model = HistGradientBoostingRegressor(
            learning_rate=0.2,
            max_iter=60,
            max_leaf_nodes=8,
            categorical_features=np.ones(len(kept), dtype=bool),
            early_stopping=False,
            random_state=self._seed,
        )
        columns = []
        for y in self._truth[~test].T:  # standardised, since the trees keep 32-bit gradients
            center, spread = y.mean(), y.std() or 1.0
            model.fit(x[~test], (y - center) / spread)
            columns.append(center + spread * model.predict(x[test]))
        return np.column_stack(columns)

    def _estimate(self, kept: tuple[int, ...], test: Any) -> Floats:
        x, model = self._one_hot(kept), fresh_copy(self._model, self._seed)
        if not is_classifier(model):
            return np.column_stack(
                [model.fit(x[~test], y).predict(x[test]) for y in self._truth[~test].T]
            )
        if self._arm.outcome and self._arm.outcome.type == "continuous":
            raise InputError("pe is a classifier, but the outcome is continuous. Give a regressor.")
        model.fit(x[~test], self._arm.y[~test].astype(int))
        chances = np.zeros((test.sum(), max(2, len(self._classes))))
        if hasattr(model, "predict_proba"):
            chances[:, model.classes_] = model.predict_proba(x[test])
        else:
            chances[np.arange(len(chances)), model.predict(x[test])] = 1
        return chances if len(self._classes) else chances[:, 1:]

    def _one_hot(self, kept: tuple[int, ...]) -> Any:
        codes = self._codes[list(kept)]
        starts = np.cumsum([0, *(codes.max(axis=1) + 1)])
        columns = (codes.T + starts[:-1]).ravel().astype(np.int32)
        row_starts = np.arange(0, len(columns) + 1, len(kept), dtype=np.int32)
        hot = scipy.sparse.csr_matrix((np.ones(len(columns)), columns, row_starts))
        return hot.toarray() if np.prod(hot.shape) <= _MOST_DENSE_CELLS else hot

    def _function_loss(self, kept: tuple[int, ...]) -> float:
        arm, truth = self._arm, self._truth
        if not kept:
            return float(np.sum((truth - truth.mean(axis=0)) ** 2))
        x = pd.DataFrame({self._names[index]: _labelled(arm, index) for index in kept})
        y = self._classes[arm.y.astype(int)] if len(self._classes) else arm.y.copy()
        predicted = np.asarray(self._model(x, y))
        if predicted.ndim == 0 or len(predicted) != len(arm):
            raise InputError("The function given as pe must return one prediction for each row.")
        predicted = predicted.reshape(len(arm), -1)
        if not len(self._classes):  # of two probabilities, the event's is the last
            return float(np.sum((truth - predicted[:, -1:]) ** 2))
        if predicted.shape[1] == 1:
            return float(np.sum(predicted[:, 0].astype(str) != y.astype(str)))
        seen = np.unique(y, return_index=True)[1]  # the order of scikit-learn's `classes_`
        return float(np.sum((truth[:, arm.y[seen].astype(int)] - predicted) ** 2))


def _by_frequency(codes: Any) -> Any:
    """Renumber from the most common level, so that the user's own numbering has no effect."""
    _, first, inverse, counts = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    return np.argsort(np.lexsort([first, -counts]))[inverse]


def _labelled(arm: Sample, index: int) -> Any:
    return pd.Categorical(np.array([None, *arm.labels[index]], dtype=object)[arm.codes[index]])
