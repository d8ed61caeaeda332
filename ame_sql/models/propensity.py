"""A propensity score that follows bends, many-level covariates and products of covariates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.sample import Floats, Sample, sample_of
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.models.interactions import fit_with_products
from ame_sql.models.ridge import Fit, Matrix, fit_logistic
from ame_sql.models.terms import Model, Term, main_terms, rows_to_fit

_GRID = 2.0**-32  # coefficients are rounded to this, so that every machine gives the same scores


@dataclass(frozen=True)
class Propensity:
    sample: Sample
    fit: Fit
    products: Sequence[Term]
    shift: float  # in the log odds, since the arms were sampled at different rates

    @classmethod
    def of(cls, db: Database, units: Units, covariates: Sequence[Covariate], rows: int) -> Self:
        """Fitted on about so many `rows` of each arm. It reads no outcome."""
        sample = sample_of(db, units, rows_to_fit(covariates, rows))
        terms, weights = main_terms(covariates, sample, sample.even()), np.ones(len(sample))
        fit = partial(fit_logistic, weights=weights)
        control, treated = np.array(units.usable) / sample.sizes
        found, products = fit_with_products(fit, terms, covariates, sample, weights)
        if found.shown:
            # Shrunken levels would stay imbalanced, and the other terms would be bent to make up
            # for it. A free coefficient on each random effect balances them all.
            tables = found.model.coefficients
            shaped = [
                t.shaped(tables[t], sample, 100) for t in terms if t in found.shown and t in tables
            ]
            found = fit(Matrix([*found.system.matrix.fixed, *shaped], sample))
        return cls(sample, found, products, float(np.log(treated / control)))

    def restricted_to(self, ordinals: frozenset[int]) -> Self:
        terms = self.fit.system.matrix.terms
        if all(term.ordinals <= ordinals for term in terms):
            return self
        matrix = Matrix([term for term in terms if term.ordinals <= ordinals], self.sample)
        return replace(self, fit=fit_logistic(matrix, np.ones(len(self.sample))))

    @property
    def log_odds(self) -> Model:
        coefficients = self.fit.coefficients.copy()
        coefficients[0] += self.shift
        return self.fit.system.matrix.model(np.round(coefficients / _GRID) * _GRID)

    def coefficients(self, book: Codebook) -> Iterator[Record]:
        """In the covariates' own units, and each level against the first that occurs. The levels
        of a many-level covariate are left out."""
        matrix, beta = self.fit.system.matrix, self.fit.coefficients

        def row(term: str, span: slice, factors: Floats, shift: float = 0) -> Record:
            error = float(np.linalg.norm(self.fit.system.root[:, span] @ factors))
            return {
                "term": term,
                "coefficient": float(beta[span] @ factors) + shift,
                "std_error": error,
            }

        means = matrix.dense.sums(np.ones(len(self.sample))) / len(self.sample)
        yield row("(mean log odds)", slice(len(means)), means, self.shift)
        for term in sorted(matrix.fixed, key=lambda t: (len(t.ordinals), min(t.ordinals))):
            cells = np.unique(term.index(self.sample)).tolist()
            basis = matrix.bases[term] / math.prod(r.spread for r in term.ramps)
            baseline = 0 if term.is_slope else basis[cells.pop(0)]
            for cell in cells:
                yield row(term.label(book, cell), matrix.spans[term], basis[cell] - baseline)
