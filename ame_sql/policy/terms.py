"""Features as the columns of a matrix that any model can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ame_sql.data import limits
from ame_sql.data.raw import RawColumn
from ame_sql.data.sample import Floats
from ame_sql.errors import InputError
from ame_sql.policy.orders import level_test
from ame_sql.policy.rules import Term


def count_terms(features: Sequence[RawColumn], option: str) -> int:
    count = sum(f.has_nulls + (f.n_codes if f.is_category else 1) for f in features)
    if count > limits.MODEL_COLUMNS:
        raise InputError(
            f"{option} make {count:,} columns, one for each number and category; the limit is "
            f"{limits.MODEL_COLUMNS:,}. Use fewer, or coarsen {_widest(features)!r}."
        )
    return count


def _widest(features: Sequence[RawColumn]) -> str:
    return max(features, key=lambda feature: feature.n_codes).name


@dataclass(frozen=True)
class Terms:
    """A number as it is, with its mean for NULL; an indicator for each level and for NULL."""

    terms: Sequence[Term]
    sources: Sequence[tuple[str, int | None]]  # each term's fetched column, and the code it marks

    @classmethod
    def of(cls, features: Sequence[RawColumn], found: Mapping[str, Floats]) -> Self:
        terms: list[Term] = []
        sources: list[tuple[str, int | None]] = []
        for place, feature in enumerate(features):
            name = f"f{place}"
            if not feature.is_category:
                values = found[name][~np.isnan(found[name])]
                terms.append(Term(feature.name, center=float(values.mean()) if len(values) else 0))
                sources.append((name, None))
            for code in range(1 - feature.has_nulls, feature.n_codes + 1):
                terms.append(Term(feature.name, level_test(feature, code)))
                sources.append((name, code if feature.is_category else -1))
        return cls(terms, sources)

    def matrix(self, found: Mapping[str, Floats]) -> Floats:
        matrix = np.empty((len(found["fold"]), len(self.terms)))
        for at, (term, (name, code)) in enumerate(zip(self.terms, self.sources, strict=True)):
            if code is None:
                matrix[:, at] = np.nan_to_num(found[name], nan=term.center)
            else:
                matrix[:, at] = np.isnan(found[name]) if code < 0 else found[name] == code
        return matrix
