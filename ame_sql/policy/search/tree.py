"""What a search finds. Features, thresholds and actions are positions, counted from 0."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Leaf:
    action: int


@dataclass(frozen=True)
class Split:
    """Units whose rank on the feature is at most the threshold go left."""

    feature: int
    threshold: int
    left: "Tree"
    right: "Tree"


Tree = Leaf | Split


@dataclass(frozen=True)
class Found:
    tree: Tree
    reward: float
