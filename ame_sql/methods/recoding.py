"""A stored model in the codes of a later codebook, whose covariates have other levels."""

import math
from dataclasses import replace

import numpy as np

from ame_sql.data.codebook import Chunk, Codebook, Covariate
from ame_sql.data.levels import spelling
from ame_sql.models.features import Score
from ame_sql.models.terms import Cells, Curve, Factor, Formula, Ramp, Steps, Term

UNSEEN = -1


def old_codes(then: Covariate, now: Covariate) -> list[int]:
    """For each code of `now`, that of the same level in `then`, or `UNSEEN`."""
    known = {v is None or spelling(v): code for code, v in enumerate(then.labels, 1)}
    return [0, *(known.get(v is None or spelling(v), UNSEEN) for v in now.labels)]


def recoded(formula: Formula, book: Codebook) -> Formula:
    """It gives the same predictions, and reads an unseen level as no value."""
    if [(c.name, c.labels) for c in formula.book] == [(c.name, c.labels) for c in book]:
        return formula._replace(book=book)
    now = [book.covariates[book.names.index(then.name)] for then in formula.book]
    codes = [np.maximum(old_codes(then, now[then.ordinal]), 0) for then in formula.book]

    def cells(of: Factor) -> Factor:
        if isinstance(of, Cells):
            own = np.minimum(codes[of.ordinal], len(of) - 1)
            of = replace(of, merged=own if of.merged is None else of.merged[own])
        if isinstance(of, Steps) and of.divisor:
            of = replace(of, divisor=of.divisor._replace(ordinal=now[of.divisor.ordinal].ordinal))
        return replace(of, ordinal=now[of.ordinal].ordinal)

    def ramp(of: Ramp) -> Ramp:
        by_code = None if of.by_code is None else of.by_code.take(codes[of.ordinal], mode="clip")
        return replace(of, ordinal=now[of.ordinal].ordinal, by_code=by_code)

    # A chunk's table is a sum over its covariates, which may no longer be neighbours.
    intercept, lookups = formula.intercept, []
    for chunk, table in formula.lookups:
        intercept += table[0]
        for c in chunk.covariates:
            own = np.take(table, codes[c.ordinal] << (c.shift - chunk.shift)) - table[0]
            lookups.append((Chunk([now[c.ordinal]]), own.tolist()))
    curves = [curve._replace(ordinal=now[curve.ordinal].ordinal) for curve in formula.curves]
    products = [
        (Term(tuple(map(cells, term.cells)), tuple(map(ramp, term.ramps))), table)
        for term, table in formula.products
    ]
    return Formula(book, intercept, lookups, curves, products)


def as_formula(score: Score, book: Codebook) -> Formula:
    """A linear model, in the form that a run stores."""
    lookups = [(each.chunk, each.offsets) for each in score.lookups]
    curves = [Curve(ordinal, [(math.inf, 0.0, slope)]) for ordinal, slope in score.slopes]
    products = [
        (
            Term(
                (Cells(c.ordinal, len(slopes)),), (Ramp(c.ordinal, -math.inf, math.inf, 0.0, 1.0),)
            ),
            slopes,
        )
        for chunk, _, slopes in score.lookups
        if slopes and (c := chunk.binned)
    ]
    return Formula(book, score.intercept, lookups, curves, products)
