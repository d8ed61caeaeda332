"""Greedy and optimal matching: score the units, pair them, and make groups of the pairs."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ame_sql.data.sample import Arrays, upload
from ame_sql.data.units import Units, numbered
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.design.design import (
    TARGETS,
    DesignSpec,
    Matching,
    Round,
    Stop,
    arms_of,
    make_design,
    stored_columns,
)
from ame_sql.methods.distance.scores import Scores
from ame_sql.methods.distance.solvers.problem import TIED
from ame_sql.methods.distance.space import Arm, Constraints, Space, check_numba, priority_of
from ame_sql.settings import Distance, Nearest, Optimal
from ame_sql.sources.source import Source

log = logging.getLogger("ame_sql.progress")


def match(db: Database, units: Units, other: Source | None, settings: Distance) -> Matching:
    units = numbered(db, units)
    constraints = Constraints.of(units, settings.calipers or {})
    if not _runs_in_sql(constraints, settings):
        check_numba(settings.method)
    return pair(db, Space.of(db, units, constraints, settings), settings)


def _runs_in_sql(constraints: Constraints, settings: Distance) -> bool:
    replaces = isinstance(settings, Nearest) and settings.replace
    return replaces and settings.distance != "mahalanobis" and not constraints.calipers


def pair(db: Database, space: Space, settings: Distance) -> Matching:
    replaces = isinstance(settings, Nearest) and settings.replace
    keeps_ties = isinstance(settings, Nearest) and settings.replace and settings.ties == "all"
    is_full = isinstance(settings, Optimal) and settings.full
    units, constraints, scores, width = space.units, space.constraints, space.scores, space.width
    # The arms whose units are given neighbours.
    focal = [1] if is_full else arms_of(settings.estimand)

    log.info("Matching %s treated units and %s controls", *(f"{n:,}" for n in scores.sizes[::-1]))
    if _runs_in_sql(constraints, settings):
        values: Record = {
            "scored": scores.units,
            "constraints": constraints,
            "reach": space.reach,
            "tied": TIED if keeps_ties else None,
        }
        pairs = db.create("distance/nearest", focal=focal, ratio=settings.ratio, **values)
    else:
        arms, solve = space.arms(db), _solve_with_ties if keeps_ties else _solve
        pairs = upload(db, (solve(space, arms, arm, settings) for arm in focal))

    found = db.record("distance/totals", pairs=pairs, keeps_ties=keeps_ties)
    values = {"units": units, "scored": scores.units, "masks": constraints.masks}
    values |= {"overlapping": replaces, "keeps_ties": keeps_ties}
    memberships = db.sql("distance/memberships", pairs=pairs, **values)
    dropped = frozenset(units.book.names) - units.columns.exact
    estimands = tuple(TARGETS) if is_full or len(focal) > 1 else (settings.estimand,)
    spec = DesignSpec.of(units, dropped, overlapping=replaces, estimands=estimands)
    key = [*constraints.words, len(constraints.masks)]
    carried = [*stored_columns(units), "score", "distance", "is_trimmed"]
    return Matching(
        make_design(db, spec, memberships, key, carried),
        units,
        [Round(dropped)],
        Stop("complete", _describe(settings, scores, width, found["total_distance"])),
        key,
        has_distance=True,
        notes=[*scores.notes, *_shortfall(settings, scores, focal[0], replaces or is_full)],
        details=scores.details | found | {"caliper_width": width if width < math.inf else None},
        score=scores.logit,
    )


def _solve(space: Space, arms: Sequence[Arm], arm: int, settings: Distance) -> Arrays:
    """Pairs of a group's `centre`, the one unit of its arm there, and another `member`."""
    focal, others = arms[arm], arms[1 - arm]
    problem = space.problem(arms, arm)
    if isinstance(settings, Nearest):
        from ame_sql.methods.distance.solvers.greedy import greedy

        priority = priority_of(focal, arm, "id" if settings.replace else settings.order)
        pairs = greedy(problem, ratio=settings.ratio, replace=settings.replace, priority=priority)
    else:
        from ame_sql.methods.distance.solvers.optimal import full, optimal

        pairs = (
            full(problem) if settings.serves_both_arms else optimal(problem, ratio=settings.ratio)
        )
    centres, members = focal.ordinals[pairs.focal], others.ordinals[pairs.other]
    if isinstance(settings, Optimal) and settings.full:
        is_shared = np.bincount(pairs.other, minlength=1)[pairs.other] > 1
        centres, members = (
            np.where(is_shared, members, centres),
            np.where(is_shared, centres, members),
        )
    return {"centre": centres, "member": members, "distance": pairs.distance}


def _solve_with_ties(space: Space, arms: Sequence[Arm], arm: int, settings: Distance) -> Arrays:
    """The rows that distance/nearest.sql gives when it keeps ties."""
    from ame_sql.methods.distance.solvers.greedy import with_ties

    focal, others = arms[arm].ordinals, arms[1 - arm].ordinals
    groups = with_ties(space.problem(arms, arm), ratio=settings.ratio)
    pairs = groups.neighbours
    return {
        "centre": focal[np.append(groups.centre, pairs.focal)],
        "member": np.append(focal[groups.focal], others[pairs.other]),
        "distance": np.append(groups.total, pairs.distance),
        "n_pairs": np.append(groups.n_pairs, np.zeros_like(pairs.other)),
    }


def _describe(settings: Distance, scores: Scores, width: float, total: float) -> str:
    on = (
        f"the score {settings.score!r}"
        if settings.score
        else f"the propensity score's {settings.distance}"
    )
    on = "the Mahalanobis distance" if settings.distance == "mahalanobis" else on
    available = scores.sizes[1 - arms_of(settings.estimand)[0]]
    ratio = max(1, min(settings.ratio, available))
    design = f"{ratio}:1 matching"
    if isinstance(settings, Nearest):
        design += " with replacement" if settings.replace else f" in order {settings.order!r}"
        design += ", ties averaged," if settings.replace and settings.ties == "all" else ""
    else:
        design = "Optimal full matching" if settings.serves_both_arms else f"Optimal {design}"
    parts = [f"{design} on {on}"]
    if width < math.inf:
        parts.append(f"a caliper of {width:.4g} ({settings.caliper:g} SD of the score)")
    parts += [f"{name} within {gap:g}" for name, gap in (settings.calipers or {}).items()]
    if settings.max_distance is not None:
        parts.append(f"a distance of at most {settings.max_distance:g}")
    if settings.exact:
        parts.append(f"exact on {', '.join(settings.exact)}")
    return f"{'; '.join(parts)}. The total distance is {total:,.6g}."


def _shortfall(settings: Distance, scores: Scores, arm: int, shares_units: bool) -> Iterator[str]:
    needed, available = settings.ratio * scores.sizes[arm], scores.sizes[1 - arm]
    if needed > available and not shares_units:
        others = "controls" if arm else "treated units"
        yield f"A ratio of {settings.ratio} needs {needed:,} {others}; {available:,} are available."
