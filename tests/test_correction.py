"""The correction's model in SQL, its solver and its variance, against dense algebra."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from ame_sql.data.sample import Sample, unpack
from ame_sql.db.values import Sql
from ame_sql.design.review import Review
from ame_sql.models import columns
from ame_sql.models.ridge import Matrix, fit_linear
from ame_sql.models.terms import Cells, Model, Ramp, Term, factors, main_terms
from tests.support import corrections, effect, match

PREDICT = """{% import "macros/keys.sql" as keys %}
SELECT treated, y, {{ keys.coded(book) }}
{% for f in formulas %}, {{ keys.formula(f) }} AS prediction{{ loop.index0 }} {% endfor %}
FROM {{ rows }}"""


def dense(terms, sample):
    """[row, column], with the intercept first."""
    cells = (np.eye(t.size)[t.index(sample)].T * t.multiplier(sample) for t in terms)
    return np.vstack([np.ones(len(sample)), *cells]).T


def penalties_of(fit):
    """For the columns of `dense`."""
    matrix, penalties = fit.system.matrix, fit.system.penalties
    return np.r_[0, *([penalties[matrix.spans[t].start]] * t.size for t in matrix.terms)]


def kind(term):
    def name(factor):
        is_coded = any(getattr(factor, each, None) is not None for each in ("merged", "by_code"))
        return type(factor).__name__ + " by code" * is_coded

    return (*map(name, term.cells + term.ramps), *["shaped"] * (term.shape is not None))


@pytest.mark.spark
def test_sql_predicts_what_the_model_does_for_every_kind_of_term(engine, monkeypatch):
    random, n = np.random.default_rng(0), 600
    data = pd.DataFrame(
        {
            "plan": random.choice(list("abc"), n),
            "shop": random.integers(40, size=n).astype(str),
            "visits": random.integers(9, size=n),
            "spend": random.lognormal(3, size=n).round(1),
            "code": random.integers(-50, 250, n),
        }
    )
    data = data.mask(random.random(data.shape) < 0.1)
    data = data.assign(id=data.index, treated=data.index % 2, outcome=random.normal(size=n))
    kinds, review = set(), Review.of

    def check(design, estimand):
        db, book = design.db, design.spec.book

        def fetch(*models):
            formulas = [model.formula(book) for model in models]
            template = db.dialect._environment.from_string(PREDICT)
            select = Sql(template.render(book=book, rows=design.rows, formulas=formulas))
            return db.arrays("db/copy", select=select)

        sample = unpack(fetch(), book)
        seen = sample[np.argsort(sample.y)[:150]]  # so that other rows fall outside its ranges
        terms, parts = main_terms(book.covariates, seen), list(factors(book.covariates, seen))
        terms += [t.shaped(random.normal(size=t.size), seen, 1) for t in terms if t.is_random]
        terms += parts + [a.times(b) for a, b in combinations(parts, 2) if a.ordinals != b.ordinals]
        terms.append(parts[0].times(parts[2]).times(parts[3]).times(parts[-1]))
        kinds.update(map(kind, terms))
        model = Model(0.5, {term: random.normal(size=term.size) for term in terms})
        found = fetch(model)
        assert len(found["y"]) == n
        expected = model.predict(unpack(found, book))
        np.testing.assert_allclose(found["prediction0"], expected, rtol=1e-10, atol=1e-10)
        return review(design, estimand)

    monkeypatch.setattr(Review, "of", check)
    match(engine, data, "exact", bins={"spend": 3, "code": 3}, adjust=False)
    single = ["Cells", "Cells by code", "Steps", "WholeNumbers", "Ramp", "Ramp by code"]
    assert kinds >= {(name,) for name in single}
    assert kinds >= {("Cells", "shaped"), ("WholeNumbers", "shaped"), ("Ramp", "Ramp")}
    assert kinds >= {("Cells", "Steps"), ("Steps", "Ramp by code"), ("Cells by code", "Ramp")}


def two_random_effects():
    """The noise and both effects have variance 1."""
    random, n, sizes = np.random.default_rng(0), 3000, (3, 60, 90)
    codes = np.array([random.integers(1, size + 1, n) for size in sizes], dtype=np.int32)
    codes[2] = np.where(random.random(n) < 0.5, codes[1], codes[2])  # the two are correlated
    x, weights = random.normal(size=n), random.gamma(4, 0.25, n)
    y = x + sum(random.normal(size=91)[each] for each in codes) + random.normal(size=n)
    sample = Sample(codes, {3: x}, np.zeros(n, bool), y, [], None)
    terms = [Term((Cells(place, size + 1),)) for place, size in enumerate(sizes)]
    matrix = Matrix([*terms, Term(ramps=(Ramp(3, -np.inf, np.inf, 0, 1),))], sample)
    assert matrix.random == terms[1:]
    return matrix, y, weights


def test_the_solver_gives_the_dense_ridge_fit_with_two_random_effects():
    matrix, y, weights = two_random_effects()
    fit, sample = fit_linear(matrix, y, weights), matrix.sample
    assert fit.shown == set(matrix.random)
    design, penalties = dense(matrix.terms, sample), penalties_of(fit)
    normal = design.T @ (weights[:, None] * design) + np.diag(penalties)
    expected = np.linalg.solve(normal, design.T @ (weights * y))

    def by_cell(coefficients):
        model = matrix.model(coefficients)
        return np.r_[model.intercept, *(model.coefficients[term] for term in matrix.terms)]

    np.testing.assert_allclose(by_cell(fit.coefficients), expected, atol=1e-4)
    np.testing.assert_allclose(fit.model.predict(sample), design @ expected, atol=1e-5)
    np.testing.assert_allclose(fit.residuals, y - design @ expected, atol=1e-5)
    solved = by_cell(fit.system.solve(matrix.sums(np.cos(y))))
    np.testing.assert_allclose(solved, np.linalg.solve(normal, design.T @ np.cos(y)), atol=1e-5)


def test_the_noise_is_what_two_random_effects_leave():
    assert fit_linear(*two_random_effects()).noise == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("shift", "n_unseen"), [(0.1, 0), (1, 0), (0.1, 12)])
def test_the_estimate_and_its_variance_are_those_of_the_implied_weights(engine, shift, n_unseen):
    random, n = np.random.default_rng(0), 900
    data = pd.DataFrame({"id": range(n), "treated": np.arange(n) % 3 == 0})
    data["set"] = np.where(data.id < 360, data.id // 6, 100 + random.integers(8, size=n))
    data["x"] = random.normal(size=n) + shift * data.treated
    data["g"] = random.choice(list("abc"), n)
    data.loc[data.index[data.treated][:n_unseen], "g"] = "only treated"
    data["outcome"] = 2 * data.x + (data.g == "a") + data.treated + random.normal(size=n)
    with corrections() as made:
        row = effect(match(engine, data, "from_groups", group="set"))
    sample, fits = made[0].review.sample, made[0]._fits[0]
    rows = data.set_index("outcome", drop=False).loc[sample.y].reset_index(drop=True)
    counts = pd.crosstab(data.set, data.treated)
    ratio = rows.set.map(counts[True] / counts[False]).to_numpy()
    compared = np.where(sample.treated, 1 / ratio, ratio)

    def regress(arm, y):
        """Only the terms, the penalties and the noise are the product's."""
        fit, own = fits[arm].fit, sample.treated == arm
        used, w = np.isfinite(penalties_of(fit)), compared[own] / compared[own].mean()
        x = dense(fit.system.matrix.terms, sample)[:, used]
        penalties = np.diag(penalties_of(fit)[used])
        inverse = np.linalg.inv(x[own].T @ (w[:, None] * x[own]) + penalties)
        smoother = inverse @ x[own].T * w
        fitted = x @ smoother @ y[own]
        e, leverage = (y - fitted)[own], np.diag(x[own] @ smoother)
        u = np.full(300, 1 / 300) if arm else compared[own] / 300
        gap = x[sample.treated].mean(axis=0) - u @ x[own]
        d, pull, squares = gap @ smoother, inverse @ gap, e**2 / (1 - leverage)
        within = pd.Series(e).groupby(rows.set[own].to_numpy()).transform("var")
        # The fit shrinks the residuals, but its intercept takes nothing from a set's spread.
        inflation = (u**2 @ squares / (u**2 @ e**2) - 1) * (1 - 1 / leverage.sum())
        variance = u**2 @ within * (1 + inflation) + (2 * u * d + d**2) @ squares
        return u + d, fitted, variance + fit.noise * pull @ penalties @ pull

    control, fitted, control_variance = regress(0, sample.y)
    treated, _, treated_variance = regress(1, sample.y - fitted)
    implied = treated @ sample.y[sample.treated] - control @ sample.y[~sample.treated]
    assert row.estimate == pytest.approx(implied, rel=1e-7)
    assert row.std_error == pytest.approx((control_variance + treated_variance) ** 0.5, rel=1e-4)
    if not n_unseen:  # the noise has variance 1
        plain = (control @ control + treated @ treated) ** 0.5
        assert row.std_error == pytest.approx(plain, rel=0.1)


def test_counting_categories_gives_the_sums_of_their_columns():
    random, n = np.random.default_rng(0), columns.LEAST_TO_COUNT
    parts = [
        columns.Part(random.normal(size=(size, 2)), random.integers(size > 2, size, size=n))
        for size in (1, 2, 4, 4, 30, 200, 5, 3, 3, 7)
    ]
    counted = columns.columns_of(parts, n)
    assert type(counted) is not columns.Columns
    x = np.hstack([np.ones((n, 1)), *(part.table[part.cells] for part in parts)])
    w, root = random.normal(size=n), random.normal(size=(21, 21))
    for found, expected in (
        (counted.values, x.T),
        (counted.times(root[0]), x @ root[0]),
        (counted.sums(w), w @ x),
        (counted.cross(counted, w), x.T * w @ x),
        (counted.lengths(root), np.sum((x @ root.T) ** 2, axis=1)),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-9)
