"""The exact policy tree search: how it grows with the rows, and against pystreed."""

import math

import numpy as np
import pandas as pd

import ame_sql
from benchmarks.harness import best, names, report

REWARDS = ["control", "treated"]


def tree_growth():
    """Depth 2 on ten continuous features. With no effect at all, bounds prune nothing."""
    for label, size in (("an effect", 2), ("pure noise", 0)):
        times = {}
        for rows in (4_000, 40_000, 400_000):
            features = np.random.default_rng(0).uniform(-np.pi, np.pi, (rows, 10))
            frame = _frame(features, size * np.sin(features[:, 0]))
            times[rows] = best(lambda frame=frame: _reward(frame, depth=2))
        for rows in (40_000, 400_000):
            n_log_n = rows * math.log(rows) / (4_000 * math.log(4_000))
            ratio = f"{times[rows] / times[4_000]:.0f}x, where n log n is {n_log_n:.0f}x"
            work = f"Depth-2 tree, {rows:,} x 10, {label}"
            report(work, times[rows], "4,000 rows", times[4_000], ratio)


def tree_pystreed():
    """Depth 3 on binary features. pystreed minimises costs, which must not be negative."""
    from pystreed import STreeDInstanceCostSensitiveClassifier

    features = np.random.default_rng(0).integers(2, size=(10_000, 30))
    frame = _frame(features, (features[:, 0] ^ features[:, 1]) + features[:, 2] - 0.75)
    rewards = frame[REWARDS].to_numpy()

    def peer():
        model = STreeDInstanceCostSensitiveClassifier(max_depth=3)
        model.fit(features, rewards.max() - rewards)
        return model

    reached = rewards[np.arange(len(frame)), peer().predict(features)].sum()
    assert math.isclose(_reward(frame, depth=3), reached, rel_tol=1e-9)
    fast, slow = best(lambda: _reward(frame, depth=3)), best(peer)
    report("Depth-3 tree, 10,000 x 30 binary", fast, "pystreed", slow, f"{slow / fast:.1f}x")


def _frame(features, effect):
    noise = np.random.default_rng(1).normal(scale=2, size=(2, len(features)))
    frame = pd.DataFrame(features, columns=names(features.shape[1]))
    return frame.assign(control=noise[0], treated=noise[1] + effect)


def _reward(frame, depth):
    features = list(frame.columns.drop(REWARDS))
    return ame_sql.policy_tree(frame, features=features, rewards=REWARDS, depth=depth).reward
