"""Every method, once. The runner, the commands, job files and the docs all read this list."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Literal, NamedTuple

from ame_sql.settings.matching import Dame, Exact, Flame, FromGroups, Nearest, Optimal
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Aipw, PolicyTree, Rule
from ame_sql.settings.robustness import Shuffle

ResultKind = Literal["match", "scores", "policy", "shuffles", "event_study"]


class Method(NamedTuple):
    name: str
    options: type[Any]
    kind: ResultKind
    location: str  # of its function, as module:name below this package
    title: str
    advice: str = ""  # for when nothing matches
    engines: Sequence[str] = ("duckdb", "postgres")

    def function(self) -> Callable[..., Any]:
        """Imported on first use, since the command's help needs only the options."""
        module, name = self.location.split(":")
        function: Callable[..., Any] = getattr(import_module(f"ame_sql.{module}"), name)
        return function


_ALL = ("duckdb", "postgres", "spark")
_AME, _DISTANCE = "methods.ame.matching:match", "methods.distance.matching:match"
_PANEL = "runner.panel:study"
_COARSEN = "Use fewer or coarser covariates, or a larger epsilon."
_OR_FLAME = "Use fewer or coarser covariates, or flame."
_WIDEN = "Widen the calipers, or use fewer exact columns."
_ONE_ARM = "No set has units of both arms."

REGISTRY = {
    method.name: method
    for method in (
        Method("flame", Flame, "match", _AME, "FLAME", _COARSEN, _ALL),
        Method("dame", Dame, "match", _AME, "DAME", _COARSEN, _ALL),
        Method("exact", Exact, "match", _AME, "Exact matching", _OR_FLAME, _ALL),
        Method("nearest", Nearest, "match", _DISTANCE, "Nearest-neighbour matching", _WIDEN),
        Method("optimal", Optimal, "match", _DISTANCE, "Optimal matching", _WIDEN),
        Method("from_groups", FromGroups, "match", "methods.given:match", "Matched sets", _ONE_ARM),
        Method("shuffle", Shuffle, "shuffles", "runner.shuffling:shuffle", "Shuffles", _WIDEN),
        Method("event_study", EventStudy, "event_study", _PANEL, "Event study", engines=_ALL),
        Method("aipw", Aipw, "scores", "estimation.aipw:score", "Doubly robust scores"),
        Method("policy_tree", PolicyTree, "policy", "policy.learn:learn", "Optimal policy tree"),
        Method("tree", Rule, "policy", "policy.learn:learn", "Optimal policy tree"),
        Method("cart", Rule, "policy", "policy.learn:learn", "Pruned classification tree"),
        Method("lasso", Rule, "policy", "policy.learn:learn", "Lasso rule"),
    )
}


def method_of(settings: Any) -> Method:
    """An event study's own `method` only says how its cohorts are matched."""
    return REGISTRY["event_study" if isinstance(settings, EventStudy) else settings.method]


def options_of(*kinds: ResultKind) -> dict[str, type[Any]]:
    """By name, the options of the methods that give these kinds of result."""
    return {name: method.options for name, method in REGISTRY.items() if method.kind in kinds}
