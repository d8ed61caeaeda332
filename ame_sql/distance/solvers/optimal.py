"""Optimal pair matching and full matching."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ame_sql.distance.solvers.greedy import distances
from ame_sql.distance.solvers.problem import Pairs, Problem

MAX_ELIGIBLE_PAIRS = 500_000_000


def optimal(problem: Problem, *, ratio: int) -> Pairs:
    d = distances(problem).repeat(ratio, axis=0)
    i, j = linear_sum_assignment(np.minimum(d, 1 + d[np.isfinite(d)].sum()))
    kept = np.isfinite(d[i, j])
    return Pairs(i[kept] // ratio, j[kept], d[i, j][kept])


def full(problem: Problem) -> Pairs:
    d = distances(problem)
    rows, columns = np.flatnonzero(np.isfinite(d).any(1)), np.flatnonzero(np.isfinite(d).any(0))
    if not len(rows):
        return Pairs(rows, columns, np.empty(0))
    d = d[np.ix_(rows, columns)]
    loss = d - d.min(1)[:, None] - d.min(0)
    edges = {
        e for e in zip(*linear_sum_assignment(np.minimum(loss, 0)), strict=True) if loss[e] <= 0
    }
    edges |= {(i, d[i].argmin()) for i in set(range(len(rows))) - {i for i, _ in edges}}
    edges |= {(d[:, j].argmin(), j) for j in set(range(len(columns))) - {j for _, j in edges}}
    for i, j in sorted(edges):
        if sum(e[0] == i for e in edges) > 1 and sum(e[1] == j for e in edges) > 1:
            edges.remove((i, j))
    i, j = np.array(sorted(edges)).T
    return Pairs(rows[i], columns[j], d[i, j])
