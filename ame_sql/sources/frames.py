"""pandas frames, in a form that DuckDB reads without loss."""

from typing import Any, NamedTuple


class Frame(NamedTuple):
    rows: Any
    names: list[str] | None = None  # DuckDB renames columns that are alike but for case
    categories: frozenset[int] = frozenset()  # the places of columns of dtype category
    has_objects: bool = False


def readable(frame: Any) -> Frame:
    """A named index becomes columns, and dtypes that DuckDB lacks become text or dense."""
    if not (hasattr(frame, "reset_index") and hasattr(frame, "columns")):
        return Frame(frame)
    import pandas as pd

    levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    categories = set()
    for place, dtype in enumerate(frame.dtypes):
        column, values = frame.iloc[:, place], dtype
        if isinstance(dtype, pd.CategoricalDtype):
            categories.add(place)
            values = dtype.categories.dtype
        if isinstance(values, pd.IntervalDtype | pd.PeriodDtype):
            frame.isetitem(
                place, column.astype(object).map(str, na_action="ignore").astype("string")
            )
        elif isinstance(dtype, pd.SparseDtype):
            frame.isetitem(place, column.sparse.to_dense())
    has_objects = any(map(pd.api.types.is_object_dtype, frame.dtypes))
    return Frame(frame, [str(name) for name in frame.columns], frozenset(categories), has_objects)
