"""From features to the ranks that a tree is searched on, and from its splits back to tests.

A number is one order of its codes, or two where it has NULLs: with them first, and with them last.
A category is one two-rank order for each level, NULL included.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.raw import RawColumn
from ame_sql.policy.rules import Branch, Test, Tree
from ame_sql.policy.search.tree import Leaf, Split

Ints = NDArray[Any]


@dataclass(frozen=True)
class Order:
    index: int  # of its feature
    feature: RawColumn
    first: int  # a category's one code on the left; for a number, 0 if NULL is first and else 1

    def ranks(self, seen: NDArray[np.bool_]) -> Ints:
        """Each code's rank, dense over the codes that are `seen`."""
        keys = self._keys
        present = np.zeros(keys.max() + 1, dtype=np.int32)
        present[keys[seen]] = 1
        ranks: Ints = np.maximum(np.cumsum(present, dtype=np.int32) - 1, 0)[keys]
        return ranks

    def branch(self, rank: int, seen: NDArray[np.bool_], left: Tree, right: Tree) -> Branch:
        """The split after a rank, as a test."""
        feature, is_null = self.feature, Test(self.feature.name, "null")
        code = int(np.flatnonzero(seen & (self.ranks(seen) == rank))[0])
        if code == 0:
            return Branch(is_null, left, right)
        if feature.is_category:
            return Branch(level_test(feature, code), left, right)
        if code == feature.n_codes:  # only NULL lies beyond
            return Branch(is_null, right, left)
        nulls_pass = self.first == 0 if seen[0] else None
        if feature.bins:
            return Branch(Test(feature.name, "<", feature.bins[code - 1], nulls_pass), left, right)
        assert feature.values is not None
        value = float(feature.values[code - 1]) + 0.0  # never -0.0
        return Branch(Test(feature.name, "<=", value, nulls_pass), left, right)

    @property
    def _keys(self) -> Ints:
        codes = np.arange(self.feature.n_codes + 1)
        if self.feature.is_category:
            return np.where(codes == self.first, 0, 1)
        return np.roll(codes, self.first)


def level_test(feature: RawColumn, code: int) -> Test:
    if code == 0:
        return Test(feature.name, "null")
    assert feature.values
    return Test(feature.name, "=", feature.values[code - 1], False if feature.has_nulls else None)


def orders_of(features: Sequence[RawColumn]) -> list[Order]:
    return [Order(at, f, first) for at, f in enumerate(features) for first in _firsts(f)]


def _firsts(feature: RawColumn) -> Iterator[int]:
    if not feature.is_category:
        yield from (0, 1) if feature.has_nulls else (1,)
    elif feature.n_codes + feature.has_nulls <= 2:  # one level's split is the other's too
        yield feature.n_codes
    else:
        yield from range(1 - feature.has_nulls, feature.n_codes + 1)


def as_tree(node: Leaf | Split, orders: Sequence[Order], seen: Sequence[NDArray[np.bool_]]) -> Tree:
    """`seen` says, for each feature, which codes the search had."""
    if isinstance(node, Leaf):
        return int(node.action)
    left, right = as_tree(node.left, orders, seen), as_tree(node.right, orders, seen)
    order = orders[node.feature]
    return order.branch(node.threshold, seen[order.index], left, right)


@dataclass(frozen=True)
class Coded:
    """Rows in Python, every feature as codes."""

    features: Sequence[RawColumn]
    codes: Sequence[Ints]

    @classmethod
    def of(cls, features: Sequence[RawColumn], found: Mapping[str, Ints]) -> Coded:
        """From fetched columns f0, f1, ... A measure is coded by the values among them."""
        known, codes = [], []
        for index, feature in enumerate(features):
            column = found[f"f{index}"]
            if not feature.is_coded:
                values: Any
                values, indices = np.unique(column, return_inverse=True)
                feature = replace(feature, values=values[~np.isnan(values)])
                column = np.where(np.isnan(column), 0, indices + 1)
            known.append(feature)
            codes.append(column.astype(np.int32))
        return cls(known, codes)

    def tree(self, rows: Ints, search: Callable[[Ints], Leaf | Split]) -> Tree:
        """The tree that `search` finds on the ranks of some rows."""
        codes, orders = [column[rows] for column in self.codes], orders_of(self.features)
        seen = [
            np.bincount(column, minlength=feature.n_codes + 1) > 0
            for feature, column in zip(self.features, codes, strict=True)
        ]
        ranks = np.array([o.ranks(seen[o.index])[codes[o.index]] for o in orders], dtype=np.int32)
        return as_tree(search(ranks), orders, seen)
