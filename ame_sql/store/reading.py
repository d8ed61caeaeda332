"""Reading a stored match back: its design, its covariates, and further columns of its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from ame_sql.data import limits
from ame_sql.data.bins import whole_ranges
from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import (
    Category,
    Label,
    Tally,
    check_subgroups,
    subgroup_labels,
)
from ame_sql.data.units import Units, fingerprint, read_units, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql, Table, free_names, nested
from ame_sql.design.design import Design, make_design
from ame_sql.design.profiles import Variable
from ame_sql.errors import InputError
from ame_sql.settings import METHODS, NumberRoles, Roles
from ame_sql.sources.files.cells import interpreted
from ame_sql.sources.frequency import expanded
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import Source, open_source, ordinals_of
from ame_sql.store.record import MatchRun

_UNIT_ID = Name("unit_id")


@dataclass(frozen=True)
class StoredMatch:
    """A match's tables, within one piece of work."""

    db: Database
    tables: Mapping[str, Name]
    run: MatchRun
    given: Any  # a source to read in place of the run's own

    def design(self) -> Design:
        run = self.run
        memberships = self.db.sql(
            "result/memberships",
            tables=self.tables,
            spec=run.spec,
            outcome=run.outcome,
            id=Column("id", run.spec.id_kind, _UNIT_ID),
            salt=salt(run.seed),
        )
        return make_design(self.db, run.spec, memberships, [0])

    def reopen(self) -> tuple[Source, Roles]:
        """The source's units, with the roles that the run resolved."""
        source, roles = self._open()
        return expanded(source, roles), roles

    def _open(self) -> tuple[Source, Roles]:
        run = self.run
        if self.given is None and run.source_kind == "frame":
            raise InputError(
                "This needs the source, a frame that is not in the database. "
                "Pass it as load(..., source=frame), or store the columns with keep."
            )
        roles = {f.name: run.settings[f.name] for f in fields(Roles) if f.name in run.settings}
        roles |= {
            "covariates": run.columns.covariates,
            "id": run.columns.id or False,
            "exclude": (),
            "keep": (),
            "outcome": run.outcome_names or None,
            "cluster": run.spec.cluster or False,
        }
        roles["source"] = run.source if self.given is None else self.given
        resolved = (NumberRoles if METHODS[run.method].reads_numbers else Roles)(**roles)
        is_old = run.columns.meanings is None
        source = open_source(self.db, resolved.source, resolved, is_format_1=is_old)
        as_text = {name for name, kind in run.columns.types.values() if kind == "other"}
        columns = [c.unconverted() if c.name in as_text else c for c in source.columns]
        return replace(source, columns=columns), resolved

    def units_with(self, names: Sequence[str]) -> Name:
        """The table `units`, with any of these that are a file's kept text read by its meaning."""
        columns = self.run.columns
        stored = list(columns.keep.values())
        kept = [stored[at] for name in names for at in ordinals_of(name, list(columns.keep))]
        return interpreted(self.db, self.tables["units"], kept, columns.meanings or {})

    def guard(self) -> Guard:
        """What the source reads now."""
        source, roles = self._open()
        return Guard.of(source, roles.source)

    def read_unchanged(self, source: Source, roles: Roles, keep: Sequence[str] = ()) -> Units:
        """Read the source as the run did, and refuse unless it gives the same fingerprint."""
        changed = f"The source, {source}, has changed since the match"
        self.db.check_scratch()  # its refusal is no change to the source
        try:
            units = read_units(source, replace(roles, keep=keep), self.run.spec.book)
        except InputError as error:
            raise InputError(f"{changed}: {error}") from None
        if fingerprint(self.db, units) != self.run.fingerprint:
            raise InputError(
                f"{changed}: its fingerprint differs. Run the match again, with keep for the "
                "columns you need later."
            )
        return units

    def matched_rows(self, *, view: bool = False, in_order: bool = False) -> Sql:
        if view:
            self.run.refuse_frequency("A view", "Make a table.")
            if self.run.columns.id is None:
                raise InputError(
                    "A view needs an id, since row numbers change with the rows. Make a table."
                )
        source, roles = self.reopen()
        if not view:  # one copy, so that the rows returned are the rows checked
            source = source.settled()
        id_column = self.read_unchanged(source, roles).columns.id
        assert id_column
        used = [*source.columns, id_column]
        return self.db.sql(
            "result/matched_data",
            rows=nested(source.query(used)) if view else source.select(used),
            columns=source.columns,
            names=free_names([column.name for column in source.columns], ["group_id", "weight"]),
            id=id_column,
            units=self.tables["units"],
            in_order=in_order,
        )

    def variables(
        self,
        names: Sequence[str],
        option: str,
        categorical: Sequence[str] = (),
        *,
        with_bins: bool = False,
    ) -> list[Variable]:
        """A covariate is read as the match read it. `with_bins`, its bins follow its values."""
        if len(names) > limits.COVARIATES:
            raise InputError(f"{option} names over {limits.COVARIATES:,} columns. Name fewer.")
        for name in categorical:
            if not ordinals_of(name, names):
                raise InputError(f"categorical: {name!r} is not among the {option}. Add it there.")
        declared = [*categorical, *self.run.settings["categorical"]]
        found = {name: self._stored(name, bool(ordinals_of(name, declared))) for name in names}
        rest = [name for name in names if not found[name]]
        columns = self.further_columns(rest, option)
        for name, (table, column) in zip(rest, columns, strict=True):
            found[name] = [self._plain(name, table, column, option, declared)]
        return [variable for name in names for variable in found[name][: 2 if with_bins else 1]]

    def _stored(self, name: str, is_category: bool) -> list[Variable]:
        book, outcome = self.run.spec.book, self.run.outcome
        for ordinal in ordinals_of(name, book.names)[:1]:
            covariate = book.covariates[ordinal]
            return [] if covariate.bins and is_category else self._coded(covariate)
        settings = self.run.settings
        is_as_given = settings["positive"] is None and settings["missing_outcome"] != "zero"
        if (
            outcome
            and is_as_given
            and not (outcome.classes or is_category)
            and ordinals_of(name, [outcome.name])
        ):
            column = Column(name, "float", Name("outcome"))
            return [self._plain(name, self.tables["units"], column, "outcome", ())]
        return []

    def _coded(self, covariate: Covariate) -> list[Variable]:
        where = covariate.name, self.tables["codes"], covariate
        levels = Variable(*where, labels=covariate.labels)
        if not (bins := covariate.bins):
            return [levels]
        measure = Variable(*where, origin=bins.origin, is_binary=bins.is_binary)
        return (
            [measure] if covariate.is_number else [replace(measure, is_values_of_bins=True), levels]
        )

    def _plain(
        self, name: str, table: Name, column: Column, option: str, categorical: Sequence[str]
    ) -> Variable:
        if (column.is_number or column.is_time) and not ordinals_of(name, categorical):
            draw = {
                "id": Column("id", self.run.spec.id_kind, _UNIT_ID),
                "salt": salt(self.run.seed),
            }
            for bins in whole_ranges(self.db, table, [column], **draw).values():
                return Variable(
                    name, table, column=column, origin=bins.origin, is_binary=bins.is_binary
                )
            ranges = self.db.record("data/ranges", rows=table, columns=[column])
            return Variable(name, table, column=column, origin=ranges["low0"] or 0.0)
        tally = Tally(self.db, table, [Category(column)])
        if tally.distinct(column) > limits.SUBGROUPS:
            raise InputError(
                f"{option}: {name!r} has over {limits.SUBGROUPS:,} categories. Give a number or a "
                "coarser column."
            )
        levels = tally.levels(column)
        labels, texts = [level.label for level in levels], [level.text for level in levels]
        return Variable(name, table, column=column, labels=labels, texts=texts)

    def further_columns(self, names: Sequence[str], option: str) -> list[tuple[Name, Column]]:
        """Each a stored column, or else the source's, in a table that has `unit_id`."""
        units, kept = self.units_with(names), {**self.run.columns.further, **self.run.columns.keep}
        stored = {c.name: c for c in self.db.columns(units)} if kept and names else {}
        found: dict[str, tuple[Name, Column]] = {}
        for name in names:
            for ordinal in ordinals_of(name, list(kept))[:1]:
                found[name] = units, stored[list(kept.values())[ordinal]]
        if rest := list(dict.fromkeys(name for name in names if name not in found)):
            source, roles = self.reopen()
            columns = [source.column(name, option) for name in rest]
            table = self.read_unchanged(source, roles, rest).table
            for ordinal, (name, column) in enumerate(zip(rest, columns, strict=True)):
                found[name] = table, replace(column, ref=Name(f"kept{ordinal}"))
        return [found[name] for name in names]

    def subgroups(self, by: str) -> tuple[Table, dict[str, Label]]:
        """Each unit's value as text, and the label of each text, in order."""
        db, book, template = self.db, self.run.spec.book, "result/subgroup_values"
        for covariate in (book.covariates[ordinal] for ordinal in ordinals_of(by, book.names)[:1]):
            if covariate.is_number:  # its code says only that it has a value
                break
            check_subgroups(by, len(covariate.labels))
            values = db.create(
                template, rows=self.tables["codes"], id=_UNIT_ID, covariate=covariate
            )
            return values, {str(code): label for code, label in enumerate(covariate.labels, 1)}
        ((rows, column),) = self.further_columns([by], "by")
        values = db.create(template, rows=rows, id=_UNIT_ID, covariate=None, column=column)
        found = db.records("result/subgroups", values=values, most=limits.SUBGROUPS)
        return values, subgroup_labels(replace(column, name=by), [row["text"] for row in found])
