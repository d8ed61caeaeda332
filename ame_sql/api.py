"""The public functions. A method's keywords are the options that its settings declare."""

import os
from typing import Any, Literal, overload

from ame_sql.design.profiles import outcome_label
from ame_sql.errors import InputError, refuse_credentials
from ame_sql.progress import showing_progress
from ame_sql.results.learned import Policy, Scores
from ame_sql.results.match import Result
from ame_sql.results.panel import Study
from ame_sql.results.repeats import Comparison, Shuffles
from ame_sql.runner import comparing, life_cycle
from ame_sql.settings import Dame, Exact, Flame, FromGroups, Nearest, Optimal, Settings
from ame_sql.settings.common import hide_secrets
from ame_sql.settings.options import as_function, choice
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Aipw, PolicyTree
from ame_sql.settings.registry import REGISTRY
from ame_sql.settings.robustness import Grid, Shuffle
from ame_sql.store import tables
from ame_sql.store.format import LAYOUTS

_RESULTS: dict[str, type[Result | Scores | Policy | Study]] = {
    "match": Result,
    "scores": Scores,
    "policy": Policy,
    "event_study": Study,
}


def result_of(finished: tables.Finished[Any]) -> Result | Scores | Policy | Study:
    return _RESULTS[finished.run.kind](finished)


def _match(settings: Settings) -> Result:
    return Result(life_cycle.run(settings))


def _aipw(settings: Aipw) -> Scores:
    return Scores(life_cycle.run(settings))


def _policy_tree(settings: PolicyTree) -> Policy:
    return Policy(life_cycle.run(settings))


def _event_study(settings: EventStudy) -> Study:
    return Study(life_cycle.run(settings))


def _shuffle(settings: Shuffle) -> Shuffles:
    target = life_cycle.target_of(settings)
    with showing_progress(settings.progress), life_cycle.begin(settings, target) as work:
        return Shuffles(REGISTRY[settings.method].function()(settings, *work.sources))


def _compare(grid: Grid) -> Comparison:
    return Comparison(comparing.compare(grid), outcome_label(grid.outcome, grid.positive))


flame = as_function(Flame, _match, "flame")
dame = as_function(Dame, _match, "dame")
exact = as_function(Exact, _match, "exact")
nearest = as_function(Nearest, _match, "nearest")
optimal = as_function(Optimal, _match, "optimal")
from_groups = as_function(FromGroups, _match, "from_groups")
shuffle = as_function(Shuffle, _shuffle, "shuffle")
compare = as_function(Grid, _compare, "compare")
event_study = as_function(EventStudy, _event_study, "event_study")
aipw = as_function(Aipw, _aipw, "aipw")
policy_tree = as_function(PolicyTree, _policy_tree, "policy_tree")


@overload
def load(
    prefix: str, db: Any = None, source: Any = None, *, kind: Literal["match"] | None = None
) -> Result: ...
@overload
def load(prefix: str, db: Any = None, *, kind: Literal["scores"]) -> Scores: ...
@overload
def load(prefix: str, db: Any = None, *, kind: Literal["policy"]) -> Policy: ...
@overload
def load(prefix: str, db: Any = None, *, kind: Literal["event_study"]) -> Study: ...
def load(
    prefix: str, db: Any = None, source: Any = None, *, kind: str | None = None
) -> Result | Scores | Policy | Study:
    """Open what is stored under `[schema.]prefix`: a match, an event study, scores or a policy.

    `source` stands in for the one that was matched, if that was a frame or has moved.
    `kind` refuses any other kind of result, and tells a type checker what to expect; without it,
    a type checker expects a match.
    """
    if isinstance(source := hide_secrets(source), str | os.PathLike):
        refuse_credentials(os.fspath(source), "source")
    finished = tables.load(prefix, db, source)
    called = LAYOUTS[finished.run.kind].called
    if kind is not None and choice(*LAYOUTS).check("kind", kind) != finished.run.kind:
        raise InputError(f"{prefix!r} holds {called}. Change kind, or leave it out.")
    if source is not None and finished.run.kind != "match":
        raise InputError(f"{prefix!r} holds {called}, which never need source. Leave it out.")
    return result_of(finished)


def drop(prefix: str, db: Any = None) -> None:
    """Drop the result stored under `[schema.]prefix`, with all of its tables."""
    tables.drop(prefix, db)
