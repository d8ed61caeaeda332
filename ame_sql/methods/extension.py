"""Extending a stored match: its groups stand, and new units are matched by its rules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ame_sql.data.codebook import WORD_BITS, Covariate
from ame_sql.data.levels import Label
from ame_sql.data.units import Arms, Units, numbered
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Table
from ame_sql.design.design import (
    DesignSpec,
    Matching,
    Round,
    Stop,
    Strata,
    arms_of,
    make_design,
    stored_columns,
)
from ame_sql.errors import InputError, listing
from ame_sql.methods.ame.matching import ever_dropped, recounted, replay
from ame_sql.methods.distance.matching import pair
from ame_sql.methods.distance.scores import Scores, rescored
from ame_sql.methods.distance.space import Constraints, Space
from ame_sql.methods.recoding import UNSEEN, old_codes, recoded
from ame_sql.models.terms import Formula
from ame_sql.settings import Distance, Flame, Settings

_REPLAYED = Stop("extended", "Each extension plays the rounds of the first run again.")
_SAMPLE_ROWS = 5_000
_SHIFT = 0.25  # the standardized difference between new and old rows that counts as drift
# So does this fall in the matched share. New units have fewer to choose from, so some is normal.
_FALL = {"pool": 0.1, "new": 0.3}
_ERRORS = 4  # a difference of fewer standard errors may be chance


class Stored(NamedTuple):
    """What an extension needs of the stored match."""

    tables: Mapping[str, Name]
    spec: DesignSpec
    rounds: Sequence[Round]
    stop: Stop
    strata: Strata | None
    score: Formula | None
    details: Record
    kept: Sequence[str]  # as `units` names them
    further: Sequence[str]  # likewise, the outcomes after the first
    holdout_cuts: Arms | None
    n_rows: int
    n_groups: int
    share: float  # of the estimand's units in the pool, that were matched


@dataclass(frozen=True)
class Extension:
    """The source as it is now, beside the stored match."""

    db: Database
    stored: Stored
    settings: Settings
    units: Units  # its table is that of sql/extension/compare.sql
    strata: Strata | None
    score: Formula | None
    unseen: Mapping[str, Sequence[Label]]  # by covariate, the levels that the first run never saw
    counts: Record

    @classmethod
    def of(cls, db: Database, units: Units, stored: Stored, settings: Settings) -> Extension:
        before, strata, has_distance = stored.spec.book, stored.strata, settings.reads_numbers
        _check_comparable(units, stored, settings)
        rows = db.sql("db/all", relation=units.table)
        if strata and before.strata:
            book = units.book.with_strata(before.strata.name, len(before.strata.labels))
            units, strata = (
                replace(units, book=book),
                strata._replace(score=recoded(strata.score, book)),
            )
            columns = [column.name for column in db.columns(units.table)]
            rows = db.sql(
                "ame/strata", table=units.table, columns=columns, strata=strata, book=book
            )
        score = stored.score and recoded(stored.score, units.book)
        if isinstance(settings, Distance):
            units = numbered(db, units)
            rows = rescored(db, units, score, stored.details.get("support"), settings)

        now = {covariate.name: covariate for covariate in units.book}
        fields = [(then, now[then.name]) for then in before]
        fields += (
            [(before.strata, units.book.strata)] if before.strata and units.book.strata else []
        )
        codes = {new.name: old_codes(then, new) for then, new in fields}
        # These were set aside as constant, and now vary.
        constants = [
            (
                c,
                db.record("extension/usual", units=units, covariate=c, tables=stored.tables)[
                    "code"
                ],
            )
            for c in units.book
            if c.name not in codes
        ]
        compared = db.create(
            "extension/compare",
            rows=rows,
            units=units,
            tables=stored.tables,
            book=before,
            fields=fields,
            old_codes=codes,
            constants=constants,
            is_recoded=bool(constants) or any(a.labels != b.labels for a, b in fields),
            kept=stored.kept,
            further=stored.further,
            has_distance=has_distance,
            has_own_score="score" in units.columns.extras,
        )
        db.discard(units.table)
        counts = db.record("extension/counts", compared=compared, has_distance=has_distance)
        counts["n_vanished"] = stored.n_rows - (compared.rows - counts["n_new"])
        if counts["n_vanished"] > stored.n_rows / 2:
            raise InputError(
                f"The source lacks {counts['n_vanished']:,} of the match's {stored.n_rows:,} ids. "
                "extend takes the whole table, old rows and new: give that, or match afresh."
            )

        for covariate, usual in constants:
            codes[covariate.name] = [UNSEEN] * (len(covariate.labels) + 1)
            codes[covariate.name][usual] = 1
        unseen = dict(stored.details.get("extension", {}).get("unseen_levels", {}))
        for c in units.book:
            known = unseen.get(c.name, [])
            found = zip(c.labels, codes[c.name][1:], strict=True)
            if labels := [label for label, code in found if code == UNSEEN and label not in known]:
                unseen[c.name] = [*known, *labels]
        held_out = units.usable.less(_arms(counts, "pool"))
        units = replace(units, table=compared, held_out=held_out, holdout_cuts=stored.holdout_cuts)
        return cls(db, stored, settings, units, strata, score, unseen, counts)

    @property
    def has_news(self) -> bool:
        return any(self.counts[f"n_{kind}"] for kind in ("new", "vanished", "changed", "updated"))

    def matching(self) -> Matching:
        db, stored, units, counts = self.db, self.stored, self.units, self.counts
        has_distance, book = self.settings.reads_numbers, units.book
        earlier = stored.details.get("extension", {})
        last = earlier.get("last_group_id", stored.n_groups)
        values: Record = {
            "compared": units.table,
            "has_distance": has_distance,
            "overlapping": stored.spec.overlapping,
            "last": last,
        }
        has_losses = bool(counts["n_vanished"] or counts["n_changed"])
        values["standing"] = db.create(
            "extension/standing", tables=stored.tables, has_losses=has_losses, **values
        )
        rounds, dropped, added = stored.rounds, stored.spec.inexact, None
        if has_distance:
            dropped = frozenset(book.names) - units.columns.exact
            rounds = [Round(dropped)]
        if has_losses or counts["n_new"]:
            unseen = self._unseen_words() if has_distance else []
            free = db.create("extension/free", book=book, unseen=unseen, **values)
            if found := self._match(free, len(unseen)):
                dropped |= ever_dropped(found.rounds)
                members = found.design.members
                added = db.create("extension/added", members=members, free=free, **values)

        masks = list(zip(*(book.masks(each.dropped) for each in rounds), strict=True))
        memberships = db.sql(
            "extension/memberships", units=units, added=added, masks=masks, **values
        )
        spec = DesignSpec.of(
            units, dropped, overlapping=stored.spec.overlapping, estimands=stored.spec.estimands
        )
        key = range(len(book.words) + 1)
        carried = [*stored_columns(units), "was_known"]
        carried += ["score", "distance", "is_trimmed"] * has_distance
        design = make_design(db, spec, memberships, key, carried, is_numbered=True)

        matched = db.record("extension/results", members=design.members, last=last)
        n_new_groups = matched["n_new_groups"]
        first = earlier.get("first_run", {"n_rows": stored.n_rows, "matched_share": stored.share})
        about = {name: count for name, count in counts.items() if name.startswith("n_")} | {
            "n_new_groups": n_new_groups,
            "n_dissolved_groups": stored.n_groups + n_new_groups - design.groups.rows,
            "last_group_id": last + n_new_groups,
            "first_run": first,
            "unseen_levels": self.unseen,
            "drift": list(self._drift(matched, first)),
        }
        details = {
            n: v for n, v in stored.details.items() if n not in ("n_pairs", "total_distance")
        }
        if "trimmed" in details:
            details["trimmed"] = _arms(counts, "trimmed")
        stop = stored.stop._replace(detail=stored.stop.detail.partition(" The total distance")[0])
        return Matching(
            design,
            units,
            rounds if has_distance else recounted(design, rounds),
            _REPLAYED if isinstance(self.settings, Flame) else stop,
            key,
            has_distance=has_distance,
            notes=list(_notes(about, spec.cluster)),
            details=details | {"extension": about},
            strata=self.strata,
            score=self.score,
        )

    def _unseen_words(self) -> list[list[tuple[Covariate, list[int]]]]:
        """By word, each covariate with its codes in their field, or 0 for those that were seen."""
        words: dict[int, list[tuple[Covariate, list[int]]]] = {}
        for c in self.units.book.where(lambda c: c.name in self.unseen):
            levels = enumerate(c.labels, 1)
            codes = [(code << c.shift) * (label in self.unseen[c.name]) for code, label in levels]
            words.setdefault(c.word, []).append((c, [0, *codes]))
        return list(words.values())

    def _match(self, free: Table, further_words: int) -> Matching | None:
        db, stored, settings = self.db, self.stored, self.settings
        sizes = {n: int(size) for n, size in db.record("extension/sizes", rows=free).items()}
        if not all(sizes.values()):
            return None
        counts = self.units.counts | sizes
        units = replace(
            self.units, table=free, counts=counts, holdout_cuts=None, held_out=Arms(0, 0)
        )
        if not isinstance(settings, Distance):
            return replay(db, units, stored.rounds, stored.stop, settings)
        constraints = Constraints.of(units, settings.calipers or {})
        masks = [*constraints.masks, *[2**WORD_BITS - 1] * further_words]
        width = stored.details["caliper_width"]
        width = math.inf if width is None else width
        reach = min(width, math.inf if settings.max_distance is None else settings.max_distance)
        scores = Scores(db.sql("db/all", relation=free), units.usable)
        space = Space(units, replace(constraints, masks=masks), scores, None, width, reach)
        return pair(db, space, settings)

    def _drift(self, matched: Record, first: Record) -> Iterator[str]:
        """Signs that what the `first` run learned no longer fits the table."""
        units, arms, then = self.units, arms_of(self.settings.estimand), first["matched_share"]
        if units.table.rows > 2 * first["n_rows"]:
            yield f"the table has grown from {first['n_rows']:,} rows to {units.table.rows:,}"
        for part, whom in (("pool", "units"), ("new", "new units")):
            size, found = (sum(of[f"{part}{arm}"] for arm in arms) for of in (self.counts, matched))
            if size and then - found / size > _FALL[part] + 1 / math.sqrt(size):
                yield f"{found / size:.0%} of the {whom} are matched, against {then:.0%} at first"
        if not 0 < sum(_arms(self.counts, "new")) < sum(_arms(self.counts, "pool")):
            return
        values = {"compared": units.table, "book": units.book, "most": _SAMPLE_ROWS}
        samples = [self.db.arrays("extension/sample", was_known=k, **values) for k in (False, True)]
        if shifted := list(_shifted(samples, units)):
            yield f"the new rows differ from the others in {listing(shifted, 10)}"


def _shifted(samples: Sequence[Record], units: Units) -> Iterator[str]:
    """The columns with a mean, or a level's share, that differs between two samples."""
    sizes = [len(sample["treated"]) for sample in samples]
    least = max(_SHIFT, _ERRORS * math.sqrt(1 / sizes[0] + 1 / sizes[1]))

    def differ(codes: Sequence[np.ndarray], levels: int) -> bool:
        a, b = (np.bincount(each.astype(int), minlength=levels) / len(each) for each in codes)
        pooled = np.average([a, b], axis=0, weights=sizes)
        is_common = pooled * sum(sizes) >= 10  # else the normal approximation fails
        gap = abs(a - b)
        return bool(
            np.any(is_common & (gap > 0.1) & (gap > least * np.sqrt(pooled * (1 - pooled))))
        )

    if differ([sample["treated"] for sample in samples], 2):
        yield units.columns.treatment.name
    for c in units.book:
        is_shifted = differ([c.codes_in(s[f"k{c.word}"]) for s in samples], len(c.labels) + 1)
        if c.bins:
            a, b = (raw[~np.isnan(raw)] for raw in (s[f"r{c.ordinal}"] for s in samples))
            if len(a) and len(b):
                is_shifted |= abs(a.mean() - b.mean()) > least * np.append(a, b).std() > 0
        if is_shifted:
            yield c.name


