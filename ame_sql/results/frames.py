"""The rows of a small table, as a frame or as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ame_sql.db.values import Record, free_names
from ame_sql.store.reading import INTERNAL

if TYPE_CHECKING:
    import pandas as pd


def typed(columns: Mapping[str, type], rows: Iterable[Record]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(columns))
    return frame.astype({name: of for name, of in columns.items() if of in (int, float)})


def by_subgroup(by: str, columns: Mapping[str, type], rows: Iterable[Record]) -> pd.DataFrame:
    """The rows' `subgroup` comes first, under the name of the column that it is a value of."""
    (name,) = free_names([by], list(columns)) if by in columns else [by]
    return typed({"subgroup": object, **columns}, rows).rename(columns={"subgroup": name})


def jsonable(row: Record) -> Record:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
        if name not in INTERNAL
    }
