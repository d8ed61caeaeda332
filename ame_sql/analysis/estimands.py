"""Whom each estimand describes."""

from ame_sql.analysis.weighing import TARGETS


def arms_of(estimand: str) -> list[int]:
    """The arms whose units it averages over, the treated first."""
    return [arm for arm in (1, 0) if TARGETS[estimand][arm]]
