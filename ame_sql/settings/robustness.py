"""The options of repeated matching: over random orders, and over a grid of designs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from ame_sql.errors import InputError
from ame_sql.settings.common import Compute, Estimand, Limits, Roles, Settings
from ame_sql.settings.matching import (
    Dame,
    Flame,
    Metric,
    MissingHoldout,
    Model,
    Nearest,
    Optimal,
    Order,
    PropensityModel,
    Ties,
)
from ame_sql.settings.options import (
    CHOICE,
    FLAG,
    NAME,
    Amounts,
    Cleaned,
    Kind,
    Names,
    Option,
    as_list,
    option,
    shared,
    whole,
    withheld,
)

type Axis[T] = T | Collection[T]

MOST_RUNS = 100_000
MOST_DESIGNS = 500
AXES = ("distance", "replace", "ratio", "caliper", "order", "full", "trim", "C", "epsilon")
Compared = Literal["flame", "dame", "exact", "nearest", "optimal"]


class Shuffle(Nearest):
    """Repeat greedy matching over random orders, to see how much the order matters."""

    method = "shuffle"

    runs: int = option(
        whole(2, MOST_RUNS), "How many orders; if there are no more, each runs once.", default=1000
    )
    time: str | None = option(NAME, "A column of times to an event or censoring.", default=None)
    event: str | None = option(NAME, "The column that says if the event happened.", default=None)

    ties: Ties = withheld("all")  # applies only with replacement

    # Nothing is stored, so these are not offered.
    into: None = withheld(None)
    keep: Names = withheld(())
    min_matched_share: None = withheld(None)
    max_smd: None = withheld(None)

    def extras(self) -> Mapping[str, str]:
        followed = {"time": self.time, "event": self.event}
        return {**super().extras(), **{role: name for role, name in followed.items() if name}}

    def __post_init__(self) -> None:
        if self.replace is True or str(self.estimand).upper() == "ATE":
            raise InputError(
                "Order matters only without replacement, where pairs estimate the ATT or the ATC. "
                "For replace=True or the ATE, use nearest."
            )
        super().__post_init__()
        if (self.time is None) != (self.event is None):
            raise InputError("time and event go together. Give both, or neither.")
        if self.outcome is None and self.time is None:
            raise InputError("shuffle needs something to estimate: an outcome, or time and event.")


class Grid(Limits, Roles):
    """Match under every design of a grid, and set the estimates side by side.

    method, distance, replace, ratio, caliper, order, full, trim, C and epsilon each take a value
    or a list of them. Any other option of a method takes one, and goes to each method that has it.
    """

    method: Axis[Compared] = option(CHOICE, "The methods to run.", default="nearest")
    distance: Axis[Metric] = shared(Nearest, "distance")
    replace: Axis[bool] = shared(Nearest, "replace")
    ratio: Axis[int] = shared(Nearest, "ratio")
    caliper: Axis[float | None] = shared(Nearest, "caliper")
    order: Axis[Order] = shared(Nearest, "order")
    full: Axis[bool] = shared(Optimal, "full")
    trim: Axis[bool] = shared(Nearest, "trim")
    C: Axis[float] = shared(Flame, "C")
    epsilon: Axis[float] = shared(Flame, "epsilon")

    db: Any = shared(Settings, "db")
    compute: Compute = shared(Settings, "compute")
    estimand: Estimand = shared(Settings, "estimand")
    adjust: bool = shared(Settings, "adjust")
    progress: bool | None = shared(Settings, "progress")
    holdout: Any = shared(Flame, "holdout")
    holdout_outcome: str | None = shared(Flame, "holdout_outcome")
    pe: Model = shared(Flame, "pe")
    pe_scale: float | None = shared(Flame, "pe_scale")
    weights: Amounts = shared(Flame, "weights")
    max_iterations: int | None = shared(Flame, "max_iterations")
    min_unmatched_treated: float = shared(Flame, "min_unmatched_treated")
    min_unmatched_control: float = shared(Flame, "min_unmatched_control")
    missing_holdout: MissingHoldout = shared(Flame, "missing_holdout")
    stratify: Cleaned[bool | Literal["auto"], bool | str] = shared(Flame, "stratify")
    imputations: int = shared(Flame, "imputations")
    flame_iterations: int = shared(Dame, "flame_iterations")
    score: str | None = shared(Nearest, "score")
    propensity_model: PropensityModel = shared(Nearest, "propensity_model")
    calipers: Amounts = shared(Nearest, "calipers")
    max_distance: float | None = shared(Nearest, "max_distance")
    ties: Ties = shared(Nearest, "ties")

    keep: Names = withheld(())
    given: Mapping[str, Any] = withheld(None)  # the user's keywords, for `variants`

    @classmethod
    def declared(cls) -> list[Option]:
        return [_as_axis(o) if o.name in ("method", *AXES) else o for o in super().declared()]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        grid = super().of(keywords)
        object.__setattr__(grid, "given", dict(keywords))
        return grid


def _as_axis(one: Option) -> Option:
    def parse(text: str) -> Any:
        return ["false", "true"].index(text.lower()) == 1 if one.kind is FLAG else one.parse(text)

    kind = Kind(
        f"{one.kind.expected}, or a list of such",
        lambda value: bool(as_list(value)),
        lambda value: list(dict.fromkeys(map(one.check, as_list(value)))),
        lambda text: [parse(each.strip()) for each in text.split(",")],
        f"{'true|false' if one.kind is FLAG else one.kind.metavar},...",
        repeatable=True,
    )
    return replace(one, kind=kind, nullable=False)
