"""95% intervals and two-sided p-values from Student's t."""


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
