"""The default order of greedy matching does not waste scarce controls."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ame_sql


@pytest.mark.parametrize("ratio", [1, 2])
@pytest.mark.parametrize("distance", ["logit", "mahalanobis"])
def test_scarce_controls_go_to_the_treated_units_most_like_them(distance, ratio):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(2000, 2)), columns=["a", "b"])
    data = data.assign(id=data.index, treated=random.random(2000) < expit(0.5 + data.a))

    def imbalance_and_count(**options):
        options |= {"distance": distance, "ratio": ratio, "outcome": None}
        with ame_sql.nearest(data, covariates=["a", "b"], **options) as result:
            weight = result.units().weight
        control, treated = (
            np.average(data.a, weights=weight * (data.treated == arm)) for arm in (0, 1)
        )
        return abs(treated - control), (weight[data.treated] > 0).sum()

    imbalance, count = imbalance_and_count()
    at_the_edge, most = imbalance_and_count(order="largest")
    assert imbalance < 0.05 < 0.1 < at_the_edge
    assert count > 0.9 * most
