"""The public functions. A method's keywords are the options that its settings declare."""

from typing import Any

from ame_sql.db import store
from ame_sql.db.connect import lasting, opened
from ame_sql.errors import InputError
from ame_sql.results.policy import Policy
from ame_sql.results.result import Result
from ame_sql.results.scores import Scores
from ame_sql.runner import comparing, learning, shuffling, study
from ame_sql.settings import Dame, Exact, Flame, FromGroups, Nearest, Optimal
from ame_sql.settings.options import as_function
from ame_sql.settings.policy import Aipw, PolicyTree
from ame_sql.settings.robustness import Shuffle
from ame_sql.store import kinds
from ame_sql.store.home import Home, find_tables, read_run
from ame_sql.store.reading import ordered

flame = as_function(Flame, study.run, "flame")
dame = as_function(Dame, study.run, "dame")
exact = as_function(Exact, study.run, "exact")
nearest = as_function(Nearest, study.run, "nearest")
optimal = as_function(Optimal, study.run, "optimal")
from_groups = as_function(FromGroups, study.run, "from_groups")
shuffle = as_function(Shuffle, shuffling.run, "shuffle")
compare = comparing.compare
aipw = as_function(Aipw, learning.aipw, "aipw")
policy_tree = as_function(PolicyTree, learning.policy_tree, "policy_tree")


def load(prefix: str, db: Any = None, source: Any = None) -> Any:
    """Open what is stored under `[schema.]prefix`: a match, scores or a policy.

    `source` stands in for the one that was matched, if that was a frame or has moved.
    """
    target = lasting(db)
    with opened(target) as database, database.work(), database.atomic():
        kind = kinds.stored_under(database, prefix)
        if source is not None and kind != kinds.MATCH:
            raise InputError(
                f"{prefix!r} holds {kind.called}, which never need source. Leave it out."
            )
        tables = find_tables(database, prefix, kind.tables)
        run = read_run(database, prefix, tables, kind.tables)
        home = Home(tables, run["run_id"], target)
        small = {
            name: database.records("db/copy", select=ordered(database, home, name))
            for name in ("iterations", "effects", "balance", "value")
            if name in kind.tables
        } | {"run": [run]}
        home.check_current(database)
    if kind == kinds.MATCH:
        return Result(home, small, source)
    return Scores(small, home) if kind == kinds.SCORES else Policy(small, home, target)


def drop(prefix: str, db: Any = None) -> None:
    """Drop the result stored under `[schema.]prefix`, with all of its tables."""
    with opened(lasting(db), write=True) as database, database.work():
        tables = find_tables(database, prefix, kinds.stored_under(database, prefix).tables)
        database.remove(store.claim(database, prefix, tables), tables.values())
