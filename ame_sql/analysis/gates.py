"""Quality gates: a match that fails one is not published."""

from collections.abc import Mapping, Sequence

from ame_sql.analysis.balance import worst_imbalance
from ame_sql.analysis.estimands import arms_of
from ame_sql.analysis.weighing import ArmSums
from ame_sql.db.values import Record
from ame_sql.errors import GateError
from ame_sql.settings import Settings


def check_gates(
    arms: Mapping[int, ArmSums],
    eligible: Sequence[int],
    balance: Sequence[Record],
    settings: Settings,
) -> None:
    targets = arms_of(settings.estimand)
    share = sum(arms[a].totals["n_matched"] for a in targets) / sum(eligible[a] for a in targets)
    failures = []
    if settings.min_matched_share is not None and share < settings.min_matched_share:
        failures.append(
            f"the matched share is {share:.4g}, below min_matched_share "
            f"({settings.min_matched_share:g})"
        )
    if settings.max_smd is not None:
        if (worst := worst_imbalance(balance)) is None:
            failures.append("nothing matched, so max_smd cannot be met")
        elif abs(worst["smd_after"]) > settings.max_smd:
            failures.append(
                f"the standardized difference of {worst['covariate']!r} is "
                f"{abs(worst['smd_after']):.3g}, above max_smd ({settings.max_smd:g})"
            )
    if failures:
        raise GateError(f"A quality gate failed: {' and '.join(failures)}. Nothing was stored.")