def _check_comparable(units: Units, stored: Stored, settings: Settings) -> None:
    id, book = units.columns.id, units.book
    if id and id.kind != stored.spec.id_kind:
        raise InputError(
            f"The id {id.name!r} has another type than it had. Cast it, or match afresh."
        )
    if lost := [name for name in stored.spec.book.names if name not in book.names]:
        raise InputError(f"The covariate(s) {listing(lost)} no longer vary. Match afresh.")
    if settings.missing == "impute" and (gaps := book.where(lambda c: c.has_gaps)):
        raise InputError(
            f"{listing(c.name for c in gaps)} would need imputing, and a match does not store the "
            "model for that. Fill the gaps in the source, or match afresh."
        )


def _arms(counts: Record, name: str) -> Arms:
    return Arms(counts[f"{name}0"], counts[f"{name}1"])


def _notes(about: Record, cluster: str | None) -> Iterator[str]:
    yield f"Extended by {about['n_new']:,} new row(s), with {about['n_new_groups']:,} new group(s)."
    fates = {
        "n_vanished": "row(s) vanished from the source, and left the result",
        "n_changed": "row(s) changed in treatment, covariates or whether they are usable; they "
        "left any group, and were matched as new where they could be",
        "n_updated": "row(s) changed in an outcome or another value; they kept their groups, and "
        "count with their current values",
        "n_dissolved_groups": "group(s) lost an arm, and were dissolved; their other units were "
        "free to match again",
    }
    yield from (f"{about[name]:,} {fate}." for name, fate in fates.items() if about[name])
    if unseen := about["unseen_levels"]:
        levels = "; ".join(
            f"{name} {listing(labels)}" for name, labels in list(unseen.items())[:10]
        )
        yield f"Unseen by the first run, and equal to no level that it saw: {levels}."
    if cluster:
        yield f"Errors are clustered by {cluster!r}."
    if about["drift"]:
        yield f"Drift: {'; '.join(about['drift'])}. A fresh match would fit the table better."
