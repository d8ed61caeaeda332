"""The work of a match: read the units, make a design, estimate the effect, check the balance."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from ame_sql.data.codebook import Chunk
from ame_sql.data.preflight import checked_units
from ame_sql.data.units import Units, fingerprint
from ame_sql.db.values import Sql, free_names
from ame_sql.design.balance import Sums
from ame_sql.design.design import Matching
from ame_sql.design.review import Review
from ame_sql.errors import listing
from ame_sql.estimation.effects import Estimate, estimate, with_adjusted_p
from ame_sql.settings import Settings
from ame_sql.settings.common import missing_notes
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import Source
from ame_sql.store.format import UNIT_COLUMNS, write_rounds
from ame_sql.store.record import ColumnsRead, MatchRun, Product, Run

log = logging.getLogger("ame_sql.progress")

_GAPS = {
    "keep": "lack a covariate, and match only on sets they have values for",
    "indicator": "lack a covariate, which the models mark with an indicator",
    "drop": "lack a covariate, and were left out",
    "impute": "lack a covariate, which was imputed",
    "level": "lack a covariate, and NULL was matched as a level",
}


def study(header: Run, settings: Settings, source: Source, other: Source | None = None) -> Product:
    db, units = source.db, checked_units(source, settings)
    digest = fingerprint(db, units)
    matching: Matching = REGISTRY[settings.method].function()(db, units, other, settings)
    return conclude(header, settings, source, matching, digest)


def conclude(
    header: Run, settings: Settings, source: Source, matching: Matching, digest: str
) -> Product:
    """The effects, balance and tables of a design. `seal` is the source's fingerprint."""
    design, units = matching.design, matching.units

    log.info("Computing effects and balance")
    sums = Sums.of(design)
    balance = sums.balance(settings.estimand)
    review, found = Review.of(design, settings.estimand), None
    if units.outcome:
        found = estimate(
            design,
            units.outcome,
            *units.further,
            estimand=settings.estimand,
            adjust=settings.adjust,
            eligible=units.eligible,
            review=review,
        )
    hidden = review.imbalance(found.correction.matters if found and found.correction else None)
    withheld = found.withheld if found else None

    log.info("Writing the result")
    notes = [*matching.notes, *_notes(units, sums, settings)]
    asked = header.settings | {"outcome": units.outcome and units.outcome.name}
    run = MatchRun(
        **vars(replace(header, settings=asked, notes=notes, details=matching.details)),
        fingerprint=digest,
        n_rows=units.table.rows,
        n_groups=design.groups.rows,
        usable=units.usable,
        matched=sums.matched,
        holdout=units.held_out,
        eligible=units.eligible,
        stop=matching.stop,
        columns=_columns(source, units),
        spec=replace(design.spec, further=()),
        outcome=found.outcome if found else None,
        strata=matching.strata,
        score=matching.score,
        hidden_imbalance=hidden,
        withheld=withheld,
    )
    summaries = {
        "iterations": write_rounds(matching.rounds, sums.matched),
        "effects": with_adjusted_p(found.effects.get(0, []), run.run_id) if found else [],
        "balance": balance,
    }
    return Product(run, summaries, _large_tables(run, matching, sums, found))


def _large_tables(
    run: MatchRun, matching: Matching, sums: Sums, found: Estimate | None
) -> dict[str, Sql]:
    design, book = matching.design, run.spec.book
    db, values = design.db, {"matching": matching, "cates": found and found.groups}
    never_shared = frozenset.intersection(*(each.dropped for each in matching.rounds))
    shared = [k for k in book.chunks if {c.name for c in k.covariates} - never_shared]
    return {
        "units": db.sql(
            "result/units",
            design=design,
            outcome=run.outcome,
            factors=sums.weight_factors(run.estimand),
            kept=run.columns.keep.values(),
            further=run.columns.further.values(),
            **values,
        ),
        "groups": db.sql(
            "result/groups",
            groups=design.groups,
            chunks=shared + ([Chunk([book.strata])] if book.strata else []),
            sizes=[len(book.names) - len(each.dropped) for each in matching.rounds],
            **values,
        ),
        "members": db.sql("result/members", members=design.members, matching=matching),
        "codes": db.sql(
            "result/codes", members=design.members, book=book, cluster=run.spec.cluster
        ),
    }


def _columns(source: Source, units: Units) -> ColumnsRead:
    columns, encoding = units.columns, units.encoding
    spelled = {column.ref: column.name for column in source.columns}
    names = [column.name for column in columns.keep]
    taken = [*UNIT_COLUMNS, *["sample_weight"] * bool(columns.sample_weight)]
    kept = dict(zip(names, free_names(names, taken), strict=True))
    further = [column.name for column in columns.further]
    stored = free_names(further, [*taken, *kept.values()])
    return ColumnsRead(
        id=columns.id.name if columns.id and columns.id != ROW_NUMBER else None,
        covariates=[column.name for column in columns.covariates],
        keep=kept,
        meanings={
            kept[c.name]: source.meanings[c.ref] for c in columns.keep if c.ref in source.meanings
        },
        exact=sorted(columns.exact),
        types={c.name: (spelled[c.ref], c.kind) for c in columns.used if c.ref in spelled},
        categories=[c.name for c in source.columns if c.ref in source.categories],
        arms=encoding.arms,
        holdout_cuts=units.holdout_cuts,
        outcome_is_coded=encoding.outcome_codes is not None,
        is_imputed=[c.has_gaps for c in encoding.book] != [c.has_gaps for c in units.book],
        further=dict(zip(further, stored, strict=True)),
    )


def _notes(units: Units, sums: Sums, settings: Settings) -> Iterator[str]:
    counts = units.counts
    yield from settings.remarks()
    if settings.frequency:
        yield f"Each row of the source counts as {settings.frequency!r} units."
    if settings.sample_weight:
        yield f"Effects are weighted by {settings.sample_weight!r}; counts of units are not."
        if counts["n_no_weight"]:
            yield f"{counts['n_no_weight']:,} row(s) have a weight of 0, and were left out."
    yield from units.notes
    if apart := sums.without_overlap():
        yield (
            f"No overlap on {listing(apart, 10)}: no value occurs in both arms, so the effect "
            "cannot be told apart from that covariate's."
        )
    no_outcome = counts["n_no_outcome"] if units.outcome else 0
    yield from missing_notes(counts["n_no_treatment"], no_outcome, settings.missing_outcome)
    for outcome in units.further:
        if lacking := counts[f"{outcome.column}_missing"]:
            yield f"{lacking:,} row(s) have no {outcome.name!r}, and were left out."
    if counts["n_incomplete"]:
        how = (
            "indicator"
            if settings.reads_numbers and settings.missing == "keep"
            else settings.missing
        )
        fate = f"{_GAPS[how]} (missing={settings.missing!r})"
        yield f"{counts['n_incomplete']:,} row(s) {fate}."
