"""Plans the joins: blocks of covariate sets, each with few enough pairs for one join to serve it.

A plan affects only the time that a run takes, never its result.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ame_sql.data.codebook import Codebook
from ame_sql.data.units import Arms
from ame_sql.db.database import Database
from ame_sql.db.values import Table

Dropped = frozenset[str]  # a covariate set, named by what it leaves out

STATEMENT = 60_000  # patterns, or pairs, that take as long as a statement does

_LOTS = 2**24  # by which patterns are sampled
_MANY_SETS = 24
_NO_PAIRS = 0.01  # a join that is expected to give so few will most likely give none


class Block(NamedTuple):
    dropped: Dropped  # at least what any of its sets leaves out
    sets: list[Dropped]
    pairs: float  # about how many its join gives


class Planner:
    def __init__(self, db: Database, book: Codebook) -> None:
        self._db, self._book = db, book
        self._variety = {c.name: -math.log(max(c.agreement, 1e-300)) for c in book}
        self._all_variety = math.fsum(self._variety.values())
        self._surprise = 0.0  # the log of how far a join has exceeded its forecast
        self._least_ratio = 1.0  # of a join to its forecast; it falls as close pairs leave
        self._most_sets = math.inf  # worth trying in a block, going by the last plan

    def look_at(self, patterns: Table, size: Arms) -> None:
        self._patterns, self._pass = patterns, patterns.rows + STATEMENT
        self._all_pairs = max(1.0, math.prod(size) * (patterns.rows / sum(size)) ** 2)

    def rounds_ahead(self, sets: Sequence[Dropped]) -> Sequence[Dropped]:
        """As many of DAME's next rounds as are cheaper together."""
        count, spare = 0, 1.0
        for dropped in sets:
            spare -= (share := self._forecast(dropped) / self._pass)
            if share > 0.4 or spare < 0:
                break
            count += 1
        return sets[:count] if count >= 4 else []

    def for_rounds(self, sets: Sequence[Dropped]) -> list[Block]:
        if not (own := _own(sets)):
            return []
        frequency = Counter(name for names in own.values() for name in names)
        rarity = {name: rank for rank, (name, _) in enumerate(frequency.most_common())}
        alike = sorted(sets, key=lambda s: sorted(map(rarity.__getitem__, own[s]), reverse=True))
        return self._split(alike, list(rarity))

    def observe(self, dropped: Dropped, pairs: float) -> None:
        if pairs > 10:
            excess = math.log(pairs) - self._log_forecast(dropped)
            self._surprise = max(self._surprise, excess)
            self._least_ratio = min(self._least_ratio, math.exp(min(excess, 0)))

    def _split(self, sets: list[Dropped], expendable: Sequence[str]) -> list[Block]:
        """Halve the sets until each part has few enough pairs. A part is tried on a sample, since
        correlated covariates give far more pairs than forecast."""
        blocks, parts = list[Block](), [sets]
        while len(parts[0]) > max(self._most_sets, 1):
            parts = [half for part in parts for half in _halves(part)]
        # A join with no pairs costs later rounds nothing, so two of those beat one that has some.
        if len(parts[0]) >= _MANY_SETS and self._room(parts[0]) < 0 < self._room(
            _halves(parts[0])[0]
        ):
            parts = [half for part in parts for half in _halves(part)]
        while parts := [part for part in parts if part]:
            unions = [self._widened(frozenset().union(*part), expendable) for part in parts]
            too_large = []
            for block in map(Block, unions, parts, self._sizes(unions), strict=False):
                if block.pairs <= self._pass * _most_pairs(len(block.sets)):
                    blocks.append(block)
                elif len(block.sets) > 1:
                    too_large.append(block.sets)
            parts = [half for part in too_large for half in _halves(part)]
        if blocks:
            is_roomy = max(block.pairs for block in blocks) < self._pass / 3
            self._most_sets = max(len(block.sets) for block in blocks) * (3 if is_roomy else 1.6)
        return blocks

    def _widened(self, dropped: Dropped, expendable: Iterable[str]) -> Dropped:
        """Leave out more while no pair is to be expected, so that an empty join also rules out
        the sets of later rounds."""
        room, more = self._room([dropped]), []
        for name in (name for name in expendable if name not in dropped):
            if (room := room - self._variety[name]) < 0:
                break
            more.append(name)
        return dropped.union(more)

    def _room(self, sets: Iterable[Dropped]) -> float:
        """The variety that a block of these sets could also leave out, and still expect no pair."""
        return math.log(_NO_PAIRS) - self._log_forecast(frozenset().union(*sets)) - self._surprise

    def _sizes(self, blocks: Sequence[Dropped]) -> list[float]:
        """About how many pairs each block has. A hopeless one is not worth a sample."""
        sizes = {block: self._forecast(block) * self._least_ratio for block in blocks}
        hopeful = [block for block in sizes if sizes[block] < 3 * self._pass]
        if hopeful and self._all_pairs > STATEMENT / 10:
            sizes |= zip(hopeful, self._sampled(hopeful), strict=True)
        return [sizes[block] for block in blocks]

    def _sampled(self, blocks: Sequence[Dropped]) -> list[float]:
        """The sample is of a size to see 50 pairs where there is one for each pattern."""
        share = min(1.0, math.sqrt(50 / self._pass))
        masks = [[ordinal, *self._book.masks(block)] for ordinal, block in enumerate(blocks)]
        rows = self._db.records(
            "ame/sample_pairs",
            patterns=self._patterns,
            book=self._book,
            masks=masks,
            lots=_LOTS,
            drawn=math.ceil(share * _LOTS),
        )
        seen = {row["ordinal"]: row["n_pairs"] for row in rows}
        pairs = [seen.get(ordinal, 0) / share**2 for ordinal in range(len(blocks))]
        for block, found in zip(blocks, pairs, strict=True):
            self.observe(block, found)
        return pairs

    def _forecast(self, dropped: Dropped) -> float:
        """The pairs that would agree on a set, were the covariates independent."""
        return math.exp(self._log_forecast(dropped))

    def _log_forecast(self, dropped: Dropped) -> float:
        return math.log(self._all_pairs) - self._all_variety + self._variety_of(dropped)

    def _variety_of(self, names: Iterable[str]) -> float:
        return math.fsum(map(self._variety.__getitem__, names))


def _halves(sets: list[Dropped]) -> list[list[Dropped]]:
    return [sets[: len(sets) // 2], sets[len(sets) // 2 :]]


def _most_pairs(sets: int) -> float:
    """For each pattern. Past this, two joins are cheaper, or a round for each set."""
    return min(1.4, max(0.5, 0.45 * (sets - 1)))


def _own(sets: Sequence[Dropped]) -> dict[Dropped, list[str]]:
    """What each set leaves out beyond what they all do."""
    shared = frozenset.intersection(*sets) if sets else frozenset()
    return {dropped: sorted(dropped - shared) for dropped in sets}
