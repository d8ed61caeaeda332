"""The options of repeated matching: over random orders, and over a grid of designs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

from ame_sql.errors import InputError, listing
from ame_sql.settings.common import Estimand, Limits, Roles, Settings
from ame_sql.settings.matching import (
    Dame,
    Exact,
    Flame,
    Metric,
    MissingHoldout,
    Model,
    Nearest,
    Optimal,
    Order,
)
from ame_sql.settings.options import (
    CHOICE,
    FLAG,
    NAME,
    Amounts,
    Cleaned,
    Estimator,
    Kind,
    Names,
    Option,
    as_list,
    option,
    shared,
    whole,
    withheld,
)

T = TypeVar("T")
Axis: TypeAlias = T | Collection[T]

MOST_RUNS = 100_000
MOST_DESIGNS = 500
AXES = ("distance", "replace", "ratio", "caliper", "order", "full", "trim", "C", "epsilon")
_COMPARED = {kind.method: kind for kind in (Flame, Dame, Exact, Nearest, Optimal)}


class Shuffle(Nearest):
    """Repeat greedy matching over random orders, to see how much the order matters."""

    method = "shuffle"

    runs: int = option(
        whole(2, MOST_RUNS), "How many orders; if there are no more, each runs once.", default=1000
    )
    time: str | None = option(NAME, "A column of times to an event or censoring.", default=None)
    event: str | None = option(NAME, "The column that says if the event happened.", default=None)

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


class Variant(NamedTuple):
    """One design of a grid: its values on the axes that apply to it, and all its settings."""

    values: dict[str, Any]
    settings: Settings

    def __str__(self) -> str:
        return _label(self.values)


class Grid(Limits, Roles):
    """Match under every design of a grid, and set the estimates side by side.

    method, distance, replace, ratio, caliper, order, full, trim, C and epsilon each take a value
    or a list of them. Any other option of a method takes one, and goes to each method that has it.
    """

    method: Axis[Literal["flame", "dame", "exact", "nearest", "optimal"]] = option(
        CHOICE, "The methods to run.", default="nearest"
    )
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
    imputations: int = shared(Flame, "imputations")
    flame_iterations: int = shared(Dame, "flame_iterations")
    score: str | None = shared(Nearest, "score")
    propensity_model: Cleaned[Estimator | None, Any] = shared(Nearest, "propensity_model")
    calipers: Amounts = shared(Nearest, "calipers")
    max_distance: float | None = shared(Nearest, "max_distance")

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


def variants(keywords: Mapping[str, Any]) -> list[Variant]:
    """Every design, checked. An option goes to each method that has it."""
    grid = Grid.of(keywords)
    given = {name: getattr(grid, name) for name in ("method", *keywords)}
    axes = {name: given.pop(name) for name in ("method", *AXES) if name in given}
    kinds = [_COMPARED[method] for method in axes.pop("method")]
    for name in (*axes, *given):
        if not any(_has(kind, name) for kind in kinds):
            owners = (method for method, kind in _COMPARED.items() if _has(kind, name))
            raise InputError(f"{name} belongs to {listing(owners)}. Add one to method, or drop it.")
    if given.get("outcome", "") is None:
        raise InputError("compare sets estimates side by side, so it needs an outcome.")

    has_categories = not all(kind.reads_numbers for kind in kinds)
    found: list[Variant] = []
    for kind in kinds:
        common = {name: value for name, value in given.items() if _has(kind, name)}
        if kind.reads_numbers and has_categories:
            common["bins"] = _exact_bins(grid)
        found += islice(_crossed(kind, axes, common), MOST_DESIGNS + 1)
    if len(found) > MOST_DESIGNS:
        raise InputError(f"The grid has over {MOST_DESIGNS} designs, the limit. List fewer values.")
    return found


def _exact_bins(grid: Grid) -> dict[str, Any] | None:
    """Bins are what lets FLAME read a number. Beside it, a distance should still read the number,
    unless the bins are what its groups must agree on."""
    names = {name.casefold() for name in grid.exact}
    bins = grid.bins or {}
    return {name: cuts for name, cuts in bins.items() if name.casefold() in names} or None


def _crossed(
    kind: type[Settings], axes: Mapping[str, Sequence[Any]], common: Mapping[str, Any]
) -> Iterator[Variant]:
    own = {name: values for name, values in axes.items() if _has(kind, name)}
    for point in product(*own.values()):
        chosen = dict(zip(own, point, strict=True))
        values = {"method": kind.method, **chosen}
        try:
            yield Variant(values, kind.of({**common, **chosen}))
        except InputError as error:
            raise InputError(f"{_label(values)}: {error}") from None


def _label(values: Mapping[str, Any]) -> str:
    spelled = {name: f"{v:g}" if isinstance(v, float) else v for name, v in values.items()}
    return ", ".join(v if name == "method" else f"{name}={v}" for name, v in spelled.items())


def _has(kind: type[Settings], name: str) -> bool:
    return any(each.name == name for each in kind.declared())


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
