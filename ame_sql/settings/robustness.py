"""The options of repeated matching: over random orders, and over a grid of designs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple

from ame_sql.errors import InputError, listing, suggestion
from ame_sql.settings.ame import Dame, Exact, Flame
from ame_sql.settings.common import Settings
from ame_sql.settings.distance import Nearest, Optimal
from ame_sql.settings.options import (
    FLAG,
    NAME,
    Kind,
    Option,
    Options,
    as_list,
    choice,
    option,
    whole,
)

MOST_RUNS = 100_000
MOST_DESIGNS = 500
AXES = ("distance", "replace", "ratio", "caliper", "order", "full", "trim", "C", "epsilon")
_FOR_STORING = ("into", "keep", "min_matched_share", "max_smd")
_COMPARED = {kind.method: kind for kind in (Flame, Dame, Exact, Nearest, Optimal)}


@dataclass(frozen=True, kw_only=True)
class Shuffle(Nearest):
    """Repeat greedy matching over random orders, to see how much the order matters."""

    method = "shuffle"

    runs: int = option(
        whole(2, MOST_RUNS), "How many orders; if there are no more, each runs once.", default=1000
    )
    time: str | None = option(NAME, "A column of times to an event or censoring.", default=None)
    event: str | None = option(NAME, "The column that says if the event happened.", default=None)

    @classmethod
    def declared(cls) -> list[Option]:
        return [each for each in super().declared() if each.name not in _FOR_STORING]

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


class Grid(Options):
    """Every method's options, with a list of values in place of one on each axis."""

    @classmethod
    def declared(cls) -> list[Option]:
        method = Option("method", choice(*_COMPARED), "The methods to run.", "nearest", False)
        every = {o.name: o for kind in _COMPARED.values() for o in kind.declared()}
        return [
            _as_axis(each) if each is method or each.name in AXES else each
            for each in (method, *every.values())
            if each.name not in _FOR_STORING
        ]


def variants(keywords: Mapping[str, Any]) -> list[Variant]:
    """Every design, checked. An option goes to each method that has it."""
    declared = {each.name: each for each in Grid.declared()}
    for name in keywords:
        if name not in declared:
            raise InputError(f"compare has no option {name!r}. {suggestion(name, declared)}")
    given = {"method": "nearest", **keywords}
    axes = {
        name: declared[name].check(given.pop(name)) for name in ("method", *AXES) if name in given
    }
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
            common["bins"] = _exact_bins(declared, common)
        found += islice(_crossed(kind, axes, common), MOST_DESIGNS + 1)
    if len(found) > MOST_DESIGNS:
        raise InputError(f"The grid has over {MOST_DESIGNS} designs, the limit. List fewer values.")
    return found


def _exact_bins(declared: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Bins are what lets FLAME read a number. Beside it, a distance should still read the number,
    unless the bins are what its groups must agree on."""
    bins, exact = (
        declared[name].check(given[name]) if name in given else None for name in ("bins", "exact")
    )
    names = {name.casefold() for name in exact or ()}
    return {name: cuts for name, cuts in (bins or {}).items() if name.casefold() in names} or None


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
