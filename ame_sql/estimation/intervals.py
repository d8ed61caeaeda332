"""95% intervals and two-sided p-values from Student's t."""

import math

from ame_sql.db.values import Record


def critical_value(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def interval(estimate: float, error: float, freedom: float) -> dict[str, float]:
    from scipy.special import stdtr

    margin = critical_value(freedom) * error
    p_value = 2 * stdtr(freedom, -abs(estimate) / error) if error else not estimate
    return {
        "std_error": error,
        "ci_low": estimate - margin,
        "ci_high": estimate + margin,
        "p_value": float(p_value),
    }


# An estimate and its interval, from the moments that SQL sums.


ESTIMATE = dict.fromkeys(["estimate", "std_error", "ci_low", "ci_high", "p_value"], float)


def estimate(found: Record, name: str) -> Record:
    """The ratio of two sums over `n` independent rows; see the macro `moments`."""
    count = found["n"]
    total = found.get(f"{name}_d") or count
    ratio = found[f"{name}_u"] / total
    uu, ud, dd = (found.get(f"{name}_{moment}") or 0.0 for moment in ("uu", "ud", "dd"))
    error = math.sqrt(count * max(uu - 2 * ratio * ud + ratio**2 * dd, 0)) / total
    return {"estimate": ratio, **interval(ratio, error, count - 1)}
