"""One match for each design of a grid, side by side."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ame_sql.db.values import Record
from ame_sql.design.balance import worst_imbalance
from ame_sql.errors import InputError
from ame_sql.progress import showing_progress
from ame_sql.runner import life_cycle
from ame_sql.settings.robustness import AXES, Grid, Variant, variants

log = logging.getLogger("ame_sql.progress")
FIGURES = ("estimate", "std_error", "ci_low", "ci_high", "p_value", "unadjusted")


def compare(grid: Grid) -> list[Record]:
    """A row for each design, and for each class where the outcome has classes."""
    keywords = dict(grid.given)
    for name in keywords.keys() & {"source", "holdout"}:
        keywords[name] = _rereadable(keywords[name])
    designs = variants(keywords)
    axes = [name for name in ("method", *AXES) if any(name in each.values for each in designs)]
    first, rows = designs[0].settings, list[Record]()
    for done, design in enumerate(designs):
        with showing_progress(first.progress):
            log.info("Design %s of %s: %s", done + 1, len(designs), design)
            values = {name: design.values.get(name) for name in axes}
            rows += ({"design": str(design), **values, **row} for row in _estimates(design))
    return rows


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
    finished.home.close()
    run, small, estimand = finished.run, finished.summaries, design.settings.estimand
    worst = worst_imbalance(small["balance"]) or {}
    # A design that matches nobody keeps its row.
    for effect in [row for row in small["effects"] if row["estimand"] == estimand] or [{}]:
        yield {
            "estimand": estimand,
            **{name: effect.get(name) for name in ("outcome_class", *FIGURES)},
            "n_treated": run.matched.treated,
            "n_control": run.matched.control,
            "matched_share": effect.get("matched_share", 0.0),
            "max_smd": abs(worst["smd_after"]) if worst else None,
            "worst_covariate": worst.get("covariate"),
            "verdict": worst.get("verdict"),
        }
