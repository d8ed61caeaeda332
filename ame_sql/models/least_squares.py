"""One arm's PE by ridge or least squares, from Gram matrices that are built once.

The columns are the intercept, contrasts of each covariate's levels, and the outcome. Orthonormal
contrasts give the same fits as one-hot columns, and a smaller, better conditioned system.
Covariates with many levels stay sparse and are absorbed before the dense solve.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.sample import Floats, Sample
from ame_sql.models.algebra import contrasts

FOLDS = 5
_PENALTIES = (1e-4, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 1e2, 3e2, 1e3, 3e3, 1e4)
_LARGE = 60  # columns
_MOST_DENSE_LEVELS = 200
_MOST_DENSE_COLUMNS = 2_000
_BLOCK_CELLS = 500_000


NO_PENALTY = 1e-9


class LinearFit:
    """Leaving a covariate out is a low-rank change to the fit, so it needs no new solve.

    `train` and `test` are [fold, column, column] Gram matrices of the intercept, the covariates'
    columns in the order of `sizes`, and the outcome's.
    """

    def __init__(
        self, train: Floats, test: Floats, sizes: Mapping[int, int], penalty: float
    ) -> None:
        self.columns, self.width = _laid_out(sizes), 1 + sum(sizes.values())
        x, y = slice(self.width), slice(self.width, None)
        self._inverse = np.linalg.inv(_penalised(train[:, x, x], penalty))
        self._gram, self._beta = test[:, x, x], self._inverse @ train[:, x, y]
        self._pull = self._inverse @ (self._gram @ self._beta - test[:, x, y])
        self.loss = _test_loss(test, self._beta)

    @cached_property
    def _curvature(self) -> Floats:
        return np.asarray(self._inverse @ self._gram @ self._inverse)

    def losses_without(self, each: Sequence[int]) -> dict[int, float]:
        losses: dict[int, float] = {}
        for indices, own in _by_size(self.columns, each):
            block = (slice(None), own[:, :, None], own[:, None, :])
            step = np.linalg.solve(self._inverse[block], self._beta[:, own])
            change = step * (self._curvature[block] @ step - 2 * self._pull[:, own])
            losses |= zip(indices, (self.loss + change.sum(axis=(0, 2, 3))).tolist(), strict=True)
        return losses

    def leave_out(self, index: int) -> None:
        self.loss = self.losses_without([index])[index]
        own, curvature = self.columns.pop(index), self._curvature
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


class WideFit:
    """The same from the rows themselves, which is less work where they are fewer than the columns.

    `values` is [column, row]. Each fold keeps the matrix A for which the coefficients are X'Ay, and
    on its test rows what the fit leaves of every column, the outcome's included.
    """

    def __init__(self, values: Floats, sizes: Mapping[int, int], penalty: float) -> None:
        self.columns, self.width = _laid_out(sizes), 1 + sum(sizes.values())
        self._values, rows = values, np.arange(values.shape[1])
        self._dual = np.zeros((FOLDS, len(rows), len(rows)))
        self._left = np.zeros((FOLDS, len(values), -(-len(rows) // FOLDS)))
        kernel = values[: self.width].T @ values[: self.width]
        for fold, (dual, left) in enumerate(zip(self._dual, self._left, strict=True)):
            train, test = rows[rows % FOLDS != fold], rows[fold::FOLDS]
            basis = np.zeros((len(rows), len(train) - 1))  # what the intercept leaves to fit
            basis[train] = contrasts(len(train))
            inner = basis.T @ kernel @ basis + penalty * np.eye(len(train) - 1)
            dual[:] = basis @ np.linalg.solve(inner, basis.T)
            offsets = np.eye(len(rows))[:, test] - (rows % FOLDS != fold)[:, None] / len(train)
            left[:, : len(test)] = values @ (offsets - dual @ (kernel @ offsets))

    @property
    def loss(self) -> float:
        return float(np.sum(self._left[:, self.width :] ** 2))

    @cached_property
    def _spare(self) -> Floats:
        """[fold, column, column of the same covariate]: what the penalty takes of a coefficient."""
        spare = np.zeros((FOLDS, self.width, max(map(len, self.columns.values()))))
        for _, own in _by_size(self.columns, list(self.columns)):
            for fold, dual in enumerate(self._dual):
                taken = (self._values @ dual)[own] @ self._values[own].mT
                spare[fold, own, : own.shape[1]] = np.eye(own.shape[1]) - taken
        return spare

    @cached_property
    def _siblings(self) -> NDArray[np.intp]:
        """The columns that the last axis of `_spare` stands for."""
        siblings = np.zeros(self._spare.shape[1:], dtype=np.intp)
        for own in self.columns.values():
            siblings[own, : len(own)] = own
        return siblings

    def losses_without(self, each: Sequence[int]) -> dict[int, float]:
        losses: dict[int, float] = {}
        beta = self._values @ (self._dual @ self._values[self.width :].T)
        for indices, own in _by_size(self.columns, each):
            spare = self._spare[..., : own.shape[1]].take(own, axis=1)
            step = np.linalg.solve(spare, beta.take(own, axis=1))
            errors = step.mT @ self._left.take(own, axis=1) + self._left[:, None, self.width :]
            losses |= zip(indices, np.einsum("fjyr,fjyr->j", errors, errors).tolist(), strict=True)
        return losses

    def leave_out(self, index: int) -> None:
        siblings, own = self._siblings, self.columns.pop(index)
        pull = self._dual @ self._values[own].T
        turned = pull @ np.linalg.inv(self._spare[:, own, : len(own)])
        beta, share = self._values @ pull, self._values @ turned
        self._left += share @ self._left[:, own]
        self._dual += turned @ pull.mT
        for at in range(len(own)):
            self._spare -= share[:, : self.width, at, None] * beta[..., at].take(siblings, axis=1)


def _laid_out(sizes: Mapping[int, int]) -> dict[int, NDArray[np.intp]]:
    """Each covariate's columns, after the intercept."""
    ends = 1 + np.cumsum([0, *sizes.values()])
    return {index: np.arange(*ends[at : at + 2]) for at, index in enumerate(sizes)}


