"""The units that can still be grouped, collapsed to distinct patterns, and matching on them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Table

Dropped = frozenset[str]  # a covariate set, named by what it leaves out
NOBODY = Arms(0, 0)

_SMALL = 20_000  # patterns; below this a statement costs more than its rows do
_SELECTIVE = 0.15  # a sieve pays if it passes at most this share of patterns
_STALE = 0.02  # the share of the pool that may be matched before a sieve is rewritten
_INLINE = 100_000  # patterns
_MANY_SETS = 16  # so many sets repay a sieve that fails


@dataclass(eq=False)
class _Sieve:
    """The patterns that have a match when `dropped` is left out.

    No other pattern can match on a set that leaves out less, so those sets read only these.
    """

    dropped: Dropped
    table: Table
    iteration: int  # matches after this round are not yet reflected in the table
    unmatched: Arms  # in the whole pool, as of that round


class Pool:
    def __init__(self, db: Database, units: Units, *, replace: bool) -> None:
        self._db, self._book, self.replace = db, units.book, replace
        patterns = db.create("ame/patterns", units=units)
        self._sieves: list[_Sieve] = []
        self._barren: list[Dropped] = []  # nobody matches on these, or on any set within them
        self._expendable: list[str] = []  # the covariates that are soonest left out come first
        self._agreement = {covariate.name: covariate.agreement for covariate in units.book}
        self._last_match = 0
        self.matched = db.create("ame/no_matches", book=units.book)
        self.total = self.unmatched = _arms(db.record("ame/total", patterns=patterns))
        self._all = _Sieve(frozenset(units.book.names), patterns, 0, self.total)

    @property
    def size(self) -> Arms:
        return self.total if self.replace else self.unmatched

    def count(self, sets: Sequence[Dropped]) -> list[Arms]:
        """How many units a round on each set would newly match."""
        asked = [dropped for dropped in sets if not self._is_barren(dropped)]
        found = {}
        for start in range(0, len(asked), 32):
            batch = asked[start : start + 32]
            for row in self._db.records("ame/count", rounds=[self._round(d) for d in batch]):
                found[batch[row["place"]]] = _arms(row)
        return [found.get(dropped, NOBODY) for dropped in sets]

    def match(self, dropped: Dropped, iteration: int) -> Arms:
        """Run a round, and return how many units it newly matched."""
        if self._is_barren(dropped):
            return NOBODY
        sieve = self._smallest(dropped)
        # A small sieve is brought up to date within the statement, which saves two others.
        if sieve.table.rows > _INLINE or self._is_stale(sieve):
            self._refresh(sieve)
        values: dict[str, Any] = {"round": self._on(sieve, dropped), "current": None}
        if sieve.iteration < self._last_match:
            values["current"] = self._db.sql("ame/refresh", **self._since(sieve))
        if not self._db.insert(self.matched, "ame/match", iteration=iteration, **values):
            return NOBODY
        newly = _arms(self._db.record("ame/total", patterns=self.matched, iteration=iteration))
        self.unmatched, self._last_match = self.unmatched.less(newly), iteration
        return newly

    def expect(self, sets: Sequence[Dropped]) -> None:
        """Prepare for these sets, best first, by sieving once for each block of similar ones."""
        shared = frozenset.intersection(*sets) if sets else frozenset()
        own = {dropped: sorted(dropped - shared) for dropped in sets}
        self._expendable = list(dict.fromkeys(name for names in own.values() for name in names))
        sets = [dropped for dropped in sets if not self._is_barren(dropped)]
        frequency = Counter(name for dropped in sets for name in own[dropped])
        rarity = {name: rank for rank, (name, _) in enumerate(frequency.most_common())}
        sets.sort(key=lambda dropped: sorted(map(rarity.__getitem__, own[dropped]), reverse=True))

        served: dict[_Sieve, list[Dropped]] = defaultdict(list)
        for dropped in sets:
            served[self._smallest(dropped)].append(dropped)
        for sieve in self._sieves:
            if sieve not in served:
                self._db.discard(sieve.table)
        self._sieves = [sieve for sieve in self._sieves if sieve in served]
        for sieve, block in served.items():
            self._sift(block, sieve.table.rows, 1.0, try_anyway=len(block) >= _MANY_SETS)

    def _sift(
        self, sets: Sequence[Dropped], rows: int, surprise: float, try_anyway: bool = False
    ) -> float:
        """Sieve for a block of sets, then for its halves.

        `surprise` is how far the last sieve exceeded its forecast, as correlated covariates do.
        """
        if len(sets) < 3:
            return surprise
        dropped = self._widened(frozenset().union(*sets), surprise)
        forecast = self._forecast(dropped)
        worth_it = forecast * surprise < (_SELECTIVE * rows if rows > _SMALL else 1)
        if (worth_it or try_anyway) and dropped != self._all.dropped:
            # A few stale patterns do a sieve no harm: they are cheaper to remove from its output.
            parent = self._smallest(dropped)
            if self._is_stale(parent):
                self._refresh(parent)
            table = self._db.create("ame/sieve", like=parent.table, round=self._on(parent, dropped))
            surprise = max(1.0, table.rows / max(forecast, 1e-100))
            if 0 < table.rows < 0.7 * rows:
                self._sieves.append(replace(parent, dropped=dropped, table=table))
                rows = table.rows
            else:
                self._db.discard(table)
            if not table.rows:
                self._barren = [*(d for d in self._barren[-100:] if not d <= dropped), dropped]
                return surprise
        half = len(sets) // 2
        return self._sift(sets[half:], rows, self._sift(sets[:half], rows, surprise))

    def _widened(self, dropped: Dropped, surprise: float) -> Dropped:
        """Leave out more while no match is to be expected, so that an empty sieve also rules out
        the sets of later rounds."""
        pairs, more = math.log(max(1, math.prod(self.size)) * surprise), []
        pairs += sum(_log(a) for name, a in self._agreement.items() if name not in dropped)
        for name in (name for name in self._expendable if name not in dropped):
            pairs -= _log(self._agreement[name])
            if pairs > math.log(0.01):
                break
            more.append(name)
        return dropped.union(more)

    def _forecast(self, dropped: Dropped) -> float:
        """The patterns that would have a match, were the covariates independent."""
        agreement = math.prod(c.agreement for c in self._book if c.name not in dropped)
        control, treated = self.size
        units = -control * math.expm1(-treated * agreement) - treated * math.expm1(
            -control * agreement
        )
        return units * self._all.table.rows / max(1, control + treated)

    def _is_barren(self, dropped: Dropped) -> bool:
        return any(dropped <= barren for barren in self._barren)

    def _smallest(self, dropped: Dropped) -> _Sieve:
        covering = (sieve for sieve in (self._all, *self._sieves) if dropped <= sieve.dropped)
        return min(covering, key=lambda sieve: sieve.table.rows)

    def _round(self, dropped: Dropped) -> dict[str, Any]:
        sieve = self._smallest(dropped)
        self._refresh(sieve)
        return self._on(sieve, dropped)

    def _on(self, sieve: _Sieve, dropped: Dropped) -> dict[str, Any]:
        """What the templates need to group a sieve's patterns on a set."""
        return {
            "patterns": sieve.table,
            "masks": self._book.masks(dropped),
            "needed": self._book.where(lambda c: c.has_gaps and c.name not in dropped),
            "fewer_treated": self.size.treated <= self.size.control,
            "replace": self.replace,
            "is_exact": not dropped,
        }

    def _is_stale(self, sieve: _Sieve) -> bool:
        return sum(sieve.unmatched.less(self.unmatched)) > _STALE * sum(self.size)

    def _since(self, sieve: _Sieve) -> dict[str, Any]:
        """What the template needs to bring a sieve up to date."""
        values = {"matched": self.matched, "book": self._book, "replace": self.replace}
        return values | {"patterns": sieve.table, "since": sieve.iteration}

    def _refresh(self, sieve: _Sieve) -> None:
        if sieve.iteration == self._last_match:
            return
        stale = sieve.table
        sieve.table = self._db.create("ame/refresh", like=stale, **self._since(sieve))
        sieve.iteration, sieve.unmatched = self._last_match, self.unmatched
        self._db.discard(stale)


def balancing_factor(newly_matched: Arms, pool: Arms) -> float:
    return sum(new / size for new, size in zip(newly_matched, pool, strict=True))


def _log(chance: float) -> float:
    return math.log(max(chance, 1e-300))


def _arms(row: dict[str, Any]) -> Arms:
    return Arms(row["n_control"], row["n_treated"])
