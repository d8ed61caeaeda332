"""A bounded set of units in Python: the holdout, or rows to fit a model on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.codebook import Codebook
from ame_sql.data.levels import Label
from ame_sql.data.responses import Outcome
from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Column

Floats = NDArray[Any]


@dataclass(frozen=True)
class Sample:
    """Rows in an order that depends on their content alone; covariates in codebook order."""

    codes: NDArray[np.int32]  # [covariate, row]
    raw: dict[int, Floats]  # by place of a binned covariate
    treated: NDArray[np.bool_]
    y: Floats
    labels: Sequence[Sequence[Label]]  # [covariate][code - 1]
    outcome: Outcome | None

    def __len__(self) -> int:
        return len(self.treated)

    def __getitem__(self, rows: Any) -> Self:
        return replace(
            self,
            codes=self.codes.take(np.arange(len(self))[rows], axis=1),
            raw={place: values[rows] for place, values in self.raw.items()},
            treated=self.treated[rows],
            y=self.y[rows],
        )

    @property
    def sizes(self) -> Arms:
        return Arms(int((~self.treated).sum()), int(self.treated.sum()))

    @property
    def targets(self) -> Floats:
        return self.outcome.targets(self.y) if self.outcome else np.empty((len(self), 0))

    def gaps(self, book: Codebook) -> NDArray[np.bool_]:
        return np.equal(self.codes, [[covariate.null_code] for covariate in book])

    def arms(self) -> tuple[Self, Self]:
        return self[~self.treated], self[self.treated]


def sample_of(db: Database, units: Units, most: int) -> Sample:
    """The usable units of each arm: all of them, or about `most`."""
    assert units.columns.id
    return fetch(db, units, Arms(*draw_cuts(units.columns.id, units.usable, most)))


def draw_cuts(id: Column, sizes: Iterable[int], most: int) -> list[int]:
    """For arms of these sizes, the draws at or below which lie about `most` units of each."""
    draws = 2**32 if id.is_number else 2**60
    return [draws * most // max(size, most) for size in sizes]


def fetch(db: Database, units: Units, cuts: Arms | None) -> Sample:
    found = db.arrays("data/sample", units=units, cuts=cuts)
    order = np.argsort(found["draw"])
    sample = to_sample({name: column[order] for name, column in found.items()}, units)
    draws = found["draw"][order]
    return sample if np.diff(draws).all() else sample[_order(sample, draws)]


def to_sample(found: Mapping[str, NDArray[Any]], units: Units) -> Sample:
    """Unpack fetched columns: treated, y, and the keys and raw values."""
    book = units.book
    return Sample(
        np.array([c.codes_in(found[f"k{c.word}"]) for c in book], dtype=np.int32),
        {c.place: found[f"r{c.place}"] for c in book.binned},
        found["treated"] == 1,
        found["y"],
        [covariate.labels for covariate in book],
        units.outcome,
    )


def _order(sample: Sample, draws: NDArray[np.int64]) -> NDArray[np.intp]:
    """By draw. Without ids to tell rows apart, by outcome and then by how common each level is,
    which does not change when categories are renamed."""
    frequencies = [np.bincount(codes)[codes] for codes in sample.codes]
    return np.lexsort([*sample.raw.values(), *sample.codes, *frequencies, sample.y, draws])
