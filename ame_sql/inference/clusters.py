"""What robust errors are clustered by."""

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.inference.sets import Ints

FEW = 30  # with fewer effective clusters, a sandwich is too small too often


def numbered(group: Floats) -> Ints:
    return np.unique(group, return_inverse=True)[1]


def effective_count(cluster: Ints, weight: Floats) -> float:
    """As many equal clusters would be as informative."""
    sizes = np.bincount(cluster, weight)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def choose(group: Floats, weight: Floats, is_overlapping: bool) -> tuple[str, list[str]]:
    """By "group", or by "unit" with the reason why."""
    if is_overlapping:
        return "unit", ["The groups overlap, so errors are clustered by unit."]
    if not np.ptp(group):  # a lone cluster's residuals sum to zero, and so would its error
        return "unit", ["There is one group, so errors are clustered by unit."]
    # Leaving small groups unclustered would lose their pairing, and gain few clusters.
    count = effective_count(numbered(group), weight)
    if count < FEW and len(group) >= 10 * count:
        return "unit", ["The groups are few and large, so errors are clustered by unit."]
    return "group", []


def warnings(cluster: Ints, weight: Floats) -> list[str]:
    if (count := effective_count(cluster, weight)) >= FEW - 1e-6:
        return []
    return [
        f"The robust errors rest on {count:.0f} effective cluster(s), and may be too small. "
        "Prefer test, which needs no approximation."
    ]
