"""PE by every model, against direct fits; and the holdout that it is measured on."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import ame_sql
from ame_sql.data.holdout import default_size
from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Sample
from ame_sql.models import least_squares
from tests.oracle import least_squares_pe, one_hot
from tests.support import COVARIATES, dropped, match, read

DATA, HOLDOUT = read(), read("ame_holdout.csv")
BY_OUTCOME = HOLDOUT.drop(columns="id").sort_values("outcome")  # the order that folds are dealt in
CLASSES = pd.cut(HOLDOUT.outcome, [-np.inf, 3, 7, np.inf], labels=["low", "mid", "high"]).astype(
    str
)


def kept_sets(result):
    return [[name for name in COVARIATES if name not in each] for each in dropped(result)]


def out_of_fold(model, x, y, method="predict"):
    return cross_val_predict(model, x, y, cv=PredefinedSplit(np.arange(len(y)) % 5), method=method)


@pytest.mark.parametrize("most_dense", [200, 10, 3], ids=["dense", "one sparse", "several sparse"])
@pytest.mark.parametrize("ridge", [True, False])
def test_gram_matrices_give_the_error_of_a_direct_fit(monkeypatch, ridge, most_dense):
    monkeypatch.setattr(least_squares, "_MOST_DENSE_LEVELS", most_dense)
    random = np.random.default_rng(0)
    codes = np.array([random.integers(1, n + 1, 400) for n in (2, 3, 7, 30)], dtype=np.int32)
    y = codes[1] + np.sin(codes[3]) + random.normal(size=400)
    arm = Sample(codes, {}, np.ones(400, bool), y, [], Outcome("y", "continuous"))

    def direct(kept, penalty):
        x = one_hot(pd.DataFrame(codes.T), kept)
        if ridge:
            return np.mean((y - out_of_fold(Ridge(penalty), x, y)) ** 2)
        return np.mean((y - x @ np.linalg.lstsq(x, y, rcond=1e-10)[0]) ** 2)

    penalty = min(least_squares._PENALTIES, key=lambda each: direct([0, 1, 2, 3], each))
    model = least_squares.LeastSquares(arm, ridge=ridge)
    for kept in ([0, 1, 2, 3], [1, 3], [2]):
        assert model.error(kept) == pytest.approx(direct(kept, penalty), rel=1e-7)
        expected = [direct([k for k in kept if k != j], penalty) for j in kept]
        assert list(model.errors_without(kept, kept)) == pytest.approx(expected, rel=1e-7)


def test_an_estimator_is_scored_out_of_fold(engine):
    result = match(engine, DATA, holdout=BY_OUTCOME, pe=Ridge(2.0), max_iterations=3)
    expected = [
        sum(
            np.mean((arm.outcome - out_of_fold(Ridge(2.0), one_hot(arm, kept), arm.outcome)) ** 2)
            for _, arm in BY_OUTCOME.groupby("treated")
        )
        for kept in kept_sets(result)
    ]
    assert list(result.iterations().pe) == pytest.approx(expected)


def test_a_function_is_scored_in_sample_and_called_once_for_each_set_and_arm():
    calls = []

    def predict(x, y):
        calls.append(tuple(x.columns))
        return LinearRegression().fit(pd.get_dummies(x), y).predict(pd.get_dummies(x))

    result = ame_sql.dame(DATA, holdout=HOLDOUT, covariates="all", pe=predict, pe_scale=1)
    expected = [least_squares_pe(HOLDOUT, kept) for kept in kept_sets(result)]
    assert list(result.iterations().pe) == pytest.approx(expected)
    assert len(expected) == 16
    assert set(Counter(calls).values()) == {2}


def test_boosting_keeps_covariates_that_matter_only_together():
    codes = np.random.default_rng(0).integers(2, size=(2000, 4))
    data = pd.DataFrame(codes, columns=["a", "b", "noise", "treated"])
    data["outcome"] = 4 * (data.a ^ data.b) + np.random.default_rng(1).normal(size=2000)
    lone = pd.DataFrame({"a": [2, 3], "b": 0, "noise": 0, "treated": [0, 1], "outcome": 0.0})
    result = ame_sql.flame(pd.concat([data, lone]), holdout=data, covariates="all", pe="boosting")
    assert dropped(result) == [[], ["noise"]]
    assert result.iterations().pe[1] == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_classes_are_scored_by_the_brier_score_or_by_misclassification():
    holdout = HOLDOUT.assign(outcome=CLASSES)

    def first_pe(pe):
        options = {"covariates": "all", "holdout": holdout, "max_iterations": 1, "pe": pe}
        return ame_sql.flame(holdout, **options).iterations().pe[0]

    def probabilities(x, y):
        return LogisticRegression().fit(pd.get_dummies(x), y).predict_proba(pd.get_dummies(x))

    brier = sum(
        least_squares_pe(HOLDOUT.assign(outcome=c == CLASSES), COVARIATES) for c in set(CLASSES)
    )
    assert first_pe("linear") == pytest.approx(brier)
    assert first_pe(probabilities) < first_pe(LogisticRegression()) < brier
    wrong = (CLASSES != "mid").groupby(HOLDOUT.treated).mean().sum()
    assert first_pe(lambda x, y: np.full(len(y), "mid")) == pytest.approx(wrong)


@pytest.mark.parametrize(
    ("pe", "message"),
    [
        (LogisticRegression(), "classifier, but the outcome is continuous"),
        (lambda x, y: 1.0, "one prediction for each row"),
        (lambda x, y: y * np.nan, "NaN"),
        (lambda x, y: x["absent"], "of pe failed: 'absent'"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(pe, message):
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.flame(DATA, covariates="all", pe=pe)


def test_the_default_holdout_of_an_arm():
    sizes = [default_size(rows) for rows in (100, 2000, 4000, 10_000, 2_000_000)]
    assert sizes == [25, 500, 500, 1000, 50_000]


@pytest.mark.parametrize(("holdout", "sizes"), [(None, [119, 105]), (0.5, [239, 211])])
def test_holdout_rows_give_the_pe_and_are_not_matched(engine, holdout, sizes):
    result = match(engine, DATA, holdout=holdout, pe="linear")
    held = DATA[(result.units().status == "holdout").to_numpy()]
    assert list(held.groupby("treated").size()) == sizes
    assert result.iterations().pe[0] == pytest.approx(least_squares_pe(held, COVARIATES))
    assert not set(held.id) & set(result.members().unit_id)


def test_a_wide_fit_is_updated_to_what_a_fresh_one_gives():
    random = np.random.default_rng(0)
    codes = np.array([random.integers(1, 3 + j % 3, 900) for j in range(60)], dtype=np.int32)
    y = codes[:5].sum(axis=0) + random.normal(size=900)
    arm = Sample(codes, {}, np.ones(900, bool), y, [], Outcome("y", "continuous"))
    model, kept = least_squares.LeastSquares(arm, ridge=True), list(range(60))
    for place in random.permutation(60)[:25]:
        kept.remove(place)
        expected = [model.error(kept[1:]), model.error(kept[:-1])]
        assert list(model.errors_without(kept, [kept[0], kept[-1]])) == pytest.approx(
            expected, rel=1e-10
        )


@pytest.mark.parametrize("classes", [(), ("a", "b", "c")])
def test_a_fit_on_fewer_rows_than_columns_gives_the_errors_of_the_gram_matrices(classes):
    random = np.random.default_rng(0)
    codes = np.array([random.integers(1, 2 + j % 4, 42) for j in range(70)], dtype=np.int32)
    y = (codes[1] + random.integers(2, size=42)) % 3.0
    outcome = Outcome("y", "categorical" if classes else "continuous", classes=classes)
    arm = Sample(codes, {}, np.ones(42, bool), y, [], outcome)
    wide, kept = least_squares.LeastSquares(arm, ridge=True), list(range(70))
    assert wide._is_wide(kept)
    for place in random.permutation(70)[:35]:
        kept.remove(place)
        fit = least_squares.LinearFit(*wide._cut(kept, wide._penalty), wide._penalty)
        expected = fit.losses_without(kept)
        assert wide.error(kept) * 42 == pytest.approx(fit.loss, rel=1e-9)
        found = dict(zip(kept, wide.errors_without(kept, kept) * 42, strict=True))
        assert found == pytest.approx(expected, rel=1e-9)
