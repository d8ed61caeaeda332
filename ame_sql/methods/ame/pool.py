"""The units that can still be grouped, collapsed to distinct patterns, and matching on them."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, batched, chain, dropwhile
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data.units import Arms, Units, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql, Table, nested
from ame_sql.methods.ame.blocks import Dropped
from ame_sql.methods.ame.pairs import Found, PairFinder, Snapshot
from ame_sql.methods.ame.rehearsal import Rehearsal

NOBODY = Arms(0, 0)

SAMPLE = 20_000  # patterns; a pool of no more is counted exactly

_STALE = 0.01  # the share of matched units that a join of the arms may have to pass over
_AT_ONCE = 32  # sets in a statement
_FEW = 12  # rounds; of more, the first to match anyone is found by halving
_LEAST_CELLS, _LEAST_UNITS = 30, 100  # of a sample, the second in each arm
_NEAR = 0.15  # the share of the pool that rounds may match, and still be played on a part of it
_SAMPLE_STREAM, _PRIME = 5_003, 2**31 - 1


class Forecast(NamedTuple):
    """One of FLAME's next rounds. Each drops all that the one before did."""

    dropped: Dropped
    share: float  # of the pool's units, about how many it will match
    newly: Arms | None  # exactly how many, if that is known


class Pool:
    """Rounds may be played ahead of `iteration`. Those that a run does not reach are ignored."""

    def __init__(self, db: Database, units: Units, *, replace: bool) -> None:
        self._db, self.book, self.replace = db, units.book, replace
        self._finder = PairFinder(db, units.book)
        self._everyone = self._left = Snapshot(db.create("ame/patterns", units=units), 0)
        self._played: list[tuple[Dropped, Arms]] = []
        self._expected: Sequence[Dropped] = []
        self._forecasts: Sequence[Forecast] = []
        self.matched = db.create("ame/matches", book=units.book)
        self.total = self.unmatched = units.usable.less(units.held_out)
        self.iteration = 0

    @property
    def size(self) -> Arms:
        return self.total if self.replace else self.unmatched

    @property
    def n_patterns(self) -> int:
        return self._to_join().table.rows

    def count(self, sets: Sequence[Dropped]) -> list[Arms]:
        """How many units each set would newly match."""
        rounds = [
            self._round(at, dropped, self._unmatched(0).table) for at, dropped in enumerate(sets)
        ]
        batches = (
            self._db.records("ame/count", rounds=each)
            for each in batched(rounds, _AT_ONCE, strict=False)
        )
        return _arms(list(chain(*batches)), range(len(sets)))

    def sample(self, anchors: Dropped | None, seed: int) -> Rehearsal | None:
        """Some cells of the pool, or without `anchors` all of it. None if they are too few."""
        (patterns, since), book = self._to_join(), self.book
        found = self._db.arrays(
            "ame/sample",
            patterns=patterns,
            book=book,
            masks=anchors is not None and book.masks({*book.names} - anchors),
            prime=_PRIME,
            factors=[
                1 + salt(seed, _SAMPLE_STREAM + word)[0] % (_PRIME - 1) for word in book.words
            ],
            below=2 * _PRIME * SAMPLE // patterns.rows,
            most=SAMPLE,
        )
        if anchors is not None:
            is_whole = found["cell"] < found["cell"].max(initial=0)
            found = {name: column[is_whole] for name, column in found.items()}
            if len(np.unique(found["cell"])) < _LEAST_CELLS:
                return None
        rehearsal = Rehearsal(book, found, anchors, replace=self.replace)
        for dropped, newly in self._played[since:]:
            if any(newly):
                rehearsal.play(dropped)
        return rehearsal if anchors is None or min(rehearsal.size) >= _LEAST_UNITS else None

    def foresee(self, forecasts: Sequence[Forecast]) -> None:
        """FLAME's next rounds, in order."""
        self._forecasts = forecasts

    def expect(self, sets: Sequence[Dropped]) -> None:
        """DAME's next rounds, in order."""
        self._expected, self._forecasts = sets, []

    def would_match(self, dropped: Dropped) -> Arms:
        """How many units the next round, which is on this set, newly matches."""
        if self.iteration == len(self._played):
            self._play(dropped)
        return self._played[self.iteration][1]

    def match(self, dropped: Dropped) -> Arms:
        newly = self.would_match(dropped)
        self.unmatched, self.iteration = self.unmatched.less(newly), self.iteration + 1
        return newly

    def rejoined(self) -> Table:
        """With replacement, the patterns that are in a group of a round after their own."""
        table = self._db.create("ame/matches", book=self.book)
        played = enumerate(self._played[: self.iteration], 1)
        # The first round to match anyone has no earlier match to take in.
        fruitful = [(at, dropped) for at, (dropped, newly) in played if any(newly)][1:]
        for start in range(0, len(fruitful), _AT_ONCE):
            batch = dict(fruitful[start : start + _AT_ONCE])
            self._db.insert(
                table,
                "ame/rejoin",
                matched=self.matched,
                rounds={at: self.book.without(dropped) for at, dropped in batch.items()},
                common=self.book.without(set(chain(*batch.values()))),
            )
        return table

    def _play(self, dropped: Dropped) -> None:
        ahead = list(dropwhile(lambda each: each.dropped != dropped, self._forecasts))
        known = ahead[0].newly if ahead else None
        if known == NOBODY or self._finder.is_barren(dropped):
            self._played.append((dropped, NOBODY))
        elif len(sparse := _sparse(ahead)) > 2 and self._left.table.rows > SAMPLE:
            self._play_near([each.dropped for each in sparse])
        elif not (dropped in self._expected and self._play_expected(dropped)):
            round = self._round(self.iteration + 1, dropped, self._unmatched(0).table)
            self._record("ame/match", round=round)
            self._played.append((dropped, known or self._totals(1)[0]))

    def _play_near(self, sets: Sequence[Dropped]) -> None:
        """Play nested sets on just the patterns that could match on the last of them."""
        patterns, since = self._to_join()
        last = self._round(0, sets[-1], patterns)
        near = self._db.create("ame/near", shape="patterns", round=last | {"everyone": None})
        newly = [NOBODY] * len(sets)
        if near.rows:
            most = near.rows + self._matched_since(since)
            values = self._state() | {"patterns": near, "since": since, "most": most}
            unmatched = nested(self._db.sql("ame/refresh", **values))
            rounds = [
                self._round(iteration, dropped, unmatched)
                | {"everyone": near if self.replace else None}
                for iteration, dropped in enumerate(sets, self.iteration + 1)
            ]
            barren = bisect(rounds, False, key=self._is_fruitful) if len(sets) > _FEW else 0
            for round in rounds[barren:]:
                self._record("ame/match", round=round)
            newly = self._totals(len(sets))
        self._db.discard(near)
        self._played += zip(sets, newly, strict=True)

    def _is_fruitful(self, round: Record) -> bool:
        counts = self._db.records("ame/count", rounds=[round])
        return any(row["n_treated"] or row["n_control"] for row in counts)

    def _play_expected(self, first: Dropped) -> bool:
        """Play several rounds at once, if their matches are few enough."""
        sets = self._expected[self._expected.index(first) :]
        found = self._finder.for_rounds(sets, self._to_join(), self.size)
        newly = [NOBODY] * len(found.sets)
        if pairs := self._pairs(found):
            pairs = pairs if self.replace else self._settled(pairs)
            self._record("ame/match_pairs", pairs=pairs, add=self.iteration + 1)
            self._db.discard(pairs)
            newly = self._totals(len(found.sets))
        self._played += zip(found.sets, newly, strict=True)
        return bool(found.sets)

    def _settled(self, pairs: Table) -> Table:
        """The pairs whose patterns are both still unmatched when their round comes."""
        while True:
            before = pairs
            pairs = self._db.create("ame/settle", shape="pairs", pairs=before, book=self.book)
            self._db.discard(before)
            if pairs.rows == before.rows:
                return pairs

    def _pairs(self, found: Found) -> Table | None:
        if found.select is None:
            return None
        since = found.iteration
        most = 0 if self.replace else self._matched_since(since)
        values = self._state() | {"select": found.select, "since": since, "most": most}
        pairs = self._db.create("ame/live_pairs", shape="pairs", **values)
        if not pairs.rows:
            self._db.discard(pairs)
        return pairs if pairs.rows else None

    def _record(self, template: str, **values: Any) -> None:
        self._db.insert(self.matched, template, **values, **self._state())

    def _totals(self, rounds: int) -> list[Arms]:
        rows = self._db.records("ame/totals", matched=self.matched, since=self.iteration)
        return _arms(rows, range(self.iteration + 1, self.iteration + 1 + rounds))

    def _round(self, ordinal: int, dropped: Dropped, unmatched: Table | Sql) -> Record:
        """What the templates need to group the patterns on one set."""
        return {
            "ordinal": ordinal,
            "kept": self.book.without(dropped),
            "is_exact": not dropped,
            "unmatched": unmatched,
            "everyone": self._everyone.table if self.replace else None,
            "fewer_treated": self.size.treated <= self.size.control,
        }

    def _state(self) -> Record:
        return {"book": self.book, "matched": self.matched, "replace": self.replace}

    def _to_join(self) -> Snapshot:
        return self._everyone if self.replace else self._unmatched(_STALE * sum(self.unmatched))

    def _unmatched(self, stale: float) -> Snapshot:
        """The unmatched patterns, and at most `stale` units that were matched lately."""
        table, since = self._left
        if (most := self._matched_since(since)) > stale:
            fresh = self._db.create(
                "ame/refresh",
                shape="patterns",
                patterns=table,
                since=since,
                most=most,
                **self._state(),
            )
            self._left = Snapshot(fresh, self.iteration)
            if not (self.replace and table == self._everyone.table):
                self._db.discard(table)
        return self._left

    def _matched_since(self, iteration: int) -> int:
        return sum(sum(newly) for _, newly in self._played[iteration:])


def _sparse(ahead: Sequence[Forecast]) -> Sequence[Forecast]:
    """The first rounds that together match little of the pool; or many that match none."""
    shares = list(accumulate(each.share for each in ahead))
    barren = bisect(shares, 0)
    return ahead[: barren if barren > 5 else bisect(shares, _NEAR)]


def _arms(rows: Sequence[Record], ordinals: range) -> list[Arms]:
    found = {row["ordinal"]: Arms(row["n_control"], row["n_treated"]) for row in rows}
    return [found.get(ordinal, NOBODY) for ordinal in ordinals]
