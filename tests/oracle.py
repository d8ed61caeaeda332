"""FLAME and DAME by brute force on Python rows, straight from their definitions."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd


def one_hot(frame, names):
    columns = [
        pd.get_dummies(frame[name].astype(object).fillna("null").astype(str)) for name in names
    ]
    return np.hstack([np.ones((len(frame), 1)), *columns]).astype(float)


def least_squares_pe(holdout, names):
    total = 0.0
    for _, arm in holdout.groupby("treated"):
        x, y = one_hot(arm, names), arm.outcome.to_numpy(float)
        total += np.mean((y - x @ np.linalg.lstsq(x, y, rcond=1e-10)[0]) ** 2)
    return total


class Oracle:
    def __init__(self, data, holdout, names, *, method, weights=None, exact=(), **options):
        self.rows, self.holdout, self.names = data.to_dict("records"), holdout, sorted(names)
        self.weights, self.options = weights, options
        self.droppable = [name for name in self.names if name not in exact]
        self.replace = options.get("replace", False)
        self.main, self.groups, self.sets = {}, [], []
        self.flame_drops = options.get("flame_iterations", 0) if method == "dame" else len(names)

        epsilon, scale = options.get("epsilon", 0.25), options.get("pe_scale")
        full = self.pe(frozenset())
        if weights:
            self.scale, self.limit = 1, epsilon
        elif scale:
            self.scale, self.limit = scale, (1 + epsilon) * full
        else:
            self.scale = max(min(full, self.pe(frozenset(names)) - full), full / 1000)
            self.limit = full + epsilon * self.scale
        self.run()

    def pe(self, dropped):
        if self.weights:
            return sum(self.weights[name] for name in dropped) / sum(self.weights.values())
        return least_squares_pe(self.holdout, [n for n in self.names if n not in dropped])

    def pool(self):
        return [row for row in self.rows if self.replace or row["id"] not in self.main]

    def groups_on(self, dropped):
        cells = defaultdict(list)
        for row in self.pool():
            key = tuple(row[name] for name in self.names if name not in dropped)
            if not any(map(pd.isna, key)):
                cells[key].append(row)
        return [
            cell
            for cell in cells.values()
            if {row["treated"] for row in cell} == {0, 1}
            and any(row["id"] not in self.main for row in cell)
        ]

    def newly(self, dropped, arm):
        rows = (row for cell in self.groups_on(dropped) for row in cell)
        return sum(row["treated"] == arm and row["id"] not in self.main for row in rows)

    def left(self, arm):
        return sum(row["treated"] == arm and row["id"] not in self.main for row in self.rows)

    def bf(self, dropped):
        sizes = [sum(row["treated"] == arm for row in self.pool()) for arm in (0, 1)]
        return sum(self.newly(dropped, arm) / sizes[arm] for arm in (0, 1))

    def choose(self):
        last, c = self.sets[-1], 0
        if len(self.sets) <= self.flame_drops:
            c = 0 if self.weights else self.options.get("C", 0.1)
            candidates = [last | {name} for name in self.droppable if name not in last]
        else:
            base = self.sets[self.flame_drops]
            free = [name for name in self.droppable if name not in base]
            every = (base | set(d) for n in range(len(free) + 1) for d in combinations(free, n))
            candidates = [
                d
                for d in every
                if d not in self.sets and all(d - {x} in self.sets for x in d - base)
            ]
        candidates = sorted((d for d in candidates if len(d) < len(self.names)), key=sorted)
        scores = [c * self.bf(d) - self.pe(d) / self.scale for d in candidates]
        return next(
            (d for d, s in zip(candidates, scores, strict=True) if s >= max(scores) - 1e-9), None
        )

    def run(self):
        chosen = frozenset()
        while True:
            for cell in self.groups_on(chosen):
                self.groups.append(cell)
                for row in cell:
                    self.main.setdefault(row["id"], cell)
            self.sets.append(chosen)
            is_done = not self.left(1) or (not self.replace and not self.left(0))
            if is_done or len(self.sets) == self.options.get("max_iterations"):
                return
            chosen = self.choose()
            if chosen is None or self.pe(chosen) > self.limit + 1e-9 * self.scale:
                return
            treated = sum(row["treated"] for row in self.rows)
            share = (self.left(1) - self.newly(chosen, 1)) / treated
            if share < self.options.get("min_unmatched_treated", 0):
                return

    def unadjusted(self, arms):
        effects = []
        for row in self.rows:
            if row["id"] in self.main and row["treated"] in arms:
                others = [
                    o["outcome"] for o in self.main[row["id"]] if o["treated"] != row["treated"]
                ]
                effects.append((row["outcome"] - np.mean(others)) * (1 if row["treated"] else -1))
        return np.mean(effects)
