"""Matched sets that were made elsewhere: a column of the source, or a table of members."""

import json
from dataclasses import replace

from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, free_names
from ame_sql.design.design import (
    TARGETS,
    DesignSpec,
    Matching,
    Round,
    Stop,
    arms_of,
    make_design,
    stored_columns,
)
from ame_sql.errors import InputError, listing
from ame_sql.settings import FromGroups
from ame_sql.sources.source import Source

LACK_AN_ARM = "set(s) lack an arm, and were left out"


def match(db: Database, units: Units, source: Source | None, settings: FromGroups) -> Matching:
    """`source` holds the members, unless a column of the units does."""
    assert units.columns.id
    id_column, main = replace(units.columns.id, ref=Name("unit_id")), None
    rows: Name | Sql
    if source is None:
        group = replace(units.columns.extras["group"], ref=Name("given_group"))
        rows, member = units.table, id_column
    else:
        group, member, main = _member_columns(source, id_column, settings)
        rows = source.select(filter(None, [group, member, main]))
    values: Record = {
        "units": units,
        "id": id_column,
        "group": group,
        "member": member,
        "main": main,
    }
    listed = db.create("distance/listed", rows=rows, **values)
    members = db.create("distance/members", listed=listed)

    found = db.record("distance/check_members", listed=listed, members=members)
    if found["unknown"] is not None:
        raise InputError(f"members: no unit has the id {found['unknown']!r}. Remove that row.")
    unclear = [found[f"unclear_{arm}"] for arm in Arms._fields]  # an example of each arm
    for arm in arms_of(settings.estimand):
        if unclear[arm] is not None:
            raise InputError(
                f"members: the {Arms._fields[arm]} unit {unclear[arm]!r} is in several sets, and "
                f"the {settings.estimand} compares it within one. Merge them, or mark one in "
                "is_main."
            )
    key = len(units.book.words)
    left_out = found["n_one_armed"]
    dropped = frozenset(units.book.names)
    estimands = [e for e in TARGETS if all(unclear[arm] is None for arm in arms_of(e))]
    overlapping = bool(found["is_overlapping"])
    spec = DesignSpec.of(units, dropped, overlapping=overlapping, estimands=estimands)
    one_arm = None
    if left_out and not found["n_reused"]:  # a conditional logit needs them
        units, one_arm = _with_column(units, "one_arm_set")
    memberships = db.sql(
        "distance/given_memberships",
        units=units,
        members=members,
        key=key,
        listed=listed,
        one_arm=one_arm,
    )
    return Matching(
        make_design(db, spec, memberships, [key], stored_columns(units)),
        units,
        [Round(dropped)],
        Stop("complete", f"The sets are those of {group.name!r}."),
        [key],
        labels=db.sql(
            "distance/labels", members=members, name=json.dumps(group.name, ensure_ascii=False)
        ),
        notes=[f"{left_out:,} {LACK_AN_ARM}."] if left_out else [],
        details={"one_arm_sets": one_arm.name} if one_arm else {},
    )


def _with_column(units: Units, name: str) -> tuple[Units, Column]:
    """A further kept column, for the memberships to fill."""
    columns = units.columns
    (name,) = free_names([name], [column.name for column in columns.used])
    column = Column(name, "integer", Name(f"kept{len(columns.keep)}"))
    encoding = replace(units.encoding, columns=replace(columns, keep=[*columns.keep, column]))
    return replace(units, encoding=encoding), column


def _member_columns(
    source: Source, id_column: Column, settings: FromGroups
) -> tuple[Column, Column, Column | None]:
    def first(*names: str) -> Column | None:
        return next(filter(None, map(source.find, names)), None)

    member, main = first("unit_id", id_column.name, "id"), first("is_main")
    group = source.column(settings.group, "group") if settings.group else first("group_id", "group")
    known = {column.ref for column in (group, member, main) if column}
    rest = [column for column in source.columns if column.ref not in known]
    if len(rest) == 1:  # the one other column must be whichever is still lacking
        group, member = (group or rest[0], member) if member else (group, group and rest[0])
    if not group or not member:
        raise InputError(
            f"members needs the columns group_id (or the one named by group) and unit_id; it has "
            f"{listing((column.name for column in source.columns), 8)}."
        )
    return group, member, main
