"""The rows that rank covariates, and are never matched."""

from dataclasses import replace

import numpy as np

from ame_sql.data import limits
from ame_sql.data.levels import spelling
from ame_sql.data.roles import Columns, find_outcome
from ame_sql.data.sample import Sample, fetch
from ame_sql.data.units import Arms, Units, bins_of, count_levels, encode_units, plan_encoding
from ame_sql.db.database import Database
from ame_sql.errors import InputError, listing
from ame_sql.settings import Flame
from ame_sql.sources.keys import ROW_NUMBER, parts_of
from ame_sql.sources.source import Source


def default_size(rows: int) -> int:
    """10% of an arm, raised towards 500 rows up to 25%, and at most 50,000."""
    return min(50_000, max(round(rows / 10), min(500, rows // 4)))


def split_holdout(db: Database, units: Units, fraction: float | None) -> tuple[Units, Sample]:
    """Set aside the units of each arm with the lowest draws, or whole clusters of them."""
    sizes = Arms(*(round(fraction * n) if fraction else default_size(n) for n in units.usable))
    for arm, size, usable in zip(Arms._fields, sizes, units.usable, strict=True):
        if not 0 < size < usable:
            raise InputError(
                f"The {usable:,} {arm} unit(s) are too few to split into a holdout and rows to "
                "match. Give a separate holdout or another fraction, or give weights."
            )
    _check_size(sum(sizes))
    cuts = Arms(**db.record("data/cuts", units=units, sizes=sizes))
    holdout = fetch(db, units, cuts, is_holdout=True)
    if units.columns.cluster and not all(units.usable.less(holdout.sizes)):
        raise InputError(
            f"An arm has too few levels of {units.columns.cluster.name!r} to split into a holdout "
            "and rows to match. Give a separate holdout or weights, or a finer cluster."
        )
    return replace(units, holdout_cuts=cuts, held_out=holdout.sizes), holdout


def read_holdout(source: Source, units: Units, settings: Flame) -> Sample:
    """Another source's rows, in the codes of the data."""
    db, columns = source.db, holdout_columns(source, units.columns, units.book.names, settings)
    bins = bins_of(units.book, columns)
    roles = replace(settings, missing="keep")
    assert columns.outcome
    own = units.outcome and units.outcome.name
    if columns.outcome.is_number and own not in (None, columns.outcome.name):
        roles = replace(roles, positive=None)  # it names a value of the source's outcome
    with db.atomic():
        rows = source.select(columns.used)
        tally = count_levels(source, rows, columns, bins, roles)
        encoding = plan_encoding(tally, columns, bins, roles, like=units.encoding)
        _check_size(encoding.rows)
        holdout = encode_units(db, rows, encoding, roles, "holdout")
    sample = fetch(db, holdout, None)
    db.discard(holdout.table)
    return _recoded(sample, units)


def holdout_columns(source: Source, data: Columns, names: list[str], settings: Flame) -> Columns:
    own = data.outcome.name if data.outcome else None
    outcome = settings.holdout_outcome or own or "outcome"
    further = () if settings.holdout_outcome else data.further
    has_id = data.id and all(source.find(part.name) for part in parts_of(data.id))
    id = source.id_column(data.id.name) if data.id and has_id and data.id != ROW_NUMBER else None
    return Columns(
        id,
        source.column(data.treatment.name, "holdout").unconverted(),
        find_outcome(source, outcome, "holdout_outcome"),
        [source.column(name, "holdout") for name in names],
        data.categorical | ({outcome} if own in data.categorical else set()),
        further=[find_outcome(source, column.name, "holdout") for column in further],
    )


def _check_size(rows: int) -> None:
    if rows > limits.HOLDOUT_ROWS:
        raise InputError(
            f"The holdout has {rows:,} rows; the limit is {limits.HOLDOUT_ROWS:,}, since it is "
            "held in memory. Give a smaller holdout, or leave the default."
        )


def _recoded(sample: Sample, units: Units) -> Sample:
    """Levels that only the holdout has get codes after the data's."""
    codes, labels = [], []
    for covariate, own_codes, own_labels in zip(
        units.book, sample.codes, sample.labels, strict=True
    ):
        known = {spelling(v): code for code, v in enumerate(covariate.labels, 1) if v is not None}
        new = [label for label in own_labels if spelling(label) not in known]
        if (
            known
            and len(new) == len(own_labels) > 0
            and type(new[0]) is not type(covariate.labels[0])
        ):
            raise InputError(
                f"The covariate {covariate.name!r} holds {listing(covariate.labels, 3)} in the "
                f"source but {listing(new, 3)} in the holdout. Code it one way in both."
            )
        known |= {
            spelling(label): code for code, label in enumerate(new, len(covariate.labels) + 1)
        }
        codes.append(
            np.array([covariate.null_code, *(known[spelling(v)] for v in own_labels)])[own_codes]
        )
        labels.append([*covariate.labels, *new])
    return replace(sample, codes=np.array(codes, dtype=np.int32), labels=labels)
