"""The object that every method returns."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ame_sql.db import store
from ame_sql.db.values import Record, Small
from ame_sql.design.weighing import Design
from ame_sql.errors import InputError
from ame_sql.estimation import effects
from ame_sql.report import audit, dbt
from ame_sql.report.summary import summarize
from ame_sql.results.base import BaseResult
from ame_sql.results.cates import cate_rewards
from ame_sql.results.frames import by_subgroup, typed
from ame_sql.results.inference import Inference
from ame_sql.results.learned import learn_policy
from ame_sql.results.lookup import find_unit
from ame_sql.results.policy import Policy
from ame_sql.results.relation import relation_of
from ame_sql.results.subgroups import effects_by
from ame_sql.results.visuals import Visuals
from ame_sql.settings.options import whole
from ame_sql.store import export, kinds
from ame_sql.store.home import Home
from ame_sql.store.layout import design_from_text
from ame_sql.store.reading import matched_rows, ordered, public_rows

if TYPE_CHECKING:
    import pandas as pd


class Result(Inference, Visuals, BaseResult):
    """A match. Its large tables stay in the database until a method asks for one."""

    kind = kinds.MATCH
    _home: Home

    def __init__(self, home: Home, small: Small, source: Any = None) -> None:
        super().__init__(small, home)
        self._source = source
        self._lent = ExitStack()  # the connections that relations read from

    # The stored tables

    def units(self) -> pd.DataFrame:
        """Every row of the source, with its status, main group and weight."""
        return self._frame("units")

    def groups(self) -> pd.DataFrame:
        """Each matched group, with its CATE and the values that it shares."""
        return self._frame("groups")

    def members(self) -> pd.DataFrame:
        """Each unit of each group."""
        return self._frame("members")

    def iterations(self) -> pd.DataFrame:
        """Each round: what it left out, its PE and BF, and how many it matched."""
        return self._small_frame("iterations")

    def propensity(self) -> pd.DataFrame:
        """The coefficients of the logistic propensity model, in the covariates' own units."""
        if not (terms := json.loads(self._run["details"]).get("propensity")):
            raise InputError("This match did not fit a logistic propensity model.")
        return typed({"term": str, "coefficient": float, "std_error": float}, terms)

    def effects(self, by: str | None = None) -> pd.DataFrame:
        """The effect on the matched units: overall, by "iteration", or by a column's values.

        Within a subgroup, a unit is compared only with members of its group who share its value.
        """
        if by is None:
            return self._small_frame("effects")
        rows = []
        if self._design.outcome:
            with self._home.open() as db:
                rows = effects_by(db, self._home.tables, self._run, self._design, by, self._source)
        return by_subgroup(by, effects.COLUMNS, rows)

    # Units and groups

    def group_of(self, id: Any, all: bool = False) -> pd.DataFrame:
        """The members of a unit's main group, or of all its groups. Empty if it is unmatched."""
        with self._home.open() as db:
            kind = self._design.id_kind
            text, _ = find_unit(db, self._home.tables["units"], kind, id)
            return db.frame(
                "result/group_of", tables=self._home.tables, id=text, kind=kind, all=all
            )

    def cate(self, id: Any) -> float | dict[str, float] | None:
        """The CATE of a unit's main group, by class where there are classes; None if unmatched."""
        if not (outcome := self._design.outcome):
            raise InputError("This match has no outcome, so it has no CATE.")
        with self._home.open() as db:
            _, unit = find_unit(db, self._home.tables["units"], self._design.id_kind, id)
            if unit["group_id"] is None or not outcome.classes:
                return None if unit["cate"] is None else float(unit["cate"])
            found = db.records(
                "result/class_cates", tables=self._home.tables, group_id=unit["group_id"]
            )
        return dict.fromkeys(outcome.classes, 0.0) | {row["outcome"]: row["cate"] for row in found}

    def best_groups(self, n: int = 10) -> pd.DataFrame:
        """The groups that agree on the most covariates; among those, the most precise."""
        most = whole(1).check("n", n)
        with self._home.open() as db:
            return db.frame("result/best_groups", groups=self._home.tables["groups"], most=most)

    def matched_data(
        self, into: str | None = None, view: bool = False, out: str | os.PathLike[str] | None = None
    ) -> pd.DataFrame | None:
        """The source's matched rows, with `group_id` and `weight`.

        With `into` they stay in the database, as a table of that name or a view of the source.
        With `out` they go to that .parquet or .csv file.
        """
        if view and (not into or self._home.held or self._run["source_kind"] in ("file", "frame")):
            raise InputError("A view needs into, a stored result, and a source in the database.")
        if into is not None and out is not None:
            raise InputError("The rows go to one place: give into or out, not both.")
        path = None if out is None else export.check_file(out, self._inputs)
        with self._home.open(write=into is not None) as db:
            rows = partial(matched_rows, db, self._home, self._run, self._source)
            if path:
                export.write(db, {path: rows(in_order=True)})
            elif into is None:
                return db.frame("db/copy", select=rows(in_order=True))
            else:
                name = store.claim(db, into)
                if name in self._home.tables.values() or str(name) == self._run["source"]:
                    raise InputError(
                        f"into: {name} is the source or part of the result. Choose another."
                    )
                db.replace(name, rows(view=view), is_view=view)
        return None

    def policy(self, method: str = "tree", **options: Any) -> Policy:
        """Learn whom to treat from the matched units' CATEs; see `Scores.policy`."""
        rewards = partial(cate_rewards, self._home, self._run, self._design, self._source)
        return learn_policy(self._home, self._run, rewards, {"method": method, **options})

    # Elsewhere

    def sql(self, source: str | None = None) -> str:
        """One SELECT that repeats the match, with the covariate sets that were learned.

        It reads the run's source, or `source`: a table, a query, or a dbt expression such as
        "{{ ref('customers') }}".
        """
        return audit.query(self._home, self._small, self._design, source)

    def dbt_sources(self) -> str:
        """The text of a dbt sources.yml that describes and tests the stored tables."""
        return dbt.text(self._home, self._run)

    def relation(self, table: str = "units") -> Any:
        """One of the tables, or "matched_data", as a DuckDB relation. It lasts until `close()`."""
        return relation_of(self._home, self._run, self._source, table, self._lent)

    # Output

    def __str__(self) -> str:
        return summarize(self._small, self._home.prefix)

    def close(self) -> None:
        """Drop the tables of a result that was not stored."""
        super().close()
        self._lent.close()

    @cached_property
    def _design(self) -> Design:
        return design_from_text(self._run["design"])

    @property
    def _inputs(self) -> list[Any]:
        settings = json.loads(self._run["settings"])
        return [self._run["source"], settings.get("holdout"), settings.get("members"), self._source]

    def _frame(self, table: str) -> pd.DataFrame:
        with self._home.open() as db:
            return db.frame("db/copy", select=ordered(db, self._home, table))

    def _unpacked(self, run: Record) -> Record:
        return run | {"columns": json.loads(run["columns"])}

    def _write(self, paths: Mapping[str, Path]) -> None:
        with self._home.open() as db:
            export.write(db, {path: public_rows(db, self._home, t) for t, path in paths.items()})
