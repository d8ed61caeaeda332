"""How often the intervals of lifts, ratios, segments and weighted effects hold the truth.

    python -m benchmarks.questions [--draws 400]

A draw is 4,000 customers, whose earlier spend drives a promotion, their orders and their basket.
The truth is that of the matched treated units' expected outcomes.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import ame_sql
from benchmarks.coverage import connection, show

COVARIATES = ["prior", "region", "plan"]


def customers(random, rows=4_000):
    """The table, and each row's expected orders and spend: [arm][outcome]."""
    size, region = random.normal(size=rows), random.integers(4, size=rows)
    is_rich = random.random(rows) < 0.5  # oversampled, and not a covariate
    data = pd.DataFrame({"id": range(rows), "prior": np.exp(4 + size), "region": region})
    data["plan"], data["app"] = random.choice(list("abc"), rows), random.random(rows) < 0.4
    data["w"] = np.where(is_rich, 1, 5) * random.uniform(1, 2, rows)
    data["treated"] = random.random(rows) < expit(0.7 * size + 0.2 * region - 1.5)
    orders = np.exp(0.5 + 0.4 * size + 0.3 * data.app.to_numpy())
    basket = 30 * np.exp(0.2 * size + 0.1 * region + 0.3 * is_rich)
    expected = [
        pd.DataFrame({"orders": orders * more, "spend": orders * more * basket * larger})
        for more, larger in ((1, 1), (1.1, np.where(is_rich, 1.02, 1.15)))
    ]
    own = expected[1].where(data.treated, expected[0])
    data["orders"] = random.poisson(own.orders)
    data["spend"] = random.gamma(3 * data.orders + 1e-9, own.spend / own.orders / 3)
    return data, expected


def covered(method, draw):
    data, expected = customers(np.random.default_rng(draw))
    options = {"covariates": COVARIATES, "outcome": "spend", "keep": ["orders", "app"]}
    ratios = {"basket": ("spend", "orders")}
    for prefix, weight in (("", None), ("weighted ", "w")):
        run = getattr(ame_sql, method)
        with run(data, db=connection(), sample_weight=weight, progress=False, **options) as result:
            used = (data.treated & (result.units().status == "matched")) * data.get(weight, 1)
            rows = result.effects(outcomes="spend", ratios=ratios).query("estimand == 'ATT'")
            segment = result.effects(by="app").query("estimand == 'ATT'").iloc[-1]
        spend, basket = (row for _, row in rows.iterrows())
        before, after = (used @ arm / used.sum() for arm in expected)
        in_app = used * data.app
        effects = {
            "effect": (spend, after.spend - before.spend),
            "ratio": (basket, after.spend / after.orders - before.spend / before.orders),
            "segment": (segment, in_app @ (expected[1] - expected[0]).spend / in_app.sum()),
        }
        for name, (row, truth) in effects.items():
            yield prefix + name, row.ci_low <= truth <= row.ci_high
        yield prefix + "lift", spend.lift_low <= after.spend / before.spend - 1 <= spend.lift_high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    draws, missed = parser.parse_args().draws, []
    for method in ("flame", "nearest"):
        rates = pd.DataFrame(dict(covered(method, draw)) for draw in range(draws)).mean()
        for name, rate in rates.items():
            show(method, name, f"{rate:.1%}")
            missed += [f"{method} {name}"] * (not 0.92 <= rate <= 0.98)
    if missed:
        raise SystemExit(f"Outside the band: {', '.join(missed)}")


if __name__ == "__main__":
    main()
