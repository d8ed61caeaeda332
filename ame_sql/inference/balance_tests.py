"""Unpaired tests of whether the arms differ on a column.

Where weights differ, a sample counts as its effective size; with equal weights these are the
textbook tests.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.design.balance import moments_of
from ame_sql.design.profiles import Profile
from ame_sql.estimation.intervals import interval

COLUMNS = {
    **dict.fromkeys(["covariate", "sample", "test"], str),
    **dict.fromkeys(["statistic", "df", "p_value"], float),
}
Finding = tuple[str, float, float, float]  # the last four columns


def rows_of(profile: Profile) -> Iterator[Record]:
    """A test that the data cannot support, such as one of a constant, has no row."""
    variable = profile.variable
    for when in ("before", "after"):
        samples, found = getattr(profile, when), list[Finding]()
        if variable.labels is not None:
            found += _chi_squares([s[0] for s in samples], [s[3].sum() for s in samples])
        else:
            arms = [sample[:, 1] for sample in samples]
            found += _t_tests(arms)
            if variable.is_binary:
                counts = [np.array([arm[0] - arm[1], arm[1]]) for arm in arms]
                found += _chi_squares(counts, [arm[3] for arm in arms])
        for finding in found:
            yield dict(zip(COLUMNS, (variable.name, when, *finding), strict=True))


def _t_tests(arms: Sequence[Floats]) -> Iterator[Finding]:
    sizes = np.array([arm[0] ** 2 / (arm[3] or 1) for arm in arms])
    means, variances = np.transpose([moments_of(arm[:3, None], arm[3]) for arm in arms])
    if sizes.min() < 1 + 1e-9 or not variances.any():
        return
    gap, parts, spare = means[1] - means[0], variances / sizes, sizes - 1
    pooled = variances @ spare / spare.sum() * np.sum(1 / sizes)
    for name, variance, freedom in (
        ("t_pooled", pooled, spare.sum()),
        ("t_welch", parts.sum(), parts.sum() ** 2 / np.sum(parts**2 / spare)),
    ):
        error = math.sqrt(variance)
        yield name, gap / error, freedom, interval(gap, error, freedom)["p_value"]


def _chi_squares(weights: Sequence[Floats], squares: Sequence[float]) -> Iterator[Finding]:
    from scipy.special import chdtrc

    if not all(squares):
        return
    counts = np.array([w * w.sum() / square for w, square in zip(weights, squares, strict=True)])
    counts = counts[:, counts.sum(axis=0) > 1e-12 * counts.sum()]
    if not (freedom := counts.shape[1] - 1):
        return
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    for name, allowance in [("chi2", 0.0), ("chi2_yates", 0.5)][: 2 if freedom == 1 else 1]:
        gaps = np.maximum(np.abs(counts - expected) - allowance, 0)
        statistic = float(np.sum(gaps**2 / expected))
        yield name, statistic, freedom, float(chdtrc(freedom, statistic))
