"""Outcome models of the matched units, fitted by statsmodels."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data import limits
from ame_sql.data.sample import Floats, Values
from ame_sql.db.values import Name, Record
from ame_sql.design.balance import level_text
from ame_sql.design.profiles import Variable, weighted_rows
from ame_sql.errors import InputError, require
from ame_sql.estimation.intervals import interval
from ame_sql.inference.sets import Ints, Sets, choose_clusters, cluster_notes, cluster_numbers
from ame_sql.models.features import Feature, Features
from ame_sql.settings.inference import Regression

COLUMNS = {
    "term": str,
    **dict.fromkeys(["estimate", "std_error", "ci_low", "ci_high", "p_value"], float),
}
# statsmodels loops over groups in Python, and within them for the conditional likelihood.
_EXCHANGEABLE_GROUPS = 50_000
_CONDITIONAL_SIZE, _CONDITIONAL_WORK = 400, 2_000_000
_SEPARATED = 25  # log odds for each SD of a term


class _Fit(NamedTuple):
    coefficients: Floats
    covariance: Floats
    freedom: float
    about: Record


def check_model(sets: Sets, options: Regression) -> None:
    """All that can be refused before any column is read."""
    model, _ = options.model, sets.outcome
    require("models", "regress", "statsmodels")
    if options.correlation and model != "gee":
        raise InputError("correlation applies only to 'gee'. Leave it out.")
    if model == "conditional_logit":
        sets.require_binary(model, "regress('linear')")
        sets.require_disjoint(model)
        if options.cluster:
            raise InputError("cluster does not apply to 'conditional_logit'. Leave it out.")
    if options.cluster == "group":
        sets.require_disjoint("cluster='group'")
    check_size(sets.n_units, 2 + len(options.covariates))


def regress(
    sets: Sets, variables: Sequence[Variable], options: Regression, one_arm_sets: str | None
) -> tuple[list[Record], Record]:
    """The coefficients, with the treatment's first; and facts about the fit.

    `one_arm_sets` is the column of `units` that numbers the given sets that lack an arm. They say
    nothing of the treatment itself, but they inform a conditional fit of the other terms.
    """
    units = sets.units
    if one_arm_sets and options.model == "conditional_logit":
        units = sets.db.create("inference/all_sets", units=units, number=Name(one_arm_sets))
    treatment, missing = sets.settings["treatment"], sets.settings["missing"]
    rows = weighted_rows(sets.db, units, variables, with_outcome=True)
    names, x, back = regressors(rows, treatment, variables, marks_nulls=missing == "level")
    y, weight, group = rows["outcome"], rows["weight"], cluster_numbers(rows["group_id"])
    if not np.ptp(y):
        raise InputError(f"The outcome {sets.outcome.name!r} is constant among the matched units.")
    is_logit = sets.outcome.type == "binary" and options.model != "linear"
    origin, scale = (0.0, 1.0) if is_logit else (y.mean(), y.std())

    if options.model == "conditional_logit":
        names, back, shift = names[1:], back[1:, 1:], 0.0
        fit, notes = _conditional(y, x[:, 1:], group, names), list[str]()
    else:
        check_independent(names, x, "among the matched units")
        by, notes = choose_clusters(rows["group_id"], weight, sets.is_overlapping)
        by, notes = (options.cluster, []) if options.cluster else (by, notes)
        cluster = group if by == "group" else np.arange(len(y))
        if not cluster.any() or len(y) <= len(names):
            raise InputError(
                "There are too few clusters or units to estimate the errors. Use test, or name "
                "fewer covariates."
            )
        notes += cluster_notes(cluster, weight)
        data, shift = ((y - origin) / scale, x, weight, cluster), origin
        if options.model == "linear":
            fit = _linear(*data)
        else:
            fit = _gee(*data, is_logit, _correlation(sets, by, options))
        fit.about.update(cluster=by, n_clusters=int(cluster.max()) + 1)
    if is_logit and not np.all(np.abs(fit.coefficients) < _SEPARATED):
        raise _no_fit()

    estimates = scale * back @ fit.coefficients
    estimates[0] += shift
    errors = scale * np.sqrt(np.maximum(np.diag(back @ fit.covariance @ back.T), 0))
    table = [
        {"term": name, "estimate": estimate, **interval(estimate, error, fit.freedom)}
        for name, estimate, error in zip(names, estimates.tolist(), errors.tolist(), strict=True)
    ]
    if options.model != "conditional_logit":
        table.append(table.pop(0))
    notes += sets.caveats([variable.name for variable in variables])
    scale_name = "log odds" if is_logit else "outcome"
    about = {"model": options.model, "scale": scale_name, "n_units": len(y), "notes": notes}
    return table, about | fit.about


def _linear(y: Floats, x: Floats, weight: Floats, cluster: Ints) -> _Fit:
    from statsmodels.regression.linear_model import WLS

    fit = WLS(y, x, weight).fit(cov_type="cluster", cov_kwds={"groups": cluster})
    return _Fit(fit.params, fit.cov_params(), int(cluster.max()), {})


def _correlation(sets: Sets, by: str, options: Regression) -> str:
    """An exchangeable fit would weigh units in its own way, and undo the match's weights."""
    if not sets.has_even_weights or by != "group":
        if options.correlation == "exchangeable":
            raise InputError(
                "correlation: 'exchangeable' needs equal weights and clusters by group. "
                "Use 'independence'."
            )
        return "independence"
    if options.correlation != "independence" and sets.count > _EXCHANGEABLE_GROUPS:
        raise InputError(
            f"correlation: 'exchangeable' takes up to {_EXCHANGEABLE_GROUPS:,} groups. Set it to "
            "'independence', whose errors allow for the groups too."
        )
    return options.correlation or "exchangeable"


