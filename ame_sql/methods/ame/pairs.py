"""Finds what many of DAME's sets would match with a few joins, while matches are rare.

A *pair* is a treated and a control pattern. One join on all but a block of covariates gives every
pair that differs only within the block, and where they differ says on which set they first match.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ame_sql.data.codebook import Codebook
from ame_sql.data.units import Arms
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql, Table, nested
from ame_sql.methods.ame.blocks import STATEMENT, Block, Dropped, Planner

_SAVED = 0.1  # a join is saved for later rounds if it has fewer pairs than this for each pattern
_MOST_BARREN = 100  # blocks to remember, since each is tried for every set

Served = dict[Dropped, list[Dropped]]  # the sets that each block's join serves


class Snapshot(NamedTuple):
    """A table of patterns, or of their pairs. It still holds any matched after `iteration`."""

    table: Table
    iteration: int


class Found(NamedTuple):
    """The pairs that first match on each of `sets`, under the set's place among them."""

    sets: Sequence[Dropped]
    select: Sql | None  # None if there are no pairs
    iteration: int  # as in `Snapshot`


class PairFinder:
    def __init__(self, db: Database, book: Codebook) -> None:
        self._db, self._book, self._planner = db, book, Planner(db, book)
        self._saved: dict[Dropped, Snapshot] = {}  # all the pairs that differ only in these
        self._barren: list[Dropped] = []  # blocks with no pair

    def is_barren(self, dropped: Dropped) -> bool:
        return any(dropped <= barren for barren in self._barren)

    def for_rounds(self, sets: Sequence[Dropped], pool: Snapshot, size: Arms) -> Found:
        """For the first of DAME's next rounds."""
        self._pool, self._fewer_treated = pool, size.treated <= size.control
        self._planner.look_at(pool.table, size)
        served, rest = self._served(ahead := self._planner.rounds_ahead(sets))
        self._add(served, self._planner.for_rounds(rest))
        known = {dropped for block in served.values() for dropped in block}
        return self._found(list(takewhile(known.__contains__, ahead)), served)

    def _served(self, sets: Sequence[Dropped]) -> tuple[Served, list[Dropped]]:
        """The sets that earlier joins serve, and the rest. Idle joins are discarded."""
        served: Served = {}
        known, rest = [*self._barren, *sorted(self._saved, key=len)], list[Dropped]()
        for dropped in sets:
            block = next((block for block in known if dropped <= block), None)
            (rest if block is None else served.setdefault(block, [])).append(dropped)
        for block in self._saved.keys() - served.keys():
            self._db.discard(self._saved.pop(block).table)
        return served, rest

    def _add(self, served: Served, blocks: Sequence[Block]) -> None:
        for block, sets, pairs in blocks:
            if block not in served and pairs < _SAVED * (self._pool.table.rows + STATEMENT):
                self._save(block)
            served.setdefault(block, []).extend(sets)

    def _save(self, block: Dropped) -> None:
        table = self._db.create("ame/join", shape="join", **self._join(block))
        self._planner.observe(block, table.rows)
        if table.rows:
            self._saved[block] = Snapshot(table, self._pool.iteration)
        else:
            self._barren = [block, *(each for each in self._barren if not each <= block)]
            del self._barren[_MOST_BARREN:]
            self._db.discard(table)

    def _join(self, block: Dropped) -> Record:
        values = {"patterns": self._pool.table, "fewer_treated": self._fewer_treated}
        return values | {"kept": self._book.without(block)}

    def _found(self, sets: Sequence[Dropped], served: Served) -> Found:
        ordinals = {dropped: ordinal for ordinal, dropped in enumerate(sets)}
        sources: list[Table | Sql] = []
        asked, iteration = list[Dropped](), self._pool.iteration
        for block, own in served.items():
            wanted = [dropped for dropped in own if dropped in ordinals]
            if not wanted or block in self._barren:
                continue
            asked += wanted
            if saved := self._saved.get(block):
                sources.append(saved.table)
                iteration = min(iteration, saved.iteration)
            else:
                sources.append(nested(self._db.sql("ame/join", **self._join(block))))
        if not sources:
            return Found(sets, None, iteration)
        # Every smaller set has had its round, so a pair that is left differs in all of its set.
        shared = frozenset.intersection(*sets)
        select = self._db.sql(
            "ame/pairs",
            sources=sources,
            kept=self._book.without(shared),
            sets=[[ordinals[each], *self._book.flags(each - shared)] for each in asked],
        )
        return Found(sets, select, iteration)
