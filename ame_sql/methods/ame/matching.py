"""The loop of FLAME and DAME: choose a set, stop or match, record."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ame_sql.data.holdout import read_holdout, split_holdout
from ame_sql.data.sample import Sample
from ame_sql.data.units import Arms, Units, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name
from ame_sql.design.design import (
    Design,
    DesignSpec,
    Matching,
    Round,
    Stop,
    make_design,
    stored_columns,
)
from ame_sql.errors import listing
from ame_sql.methods.ame.blocks import Dropped
from ame_sql.methods.ame.pool import NOBODY, Pool
from ame_sql.methods.ame.ranking import Ranking
from ame_sql.methods.ame.rehearsal import balancing_factor
from ame_sql.methods.ame.search import MOST_SETS, Choice, Search
from ame_sql.methods.ame.strata import stratify
from ame_sql.models.impute import impute_units
from ame_sql.settings import Dame, Flame, Settings
from ame_sql.sources.source import Source

log = logging.getLogger("ame_sql.progress")

RATIO_STREAM = 6_007  # of the draws that pick controls, apart from the holdout's


def match(db: Database, units: Units, other: Source | None, settings: Settings) -> Matching:
    """`other` is a separate holdout."""
    units, holdout = _hold_out(db, units, other, settings)
    if settings.missing == "impute":
        units = impute_units(db, units, settings.seed)
    if isinstance(settings, Flame):
        ranking = Ranking(units, holdout, settings)
        units, strata = stratify(db, units, holdout, _always_exact(units, ranking), settings)
        pool = Pool(db, units, replace=settings.replace)
        rounds, stop = _almost_exact(pool, ranking, units, settings)
    else:
        pool, strata = Pool(db, units, replace=False), None
        rounds, stop = [_play(pool, frozenset(), None)], EXACT
    return replace(_grouped(db, units, pool, rounds, stop, settings), strata=strata)


def replay(
    db: Database, units: Units, rounds: Sequence[Round], stop: Stop, settings: Settings
) -> Matching:
    """Match on the covariate sets of an earlier run's rounds."""
    pool = Pool(db, units, replace=isinstance(settings, Flame) and settings.replace)
    sets = [each.dropped for each in rounds]
    first_of_dame = 1 + settings.flame_iterations if isinstance(settings, Dame) else len(sets)
    played = []
    for at, dropped in enumerate(sets):
        pool.expect(sets[at : 2 * at + 3] if at >= first_of_dame else ())
        played.append(Round(dropped, matched=pool.match(dropped)))
        if not all(pool.size) or not any(pool.unmatched):
            break
    return _grouped(db, units, pool, played, stop, settings)


def recounted(design: Design, rounds: Sequence[Round]) -> list[Round]:
    """The rounds, each with the units whose main group in this design is of that round."""
    rows = design.db.records("ame/round_sizes", members=design.members)
    sizes = {row["iteration"]: Arms(row["n_control"], row["n_treated"]) for row in rows}
    return [each._replace(matched=sizes.get(at, NOBODY)) for at, each in enumerate(rounds, 1)]


def ever_dropped(rounds: Sequence[Round]) -> Dropped:
    return frozenset().union(*(each.dropped for each in rounds if each.matched != NOBODY))


def _grouped(
    db: Database, units: Units, pool: Pool, rounds: Sequence[Round], stop: Stop, settings: Settings
) -> Matching:
    ratio = settings.ratio if isinstance(settings, Flame) else None
    masks = [units.book.masks(each.dropped) for each in rounds]
    spec = DesignSpec.of(units, ever_dropped(rounds), overlapping=pool.replace)
    memberships = db.sql(
        "ame/memberships",
        units=units,
        matched=pool.matched,
        rejoined=pool.rejoined() if pool.replace else None,
        masks=list(zip(*masks, strict=True)),
        ratio=ratio,
        id=Column("id", spec.id_kind, Name("unit_id")),
        salt=salt(settings.seed, RATIO_STREAM),
    )
    spec = replace(spec, estimands=("ATT",)) if ratio else spec
    design = make_design(db, spec, memberships, units.book.words, stored_columns(units))
    if ratio:
        rounds = recounted(design, rounds)
        kept = f"Then each group kept at most {ratio} control(s) for each of its treated units."
        stop = Stop(stop.reason, f"{stop.detail} {kept}")
    return Matching(design, units, rounds, stop, units.book.words)


