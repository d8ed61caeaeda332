"""Many questions of one stored match: other outcomes, ratios and segments, with no rematch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ame_sql.data import limits
from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.levels import Category, Label, Tally, check_subgroups
from ame_sql.data.responses import Codes, Outcome, truth_of
from ame_sql.data.units import check_ids, salt
from ame_sql.db.values import Column, Name, Record, Sql, Table, nested
from ame_sql.design.design import Design, arms_of, make_design
from ame_sql.errors import InputError, listing
from ame_sql.estimation.effects import COLUMNS, Contrast, estimate, ratio, with_adjusted_p
from ame_sql.settings import Roles
from ame_sql.settings.common import check_outcomes
from ame_sql.settings.effects import Effects
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import open_source, ordinals_of
from ame_sql.store.reading import StoredMatch

SEGMENT_COLUMNS = COLUMNS | {"p_heterogeneity": float}
_FIELD_BITS = 11  # of one column's code in a segment's number


class Answers(NamedTuple):
    rows: list[Record]  # with `segment`: a label for each column of `by`
    guard: Guard  # of a source of outcomes


class _Values(NamedTuple):
    """Outcomes that come from one table."""

    select: Sql
    columns: Sequence[str]
    as_text: bool  # is its id to be compared as text?


class _Segmenting(NamedTuple):
    values: Table
    labels: Mapping[str, Label]  # by the value as text, in order
    field: Covariate


@dataclass(frozen=True)
class _Question:
    """An outcome; or a ratio, with its numerator, its denominator and a mix of the two."""

    name: str
    outcomes: Sequence[Outcome]
    needed: frozenset[str]  # the columns in which a unit without a value is left out
    typical: float = 0.0  # the ratio over all matched units


def answer(match: StoredMatch, asked: Effects) -> Answers:
    run, db = match.run, match.db
    wanted = asked.outcomes or ([] if asked.ratios else run.outcome_names)
    names = list(dict.fromkeys([*wanted, *(n for p in (asked.ratios or {}).values() for n in p)]))
    if not names:
        return Answers([], Guard())
    own = [
        name
        for name in names
        if asked.source is None and run.outcome and ordinals_of(name, [run.outcome.name])
    ]
    columns = {name: "y" if name in own else f"y{at}" for at, name in enumerate(names)}
    values, guard = _read(match, asked, {n: c for n, c in columns.items() if n not in own})
    by_iteration = tuple(asked.by or ()) == ("iteration",)
    segments = [] if by_iteration else list(_segments(match, asked.by or ()))
    missing_outcome = asked.missing_outcome or run.settings["missing_outcome"]
    rows = db.create(
        "questions/rows",
        tables=match.tables,
        book=run.spec.book,
        own=run.outcome,
        spec=run.spec,
        outcomes=values,
        segments=segments,
        fills=missing_outcome == "zero",
        id=Column("id", run.spec.id_kind, Name("unit_id", ("units",))),
        salt=salt(run.seed),
    )
    counts = db.record("questions/counts", rows=rows, columns=set(columns.values()))
    check_subgroups(", ".join(asked.by or ()), counts["n_segments"] - 2)
    if asked.source is not None and not counts["n_joined"] and run.n_groups:
        raise InputError(
            f"source: none of its values of {run.columns.id!r} is the id of a matched unit. "
            "Check that it has rows, and that ids are written alike, leading zeros included."
        )
    outcomes = {}
    for name, column in columns.items():
        check_outcomes(name, counts[f"{column}_missing"], missing_outcome, "matched units")
        limits.check_magnitude(name, counts[f"{column}_largest"])
        outcomes[name] = Outcome(
            name, "continuous" if counts[f"{column}_not_binary"] else "binary", column=column
        )
        if name in own and run.outcome:
            outcomes[name] = replace(run.outcome, name=name)

    questions = list(_questions(wanted, asked.ratios or {}, outcomes, counts))
    found: dict[int, list[Contrast]] = defaultdict(list)
    for needed in dict.fromkeys(question.needed for question in questions):
        batch = [question for question in questions if question.needed == needed]
        design = _design(match, rows, batch, segments, by_iteration=by_iteration)
        for subgroup, contrast in _contrasts(match, design, batch, has_segments=bool(segments)):
            found[subgroup].append(contrast)
        design.discard()
    order = {question.name: at for at, question in enumerate(questions)}
    answers = [
        {
            "segment": _labels(subgroup, segments, by_iteration),
            "freedom": contrast.freedom,
            **contrast.row(),
        }
        for subgroup in sorted(found, key=lambda number: _rank(number, segments))
        for contrast in sorted(found[subgroup], key=lambda each: order[each.outcome.name])
    ]
    answers = with_adjusted_p(answers, run.run_id)
    return Answers(_with_heterogeneity(answers) if asked.by else answers, guard)


def _read(
    match: StoredMatch, asked: Effects, wanted: Mapping[str, str]
) -> tuple[list[_Values], Guard]:
    """By table, the outcomes besides the match's own."""
    db, run, guard = match.db, match.run, Guard()
    id = Column("id", run.spec.id_kind, Name("unit_id"))
    for name in wanted:
        if ordinals_of(name, [run.settings["treatment"]]):
            raise InputError(f"outcomes: {name!r} is the treatment. Leave it out.")
    found: Sequence[tuple[Name | Sql, Column]]
    if asked.source is None:
        found = match.further_columns(list(wanted), "outcomes")
    elif run.columns.id is None:
        raise InputError(
            "source needs an id, and the units were known by row number. Match with an id."
        )
    else:
        run.refuse_frequency("source", "Put the outcomes in the table that is matched.")
        first, *rest = wanted
        roles = Roles(
            source=asked.source,
            id=run.columns.id,
            treatment=first,
            outcome=first,
            covariates=[first, *rest],
        )
        source = open_source(db, asked.source, roles)
        id, guard = source.id_column(run.columns.id, "source"), Guard.of(source, asked.source)
        columns = [source.column(name, "outcomes") for name in wanted]
        rows = source.select([id, *columns])
        check_ids(db, rows, id, id.ref)
        found = [(rows, column) for column in columns]
    as_text = id.kind != run.spec.id_kind and not (
        id.is_number and replace(id, kind=run.spec.id_kind).is_number
    )
    tables: dict[Name | Sql, dict[str, tuple[Column, Codes | None]]] = defaultdict(dict)
    for (name, alias), (table, column) in zip(wanted.items(), found, strict=True):
        tables[table][alias] = column, _yes_or_no(match, table, replace(column, name=name))
    return [
        _Values(
            nested(db.sql("questions/values", rows=t, id=id, outcomes=own, as_text=as_text)),
            list(own),
            as_text,
        )
        for t, own in tables.items()
    ], guard