def _gee(
    y: Floats, x: Floats, weight: Floats, cluster: Ints, is_logit: bool, correlation: str
) -> _Fit:
    from statsmodels.genmod import cov_struct, families
    from statsmodels.genmod.generalized_estimating_equations import GEE
    from statsmodels.genmod.generalized_linear_model import GLM

    family = families.Binomial() if is_logit else families.Gaussian()
    about: Record = {"correlation": correlation}
    with _converging():
        if correlation == "exchangeable":
            structure = cov_struct.Exchangeable()
            fit = GEE(y, x, cluster, family=family, cov_struct=structure).fit(ctol=1e-8)
            about["within_group"], covariance = float(structure.dep_params), fit.cov_params()
        else:  # the same equations as a GLM's, which needs no loop over clusters
            model = GLM(y, x, family, var_weights=weight)
            fit = model.fit(tol=1e-10, tol_criterion="params")
            scores = [np.bincount(cluster, s) for s in model.score_obs(fit.params, scale=1).T]
            influence = np.linalg.solve(model.hessian(fit.params, scale=1), scores)
            covariance = influence @ influence.T
    if not fit.converged:
        raise _no_fit()
    return _Fit(fit.params, covariance, math.inf, about)


def _conditional(y: Floats, x: Floats, group: Ints, names: Sequence[str]) -> _Fit:
    from statsmodels.discrete.conditional_models import ConditionalLogit
    from statsmodels.discrete.discrete_model import Logit

    sizes, events = np.bincount(group), np.bincount(group, y)
    varies = (events > 0) & (events < sizes)
    if not varies.any():
        raise InputError("No group has both outcomes, so conditional_logit has nothing to fit.")
    means = np.column_stack([np.bincount(group, column) / sizes for column in x.T])
    rows = varies[group]
    y, x, group = y[rows], (x - means[group])[rows], group[rows]
    check_independent(names, x, "within the groups that have both outcomes")
    sizes, events = sizes[varies], events[varies]
    model: Any
    if sizes.max() == 2:  # a pair's likelihood is logistic in its difference, either way round
        model, share = Logit(y, 2 * x), 2
    elif sizes.max() > _CONDITIONAL_SIZE or sizes @ events * len(names) > _CONDITIONAL_WORK:
        raise InputError(
            "These groups are too large or too many for conditional_logit. Use regress('gee')."
        )
    else:
        model, share = ConditionalLogit(y, x, groups=group), 1
    with _converging():
        fit = model.fit(method="newton", disp=False, maxiter=25)
    about = {"log_likelihood": float(fit.llf) / share, "n_informative_groups": len(sizes)}
    return _Fit(fit.params, share * fit.cov_params(), math.inf, about)


