"""The work of a study over time: read the panel, match each cohort, estimate the effects."""

import logging
from dataclasses import replace

from ame_sql.estimation.effects import with_adjusted_p
from ame_sql.panel.condensing import condensed
from ame_sql.panel.effects import estimate_effects
from ame_sql.panel.matching import match_cohorts
from ame_sql.panel.reading import read_panel
from ame_sql.settings.panel import EventStudy
from ame_sql.sources.source import Source
from ame_sql.store.record import Product, Run

log = logging.getLogger("ame_sql.progress")


def study(
    header: Run, settings: EventStudy, source: Source, events: Source | None = None
) -> Product:
    panel = read_panel(settings, source, events)
    panel = condensed(panel) if settings.is_plain else panel
    log.info("Matching the cohorts of %s", panel.calendar)
    matched = match_cohorts(panel, settings)
    log.info("Computing effects")
    tables, notes = estimate_effects(panel, matched, settings)
    tables["effects"] = with_adjusted_p(tables["effects"], header.run_id)
    calendar = panel.calendar
    details = matched.counts | {
        "periods": str(calendar),
        "has_dates": calendar.unit != "number",
        "lags": matched.lags,
    }
    labels = [calendar.label(period) for period in range(calendar.size)]
    values = {"members": matched.members, "originals": panel.originals, "labels": labels}
    return Product(
        replace(header, notes=[*panel.notes, *notes], details=details),
        {**tables, "balance": matched.balance},
        {"members": panel.db.sql("panel/stored_members", **values)},
    )