def _yes_or_no(match: StoredMatch, rows: Name | Sql, column: Column) -> Codes | None:
    """The codes of an outcome that is not a number."""
    if column.is_number:
        return None
    tally = Tally(match.db, rows, [Category(column)])
    levels = (
        tally.levels(column) if tally.rows and tally.distinct(column) <= limits.CLASSES else None
    )
    codes = {level.text: truth_of(level.label) for level in levels or () if level.text.strip()}
    if tally.rows and (levels is None or None in codes.values()):
        raise InputError(
            f"outcomes: {column.name!r} holds {listing(tally.examples(column))}. Give a number or "
            "a yes/no column, or derive one in a query given as source."
        )
    return {text: code for text, code in codes.items() if code is not None}


def _segments(match: StoredMatch, by: Sequence[str]) -> Iterator[_Segmenting]:
    """Each column is a field of one further word of the key, which is the segment's number."""
    book = match.run.spec.book
    for at, name in enumerate(by):
        values, labels = match.subgroups(name)
        where = {
            "ordinal": len(book.names) + at,
            "word": len(book.words),
            "shift": at * _FIELD_BITS,
        }
        field = Covariate(f"by {name}", list(labels.values()), True, 0.0, None, **where)
        yield _Segmenting(values, labels, field)


def _questions(
    wanted: Sequence[str],
    ratios: Mapping[str, Sequence[str]],
    outcomes: Mapping[str, Outcome],
    counts: Record,
) -> Iterator[_Question]:
    def with_gaps(*used: Outcome) -> frozenset[str]:
        return frozenset(each.column for each in used if counts[f"{each.column}_missing"])

    for name in wanted:
        yield _Question(name, [outcomes[name]], with_gaps(outcomes[name]))
    for at, (name, pair) in enumerate(ratios.items()):
        top, bottom = (outcomes[part] for part in pair)
        means = [counts[f"{part.column}_mean"] for part in (top, bottom)]
        if name in wanted or top.classes or bottom.classes or not means[1]:
            raise InputError(
                f"ratios: {name!r} needs a name that no outcome has, two columns of numbers, and "
                "a denominator that is not zero on average."
            )
        typical = float(f"{(means[0] or means[1]) / means[1]:.3g}")
        gap = Outcome(name, "continuous", column=f"gap{at}")
        yield _Question(name, [top, bottom, gap], with_gaps(top, bottom), typical)


