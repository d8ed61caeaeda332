"""When a run stops, and the reason that is recorded."""

from dataclasses import dataclass

from ame_sql.ame.pool import Pool
from ame_sql.ame.ranking import Ranking
from ame_sql.ame.search import Choice
from ame_sql.analysis.matching import Stop
from ame_sql.data.units import Arms
from ame_sql.errors import listing
from ame_sql.settings import Flame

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
