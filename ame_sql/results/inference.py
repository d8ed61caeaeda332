"""The analyses of a result. Their keywords are declared in settings/inference.py."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ame_sql.db.database import Database
from ame_sql.db.values import Record, Small
from ame_sql.design import balance, profiles
from ame_sql.design.weighing import TARGETS, Design
from ame_sql.errors import InputError
from ame_sql.inference import balance_tests, regression, time_to_event
from ame_sql.inference.sensitivity import Sensitivity, sensitivity
from ame_sql.inference.sets import Sets
from ame_sql.inference.significance import Significance, test_effect
from ame_sql.results.frames import typed
from ame_sql.results.variables import Finder
from ame_sql.settings import inference as declared
from ame_sql.sources.source import places_of
from ame_sql.store.home import Home

if TYPE_CHECKING:
    import pandas as pd


class Inference:
    """The part of `Result` that goes from a match to a conclusion."""

    _home: Home
    _small: Small
    _run: Record
    _source: Any

    if TYPE_CHECKING:

        @property
        def _design(self) -> Design: ...

    def balance(self, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
        """Standardized differences before and after matching: with no arguments, the stored table.

        Options: categorical, denominator, ecdf.
        """
        asked = declared.Balance.of({"columns": columns} | options)
        if asked == declared.Balance():
            return typed(balance.COLUMNS, self._small["balance"])
        own = TARGETS[json.loads(self._run["settings"])["estimand"]]
        targets = balance.DENOMINATORS[asked.denominator] if asked.denominator else own
        with self._home.open() as db:
            rows = [
                row
                for profile in self._profiles(db, asked)
                for row in profiles.balance_rows(db, profile, targets, with_ecdf=asked.ecdf)
            ]
        return typed(balance.COLUMNS | (profiles.ECDF_COLUMNS if asked.ecdf else {}), rows)

    def balance_tests(self, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
        """Pooled and Welch t-tests and chi-square tests between the arms, before and after.

        Options: categorical.
        """
        asked = declared.Described.of({"columns": columns} | options)
        with self._home.open() as db:
            rows = [
                row for each in self._profiles(db, asked) for row in balance_tests.rows_of(each)
            ]
        return typed(balance_tests.COLUMNS, rows)

    def unmatched(self, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
        """How the unmatched treated differ from the matched. Empty if all were matched.

        Options: categorical, arm.
        """
        asked = declared.Unmatched.of({"columns": columns} | options)
        arm = int(asked.arm == "treated")
        with self._home.open() as db:
            rows = [
                row
                for each in self._profiles(db, asked)
                for row in profiles.unmatched_rows(each, arm)
            ]
        return typed(profiles.UNMATCHED_COLUMNS, (row for row in rows if row["n_unmatched"]))

    def sample_sizes(self) -> pd.DataFrame:
        """Each arm's units by status, and the effective sample size of the matched ones."""
        with self._home.open() as db:
            units = self._home.tables["units"]
            rows = db.records("inference/sizes", units=units, statuses=profiles.STATUSES)
        counts = dict.fromkeys(["total", *profiles.STATUSES], int)
        return typed({"arm": str, **counts, "effective": float}, rows)

    def test(
        self,
        kind: str = declared.EffectTest.kind,
        alternative: str = declared.EffectTest.alternative,
        **options: Any,
    ) -> Significance:
        """Test for an effect within groups: "randomization", "paired_t", "wilcoxon" or "mcnemar".

        Options: method, draws, seed, continuity.
        """
        asked = declared.EffectTest.of({"kind": kind, "alternative": alternative} | options)
        with self._sets() as sets:
            return test_effect(sets, asked)

    def regress(
        self,
        model: str = declared.Regression.model,
        covariates: Sequence[str] = declared.Regression.covariates,
        **options: Any,
    ) -> pd.DataFrame:
        """The coefficients of a "linear", "conditional_logit" or "gee" model of the outcome, with
        the treatment's first. `attrs` describes the fit.

        Options: categorical, cluster, correlation.
        """
        asked = declared.Regression.of({"model": model, "covariates": covariates} | options)
        with self._sets() as sets:
            regression.check_model(sets, asked)
            for name in asked.covariates:
                if places_of(name, [sets.settings["treatment"], sets.outcome.name]):
                    raise InputError(f"covariates: {name!r} is in the model already. Leave it out.")
            names = self._named(asked.covariates)
            variables = self._finder(sets.db).variables(names, "covariates", asked.categorical)
            rows, about = regression.regress(sets, variables, asked)
        table = typed(regression.COLUMNS, rows)
        table.attrs = about
        return table

    def sensitivity(
        self, gamma: float | Sequence[float] | None = None, **options: Any
    ) -> Sensitivity:
        """Rosenbaum's bounds on the p-value, and the hidden bias at which the finding is lost.

        Options: alpha, alternative, method, zeros.
        """
        asked = declared.Bounding.of({"gamma": gamma} | options)
        with self._sets() as sets:
            return sensitivity(sets, asked)

    def survival(
        self, time: str | None = None, event: str | None = None, **options: Any
    ) -> time_to_event.Survival:
        """Kaplan-Meier curves, marginal and stratified Cox models, and log-rank tests.

        Options: times, ties, interval.
        """
        asked = declared.TimeToEvent.of({"time": time, "event": event} | options)
        with self._sets() as sets:
            variables = self._finder(sets.db).variables([asked.time, asked.event], "time or event")
            return time_to_event.analyse(sets, variables, asked)

    def _sensitivity_curve(self) -> Sensitivity:
        with self._sets() as sets:
            return sensitivity(sets, declared.Bounding(), as_curve=True)

    def _named(self, names: Sequence[str] | None) -> Sequence[str]:
        return self._design.book.names if names is None or names == ("all",) else names

    def _profiles(self, db: Database, asked: declared.Described) -> Iterator[profiles.Profile]:
        names = self._named(asked.columns)
        variables = self._finder(db).variables(names, "columns", asked.categorical, with_bins=True)
        return profiles.profiles(db, self._home.tables["units"], variables)

    def _finder(self, db: Database) -> Finder:
        return Finder(db, self._home.tables, self._run, self._design, self._source)

    @contextmanager
    def _sets(self) -> Iterator[Sets]:
        with self._home.open() as db:
            units, outcome = self._home.tables["units"], self._design.outcome
            yield Sets(
                db, units, self._run, outcome, self._small["effects"], self._small["balance"]
            )
