"""Greedy matching."""

import numpy as np

from ame_sql.distance.solvers.problem import Floats, Pairs, Problem


def distances(problem: Problem) -> Floats:
    a, b = problem.focal, problem.others
    d = np.sqrt(((a.position[:, None] - b.position) ** 2).sum(axis=2))
    near = (abs(a.bounded[:, None] - b.bounded) <= problem.widths).all(axis=2)
    return np.where(
        near & (a.stratum[:, None] == b.stratum) & (d <= problem.max_distance), d, np.inf
    )


def greedy(problem: Problem, *, ratio: int, replace: bool, priority: Floats | None) -> Pairs:
    d = distances(problem)
    i, j = np.nonzero(np.isfinite(d))
    first = d[i, j] if priority is None else priority[i]
    order = np.lexsort([problem.others.draw[j], d[i, j], problem.focal.draw[i], first])
    taken, pairs = set(), []
    for _ in range(ratio):
        served = set()
        for f, o in zip(i[order].tolist(), j[order].tolist(), strict=True):
            if f not in served and (key := (f * replace, o)) not in taken:
                served.add(f)
                taken.add(key)
                pairs.append((f, o))
    i, j = np.array(pairs, dtype=int).reshape(-1, 2).T
    return Pairs(i, j, d[i, j])
