"""The options of the analyses that follow a match."""

import math
from collections.abc import Collection, Sequence
from typing import Literal

from ame_sql.settings.effects import Effects
from ame_sql.settings.options import (
    CHOICE,
    FLAG,
    NAME,
    NAMES,
    Cleaned,
    Kind,
    Names,
    OptionalNames,
    Options,
    as_list,
    number,
    option,
    shared,
    whole,
)

Numbers = Cleaned[float | Collection[float] | None, Sequence[float] | None]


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


class Described(Options):
    """t-tests and chi-square tests between the arms."""

    columns: OptionalNames = option(
        NAMES, "Any columns of the source. Default: the covariates.", default=None, kw_only=False
    )
    categorical: Names = option(NAMES, "Number columns to read as categories.", default=())


class Balance(Described):
    """Standardized differences, variance ratios and eCDF distances."""

    denominator: Literal["treated", "control", "pooled"] | None = option(
        CHOICE,
        "Whose SD before matching divides a difference. Default: the estimand's arm.",
        default=None,
    )
    ecdf: bool = option(FLAG, "Add the largest gap between the arms' eCDFs.", default=False)


class Unmatched(Described):
    """How the units that were left out differ from the matched ones."""

    arm: Literal["treated", "control"] = option(CHOICE, "The arm to look at.", default="treated")


class SampleSizes(Options):
    """Each arm's actual and effective sample size."""


class EffectTest(Options):
    """A test of no effect, within the matched groups."""

    kind: Literal["randomization", "paired_t", "wilcoxon", "mcnemar"] = option(
        CHOICE,
        "The test.",
        default="randomization",
        kw_only=False,
    )
    alternative: Literal["two-sided", "greater", "less"] = option(
        CHOICE,
        "'greater' is that treatment raises the outcome.",
        default="two-sided",
        kw_only=False,
    )
    method: Literal["exact", "monte_carlo", "normal"] | None = option(
        CHOICE,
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
    adjust: bool | None = option(
        FLAG,
        "Use outcomes less the correction's prediction. Default: as the match was run.",
        default=None,
    )


class Bounding(Options):
    """Rosenbaum's bounds on the p-value under hidden bias."""

    gamma: Numbers = option(
        _numbers(1, 1_000_000, 1_000),
        "Odds ratios of hidden bias. Default: from 1 to past the critical one.",
        default=None,
        kw_only=False,
    )
    alpha: float = option(
        number(1e-12, 0.25), "The level at which the finding is lost.", default=0.05
    )
    alternative: Literal["greater", "less"] | None = option(
        CHOICE, "The direction. Default: that of the estimate.", default=None
    )
    method: Literal["exact", "normal"] | None = option(
        CHOICE,
        "How to find the bounds. Default: exact where that is quick.",
        default=None,
    )
    zeros: Literal["drop", "pratt"] | None = option(
        CHOICE,
        "Whether pairs with no difference are ranked ('pratt') or not (the default).",
        default=None,
    )
    adjust: bool | None = shared(EffectTest, "adjust")


class Regression(Options):
    """A model of the outcome on the matched units."""

    model: Literal["linear", "conditional_logit", "gee"] = option(
        CHOICE, "The model.", default="linear", kw_only=False
    )
    covariates: Names = option(
        NAMES, "Columns to adjust for, or 'all' for those matched on.", default=(), kw_only=False
    )
    categorical: Names = shared(Described, "categorical")
    cluster: Literal["group", "unit"] | None = option(
        CHOICE,
        "What errors are clustered by. Default: group, or unit where groups overlap.",
        default=None,
    )
    correlation: Literal["exchangeable", "independence"] | None = option(
        CHOICE,
        "GEE's working correlation. Default: exchangeable where all weights are equal.",
        default=None,
    )


class TimeToEvent(Options):
    """Survival curves, Cox models and log-rank tests."""

    time: str = option(
        NAME, "A number column: the time until the event or the end of follow-up.", kw_only=False
    )
    event: str = option(NAME, "A boolean, 0/1 or yes/no column: was the event seen?", kw_only=False)
    times: Numbers = option(
        _numbers(0, math.inf, 10_000),
        "The times at which to give the curves. Default: every observed time.",
        default=None,
    )
    ties: Literal["efron", "breslow"] = option(
        CHOICE, "How Cox treats tied times.", default="efron"
    )
    interval: Literal["log", "loglog"] = option(
        CHOICE, "The scale of the curves' 95% limits.", default="log"
    )


ANALYSES: dict[str, type[Options]] = {
    "effects": Effects,
    "balance": Balance,
    "balance_tests": Described,
    "sample_sizes": SampleSizes,
    "unmatched": Unmatched,
    "test": EffectTest,
    "sensitivity": Bounding,
    "regress": Regression,
    "survival": TimeToEvent,
}
