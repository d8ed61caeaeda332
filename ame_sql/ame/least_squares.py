"""One arm's PE by ridge or least squares, from Gram matrices that are built once.

The columns are the intercept, contrasts of each covariate's levels, and the outcome. Orthonormal
contrasts give the same fits as one-hot columns, and a smaller, better conditioned system.
Covariates with many levels stay sparse and are absorbed before the dense solve.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.sample import Floats, Sample

FOLDS = 5
_PENALTIES = (1e-4, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 1e2, 3e2, 1e3, 3e3, 1e4)
_NO_PENALTY = 1e-9  # per row: keeps collinear covariates solvable, and moves PE by its square
_MOST_DENSE_LEVELS = 200
_MOST_DENSE_COLUMNS = 2_000
_BLOCK_CELLS = 500_000


class LeastSquares:
    def __init__(self, arm: Sample, *, ridge: bool) -> None:
        self._rows, self._ridge = len(arm), ridge
        self._targets = arm.targets - arm.targets.mean(axis=0)
        self._codes = [(np.cumsum(np.bincount(c) > 0) - 1).astype(np.int32)[c] for c in arm.codes]
        self._levels = [int(codes.max()) + 1 for codes in self._codes]
        self._dense = _dense_places(self._levels)
        self._folds = (
            [slice(fold, None, FOLDS) for fold in range(FOLDS)] if ridge else [slice(None)]
        )

        ends = 1 + np.cumsum([self._levels[place] - 1 for place in self._dense], dtype=int)
        self._columns = {
            place: np.arange(end - self._levels[place] + 1, end)
            for place, end in zip(self._dense, ends, strict=True)
        }
        self._contrasts = self._contrast_matrix()
        self._grams = np.array([self._gram(fold) for fold in self._folds])
        self._system = lru_cache(maxsize=8)(self._absorb)
        self._crosses = lru_cache(maxsize=None)(self._cross)

        self._penalty = _NO_PENALTY * self._rows
        if ridge:
            everything = range(len(self._codes))
            errors = np.array([self._fit(everything, penalty)[0] for penalty in _PENALTIES])
            self._penalty = _PENALTIES[np.argmax(errors <= errors.min() * (1 + 1e-7))]

    def error(self, kept: Sequence[int]) -> float:
        return self._fit(kept, self._penalty)[0]

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats:
        """Leaving out a dense covariate is a low-rank change to the fit on `kept`."""
        error, inverse, beta, gram, slope = self._fit(kept, self._penalty)
        spread = gram @ inverse
        pull = inverse @ slope
        sizes = {place: len(self._columns[place]) for place in kept if place in self._columns}
        starts = dict(zip(sizes, 1 + np.cumsum([0, *sizes.values()]), strict=False))
        errors = []
        for place in each:
            if place not in sizes:
                errors.append(self.error([other for other in kept if other != place]))
                continue
            own = slice(starts[place], starts[place] + sizes[place])
            step = np.linalg.solve(inverse[:, own, own], beta[:, own])
            curvature = inverse[:, own] @ spread[:, :, own]
            errors.append(error + np.sum(step * (curvature @ step - 2 * pull[:, own])) / self._rows)
        return np.array(errors)

    def _fit(
        self, kept: Sequence[int], penalty: float
    ) -> tuple[float, Floats, Floats, Floats, Floats]:
        """The error, and for each fold the inverse, coefficients, test Gram and error's slope."""
        train, test = self._system(tuple(p for p in kept if p not in self._columns), penalty)
        x = np.concatenate([[0], *(self._columns[p] for p in kept if p in self._columns)]).astype(
            int
        )
        y = slice(train.shape[1] - self._targets.shape[1], None)
        penalties = np.diag([_NO_PENALTY, *[penalty] * (len(x) - 1)])
        inverse = np.linalg.inv(train[:, x][:, :, x] + penalties)
        beta = inverse @ train[:, x, y]
        gram, moment = test[:, x][:, :, x], test[:, x, y]
        slope = gram @ beta - moment
        error = np.einsum("fyy->", test[:, y, y]) + np.sum(beta * (slope - moment))
        return float(error) / self._rows, inverse, beta, gram, slope

    def _training(self, by_fold: Sequence[Any]) -> list[Any]:
        """Ridge trains on the other folds; least squares on its one fold."""
        total = sum(by_fold[1:], by_fold[0])
        return [total - own if self._ridge else total for own in by_fold]

    def _absorb(self, sparse: tuple[int, ...], penalty: float) -> tuple[Floats, Floats]:
        """Each fold's training and test Gram matrix, once the `sparse` covariates are fitted."""
        train, test = np.array(self._training(list(self._grams))), self._grams
        if not sparse:
            return train, test
        import scipy.sparse

        hot = scipy.sparse.hstack([self._one_hot(place) for place in sparse], format="csr")
        inner = [hot[fold].T @ hot[fold] for fold in self._folds]
        cross = [np.vstack(each) for each in zip(*map(self._crosses, sparse), strict=True)]
        identity, test = scipy.sparse.identity(hot.shape[1]), test.copy()
        for fold, (a, b) in enumerate(
            zip(self._training(inner), self._training(cross), strict=True)
        ):
            a = (a + penalty * identity).tocsr()
            fitted = _conjugate_gradients(a, b)
            for gram, z, zw in ((train, a, b), (test, inner[fold], cross[fold])):
                shared = zw.T @ fitted
                gram[fold] += fitted.T @ (z @ fitted) - shared - shared.T
        return train, test

    def _one_hot(self, place: int) -> Any:
        import scipy.sparse

        entries = (np.ones(self._rows), self._codes[place], np.arange(self._rows + 1))
        return scipy.sparse.csr_array(entries)

    def _cross(self, place: int) -> list[Floats]:
        """For each fold, a sparse covariate's levels against the dense columns."""
        hot = self._one_hot(place)
        return [
            sum(hot[rows].T @ block.T for rows, block in self._blocks(fold)) @ self._contrasts
            for fold in self._folds
        ]

    def _gram(self, fold: slice) -> Floats:
        gram = np.zeros((len(self._contrasts),) * 2)
        for _, block in self._blocks(fold):
            gram += block @ block.T
        return self._contrasts.T @ gram @ self._contrasts

    def _blocks(self, fold: slice) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        """Ones, indicators of all levels but the first, and the outcome, as [column, row]."""
        everyone, width = np.arange(self._rows)[fold], len(self._contrasts)
        step = max(256, _BLOCK_CELLS // width)
        for rows in (everyone[start : start + step] for start in range(0, len(everyone), step)):
            block = np.ones((width, len(rows)))
            for place, columns in self._columns.items():
                block[columns] = self._codes[place][rows] == np.arange(1, len(columns) + 1)[:, None]
            block[width - self._targets.shape[1] :] = self._targets[rows].T
            yield rows, block

    def _contrast_matrix(self) -> Floats:
        """Turns the columns of `_blocks` into contrasts."""
        width = 1 + sum(map(len, self._columns.values())) + self._targets.shape[1]
        matrix = np.eye(width)
        for columns in self._columns.values():
            levels = len(columns) + 1
            basis = np.linalg.qr(np.c_[np.ones(levels), np.eye(levels)[:, 1:]])[0][:, 1:]
            matrix[0, columns] = basis[0]
            matrix[np.ix_(columns, columns)] = basis[1:] - basis[0]
        return matrix


def _dense_places(levels: Sequence[int]) -> list[int]:
    by_size = np.argsort(levels, kind="stable")
    sizes = np.array(levels)[by_size]
    fits = (sizes <= _MOST_DENSE_LEVELS) & (np.cumsum(sizes - 1) <= _MOST_DENSE_COLUMNS)
    return sorted(by_size[fits].tolist())


def _conjugate_gradients(matrix: Any, targets: Floats) -> Floats:
    """Solves all columns at once, which scipy's `cg` cannot. A single covariate takes one step."""
    scale = 1 / matrix.diagonal()[:, None]
    solution, residual = np.zeros_like(targets), targets.copy()
    direction = scale * residual
    size = first = np.einsum("ij,ij->j", residual, direction)
    for _ in range(200):
        active = size > 1e-14 * first
        if not active.any():
            break
        image = matrix @ direction
        bend = np.einsum("ij,ij->j", direction, image)
        step = np.divide(size, bend, out=np.zeros_like(size), where=active)
        solution += step * direction
        residual -= step * image
        size, previous = np.einsum("ij,ij->j", residual, scale * residual), size
        turn = np.divide(size, previous, out=np.zeros_like(size), where=active)
        direction = scale * residual + turn * direction
    return solution
