"""One match for each design of a grid, side by side."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any, NamedTuple, get_args

from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, worst_imbalance
from ame_sql.errors import InputError, listing
from ame_sql.progress import showing_progress
from ame_sql.runner import life_cycle
from ame_sql.settings import METHODS, Settings
from ame_sql.settings.robustness import AXES, MOST_DESIGNS, Compared, Grid

log = logging.getLogger("ame_sql.progress")
FIGURES = ("estimate", "std_error", "ci_low", "ci_high", "p_value", "unadjusted")


class Variant(NamedTuple):
    """One design of a grid: its values on the axes that apply to it, and all its settings."""

    values: dict[str, Any]
    settings: Settings

    def __str__(self) -> str:
        return _label(self.values)


def compare(grid: Grid) -> list[Record]:
    """A row for each design, and for each class where the outcome has classes."""
    keywords = dict(grid.given)
    for name in keywords.keys() & {"source", "holdout"}:
        keywords[name] = _rereadable(keywords[name])
    designs = _variants(keywords)
    axes = [name for name in ("method", *AXES) if any(name in each.values for each in designs)]
    first, rows = designs[0].settings, list[Record]()
    for done, design in enumerate(designs):
        with showing_progress(first.progress):
            log.info("Design %s of %s: %s", done + 1, len(designs), design)
            values = {name: design.values.get(name) for name in axes}
            rows += ({"design": str(design), **values, **row} for row in _estimates(design))
    return rows


def _variants(keywords: Mapping[str, Any]) -> list[Variant]:
    """Every design, checked. An option goes to each method that has it."""
    grid = Grid.of(keywords)
    given = {name: getattr(grid, name) for name in ("method", *keywords)}
    axes = {name: given.pop(name) for name in ("method", *AXES) if name in given}
    kinds = [METHODS[method] for method in axes.pop("method")]
    for name in (*axes, *given):
        if not any(_has(kind, name) for kind in kinds):
            owners = (method for method in get_args(Compared) if _has(METHODS[method], name))
            raise InputError(f"{name} belongs to {listing(owners)}. Add one to method, or drop it.")
    if given.get("outcome", "") is None:
        raise InputError("compare sets estimates side by side, so it needs an outcome.")

    has_categories = not all(kind.reads_numbers for kind in kinds)
    has_distances = any(kind.reads_numbers for kind in kinds)
    found: list[Variant] = []
    for kind in kinds:
        common = {name: value for name, value in given.items() if _has(kind, name)}
        if kind.reads_numbers and has_categories:
            common["bins"] = _exact_bins(grid)
        own = dict(axes)
        if has_distances and not kind.reads_numbers:  # beside a distance, groups stay whole
            own.pop("ratio", None)
        found += islice(_crossed(kind, own, common), MOST_DESIGNS + 1)
    if len(found) > MOST_DESIGNS:
        raise InputError(f"The grid has over {MOST_DESIGNS} designs, the limit. List fewer values.")
    return found


def _exact_bins(grid: Grid) -> dict[str, Any] | None:
    """Bins are what lets FLAME read a number. Beside it, a distance should still read the number,
    unless the bins are what its groups must agree on."""
    names = {name.casefold() for name in grid.exact}
    bins = grid.bins_by_column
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


def _rereadable(source: Any) -> Any:
    """Every design reads the source, but an Arrow stream, unlike a frame, gives its rows once."""
    if not hasattr(source, "__arrow_c_stream__") or hasattr(source, "columns"):
        return source
    import pyarrow

    try:
        return pyarrow.table(source)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Could not read the {type(source).__name__} given: {error}") from None


def _estimates(design: Variant) -> Iterator[Record]:
    try:
        finished = life_cycle.run(replace(design.settings, progress=False))
    except InputError as error:
        raise InputError(f"{design}: {error}") from None
    finished.storage.close()
    run, summaries, estimand = finished.run, finished.summaries, design.settings.estimand
    if run.columns.further:
        raise InputError("outcome: compare sets one outcome's estimates side by side. Name one.")
    worst = worst_imbalance([*summaries["balance"], *run.hidden_imbalance]) or {}
    # A design that matches nobody keeps its row.
    for effect in [row for row in summaries["effects"] if row["estimand"] == estimand] or [{}]:
        yield {
            "estimand": estimand,
            **{name: effect.get(name) for name in ("outcome_class", *FIGURES)},
            "n_treated": run.matched.treated,
            "n_control": run.matched.control,
            "matched_share": effect.get("matched_share", 0.0),
            "max_smd": imbalance_of(worst) if worst else None,
            "worst_covariate": worst.get("covariate"),
            "verdict": worst.get("verdict"),
        }
