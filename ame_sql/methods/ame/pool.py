"""The units that can still be grouped, collapsed to distinct patterns, and matching on them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Table
from ame_sql.methods.ame.blocks import Dropped
from ame_sql.methods.ame.pairs import Found, PairFinder, Snapshot

NOBODY = Arms(0, 0)

_STALE = 0.01  # the share of matched units that a join of the arms may have to pass over
_AT_ONCE = 32  # sets in a statement


class _Counted(NamedTuple):
    """What is known of the candidates for the next round."""

    matches: Mapping[Dropped, Arms]
    pairs: Table | None
    paired: Sequence[Dropped]  # the sets of `pairs`, by place


_UNCOUNTED = _Counted({}, None, [])


class Pool:
    """Rounds may be played ahead of `iteration`. Those that a run does not reach are ignored."""

    def __init__(self, db: Database, units: Units, *, replace: bool) -> None:
        self._db, self._book, self.replace = db, units.book, replace
        self._finder = PairFinder(db, units.book)
        self._everyone = self._left = Snapshot(db.create("ame/patterns", units=units), 0)
        self._played: list[tuple[Dropped, Arms]] = []
        self._expected: Sequence[Dropped] = []
        self._counted = _UNCOUNTED
        self.matched = db.create("ame/matches", book=units.book)
        self.total = self.unmatched = units.usable.less(units.held_out)
        self.iteration = 0

    @property
    def size(self) -> Arms:
        return self.total if self.replace else self.unmatched

    def count(self, sets: Sequence[Dropped]) -> Mapping[Dropped, Arms]:
        """How many units each of FLAME's candidates, best first, would newly match."""
        found = self._finder.for_candidates(sets, self._to_join(), self.size)
        pairs, paired = self._pairs(found), set(found.sets)
        order = [*found.sets, *(dropped for dropped in sets if dropped not in paired)]
        rounds = [self._round(at, order[at]) for at in range(len(paired), len(order))]
        rows = []
        for start in range(0, max(len(rounds), bool(pairs)), _AT_ONCE):
            batch = rounds[start : start + _AT_ONCE]
            rows += self._db.records(
                "ame/count", pairs=None if start else pairs, rounds=batch, **self._state()
            )
        matches = dict(zip(order, _arms(rows, range(len(order))), strict=True))
        self._counted = _Counted(matches, pairs, found.sets)
        return matches

    def expect(self, sets: Sequence[Dropped]) -> None:
        """DAME's next rounds, in order."""
        self._expected = sets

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
        table = self._db.create("ame/matches", book=self._book)
        played = enumerate(self._played[: self.iteration], 1)
        # The first round to match anyone has no earlier match to take in.
        fruitful = [(at, dropped) for at, (dropped, newly) in played if any(newly)][1:]
        for start in range(0, len(fruitful), _AT_ONCE):
            batch = dict(fruitful[start : start + _AT_ONCE])
            self._db.insert(
                table,
                "ame/rejoin",
                matched=self.matched,
                rounds={at: self._book.without(dropped) for at, dropped in batch.items()},
                common=self._book.without(set(chain(*batch.values()))),
            )
        return table

    def _play(self, dropped: Dropped) -> None:
        counted, self._counted = self._counted, _UNCOUNTED
        iteration, newly = self.iteration + 1, counted.matches.get(dropped)
        if newly == NOBODY or self._finder.is_barren(dropped):
            newly = NOBODY
        elif dropped in counted.paired:
            ordinal = counted.paired.index(dropped)
            self._record(
                "ame/match_pairs", pairs=counted.pairs, only=ordinal, add=iteration - ordinal
            )
        elif dropped in self._expected and self._play_expected(dropped):
            return
        else:
            self._record("ame/match", round=self._round(iteration, dropped))
        if counted.pairs:
            self._db.discard(counted.pairs)
        self._played.append((dropped, newly or self._totals(1)[0]))

    def _play_expected(self, first: Dropped) -> bool:
        """Play several rounds at once, if their matches are few enough."""
        sets = self._expected[self._expected.index(first) :]
        found = self._finder.for_rounds(sets, self._to_join(), self.size)
        newly = [NOBODY] * len(found.sets)
        if pairs := self._pairs(found):
            pairs = pairs if self.replace else self._settled(pairs)
            self._record("ame/match_pairs", pairs=pairs, only=None, add=self.iteration + 1)
            self._db.discard(pairs)
            newly = self._totals(len(found.sets))
        self._played += zip(found.sets, newly, strict=True)
        return bool(found.sets)

    def _settled(self, pairs: Table) -> Table:
        """The pairs whose patterns are both still unmatched when their round comes."""
        while True:
            before = pairs
            pairs = self._db.create("ame/settle", shape="pairs", pairs=before, book=self._book)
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

    def _round(self, ordinal: int, dropped: Dropped) -> Record:
        """What the templates need to group the patterns on one set."""
        return {
            "ordinal": ordinal,
            "kept": self._book.without(dropped),
            "is_exact": not dropped,
            "unmatched": self._unmatched(stale=0).table,
            "everyone": self._everyone.table if self.replace else None,
            "fewer_treated": self.size.treated <= self.size.control,
        }

    def _state(self) -> Record:
        return {"book": self._book, "matched": self.matched, "replace": self.replace}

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


def balancing_factor(newly_matched: Arms, pool: Arms) -> float:
    return sum(new / size for new, size in zip(newly_matched, pool, strict=True))


def _arms(rows: Sequence[Record], ordinals: range) -> list[Arms]:
    found = {row["ordinal"]: Arms(row["n_control"], row["n_treated"]) for row in rows}
    return [found.get(ordinal, NOBODY) for ordinal in ordinals]
