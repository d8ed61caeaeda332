"""Matching for causal inference, inside the database that holds the data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ame_sql.errors import AmeError, DatabaseError, GateError, InputError
from ame_sql.version import __version__

if TYPE_CHECKING:
    from ame_sql.api import (
        aipw,
        compare,
        dame,
        drop,
        event_study,
        exact,
        flame,
        from_groups,
        load,
        nearest,
        optimal,
        policy_tree,
        shuffle,
    )
    from ame_sql.results.match import Result
    from ame_sql.runner.simulation import simulate

__all__ = [
    "AmeError",
    "DatabaseError",
    "GateError",
    "InputError",
    "Result",
    "__version__",
    "aipw",
    "compare",
    "dame",
    "drop",
    "event_study",
    "exact",
    "flame",
    "from_groups",
    "load",
    "nearest",
    "optimal",
    "policy_tree",
    "shuffle",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """Heavy libraries are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'ame_sql' has no attribute {name!r}")
    module = "runner.simulation" if name == "simulate" else "api"
    return getattr(import_module(f"ame_sql.{module}"), name)


def __dir__() -> list[str]:
    return __all__