@contextmanager
def _converging() -> Iterator[None]:
    """statsmodels only warns of a fit that failed."""
    from statsmodels.tools.sm_exceptions import ModelWarning

    with warnings.catch_warnings():
        warnings.simplefilter("error", ModelWarning)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            yield
        except ModelWarning, RuntimeWarning, np.linalg.LinAlgError:
            raise _no_fit() from None


def _no_fit() -> InputError:
    return InputError(
        "The model did not converge, as when the treatment or one of the covariates predicts the "
        "outcome perfectly. Name fewer covariates, or use regress('linear') or test."
    )


# The matrix of an outcome model: an intercept, the treatment, then the covariates.


class Regressors(NamedTuple):
    names: list[str]
    x: Floats  # standardized, so that a column's units cost no precision
    back: Floats  # turns coefficients of `x` into those of the columns as given


def check_size(units: int, terms: int) -> None:
    if terms > limits.MODEL_TERMS or units * terms > limits.MODEL_CELLS:
        raise InputError(
            f"covariates: a model takes up to {limits.MODEL_TERMS:,} terms and "
            f"{limits.MODEL_CELLS:,} units times terms; this has {terms:,} terms and {units:,} "
            "units. Name fewer or coarser covariates, or use effects."
        )


def regressors(
    rows: Mapping[str, Floats], treatment: str, variables: Sequence[Variable], *, marks_nulls: bool
) -> Regressors:
    size = len(rows["treated"])
    columns = [np.ones(size), rows["treated"], *(rows[f"v{at}"] for at in range(len(variables)))]
    values = Values.of(columns, [False, False, *(v.labels is not None for v in variables)])
    features, names = (
        [Feature(0, 1, spread=1.0), Feature(1, 1, spread=1.0)],
        ["(intercept)", treatment],
    )
    for index, variable in enumerate(variables, 2):
        labels = [level_text(label) for label in variable.labels or ()]
        for feature in _features(index, variable, columns[index], marks_nulls):
            features.append(feature)
            names.append(feature.name(variable.name, labels))
            check_size(size, len(features))
    x = Features(features).matrix(values, as_given=True)
    centre, scale = np.r_[0, x.mean(axis=0)[1:]], np.r_[1, x.std(axis=0)[1:]]
    back = np.diag(1 / scale)
    back[0] -= centre / scale
    return Regressors(names, (x - centre) / scale, back)


def check_independent(names: Sequence[str], x: Floats, where: str) -> None:
    """`x` is standardized, so a column with next to nothing of its own is redundant."""
    own = np.abs(np.diag(np.linalg.qr(x, mode="r"))) / np.sqrt(len(x))
    for name, share in zip(names, np.r_[own, np.zeros(len(names) - len(own))], strict=True):
        if share < 1e-7:
            raise InputError(
                f"covariates: {where}, {name!r} is constant or follows from the terms before it. "
                "Leave it out."
            )


def _features(
    index: int, variable: Variable, values: Floats, marks_nulls: bool
) -> Iterator[Feature]:
    """A category has a term for each level but the first that occurs. NULL has an indicator,
    beside which a number counts as zero."""
    is_null = np.isnan(values)
    if is_null.any() and not marks_nulls:
        raise InputError(
            f"covariates: {variable.name!r} is missing for {is_null.sum():,} matched unit(s). "
            "Leave it out, or match with missing set to 'level', 'drop' or 'impute'."
        )
    distinct = np.unique(values[~is_null])
    if len(distinct) + is_null.any() == 1:
        raise InputError(
            f"covariates: {variable.name!r} is constant among the matched units. Leave it out."
        )
    if variable.labels is not None:
        yield from (Feature(index, int(code)) for code in distinct[1:])
    elif len(distinct) > 1:
        yield Feature(index, 1, spread=1.0)
    if is_null.any():
        yield Feature(index, 0)
