"""The order in which FLAME and DAME try covariate sets."""

import heapq
import math
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from operator import mul
from typing import NamedTuple

import numpy as np

from ame_sql.data.units import Arms
from ame_sql.methods.ame import pool as pools
from ame_sql.methods.ame.blocks import Dropped
from ame_sql.methods.ame.pool import Forecast, Pool
from ame_sql.methods.ame.ranking import TIE, Ranking
from ame_sql.methods.ame.rehearsal import Rehearsal, balancing_factor
from ame_sql.settings import Flame

MOST_SETS = 10_000  # that DAME takes on without `max_iterations`
_GRACE = 60  # rounds for an arm to run out before the lattice is sized up
_MOST_AHEAD = 128
_CELLS = 300  # that a sample would have, were its anchors independent
_THIN = 0.2  # a sample with less than this share of an arm left is drawn afresh
_USUAL_BF = 0.2


class Choice(NamedTuple):
    dropped: Dropped
    pe: float


Candidates = dict[str, float]  # each one's PE, by the further covariate it drops, in order of name


class Search:
    """Choices are made as they are asked for, so each sees the pool that the last one left."""

    def __init__(self, pool: Pool, ranking: Ranking, exact: Dropped, settings: Flame) -> None:
        self._pool, self._ranking, self._settings = pool, ranking, settings
        self._names, self._droppable = pool.book.names, sorted({*pool.book.names} - exact)
        self._c = settings.C if settings.weights is None else 0.0
        self.last_dame_round: int | None = None  # if FLAME took over

    def flame(
        self, most: int | None = None, start: Choice | None = None, tried: Collection[Dropped] = ()
    ) -> Generator[Choice, None, Choice]:
        """Drop, for good, the covariate that maximises C * BF - PE / s, until `most` are dropped.
        Sets that were `tried` before get no round. Returns the last choice."""
        last, rounds = (
            start or Choice(frozenset(), self._ranking.full),
            self._settings.max_iterations,
        )
        most = min(len(self._names) if most is None else most, (rounds or 10**9) - 1)
        while plan := list(islice(self._plan(last.dropped), most - len(last.dropped))):
            last, plan = plan[-1][0], [step for step in plan if step[0].dropped not in tried]
            self._pool.foresee([each for choice, each in plan if self._ranking.allows(choice.pe)])
            yield from (choice for choice, _ in plan)
        return last

    def _plan(self, dropped: Dropped) -> Iterator[tuple[Choice, Forecast]]:
        """FLAME's next choices, for as long as one sample can tell them."""
        if not (candidates := self._candidates(dropped)):
            return
        allows = self._ranking.allows
        if not allows(min(candidates.values())) or not (sample := self._sample(dropped)):
            yield self._counted(dropped, candidates)
            return
        anchors, first = sample.anchors or frozenset(), sample.size
        while candidates:
            factors = sample.factors(dropped, [*candidates]) if self._needs_bf(candidates) else {}
            name = self._best(candidates, factors)
            choice = Choice(dropped := dropped | {name}, candidates[name])
            if name in anchors or not allows(choice.pe):
                yield choice, Forecast(dropped, 1.0, None)
                return
            size, newly = sum(sample.size), sample.play(dropped)
            yield (
                choice,
                Forecast(dropped, sum(newly) / size, newly if sample.anchors is None else None),
            )
            least_left = 0 if sample.anchors is None else _THIN
            if any(n <= least_left * all for n, all in zip(sample.size, first, strict=True)):
                return
            candidates = self._candidates(dropped) if any(sample.unmatched) else {}

    def _counted(self, dropped: Dropped, candidates: Candidates) -> tuple[Choice, Forecast]:
        """The next choice, by counts on the whole pool."""
        matches: dict[str, Arms] = {}
        if self._needs_bf(candidates):
            counts = self._pool.count([dropped | {name} for name in candidates])
            matches = dict(zip(candidates, counts, strict=True))
        factors = {name: balancing_factor(matches[name], self._pool.size) for name in matches}
        name = self._best(candidates, factors)
        choice = Choice(dropped | {name}, candidates[name])
        return choice, Forecast(choice.dropped, 1.0, matches.get(name))

    def _sample(self, dropped: Dropped) -> Rehearsal | None:
        """Its anchors are the covariates least likely to be dropped, until they make many cells."""
        pool, seed = self._pool, self._settings.seed
        if pool.n_patterns <= pools.SAMPLE:
            return pool.sample(None, seed)
        if self._c and self._settings.pe_scale is not None:  # the published rule counts everyone
            return None
        agreement = {c.name: c.agreement for c in pool.book if c.name not in dropped}
        # Dropping a covariate that few units agree on would free many matches.
        costs = {
            name: pe / self._ranking.scale + _USUAL_BF * self._c * agreement[name]
            for name, pe in self._after(dropped).items()
        }
        order = sorted(agreement, key=lambda name: -round(costs.get(name, math.inf), 9))
        shares = accumulate((agreement[name] for name in order), mul, initial=1.0)
        wanted = pools.SAMPLE / pool.n_patterns / _CELLS
        count = min(sum(share > wanted for share in shares), 2 * len(order) // 3)
        return pool.sample(frozenset(order[:count]), seed)

    def _candidates(self, dropped: Dropped) -> Candidates:
        """BF is at most 2, so a set further behind in PE than these cannot win."""
        errors = self._after(dropped)
        best, scale = min(errors.values(), default=0), self._ranking.scale
        return {name: pe for name, pe in errors.items() if (pe - best) / scale <= 2 * self._c + TIE}

    def _needs_bf(self, candidates: Candidates) -> bool:
        best = min(candidates.values())
        return bool(self._c) and len(candidates) > 1 and self._ranking.allows(best)

    def _best(self, candidates: Candidates, factors: Mapping[str, float]) -> str:
        best, scale = min(candidates.values()), self._ranking.scale
        scores = {
            name: (best - pe) / scale + self._c * factors.get(name, 0)
            for name, pe in candidates.items()
        }
        top = max(scores.values()) - TIE
        return next(name for name, score in scores.items() if score >= top)

    def dame(self, flame_iterations: int) -> Iterator[Choice]:
        """After FLAME's drops, every set in order of PE, each after all of its supersets.
        Where that would take too many rounds, FLAME finishes the search."""
        start = yield from self.flame(flame_iterations)
        rounds = self._settings.max_iterations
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
                yield from self.flame(start=start, tried=tried)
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
            for name, pe in self._after(last, ready).items():
                heapq.heappush(waiting, (pe, sorted(last | {name})))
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

    def _after(self, dropped: Dropped, names: Sequence[str] | None = None) -> Candidates:
        """The non-empty sets that leave out one more covariate, in order of its name."""
        if len(dropped) + 1 >= len(self._names):
            return {}
        if names is None:
            names = [name for name in self._droppable if name not in dropped]
        return dict(zip(names, self._ranking.without_each(dropped, names), strict=True))

    def _size(self, start: Choice) -> float:
        """Count the sets that the PE rule would allow, if each covariate's cost added up."""
        steps = 1000
        budget = max(self._ranking.limit - start.pe, TIE * self._ranking.scale)
        ways = np.zeros(steps + 1)
        ways[0] = 1
        for pe in self._after(start.dropped).values():
            cost = round(max(0.0, pe - start.pe) / budget * steps)
            if cost <= steps:
                ways[cost:] += ways[: steps + 1 - cost].copy()
        return float(ways.sum())
