"""The loop of FLAME and DAME: choose a set, stop or match, record."""

import logging

from ame_sql.ame.blocks import Dropped
from ame_sql.ame.pool import Pool, balancing_factor
from ame_sql.ame.ranking import Ranking
from ame_sql.ame.search import Search
from ame_sql.ame.stopping import EXACT, NO_SETS, Rules
from ame_sql.analysis.matching import Matching, Round, Stop
from ame_sql.data.sample import Sample
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.settings import Dame, Flame, Settings

log = logging.getLogger("ame_sql.progress")


def match(db: Database, units: Units, holdout: Sample | None, settings: Settings) -> Matching:
    if isinstance(settings, Flame):
        ranking = Ranking(units, holdout, settings)
        pool = Pool(db, units, replace=settings.replace)
        rounds, stop = _almost_exact(pool, ranking, units, settings)
    else:
        pool = Pool(db, units, replace=False)
        rounds, stop = [_play(pool, frozenset(), None)], EXACT
    masks = [units.book.masks(each.dropped) for each in rounds]
    links = db.sql(
        "ame/links",
        units=units,
        matched=pool.matched,
        rejoined=pool.rejoined() if pool.replace else None,
        masks=list(zip(*masks, strict=True)),
    )
    return Matching(links, units.book.words, rounds, stop, pool.replace)


def _almost_exact(
    pool: Pool, ranking: Ranking, units: Units, settings: Flame
) -> tuple[list[Round], Stop]:
    search = Search(pool, ranking, units.book.names, units.columns.exact)
    c = settings.C if settings.weights is None else 0.0
    if isinstance(settings, Dame):
        choices = search.dame(c, settings.flame_iterations, settings.max_iterations)
    else:
        choices = search.flame(c)
    rules = Rules(settings, pool, ranking)

    rounds = [_play(pool, frozenset(), ranking.full)]
    while not (stop := rules.after(len(rounds))):
        choice = next(choices, None)
        if choice is None or (stop := rules.before(choice)):
            break
        rounds.append(_play(pool, choice.dropped, choice.pe))
    return rounds, stop or NO_SETS


def _play(pool: Pool, dropped: Dropped, pe: float | None) -> Round:
    size = pool.size
    matched = pool.match(dropped)
    done = pool.total.less(pool.unmatched)
    log.info(
        "Round %d: %s of %s treated and %s of %s controls matched",
        pool.iteration,
        *(f"{n:,}" for n in (done.treated, pool.total.treated, done.control, pool.total.control)),
        extra={"share": max(done.treated / pool.total.treated, done.control / pool.total.control)},
    )
    return Round(dropped, pe, balancing_factor(matched, size), matched)
