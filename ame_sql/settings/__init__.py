"""The options of each method, declared once."""

from ame_sql.settings.common import Limits, NumberRoles, Roles, Settings
from ame_sql.settings.matching import Dame, Distance, Exact, Flame, FromGroups, Nearest, Optimal
from ame_sql.settings.registry import options_of
from ame_sql.settings.simulation import Simulation

__all__ = [
    "METHODS",
    "Dame",
    "Distance",
    "Exact",
    "Flame",
    "FromGroups",
    "Limits",
    "Nearest",
    "NumberRoles",
    "Optimal",
    "Roles",
    "Settings",
    "Simulation",
]

METHODS: dict[str, type[Settings]] = options_of("match")
