"""pandas frames, in a form that DuckDB reads without loss."""

import math
from decimal import Decimal
from numbers import Integral
from typing import Any, NamedTuple


class Frame(NamedTuple):
    rows: Any
    names: list[str] | None = None  # DuckDB renames columns that are alike but for case
    categories: frozenset[int] = frozenset()  # the indexes of columns of dtype category
    has_objects: bool = False


def readable(frame: Any) -> Frame:
    """A named index becomes columns, and dtypes that DuckDB lacks become text or dense."""
    if not (hasattr(frame, "reset_index") and hasattr(frame, "columns")):
        return Frame(frame)
    import pandas as pd

    levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    categories = set()
    for index, dtype in enumerate(frame.dtypes):
        column, values = frame.iloc[:, index], dtype
        if isinstance(dtype, pd.CategoricalDtype):
            categories.add(index)
            values = dtype.categories.dtype
        if isinstance(values, pd.IntervalDtype | pd.PeriodDtype):
            frame.isetitem(
                index, column.astype(object).map(str, na_action="ignore").astype("string")
            )
        elif isinstance(dtype, pd.SparseDtype):
            frame.isetitem(index, column.sparse.to_dense())
        elif pd.api.types.is_object_dtype(values) or (index in categories and values.kind in "iu"):
            frame.isetitem(index, _exact_numbers(column))
    has_objects = any(map(pd.api.types.is_object_dtype, frame.dtypes))
    return Frame(frame, [str(name) for name in frame.columns], frozenset(categories), has_objects)


def _exact_numbers(column: Any) -> Any:
    """Python numbers in one type that holds them all. DuckDB rounds those that are very long, or
    stand beside a float or a NaN."""
    import pandas as pd

    cells, gaps = column.astype(object), column.isna()
    present = cells[~gaps]
    kind = pd.api.types.infer_dtype(present)
    if kind not in ("integer", "decimal", "mixed-integer", "mixed-integer-float"):
        return column
    if not all(isinstance(v, Integral | Decimal | float) and math.isfinite(v) for v in present):
        return column
    largest = max(abs(int(value)) for value in present)
    has_fractions = any(isinstance(value, float) and value % 1 for value in present)
    if kind != "decimal" and (largest <= 2**53 or has_fractions):
        return column

    def exact(value: Any) -> int | Decimal | str:
        if kind == "integer" and largest < 2**63:
            return int(value)
        number = value if isinstance(value, Decimal) else Decimal(int(value))
        return number if largest < 10**38 else f"{number:f}"  # no DECIMAL has more digits

    values = [None if is_gap else exact(value) for value, is_gap in zip(cells, gaps, strict=True)]
    return pd.Series(values, index=column.index, dtype=object)