def _hold_out(
    db: Database, units: Units, holdout: Source | None, settings: Settings
) -> tuple[Units, Sample | None]:
    if isinstance(settings, Flame) and holdout:
        return units, read_holdout(holdout, units, settings)
    if isinstance(settings, Flame) and settings.weights is None:
        return split_holdout(db, units, settings.holdout)
    return units, None


def _always_exact(units: Units, ranking: Ranking) -> set[str]:
    """The categories that are `exact`, or that the PE rule would not let any set leave out."""
    names = [covariate.name for covariate in units.book if not covariate.bins]
    errors = zip(names, ranking.without_each(frozenset(), names), strict=True)
    return {name for name, pe in errors if name in units.columns.exact or not ranking.allows(pe)}


def _almost_exact(
    pool: Pool, ranking: Ranking, units: Units, settings: Flame
) -> tuple[list[Round], Stop]:
    search = Search(pool, ranking, units.columns.exact, settings)
    choices = (
        search.dame(settings.flame_iterations) if isinstance(settings, Dame) else search.flame()
    )
    rules = Rules(settings, pool, ranking)

    rounds = [_play(pool, frozenset(), ranking.full)]
    while not (stop := rules.after(len(rounds))):
        choice = next(choices, None)
        if choice is None or (stop := rules.before(choice)):
            break
        rounds.append(_play(pool, choice.dropped, choice.pe))
    stop = stop or NO_SETS
    if last := search.last_dame_round:
        handed_over = (
            f"DAME would have tried over {MOST_SETS:,} sets, so FLAME chose those after round "
            f"{last:,}. max_iterations keeps to DAME's order."
        )
        stop = stop._replace(detail=f"{stop.detail} {handed_over}")
    return rounds, stop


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


# When a run stops, and the reason that is recorded.


EXACT = Stop("exact", "Exact matching has one round.")
NO_SETS = Stop("no_covariates_left", "No non-empty covariate set is left to try.")


@dataclass(frozen=True)
class Rules:
    settings: Flame
    pool: Pool
    ranking: Ranking

    def after(self, rounds: int) -> Stop | None:
        """Is there a reason not to look for another set?"""
        left, settings = self.pool.unmatched, self.settings
        if not any(left):
            return Stop("all_matched", "Every unit is matched.")
        for arm, estimand in (("treated", "ATT"), ("control", "ATC")):
            if not getattr(left, arm) and (not settings.replace or settings.estimand == estimand):
                return Stop(f"all_{arm}_matched", f"Every {arm} unit is matched.")
        if rounds == settings.max_iterations:
            return Stop("max_iterations", f"The run reached max_iterations ({rounds}).")
        if self.ranking.is_flat:
            return Stop(
                "constant_outcome",
                "The outcome does not vary within either arm of the holdout, so nothing says "
                "which covariate is safe to drop. Give a larger holdout, or weights.",
            )
        return None

    def before(self, choice: Choice) -> Stop | None:
        """Is there a reason not to match on this set?"""
        if not self.ranking.allows(choice.pe):
            return Stop("epsilon", self._too_costly(choice))
        least = (self.settings.min_unmatched_control, self.settings.min_unmatched_treated)
        if any(least):
            left = self.pool.unmatched.less(self.pool.would_match(choice.dropped))
            for arm, share, n, total in zip(
                Arms._fields, least, left, self.pool.total, strict=True
            ):
                if n / total < share:
                    return Stop(
                        f"min_unmatched_{arm}",
                        f"The next round would leave {n / total:.1%} of {arm} units unmatched, "
                        f"less than min_unmatched_{arm} ({share:g}).",
                    )
        return None

    def _too_costly(self, choice: Choice) -> str:
        ranking, epsilon = self.ranking, self.settings.epsilon
        cost = f"raise PE from {ranking.full:.5g} to {choice.pe:.5g}, past {ranking.limit:.5g}"
        if self.settings.weights is not None:
            cost = f"give up {choice.pe:.1%} of the weight, past {ranking.limit:.1%}"
        return (
            f"The next set, without {listing(sorted(choice.dropped), 8)}, would {cost}, the limit "
            f"that epsilon={epsilon:g} sets. A larger epsilon matches more units, less exactly."
        )
