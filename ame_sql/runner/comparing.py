"""One match for each design of a grid, side by side."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ame_sql.db.values import Record
from ame_sql.design.balance import worst_imbalance
from ame_sql.design.profiles import outcome_label
from ame_sql.errors import InputError
from ame_sql.progress import showing_progress
from ame_sql.report.plots.kinds import check_matplotlib
from ame_sql.report.repeats import describe_designs
from ame_sql.results.frames import jsonable
from ame_sql.results.visuals import FilePath, saved
from ame_sql.runner import study
from ame_sql.settings.robustness import AXES, Variant, variants

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

log = logging.getLogger("ame_sql.progress")
_FIGURES = ("estimate", "std_error", "ci_low", "ci_high", "p_value", "unadjusted")


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each design's estimate, with its balance and the share that it matched."""

    _rows: Sequence[Record]
    _outcome: str

    @property
    def table(self) -> pd.DataFrame:
        """A row for each design, and for each class where the outcome has classes."""
        import pandas as pd

        return pd.DataFrame(self._rows).astype(dict.fromkeys([*_FIGURES, "max_smd"], float))

    def effects(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    def plot(self, out: FilePath | None = None) -> Figure:
        """The forest plot, also saved to `out` if that names a file."""
        check_matplotlib()
        from ame_sql.report.plots.repeats import forest

        return saved(forest(self._rows, self._outcome), out)

    def to_dict(self) -> Record:
        """The table, as values that JSON can hold."""
        return {"effects": [jsonable(row) for row in self._rows]}

    def __str__(self) -> str:
        return describe_designs(self._rows, self._outcome)

    __repr__ = __str__


def compare(source: Any, **options: Any) -> Comparison:
    """Match under every design of a grid, and set the estimates side by side.

    method, distance, replace, ratio, caliper, order, full, trim, C and epsilon each take a value
    or a list of them. Any other option of a method takes one, and goes to each method that has it.
    """
    keywords = {"source": source, **options}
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
    return Comparison(rows, outcome_label(first.outcome, first.positive))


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
        with study.run(replace(design.settings, progress=False)) as result:
            small = result._small
    except InputError as error:
        raise InputError(f"{design}: {error}") from None
    (run,), estimand = small["run"], design.settings.estimand
    worst = worst_imbalance(small["balance"]) or {}
    # A design that matches nobody keeps its row.
    for effect in [row for row in small["effects"] if row["estimand"] == estimand] or [{}]:
        yield {
            "estimand": estimand,
            **{name: effect.get(name) for name in ("outcome_class", *_FIGURES)},
            "n_treated": run["n_treated_matched"],
            "n_control": run["n_control_matched"],
            "matched_share": effect.get("matched_share", 0.0),
            "max_smd": abs(worst["smd_after"]) if worst else None,
            "worst_covariate": worst.get("covariate"),
            "verdict": worst.get("verdict"),
        }
