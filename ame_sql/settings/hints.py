"""What to tell a user who names an option that does not exist."""

from collections.abc import Callable, Collection

# Other tools' names (MatchIt, dame-flame, policytree, scikit-learn) for our options.
_COUNTERPARTS = {
    "bins": ("cutpoints",),
    "depth": ("max_depth",),
    "holdout": ("holdout_data",),
    "max_iterations": ("early_stop_iterations",),
    "min_leaf": ("min_node_size", "min_samples_leaf"),
    "order": ("m_order",),
    "outcome": ("outcome_column_name",),
    "progress": ("verbose",),
    "ratio": ("n_neighbors",),
    "replace": ("repeats", "replacement"),
    "seed": ("random_state",),
    "source": ("data", "input_data"),
    "threads": ("n_jobs",),
    "frequency": ("freq_weights",),
    "sample_weight": ("sample_weights", "s_weights", "weight"),
    "treatment": ("treat", "treatment_column_name"),
    "trim": ("discard",),
    "weights": ("weight_array",),
}
_UNSUPPORTED = {
    "antiexact": "No option makes matched units differ on a column.",
    "formula": "There are no formulas: name the columns in the options for their roles.",
    "sample_weight": "Only the matching methods take survey weights.",
}


def hint(name: str, known: Collection[str], spell: Callable[[str], str] = repr) -> str:
    """Similar names can mean opposite things, so only a slip of one key gets a suggestion."""
    name = name.lower().replace("-", "_").replace(".", "_")
    if name in _UNSUPPORTED:
        return _UNSUPPORTED[name]
    for option in known:
        if name in _COUNTERPARTS.get(option, ()):
            return f"Its counterpart here is {spell(option)}."
    if near := [option for option in known if _is_typo(name, option.lower())]:
        return f"Did you mean {' or '.join(map(spell, near))}?"
    return f"Choose from {', '.join(map(spell, known))}." if known else "There are none."


def _is_typo(typed: str, meant: str) -> bool:
    """Is one letter added, lost or changed, or are two swapped?"""
    if len(typed) < 3:
        return typed == meant
    while typed and meant and typed[0] == meant[0]:
        typed, meant = typed[1:], meant[1:]
    while typed and meant and typed[-1] == meant[-1]:
        typed, meant = typed[:-1], meant[:-1]
    return max(len(typed), len(meant)) <= 1 or (len(typed) == 2 and typed == meant[::-1])
