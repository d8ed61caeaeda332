"""Finds the columns that an analysis names: in the stored tables if it can, else in the source."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ame_sql.data import limits
from ame_sql.data.bins import whole_ranges
from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Category, Tally
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record
from ame_sql.design.profiles import Variable
from ame_sql.design.weighing import Design
from ame_sql.errors import InputError
from ame_sql.sources.source import places_of
from ame_sql.store.origin import further_columns


@dataclass(frozen=True)
class Finder:
    db: Database
    tables: Mapping[str, Name]
    run: Record
    design: Design
    source: Any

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
            if not places_of(name, names):
                raise InputError(f"categorical: {name!r} is not among the {option}. Add it there.")
        declared = [*categorical, *json.loads(self.run["settings"])["categorical"]]
        found = {name: self._stored(name, bool(places_of(name, declared))) for name in names}
        rest = [name for name in names if not found[name]]
        columns = further_columns(
            self.db, self.tables["units"], self.run, rest, option, self.source
        )
        for name, (table, column) in zip(rest, columns, strict=True):
            found[name] = [self._plain(name, table, column, option, declared)]
        return [variable for name in names for variable in found[name][: 2 if with_bins else 1]]

    def _stored(self, name: str, is_category: bool) -> list[Variable]:
        book, outcome = self.design.book, self.design.outcome
        for place in places_of(name, book.names)[:1]:
            covariate = book.covariates[place]
            return [] if covariate.bins and is_category else self._coded(covariate)
        settings = json.loads(self.run["settings"])
        is_as_given = settings["positive"] is None and settings["missing_outcome"] != "zero"
        if (
            outcome
            and is_as_given
            and not (outcome.classes or is_category)
            and places_of(name, [outcome.name])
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
        if (column.is_number or column.is_time) and not places_of(name, categorical):
            for bins in whole_ranges(self.db, table, [column]).values():
                return Variable(
                    name, table, column=column, origin=bins.origin, is_binary=bins.is_binary
                )
            constant = self.db.record("data/ranges", rows=table, columns=[column])["low0"]
            return Variable(name, table, column=column, origin=constant or 0.0)
        tally = Tally(self.db, table, [Category(column)])
        if tally.distinct(column) > limits.SUBGROUPS:
            raise InputError(
                f"{option}: {name!r} has over {limits.SUBGROUPS:,} categories. Give a number or a "
                "coarser column."
            )
        levels = tally.levels(column)
        labels, texts = [level.label for level in levels], [level.text for level in levels]
        return Variable(name, table, column=column, labels=labels, texts=texts)
