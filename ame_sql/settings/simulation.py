"""The options of `simulate`."""

from typing import Any

from ame_sql.settings.common import DATABASE, DB_HELP
from ame_sql.settings.options import (
    NAME,
    Options,
    number,
    option,
    whole,
)


class Simulation(Options):
    """Make a synthetic table with a known effect, inside the database.

    The first covariates (half of them, from 2 to 8) drive the outcome with weights 10, 7, 4.9, ...;
    x1 and x2 also drive the treatment; the rest are noise.
    """

    rows: int = option(whole(1), "The number of rows.", default=10_000, kw_only=False)
    covariates: int = option(whole(2, 1000), "The number of covariates, x1, x2, ...", default=10)
    levels: int = option(whole(2, 1_000_000), "The levels of each covariate.", default=3)
    effect: float = option(number(-1e9, 1e9), "Every unit's true effect.", default=5.0)
    noise: float = option(number(0, 1e9), "The SD of the outcome's noise.", default=1.0)
    seed: int = option(whole(0), "Another seed gives other rows.", default=0)
    db: Any = option(DATABASE, DB_HELP, default=None)
    into: str | None = option(
        NAME, "The [schema.]table to make. Without it, the rows are returned.", default=None
    )
