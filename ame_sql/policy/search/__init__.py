"""The exact search for the policy tree of greatest reward, in memory.

Only `tree` and `cost` can be imported without numba, so the searches are loaded on first use.
"""

from typing import TYPE_CHECKING, Any

from ame_sql.policy.search.cost import estimated_seconds
from ame_sql.policy.search.tree import Found, Leaf, Split

if TYPE_CHECKING:
    from ame_sql.policy.search.best import best_tree, best_tree_from_pairs

__all__ = ["Found", "Leaf", "Split", "best_tree", "best_tree_from_pairs", "estimated_seconds"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from ame_sql.policy.search import best

    return getattr(best, name)
