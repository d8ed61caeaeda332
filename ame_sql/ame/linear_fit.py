"""A penalised fit in every fold, and how its test error changes as covariates are left out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ame_sql.data.sample import Floats

NO_PENALTY = 1e-9


class LinearFit:
    """Leaving a covariate out is a low-rank change to the fit, so it needs no new solve.

    `train` and `test` are [fold, column, column] Gram matrices of the intercept, the covariates'
    columns in the order of `sizes`, and the outcome's.
    """

    def __init__(
        self, train: Floats, test: Floats, sizes: Mapping[int, int], penalty: float
    ) -> None:
        ends = 1 + np.cumsum([0, *sizes.values()])
        self.columns = {place: np.arange(*ends[at : at + 2]) for at, place in enumerate(sizes)}
        self.width = int(ends[-1])
        x, y = slice(self.width), slice(self.width, None)
        self._inverse = np.linalg.inv(_penalised(train[:, x, x], penalty))
        self._gram, self._beta = test[:, x, x], self._inverse @ train[:, x, y]
        self._pull = self._inverse @ (self._gram @ self._beta - test[:, x, y])
        self.loss = _test_loss(test, self._beta)

    @cached_property
    def _curvature(self) -> Floats:
        return np.asarray(self._inverse @ self._gram @ self._inverse)

    def losses_without(self, each: Sequence[int]) -> dict[int, float]:
        by_size = defaultdict(list)
        for place in each:
            by_size[len(self.columns[place])].append(place)
        losses: dict[int, float] = {}
        for places in by_size.values():
            own = np.array([self.columns[place] for place in places])
            block = (slice(None), own[:, :, None], own[:, None, :])
            step = np.linalg.solve(self._inverse[block], self._beta[:, own])
            change = step * (self._curvature[block] @ step - 2 * self._pull[:, own])
            losses |= zip(places, (self.loss + change.sum(axis=(0, 2, 3))).tolist(), strict=True)
        return losses

    def leave_out(self, place: int) -> None:
        self.loss = self.losses_without([place])[place]
        own, curvature = self.columns.pop(place), self._curvature
        rows, bends = self._inverse[:, own], curvature[:, own]
        step = np.linalg.solve(rows[:, :, own], self._beta[:, own])
        share = np.linalg.solve(rows[:, :, own], rows)
        self._pull -= bends.mT @ step
        self._pull -= share.mT @ self._pull[:, own]
        self._beta -= rows.mT @ step
        bends -= bends[:, :, own] @ share / 2
        left, right = np.concatenate([share, bends], axis=1), np.concatenate([bends, share], axis=1)
        for fold in range(len(rows)):  # one at a time, to stay in the cache
            self._inverse[fold] -= rows[fold].T @ share[fold]
            curvature[fold] -= left[fold].T @ right[fold]


def loss_of(train: Floats, test: Floats, width: int, penalty: float) -> float:
    """The loss of a `LinearFit` of `width` columns, at a third of its cost."""
    x, y = slice(width), slice(width, None)
    return _test_loss(test, np.linalg.solve(_penalised(train[:, x, x], penalty), train[:, x, y]))


def _penalised(gram: Floats, penalty: float) -> Floats:
    return gram + np.diag([NO_PENALTY, *[penalty] * (gram.shape[-1] - 1)])


def _test_loss(test: Floats, beta: Floats) -> float:
    x, y = slice(beta.shape[1]), slice(beta.shape[1], None)
    slope = test[:, x, x] @ beta - test[:, x, y]
    return float(np.einsum("fyy->", test[:, y, y]) + np.sum(beta * (slope - test[:, x, y])))
