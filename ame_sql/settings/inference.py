"""The options of the analyses that follow a match."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ame_sql.settings.options import (
    FLAG,
    NAME,
    NAMES,
    Kind,
    Options,
    as_list,
    choice,
    number,
    option,
    shared,
    whole,
)


def _numbers(least: float, most: float, count: int) -> Kind:
    each = number(least, most)
    return Kind(
        f"{each.expected}, or a list of up to {count:,} of them",
        lambda v: (
            1 <= len(as_list(v)) <= count
            and all(each.accepts(x) and x != math.inf for x in as_list(v))
        ),
        lambda v: tuple(map(each.clean, as_list(v))),
        lambda text: [float(item) for item in text.split(",")],
        "NUMBER,...",
        repeatable=True,
    )


@dataclass(frozen=True, kw_only=True)
class Described(Options):
    """t-tests and chi-square tests between the arms."""

    columns: Sequence[str] | None = option(
        NAMES, "Any columns of the source. Default: the covariates.", default=None
    )
    categorical: Sequence[str] = option(NAMES, "Number columns to read as categories.", default=())


@dataclass(frozen=True, kw_only=True)
class Balance(Described):
    """Standardized differences, variance ratios and eCDF distances."""

    denominator: str | None = option(
        choice("treated", "control", "pooled"),
        "Whose SD before matching divides a difference. Default: the estimand's arm.",
        default=None,
    )
    ecdf: bool = option(FLAG, "Add the largest gap between the arms' eCDFs.", default=False)


@dataclass(frozen=True, kw_only=True)
class Unmatched(Described):
    """How the units that were left out differ from the matched ones."""

    arm: str = option(choice("treated", "control"), "The arm to look at.", default="treated")


@dataclass(frozen=True, kw_only=True)
class SampleSizes(Options):
    """Each arm's actual and effective sample size."""


@dataclass(frozen=True, kw_only=True)
class EffectTest(Options):
    """A test of no effect, within the matched groups."""

    kind: str = option(
        choice("randomization", "paired_t", "wilcoxon", "mcnemar"),
        "The test.",
        default="randomization",
    )
    alternative: str = option(
        choice("two-sided", "greater", "less"),
        "'greater' is that treatment raises the outcome.",
        default="two-sided",
    )
    method: str | None = option(
        choice("exact", "monte_carlo", "normal"),
        "How to find the p-value. Default: the most exact that is quick.",
        default=None,
    )
    draws: int | None = option(
        whole(99, 1_000_000), "The number of Monte Carlo draws. Default: 9,999.", default=None
    )
    seed: int | None = option(
        whole(0), "Seeds the Monte Carlo draws. Default: the match's seed.", default=None
    )
    continuity: bool = option(
        FLAG, "Correct the normal approximation of wilcoxon or mcnemar.", default=False
    )


@dataclass(frozen=True, kw_only=True)
class Bounding(Options):
    """Rosenbaum's bounds on the p-value under hidden bias."""

    gamma: Sequence[float] | None = option(
        _numbers(1, 1_000_000, 1_000),
        "Odds ratios of hidden bias. Default: from 1 to past the critical one.",
        default=None,
    )
    alpha: float = option(
        number(1e-12, 0.25), "The level at which the finding is lost.", default=0.05
    )
    alternative: str | None = option(
        choice("greater", "less"), "The direction. Default: that of the estimate.", default=None
    )
    method: str | None = option(
        choice("exact", "normal"),
        "How to find the bounds. Default: exact where that is quick.",
        default=None,
    )
    zeros: str | None = option(
        choice("drop", "pratt"),
        "Whether pairs with no difference are ranked ('pratt') or not (the default).",
        default=None,
    )


@dataclass(frozen=True, kw_only=True)
class Regression(Options):
    """A model of the outcome on the matched units."""

    model: str = option(
        choice("linear", "conditional_logit", "gee"), "The model.", default="linear"
    )
    covariates: Sequence[str] = option(
        NAMES, "Columns to adjust for, or 'all' for those matched on.", default=()
    )
    categorical: Sequence[str] = shared(Described, "categorical")
    cluster: str | None = option(
        choice("group", "unit"),
        "What errors are clustered by. Default: group, or unit where groups overlap.",
        default=None,
    )
    correlation: str | None = option(
        choice("exchangeable", "independence"),
        "GEE's working correlation. Default: exchangeable where all weights are equal.",
        default=None,
    )


@dataclass(frozen=True, kw_only=True)
class TimeToEvent(Options):
    """Survival curves, Cox models and log-rank tests."""

    time: str = option(NAME, "A number column: the time until the event or the end of follow-up.")
    event: str = option(NAME, "A boolean, 0/1 or yes/no column: was the event seen?")
    times: Sequence[float] | None = option(
        _numbers(0, math.inf, 10_000),
        "The times at which to give the curves. Default: every observed time.",
        default=None,
    )
    ties: str = option(choice("efron", "breslow"), "How Cox treats tied times.", default="efron")
    interval: str = option(
        choice("log", "loglog"), "The scale of the curves' 95% limits.", default="log"
    )


ANALYSES: dict[str, type[Options]] = {
    "balance": Balance,
    "balance_tests": Described,
    "sample_sizes": SampleSizes,
    "unmatched": Unmatched,
    "test": EffectTest,
    "sensitivity": Bounding,
    "regress": Regression,
    "survival": TimeToEvent,
}
