"""The order in which FLAME and DAME try covariate sets."""

import heapq
from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ame_sql.methods.ame.blocks import Dropped
from ame_sql.methods.ame.pool import Pool, balancing_factor
from ame_sql.methods.ame.ranking import TIE, Ranking

MOST_SETS = 10_000  # that DAME takes on without `max_iterations`
_GRACE = 60  # rounds for an arm to run out before the lattice is sized up
_MOST_AHEAD = 128


class Choice(NamedTuple):
    dropped: Dropped
    pe: float


class Search:
    """Choices are made as they are asked for, so each sees the pool that the last one left."""

    def __init__(self, pool: Pool, ranking: Ranking, names: Sequence[str], exact: Dropped) -> None:
        self._pool, self._ranking = pool, ranking
        self._names, self._droppable = names, sorted(set(names) - exact)
        self.last_dame_round: int | None = None  # if FLAME took over

    def flame(
        self, c: float, most: int | None = None, start: Choice | None = None
    ) -> Generator[Choice, None, Choice]:
        """Drop, for good, the covariate that maximises C * BF - PE / s. Returns the last choice."""
        pool, ranking = self._pool, self._ranking
        last = start or Choice(frozenset(), ranking.full)
        while len(last.dropped) != most and (candidates := self._after(last.dropped)):
            best = min(choice.pe for choice in candidates)
            # BF is at most 2, so a set further behind than this cannot win.
            candidates = [x for x in candidates if (x.pe - best) / ranking.scale <= 2 * c + TIE]
            scores = [(best - choice.pe) / ranking.scale for choice in candidates]
            if c and len(candidates) > 1 and ranking.allows(best):
                matches = pool.count([x.dropped for x in sorted(candidates, key=lambda x: x.pe)])
                factors = (balancing_factor(matches[x.dropped], pool.size) for x in candidates)
                scores = [score + c * bf for score, bf in zip(scores, factors, strict=True)]
            top = max(scores) - TIE
            last = next(x for x, score in zip(candidates, scores, strict=True) if score >= top)
            yield last
        return last

    def dame(self, c: float, flame_iterations: int, rounds: int | None) -> Iterator[Choice]:
        """After FLAME's drops, every set in order of PE, each after all of its supersets.
        Where that would take too many rounds, FLAME finishes the search."""
        start = yield from self.flame(c, flame_iterations)
        order, done = self._lattice(start.dropped), 1 + len(start.dropped)
        tried = set[Dropped]()
        # The order does not depend on the matches, so the pool can play many sets at once.
        while ahead := list(islice(order, min(_MOST_AHEAD, 3 + done, (rounds or 10**9) - done))):
            self._pool.expect([x.dropped for x in ahead if self._ranking.allows(x.pe)])
            yield from ahead
            done += len(ahead)
            tried |= {choice.dropped for choice in ahead}
            is_due = done - len(ahead) < len(start.dropped) + _GRACE <= done
            is_endless = done >= MOST_SETS + _MOST_AHEAD
            if rounds is None and (is_endless or (is_due and self._size(start) > MOST_SETS)):
                self.last_dame_round = done
                later = self.flame(c, start=start)
                yield from (choice for choice in later if choice.dropped not in tried)
                return

    def _lattice(self, start: Dropped) -> Iterator[Choice]:
        """Ends with the first set that the PE rule refuses."""
        tolerance, done = TIE * self._ranking.scale, {start}
        waiting: list[tuple[float, list[str]]] = []
        last = start
        while True:
            ready = [
                name
                for name in self._droppable
                if name not in last and all(last - {x} | {name} in done for x in last - start)
            ]
            for choice in self._after(last, ready):
                heapq.heappush(waiting, (choice.pe, sorted(choice.dropped)))
            if not waiting:
                return
            tied = [heapq.heappop(waiting)]
            while waiting and waiting[0][0] <= tied[0][0] + tolerance:
                tied.append(heapq.heappop(waiting))
            (pe, names), *others = sorted(tied, key=lambda entry: entry[1])
            for entry in others:
                heapq.heappush(waiting, entry)
            last = frozenset(names)
            done.add(last)
            yield Choice(last, pe)
            if not self._ranking.allows(pe):
                return

    def _after(self, dropped: Dropped, names: Sequence[str] | None = None) -> list[Choice]:
        """The non-empty sets that leave out one more covariate, in order of its name."""
        if len(dropped) + 1 >= len(self._names):
            return []
        if names is None:
            names = [name for name in self._droppable if name not in dropped]
        errors = self._ranking.without_each(dropped, names)
        return [Choice(dropped | {name}, pe) for name, pe in zip(names, errors, strict=True)]

    def _size(self, start: Choice) -> float:
        """Count the sets that the PE rule would allow, if each covariate's cost added up."""
        steps = 1000
        budget = max(self._ranking.limit - start.pe, TIE * self._ranking.scale)
        ways = np.zeros(steps + 1)
        ways[0] = 1
        for choice in self._after(start.dropped):
            cost = round(max(0.0, choice.pe - start.pe) / budget * steps)
            if cost <= steps:
                ways[cost:] += ways[: steps + 1 - cost].copy()
        return float(ways.sum())