def _by_size(
    columns: Mapping[int, NDArray[np.intp]], each: Sequence[int]
) -> Iterator[tuple[list[int], NDArray[np.intp]]]:
    """Covariates with equally many columns, and those columns as [covariate, column]."""
    by_size = defaultdict(list)
    for index in each:
        by_size[len(columns[index])].append(index)
    for size, own in by_size.items():
        yield own, np.concatenate([columns[index] for index in own]).reshape(len(own), size)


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


class LeastSquares:
    def __init__(self, arm: Sample, *, ridge: bool) -> None:
        self._rows, self._ridge = len(arm), ridge
        self._targets = arm.targets - arm.targets.mean(axis=0)
        self._codes = [(np.cumsum(np.bincount(c) > 0) - 1).astype(np.int32)[c] for c in arm.codes]
        self._levels = [int(codes.max()) + 1 for codes in self._codes]
        self._dense = _dense_indices(self._levels)
        self._folds = (
            [slice(fold, None, FOLDS) for fold in range(FOLDS)] if ridge else [slice(None)]
        )

        self._columns = _laid_out({index: self._levels[index] - 1 for index in self._dense})
        self._width = 1 + sum(map(len, self._columns.values())) + self._targets.shape[1]
        self._system = lru_cache(maxsize=8)(self._absorb)
        self._products = lru_cache(maxsize=2)(self._sparse_products)
        self._crosses = lru_cache(maxsize=None)(self._cross)
        self._latest: tuple[set[int], LinearFit | WideFit] | None = None
        # Least squares has a trace of penalty: it keeps collinear covariates solvable, and
        # moves PE only by its square.
        self._penalty = self._best_penalty() if ridge else NO_PENALTY * self._rows

    def error(self, kept: Sequence[int]) -> float:
        return self._loss(kept, self._penalty) / self._rows

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats:
        losses = self._reused(kept).losses_without([p for p in each if p in self._columns])
        return np.array(
            [
                losses[index] / self._rows
                if index in losses
                else self.error([p for p in kept if p != index])
                for index in each
            ]
        )

    def _best_penalty(self) -> float:
        """Walk the grid from its middle for as long as the cross-validated error falls."""
        loss = lru_cache(lambda at: self._loss(range(len(self._codes)), _PENALTIES[at]))
        at = _PENALTIES.index(3.0)
        for step in (1, -1):
            while 0 <= at + step < len(_PENALTIES) and loss(at + step) < loss(at) * (1 - 1e-7):
                at += step
        return _PENALTIES[at]

    def _reused(self, kept: Sequence[int]) -> LinearFit | WideFit:
        """FLAME leaves out one covariate after another, so a large fit is updated, not redone."""
        before, fit = self._latest or (set(), None)
        gone = list(before - set(kept))
        if (
            fit
            and len(gone) == len(before) - len(kept) == 1
            and gone[0] in fit.columns
            and sum(map(len, fit.columns.values())) > max(_LARGE, 0.7 * fit.width)
        ):
            fit.leave_out(gone[0])
        elif self._is_wide(kept):
            fit = self._wide_fit(kept, self._penalty)
        else:
            fit = LinearFit(*self._cut(kept, self._penalty), self._penalty)
        self._latest = set(kept), fit
        return fit

    def _loss(self, kept: Sequence[int], penalty: float) -> float:
        if self._is_wide(kept):
            return self._wide_fit(kept, penalty).loss
        train, test, sizes = self._cut(kept, penalty)
        return loss_of(train, test, 1 + sum(sizes.values()), penalty)

    def _is_wide(self, kept: Sequence[int]) -> bool:
        if not self._ridge or self._rows < FOLDS or not self._columns.keys() >= set(kept):
            return False
        return sum(len(self._columns[index]) for index in kept) > max(_LARGE, 1.5 * self._rows)

    def _wide_fit(self, kept: Sequence[int], penalty: float) -> WideFit:
        used, sizes = self._used(kept)
        return WideFit(self._values[used], sizes, penalty)

    def _cut(self, kept: Sequence[int], penalty: float) -> tuple[Floats, Floats, dict[int, int]]:
        """The training and test Gram matrices of a set, and each dense covariate's size."""
        grams = self._system(tuple(p for p in kept if p not in self._columns), penalty)
        used, sizes = self._used(kept)
        train, test = (gram.take(used, 1).take(used, 2) for gram in grams)
        return train, test, sizes

    def _used(self, kept: Sequence[int]) -> tuple[NDArray[np.intp], dict[int, int]]:
        dense = {index: self._columns[index] for index in kept if index in self._columns}
        used = np.concatenate([[0], *dense.values(), np.arange(-self._targets.shape[1], 0)])
        return used, {index: len(own) for index, own in dense.items()}

    def _training(self, by_fold: Sequence[Any]) -> list[Any]:
        """Ridge trains on the other folds; least squares on its one fold."""
        total = sum(by_fold[1:], by_fold[0])
        return [total - own if self._ridge else total for own in by_fold]

    def _absorb(self, sparse: tuple[int, ...], penalty: float) -> tuple[Floats, Floats]:
        """Each fold's training and test Gram matrix, once the `sparse` covariates are fitted."""
        if not sparse:
            return self._grams
        train, test = (grams.copy() for grams in self._grams)
        for fold, (train_products, test_products) in enumerate(self._products(sparse)):
            fitted = _solve_sparse(train_products[0], train_products[1], penalty)
            for gram, (inner, cross), extra in (
                (train, train_products, penalty),
                (test, test_products, 0),
            ):
                change = fitted.T @ ((inner @ fitted + extra * fitted) / 2 - cross)
                gram[fold] += change + change.T
        return train, test

    def _sparse_products(self, sparse: tuple[int, ...]) -> list[tuple[Any, Any]]:
        """For each fold's training and test rows, the sparse levels against themselves and
        against the dense columns."""
        import scipy.sparse

        hot = scipy.sparse.hstack([self._one_hot(index) for index in sparse], format="csr")
        inner = [(hot[fold].T @ hot[fold]).tocsr() for fold in self._folds]
        cross = [np.vstack(each) for each in zip(*map(self._crosses, sparse), strict=True)]
        training = zip(self._training(inner), self._training(cross), strict=True)
        return list(zip(training, zip(inner, cross, strict=True), strict=True))

    def _one_hot(self, index: int) -> Any:
        import scipy.sparse

        entries = (np.ones(self._rows), self._codes[index], np.arange(self._rows + 1))
        return scipy.sparse.csr_array(entries)

    def _cross(self, index: int) -> list[Floats]:
        """For each fold, a sparse covariate's levels against the dense columns."""
        hot = self._one_hot(index)
        return [
            np.asarray(sum(hot[rows].T @ b.T for rows, b in self._blocks(fold)))
            for fold in self._folds
        ]

    @cached_property
    def _grams(self) -> tuple[Floats, Floats]:
        """Each fold's training and test Gram matrix of the dense columns."""
        test = [sum(b @ b.T for _, b in self._blocks(fold)) for fold in self._folds]
        return np.array(self._training(test)), np.array(test)

    @cached_property
    def _values(self) -> Floats:
        return np.hstack([block for _, block in self._blocks(slice(None))])

    def _blocks(self, fold: slice) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        """Ones, the dense covariates' contrasts, and the outcome, as [column, row]."""
        everyone, step = np.arange(self._rows)[fold], max(256, _BLOCK_CELLS // self._width)
        for rows in np.array_split(everyone, 1 + len(everyone) // step):
            block = np.ones((self._width, len(rows)))
            for index, columns in self._columns.items():
                block[columns] = contrasts(len(columns) + 1).T.take(self._codes[index][rows], 1)
            block[self._width - self._targets.shape[1] :] = self._targets[rows].T
            yield rows, block


def _dense_indices(levels: Sequence[int]) -> list[int]:
    by_size = np.argsort(levels, kind="stable")
    sizes = np.array(levels)[by_size]
    fits = (sizes <= _MOST_DENSE_LEVELS) & (np.cumsum(sizes - 1) <= _MOST_DENSE_COLUMNS)
    return sorted(by_size[fits].tolist())


def _solve_sparse(matrix: Any, targets: Floats, penalty: float) -> Floats:
    """Conjugate gradients for all columns at once, which scipy's `cg` cannot do."""
    scale = 1 / (matrix.diagonal()[:, None] + penalty)
    if matrix.nnz <= np.count_nonzero(matrix.diagonal()):  # one covariate's levels never overlap
        return np.asarray(scale * targets)
    solution, residual = np.zeros_like(targets), targets.copy()
    direction = scale * residual
    size = first = np.einsum("ij,ij->j", residual, direction)
    for _ in range(200):
        active = size > 1e-14 * first
        if not active.any():
            break
        image = matrix @ direction + penalty * direction
        bend = np.einsum("ij,ij->j", direction, image)
        step = np.divide(size, bend, out=np.zeros_like(size), where=active)
        solution += step * direction
        residual -= step * image
        size, previous = np.einsum("ij,ij->j", residual, scale * residual), size
        turn = np.divide(size, previous, out=np.zeros_like(size), where=active)
        direction = scale * residual + turn * direction
    return solution
