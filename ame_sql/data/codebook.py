"""Covariates as bit fields of 63-bit words. A covariate set is a mask, and equality is exact.

Code 0 of every field means "no value": NULL in a unit's key, dropped in a group's. A masked key
therefore says by itself which covariates its group shares, and their values.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.levels import Bins, Label

WORD_BITS = 63
CHUNK_BITS = 8


@dataclass(frozen=True)
class Covariate:
    name: str
    labels: Sequence[Label]  # of codes 1, 2, ...; the last is None where NULL is a level
    has_gaps: bool  # does code 0 occur?
    agreement: float  # the chance that two random rows agree on it
    bins: Bins | None = None
    ordinal: int = 0  # in the codebook; a binned covariate's raw values are in column r<place>
    word: int = 0
    shift: int = 0

    @property
    def bits(self) -> int:
        return max(1, len(self.labels).bit_length())

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def null_code(self) -> int:
        return len(self.labels) if self.labels and self.labels[-1] is None else 0

    @property
    def has_nulls(self) -> bool:
        return self.has_gaps or self.null_code > 0

    @property
    def is_number(self) -> bool:
        """Is it read as a measure? Its one level then says that it has a value."""
        return bool(self.bins and not self.bins.cuts)

    def label(self, code: int) -> Label:
        return self.labels[code - 1] if code else None

    def shifted(self, texts: Sequence[str]) -> list[tuple[str, int]]:
        """Each level's text, with its code moved to this field."""
        return [(text, code << self.shift) for code, text in enumerate(texts, 1)]

    def codes_in(self, words: NDArray[np.int64], shift: int = 0) -> NDArray[np.int64]:
        return (words >> (self.shift - shift)) & self.mask


@dataclass(frozen=True)
class Chunk:
    """Neighbouring fields read as one small number, so that one lookup serves them all."""

    covariates: Sequence[Covariate]

    @property
    def word(self) -> int:
        return self.covariates[0].word

    @property
    def shift(self) -> int:
        return self.covariates[0].shift

    @property
    def mask(self) -> int:
        return (1 << sum(covariate.bits for covariate in self.covariates)) - 1

    @property
    def binned(self) -> Covariate | None:
        return self.covariates[0] if self.covariates[0].bins else None

    @property
    def is_constant(self) -> bool:
        """True of a number that every unit has."""
        return self.covariates[0].is_number and not self.covariates[0].has_nulls

    def codes(self) -> Iterator[tuple[Covariate, NDArray[np.int64]]]:
        """Each covariate's code at every value of the chunk; 0 where it has no such code."""
        top = sum(len(c.labels) << (c.shift - self.shift) for c in self.covariates)
        for covariate in self.covariates:
            codes = covariate.codes_in(np.arange(top + 1), self.shift)
            yield covariate, np.where(codes > len(covariate.labels), 0, codes)

    def json_members(self) -> list[str]:
        """At every value of the chunk, `, "name": label` for each field that has a value."""
        fields = []
        for covariate, codes in self.codes():
            name = json.dumps(covariate.name, ensure_ascii=False)
            members = [f", {name}: {json.dumps(v, ensure_ascii=False)}" for v in covariate.labels]
            fields.append(np.array(["", *members], dtype=object)[codes])
        return ["".join(members) for members in zip(*fields, strict=True)]


class Kept(NamedTuple):
    """A covariate set, as the templates need it."""

    masks: list[int]  # for each word, the bits of its covariates
    flags: list[int]  # and the top bit of each
    needed: list[Covariate]  # those that a unit may lack

    @property
    def words(self) -> range:
        return range(len(self.masks))


@dataclass(frozen=True)
class Codebook:
    covariates: Sequence[Covariate]
    strata: Covariate | None = None  # a further field, which every covariate set includes

    @classmethod
    def pack(cls, covariates: Iterable[Covariate]) -> Self:
        packed, word, shift = [], 0, 0
        for index, covariate in enumerate(covariates):
            if shift + covariate.bits > WORD_BITS:
                word, shift = word + 1, 0
            packed.append(replace(covariate, ordinal=index, word=word, shift=shift))
            shift += covariate.bits
        return cls(packed)

    def with_strata(self, name: str, count: int) -> Self:
        field = Covariate(name, list(range(1, count + 1)), has_gaps=False, agreement=1 / count)
        return replace(self, strata=self.pack([*self, field]).covariates[-1])

    def __iter__(self) -> Iterator[Covariate]:
        return iter(self.covariates)

    @property
    def names(self) -> list[str]:
        return [covariate.name for covariate in self]

    @property
    def words(self) -> range:
        return range((self.strata or self.covariates[-1]).word + 1)

    @property
    def binned(self) -> list[Covariate]:
        return [covariate for covariate in self if covariate.bins]

    def where(self, test: Callable[[Covariate], object]) -> list[Covariate]:
        return [covariate for covariate in self if test(covariate)]

    def masks(self, dropped: Collection[str]) -> list[int]:
        """For each word, the bits of the covariates that are left."""
        masks = [0] * len(self.words)
        for field, bits in self._fields:
            if field.name not in dropped or field is self.strata:
                masks[field.word] |= bits
        return masks

    @cached_property
    def _fields(self) -> list[tuple[Covariate, int]]:
        return [(field, field.mask << field.shift) for field in (*self, self.strata) if field]

    def flags(self, names: Iterable[str]) -> list[int]:
        """For each word, the top bit of these covariates' fields."""
        flags = [0] * len(self.words)
        for covariate in map(self._by_name.__getitem__, names):
            flags[covariate.word] |= 1 << covariate.shift + covariate.bits - 1
        return flags

    def without(self, dropped: Collection[str]) -> Kept:
        kept = self.where(lambda c: c.name not in dropped)
        flags = self.flags(c.name for c in kept)
        return Kept(self.masks(dropped), flags, [c for c in kept if c.has_gaps])

    @cached_property
    def _by_name(self) -> dict[str, Covariate]:
        return {covariate.name: covariate for covariate in self}

    @cached_property
    def chunks(self) -> list[Chunk]:
        runs: list[list[Covariate]] = []
        for covariate in self:
            first = runs[-1][0] if runs else None
            if (
                first
                and first.word == covariate.word
                and covariate.shift + covariate.bits - first.shift <= CHUNK_BITS
                and not (first.bins or covariate.bins)
            ):
                runs[-1].append(covariate)
            else:
                runs.append([covariate])
        return [Chunk(run) for run in runs]
