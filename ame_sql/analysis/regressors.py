"""The matrix of an outcome model: an intercept, the treatment, then the covariates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ame_sql.analysis.balance import level_text
from ame_sql.analysis.variables import Variable
from ame_sql.data import limits
from ame_sql.data.sample import Floats
from ame_sql.errors import InputError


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
    columns = [("(intercept)", np.ones(size)), (treatment, rows["treated"])]
    for place, variable in enumerate(variables):
        for column in _columns(variable, rows[f"v{place}"], marks_nulls):
            columns.append(column)
            check_size(size, len(columns))
    x = np.column_stack([values for _, values in columns])
    centre, scale = np.r_[0, x.mean(axis=0)[1:]], np.r_[1, x.std(axis=0)[1:]]
    back = np.diag(1 / scale)
    back[0] -= centre / scale
    return Regressors([name for name, _ in columns], (x - centre) / scale, back)


def check_independent(names: Sequence[str], x: Floats, where: str) -> None:
    """`x` is standardized, so a column with next to nothing of its own is redundant."""
    own = np.abs(np.diag(np.linalg.qr(x, mode="r"))) / np.sqrt(len(x))
    for name, share in zip(names, np.r_[own, np.zeros(len(names) - len(own))], strict=True):
        if share < 1e-7:
            raise InputError(
                f"covariates: {where}, {name!r} is constant or follows from the terms before it. "
                "Leave it out."
            )


def _columns(variable: Variable, values: Floats, marks_nulls: bool) -> Iterator[tuple[str, Floats]]:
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
        for code in distinct[1:]:
            label = level_text(variable.labels[int(code) - 1])
            yield f"{variable.name}={label}", (values == code).astype(float)
    elif len(distinct) > 1:
        yield variable.name, np.where(is_null, 0, values)
    if is_null.any():
        yield f"{variable.name}={level_text(None)}", is_null.astype(float)
