"""An estimate and its interval, from the moments that SQL sums."""

import math

from ame_sql.analysis.intervals import interval
from ame_sql.db.values import Record

ESTIMATE = dict.fromkeys(["estimate", "std_error", "ci_low", "ci_high", "p_value"], float)


def estimate(found: Record, name: str) -> Record:
    """The ratio of two sums over `n` independent rows; see the macro `moments`."""
    count = found["n"]
    total = found.get(f"{name}_d") or count
    ratio = found[f"{name}_u"] / total
    uu, ud, dd = (found.get(f"{name}_{moment}") or 0.0 for moment in ("uu", "ud", "dd"))
    error = math.sqrt(count * max(uu - 2 * ratio * ud + ratio**2 * dd, 0)) / total
    return {"estimate": ratio, **interval(ratio, error, count - 1)}
