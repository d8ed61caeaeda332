"""Simulated studies in which every unit's true effect is known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

CONFOUNDING = np.array([0.5, 0.4, 0.3, 0.3])


class Study(NamedTuple):
    data: pd.DataFrame
    effects: np.ndarray  # each row's expected effect
    options: dict


def expit(x):
    return 1 / (1 + np.exp(-x))


def population(random, rows, covariates=8, levels=3, share=0.4):
    """Centred covariates, of which the first four drive treatment."""
    codes = random.integers(levels, size=(rows, covariates))
    x = (codes - (levels - 1) / 2) * 2 / (levels - 1)
    logit = np.log(share / (1 - share)) + x[:, :4] @ CONFOUNDING[:covariates]
    return codes, x, random.random(rows) < expit(logit)


def study(codes, treated, outcome, effects, **options):
    data = pd.DataFrame(codes).add_prefix("x").assign(treated=treated, outcome=outcome)
    return Study(data, np.broadcast_to(effects, len(data)), options)


def continuous(random, rows=3_000, noise=1.0, share=0.4):
    codes, x, treated = population(random, rows, share=share)
    outcome = x[:, :4] @ [4, 3, 2, 1.5] + 2 * treated + noise * random.normal(size=rows)
    return study(codes, treated, outcome, 2.0)


def noisy(random):
    return continuous(random, rows=6_000, noise=15.0)


def rare_binary(random, rows=30_000):
    """About 2% have the event."""
    codes, x, treated = population(random, rows)
    logit = -4.4 + x[:, :4] @ [0.6, 0.5, 0.4, 0.3]
    outcome = random.random(rows) < expit(logit + 0.4 * treated)
    return study(codes, treated, outcome, expit(logit + 0.4) - expit(logit))


def skewed_spend(random, rows=6_000):
    """Most spend nothing, and the rest a lognormal amount."""
    codes, x, treated = population(random, rows)
    mean = 20 * np.exp(x[:, :4] @ [0.4, 0.3, 0.2, 0.2])
    luck = (random.random(rows) < 0.3) / 0.3 * random.lognormal(-0.5, 1, rows)
    return study(codes, treated, mean * (1 + 0.2 * treated) * luck, 0.2 * mean)


def varying_effects(random, rows=3_000):
    """Effects vary by more than the noise, and the treated are twice as noisy."""
    codes, x, treated = population(random, rows)
    effects = 2 + 3 * x[:, 0] + 2 * x[:, 1] + x[:, 0] * x[:, 2]
    noise = (1 + treated) * random.normal(size=rows)
    return study(codes, treated, x[:, :4] @ [4, 3, 2, 1.5] + effects * treated + noise, effects)


def weak_confounder(random, rows=4_000, covariates=7):
    """The last covariate drives treatment but barely predicts the outcome, so it is dropped."""
    codes = random.integers(4, size=(rows, covariates))
    x = (codes - 1.5) / 1.5
    treated = random.random(rows) < expit(-0.4 + 0.4 * x[:, 0] + 1.2 * x[:, -1])
    strong = x[:, :-2] @ np.linspace(4, 2, covariates - 2)
    outcome = strong + 0.3 * x[:, -1] + 2 * treated + random.normal(size=rows)
    return study(codes, treated, outcome, 2.0)


def binned_confounder(random, rows=6_000):
    """Lognormal income, in five bins, drives both treatment and outcome."""
    codes = random.integers(3, size=(rows, 4))
    income = random.lognormal(0, 0.8, rows)
    treated = random.random(rows) < expit(-0.8 + np.log(income) + 0.3 * codes[:, 0])
    outcome = 2 * income + 2 * np.log(income) + codes[:, 0] + 2 * treated + random.normal(size=rows)
    made = study(codes, treated, outcome, 2.0, bins={"income": 5})
    return made._replace(data=made.data.assign(income=income))


def few_treated(random):
    """1% are treated."""
    return continuous(random, rows=20_000, share=0.009)


def huge_groups(random, rows=6_000):
    codes, x, treated = population(random, rows, covariates=2, levels=2)
    effects = 2 + 2 * x[:, 0]
    noise = (1 + treated + codes[:, 1]) * random.normal(size=rows)
    return study(codes, treated, x @ [4, 3] + effects * treated + noise, effects)


def tiny_groups(random, rows=4_000):
    """Every covariate matters, and there are more cells than units, so most groups are pairs."""
    codes, x, treated = population(random, rows, covariates=6, levels=4)
    effects = 2 + x[:, 0]
    noise = (1 + treated) * random.normal(size=rows)
    return study(codes, treated, x @ np.full(6, 4.0) + effects * treated + noise, effects)


def small_holdout(random):
    """A dropped confounder, with data 100 times the holdout."""
    data, holdout = (weak_confounder(random, rows, covariates=9) for rows in (60_000, 600))
    return data._replace(options={"holdout": holdout.data})


def measured(random, rows=1_500, spread=1.0):
    """Continuous confounders, a bent outcome, effects that vary, and unequal noise."""
    x = random.normal(size=(rows, 4))
    treated = random.random(rows) < expit(-1.3 + x @ CONFOUNDING)
    effects = 2 + 0.5 * x[:, 0]
    noise = np.where(treated, 1, spread) * random.normal(size=rows)
    outcome = x @ [2, 1.5, 1, 1] + 0.2 * x[:, 1] ** 2 + effects * treated + noise
    return study(x, treated, outcome, effects)


def measured_unequal(random):
    """The controls are twice as noisy."""
    return measured(random, spread=2.0)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        continuous,
        noisy,
        rare_binary,
        skewed_spend,
        varying_effects,
        weak_confounder,
        binned_confounder,
        few_treated,
        huge_groups,
        tiny_groups,
        small_holdout,
        measured,
        measured_unequal,
    )
}