def _design(
    match: StoredMatch,
    rows: Table,
    batch: Sequence[_Question],
    segments: Sequence[_Segmenting],
    *,
    by_iteration: bool,
) -> Design:
    db, spec, borrowers = match.db, match.run.spec, None
    values: Record = {"rows": rows, "needed": sorted(batch[0].needed)}
    if segments:
        arms = sorted({arm for name in spec.estimands for arm in arms_of(name)})
        borrowers = db.create(
            "questions/borrowers", members=match.tables["members"], arms=arms, **values
        )
    further = list(dict.fromkeys(o.column for q in batch for o in q.outcomes if o.column != "y"))
    ratios = [question for question in batch if question.typical]
    memberships = db.sql(
        "questions/memberships",
        tables=match.tables,
        book=spec.book,
        overlapping=spec.overlapping,
        spec=spec,
        further=further,
        gaps={
            q.outcomes[2].column: (*(o.column for o in q.outcomes[:2]), q.typical) for q in ratios
        },
        borrowers=borrowers if borrowers and borrowers.rows else None,
        by_iteration=by_iteration,
        **values,
    )
    if borrowers and borrowers.rows:  # the correction must then allow for the segments' own levels
        fields = [segment.field for segment in segments]
        book, names = Codebook([*spec.book, *fields]), {field.name for field in fields}
        spec = replace(spec, book=book, inexact=spec.inexact | names, overlapping=True)
    return make_design(db, replace(spec, further=further), memberships, range(2))


def _contrasts(
    match: StoredMatch, design: Design, batch: Sequence[_Question], *, has_segments: bool
) -> Iterator[tuple[int, Contrast]]:
    run = match.run
    found = estimate(
        design,
        *{outcome.column: outcome for question in batch for outcome in question.outcomes}.values(),
        estimand=run.estimand,
        adjust=run.settings["adjust"],
        eligible=None if has_segments else run.eligible,
    )
    if found.withheld:
        raise InputError(found.withheld)
    for subgroup, contrasts in found.contrasts.items():
        for question in batch:
            parts = [
                [c for c in contrasts if c.outcome.column == o.column] for o in question.outcomes
            ]
            for own in zip(*parts, strict=True):
                if (
                    contrast := ratio(question.name, question.typical, *own)
                    if question.typical
                    else own[0]
                ):
                    yield (
                        subgroup,
                        replace(contrast, outcome=replace(contrast.outcome, name=question.name)),
                    )


def _codes(number: int, segments: Sequence[_Segmenting]) -> list[int]:
    return [(number >> segment.field.shift) & (2**_FIELD_BITS - 1) for segment in segments]


def _rank(number: int, segments: Sequence[_Segmenting]) -> list[int]:
    """In order of value, with NULL last."""
    return [code or 2**_FIELD_BITS for code in _codes(number, segments)] or [number]


def _labels(number: int, segments: Sequence[_Segmenting], by_iteration: bool) -> list[Label]:
    codes = zip(segments, _codes(number, segments), strict=True)
    return [number] if by_iteration else [segment.field.label(code) for segment, code in codes]


def _with_heterogeneity(rows: list[Record]) -> list[Record]:
    """Welch's test that an effect is the same in every segment that has an interval."""
    from scipy.special import fdtrc

    families = defaultdict(list)
    for row in rows:
        families[row["estimand"], row["outcome"], row["outcome_class"]].append(row)
    for family in families.values():
        known = [
            row
            for row in family
            if row["std_error"] and min(row["n_treated"], row["n_control"]) > 2
        ]
        p_value, k = None, len(known)
        if k > 1:
            estimates, errors = (
                np.array([row[n] for row in known]) for n in ("estimate", "std_error")
            )
            freedom = np.array([row["freedom"] for row in known])
            shares = errors**-2 / np.sum(errors**-2)
            spread = np.sum(((estimates - shares @ estimates) / errors) ** 2) / (k - 1)
            doubt = np.sum((1 - shares) ** 2 / freedom) / (k**2 - 1)
            p_value = float(fdtrc(k - 1, 1 / (3 * doubt), spread / (1 + 2 * (k - 2) * doubt)))
        for row in family:
            row["p_heterogeneity"] = p_value
    return rows
