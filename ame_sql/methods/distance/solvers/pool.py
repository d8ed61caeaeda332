"""The units that can be chosen: on a line or in a tree, behind the same calls."""

from typing import Any

import numpy as np
from numba.extending import overload

from ame_sql.methods.distance.solvers import line, tree
from ame_sql.methods.distance.solvers.arms import Arm, Links, Rules
from ame_sql.methods.distance.solvers.problem import Ints

Pool = line.Line | tree.Tree


def pool_of(arm: Arm, seekers: Arm, rules: Rules) -> Pool:
    return line.build(arm, seekers, rules.max_distance) if rules.on_line else tree.build(arm, rules)


def share(seekers: Arm, arm: Arm, rules: Rules, queue: Ints, ratio: int = 1) -> Links:
    """Link the seekers in the queue to their nearest units, with replacement."""
    ratio = min(ratio, int(np.diff(arm.starts).max(initial=1)))
    if rules.on_line:
        return line.share(seekers, arm, rules.max_distance, queue, ratio)
    return tree.share(seekers, tree.build(arm, rules), queue, ratio)


def nearest(pool: Pool, seekers: Arm, seeker: int) -> int:
    """The nearest eligible free unit, the lowest draw among ties, or NOBODY."""
    raise NotImplementedError("Only kernels call this.")


def remove(pool: Pool, unit: int) -> None:
    raise NotImplementedError("Only kernels call this.")


@overload(nearest, strict=False)
def _choose_nearest(pool: Any, seekers: Any, seeker: Any) -> Any:
    return line.nearest if pool.instance_class is line.Line else tree.nearest


@overload(remove, strict=False)
def _choose_remove(pool: Any, unit: Any) -> Any:
    return line.remove if pool.instance_class is line.Line else tree.remove
