"""The size past which optimal matching in several dimensions is refused."""

import numpy as np

from ame_sql.distance.solvers.arms import Arm, Rules
from ame_sql.distance.solvers.pool import share
from ame_sql.errors import InputError

MAX_ELIGIBLE_PAIRS = 500_000_000  # in one stratum; a focal unit counts once for each of its ratio
_SAMPLED = 700


def check_size(focal: Arm, others: Arm, rules: Rules, ratio: int) -> None:
    possible = np.diff(focal.starts) * np.diff(others.starts).astype(float) * ratio
    for stratum in np.flatnonzero(possible > MAX_ELIGIBLE_PAIRS).tolist():
        ours, theirs = _sample(focal, stratum), _sample(others, stratum)
        found, _ = share(ours, theirs, rules, ours.units, _SAMPLED)
        eligible = possible[stratum] * len(found) / (len(ours.row) * len(theirs.row))
        if eligible > MAX_ELIGIBLE_PAIRS:
            raise InputError(
                f"Optimal matching on several columns would weigh about {eligible:,.0f} pairs "
                f"at once, and its limit is {MAX_ELIGIBLE_PAIRS:,}. Split the units with exact, "
                "set a tighter caliper, use nearest, or match on a score alone "
                "(distance='logit' without per-covariate calipers), which has no limit."
            )


def _sample(arm: Arm, stratum: int) -> Arm:
    start, stop = arm.starts[stratum : stratum + 2]
    return arm.take(np.linspace(start, stop - 1, min(_SAMPLED, stop - start)).astype(np.int32))
