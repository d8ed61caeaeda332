"""The object that every matching method returns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from ame_sql.data.levels import spelling
from ame_sql.db import store
from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Kind, Name, Record, free_names
from ame_sql.design import balance, profiles
from ame_sql.design.balance import level_text
from ame_sql.design.design import TARGETS
from ame_sql.errors import InputError
from ame_sql.estimation.effects import COLUMNS, estimate
from ame_sql.inference import balance_tests, regression
from ame_sql.inference.sensitivity import Sensitivity, sensitivity
from ame_sql.inference.sets import Sets
from ame_sql.inference.significance import Significance, test_effect
from ame_sql.inference.survival import Survival, analyse
from ame_sql.methods.given import LACK_AN_ARM
from ame_sql.report import audit, dbt
from ame_sql.report.data import ReportData
from ame_sql.report.page import report_html, summary_html
from ame_sql.report.plots.kinds import plot as draw_plot
from ame_sql.report.summary import summarize
from ame_sql.results.base import BaseResult, FilePath, check_report, saved, typed
from ame_sql.results.learned import Policy
from ame_sql.runner import extending, life_cycle
from ame_sql.runner.questions import SEGMENT_COLUMNS, answer
from ame_sql.settings import inference as declared
from ame_sql.settings.effects import Effects
from ame_sql.settings.options import as_method, choice, whole
from ame_sql.settings.policy import Rule
from ame_sql.settings.report import Plotting, Presentation, Report
from ame_sql.sources.guard import Guard
from ame_sql.sources.keys import key_text
from ame_sql.sources.source import ordinals_of
from ame_sql.store import export
from ame_sql.store.format import select_rows
from ame_sql.store.reading import StoredMatch
from ame_sql.store.record import MatchRun
from ame_sql.store.tables import Finished

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyRelation
    from matplotlib.figure import Figure

TableName = Literal[
    "units", "groups", "members", "iterations", "effects", "balance", "run", "matched_data"
]


class Result(BaseResult[MatchRun]):
    """A match. Its large tables stay in the database until a method asks for one."""

    def __init__(self, finished: Finished[MatchRun]) -> None:
        super().__init__(finished)
        self._storage = finished.storage
        self._connections = ExitStack()  # those that relations read from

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
        return self._summary("iterations")

    def propensity(self) -> pd.DataFrame:
        """The coefficients of the logistic propensity model, in the covariates' own units."""
        if not (terms := self._run.details.get("propensity")):
            raise InputError("This match did not fit a logistic propensity model.")
        return typed({"term": str, "coefficient": float, "std_error": float}, terms)

    def _effects(self, asked: Effects) -> pd.DataFrame:
        """A row for each estimand, outcome or ratio, and segment; by default, the stored table."""
        if asked == Effects():
            return self._summary("effects")
        with self._storage.open(write=asked.into is not None) as db:
            rows, guard = answer(self._stored(db), asked)
            segments = free_names(asked.by or (), list(SEGMENT_COLUMNS))
            columns = dict.fromkeys(segments, object) | (SEGMENT_COLUMNS if segments else COLUMNS)
            rows = [row | dict(zip(segments, row["segment"], strict=True)) for row in rows]
            if asked.into is not None:
                name = store.claim(db, asked.into)
                (self._guard | guard).check_table(db, name)
                texts = [
                    row | {n: None if row[n] is None else level_text(row[n]) for n in segments}
                    for row in rows
                ]
                db.replace(name, select_rows(db, columns | dict.fromkeys(segments, str), texts))
        return typed(columns, rows)

    effects = as_method(Effects, _effects)

    # Units and groups

    def group_of(self, id: Any, all: bool = False) -> pd.DataFrame:
        """The members of a unit's main group, or of all its groups. Empty if it is unmatched."""
        with self._storage.open() as db:
            kind = self._run.spec.id_kind
            text, _ = _find_unit(db, self._storage.names["units"], kind, id)
            return db.frame(
                "result/group_of", tables=self._storage.names, id=text, kind=kind, all=all
            )

    def cate(self, id: Any) -> float | dict[str, float] | None:
        """The CATE of a unit's main group, by class where there are classes; None if unmatched."""
        if not (outcome := self._run.outcome):
            raise InputError("This match has no outcome, so it has no CATE.")
        if self._run.withheld:
            raise InputError(self._run.withheld)
        with self._storage.open() as db:
            text, unit = _find_unit(db, self._storage.names["units"], self._run.spec.id_kind, id)
            if unit["group_id"] is None or not outcome.classes:
                return None if unit["cate"] is None else float(unit["cate"])
            design, run = self._stored(db).design(), self._run
            found = estimate(design, outcome, estimand=run.estimand, adjust=run.settings["adjust"])
            tables = {"members": design.members, "groups": found.groups}
            group = db.record("result/class_cates", id=text, kind=run.spec.id_kind, **tables)
        return {label: group[f"cate{at}"] for at, label in enumerate(outcome.classes)}

    def best_groups(self, n: int = 10) -> pd.DataFrame:
        """The groups that agree on the most covariates; among those, the most precise."""
        most = whole(1).check("n", n)
        with self._storage.open() as db:
            return db.frame("result/best_groups", groups=self._storage.names["groups"], most=most)

    @overload
    def matched_data(self) -> pd.DataFrame: ...
    @overload
    def matched_data(
        self, into: str | None = None, view: bool = False, out: FilePath | None = None
    ) -> pd.DataFrame | None: ...
    def matched_data(
        self, into: str | None = None, view: bool = False, out: FilePath | None = None
    ) -> pd.DataFrame | None:
        """The source's matched rows, with `group_id` and `weight`.

        With `into` they stay in the database, as a table of that name or a view of the source.
        With `out` they go to that .parquet or .csv file.
        """
        if view and (not into or self._storage.held or self._run.source_kind in ("file", "frame")):
            raise InputError("A view needs into, a stored result, and a source in the database.")
        if into is not None and out is not None:
            raise InputError("The rows go to one place: give into or out, not both.")
        guard = Guard() if into is None and out is None else self._guard
        path = None if out is None else export.check_file(out, guard)
        with self._storage.open(write=into is not None) as db:
            stored = self._stored(db)
            if into is None and path is None:
                return db.frame("db/copy", select=stored.matched_rows(in_order=True))
            guard |= stored.guard()  # a view may read other tables than it did
            if path:
                guard.check_file(path, "out")
                export.write(db, {path: stored.matched_rows(in_order=True)})
            elif into is not None:
                name = store.claim(db, into)
                if name in self._storage.names.values():
                    raise InputError(f"into: {name} is part of the result. Choose another.")
                guard.check_table(db, name)
                db.replace(name, stored.matched_rows(view=view), is_view=view)
        return None

    def extend(self, source: Any = None) -> Result:
        """Match the new ids of the whole table, and keep the existing groups.

        `source` defaults to the run's own. The result that is returned replaces this one, under
        the same prefix.
        """
        settings = extending.settings_of(self._finished, source)
        return Result(extending.extend(self._finished, settings))

    def _policy(self, asked: Rule) -> Policy:
        """Learn whom to treat from the matched units' CATEs."""
        return Policy(life_cycle.run_rule(asked, self._finished))

    policy = as_method(Rule, _policy)

    # Balance, tests and models

    def _balance(self, asked: declared.Balance) -> pd.DataFrame:
        """Standardized differences before and after matching; by default, the stored table."""
        if asked == declared.Balance():
            return self._summary("balance")
        own = TARGETS[self._run.estimand]
        targets = balance.DENOMINATORS[asked.denominator] if asked.denominator else own
        with self._storage.open() as db:
            rows = [
                row
                for profile in self._profiles(db, asked)
                for row in profiles.balance_rows(db, profile, targets, with_ecdf=asked.ecdf)
            ]
        return typed(balance.COLUMNS | (profiles.ECDF_COLUMNS if asked.ecdf else {}), rows)

    def _balance_tests(self, asked: declared.Described) -> pd.DataFrame:
        """Pooled and Welch t-tests and chi-square tests between the arms, before and after."""
        with self._storage.open() as db:
            rows = [
                row for each in self._profiles(db, asked) for row in balance_tests.rows_of(each)
            ]
        return typed(balance_tests.COLUMNS, rows)

    def _unmatched(self, asked: declared.Unmatched) -> pd.DataFrame:
        """How the unmatched treated differ from the matched. Empty if all were matched."""
        arm = int(asked.arm == "treated")
        with self._storage.open() as db:
            rows = [
                row
                for each in self._profiles(db, asked)
                for row in profiles.unmatched_rows(each, arm)
            ]
        return typed(profiles.UNMATCHED_COLUMNS, (row for row in rows if row["n_unmatched"]))

    def sample_sizes(self) -> pd.DataFrame:
        """Each arm's units by status, and the effective sample size of the matched ones."""
        with self._storage.open() as db:
            units = self._storage.names["units"]
            rows = db.records("inference/sizes", units=units, statuses=profiles.STATUSES)
        counts = dict.fromkeys(["total", *profiles.STATUSES], int)
        return typed({"arm": str, **counts, "effective": float}, rows)

    def _test(self, asked: declared.EffectTest) -> Significance:
        """Test for an effect in groups: "randomization", "paired_t", "wilcoxon" or "mcnemar"."""
        with self._tested(asked.adjust) as sets:
            return test_effect(sets, asked)

    def _regress(self, asked: declared.Regression) -> pd.DataFrame:
        """The coefficients of a "linear", "conditional_logit" or "gee" model of the outcome, with
        the treatment's first. `attrs` describes the fit."""
        with self._sets() as sets:
            regression.check_model(sets, asked)
            for name in asked.covariates:
                if ordinals_of(name, [self._run.settings["treatment"], sets.outcome.name]):
                    raise InputError(f"covariates: {name!r} is in the model already. Leave it out.")
            names = self._named(asked.covariates)
            variables = self._stored(sets.db).variables(names, "covariates", asked.categorical)
            one_arm = self._run.columns.keep.get(self._run.details.get("one_arm_sets", ""))
            rows, about = regression.regress(sets, variables, asked, one_arm)
        if asked.model == "conditional_logit" and not one_arm:
            about["notes"] += [note for note in self._run.notes if LACK_AN_ARM in note]
        table = typed(regression.COLUMNS, rows)
        table.attrs = about
        return table

    def _sensitivity(self, asked: declared.Bounding) -> Sensitivity:
        """Rosenbaum's bounds on the p-value, and the hidden bias at which the finding is lost."""
        with self._tested(asked.adjust) as sets:
            return sensitivity(sets, asked)

    def _survival(self, asked: declared.TimeToEvent) -> Survival:
        """Kaplan-Meier curves, marginal and stratified Cox models, and log-rank tests."""
        with self._sets() as sets:
            variables = self._stored(sets.db).variables([asked.time, asked.event], "time or event")
            return analyse(sets, variables, asked)

    balance = as_method(declared.Balance, _balance)
    balance_tests = as_method(declared.Described, _balance_tests)
    unmatched = as_method(declared.Unmatched, _unmatched)
    test = as_method(declared.EffectTest, _test)
    regress = as_method(declared.Regression, _regress)
    sensitivity = as_method(declared.Bounding, _sensitivity)
    survival = as_method(declared.TimeToEvent, _survival)

    # Pictures

    def _plot(self, asked: Plotting) -> Figure:
        """A matplotlib figure. Only "forest" takes outcomes, ratios and segments."""
        guards = [self._guard]
        figure = draw_plot(self._report_data(asked, guards), asked.kind)
        return saved(figure, asked.out, "out", reduce(or_, guards))

    def _report(self, asked: Report) -> Path:
        """Write one self-contained HTML page, for a reader who is not a statistician."""
        check_report(asked.path, self._guard)
        guards = [self._guard]
        page = report_html(self._report_data(asked, guards))
        return export.write_file(check_report(asked.path, reduce(or_, guards)), page.encode())

    plot = as_method(Plotting, _plot)
    report = as_method(Report, _report)

    # Elsewhere

    def sql(self, source: str | None = None) -> str:
        """One SELECT that repeats the match, with the covariate sets that were learned.

        It reads the run's source, or `source`: a table, a query, or a dbt expression such as
        "{{ ref('customers') }}".
        """
        return audit.query(self._finished, source)

    def dbt_sources(self) -> str:
        """The text of a dbt sources.yml that describes and tests the stored tables."""
        return dbt.sources(self._finished)

    def relation(self, table: TableName = "units") -> DuckDBPyRelation:
        """One of the tables, or "matched_data", as a DuckDB relation. It lasts until `close()`."""
        table, storage = (
            choice(*self._layout.public, "matched_data").check("table", table),
            self._storage,
        )
        with ExitStack() as stack:
            if storage.held:
                db = stack.enter_context(storage.open())
            else:
                db = stack.enter_context(opened(storage.target, keep_open=True))
                self._connections.callback(db.close)
                stack.enter_context(db.work(storage.limits))
                stack.enter_context(db.atomic())
                storage.check_current(db)
            db.relation(storage.ordered(db, "run"))  # an engine without relations says so at once
            if table == "matched_data":
                rows = self._stored(db).matched_rows(in_order=True)
            else:
                rows = self._select(db, table)
            # A temporary copy locks no file, and a rerun does not change it.
            kept = db.keep(f"result/{table}", rows)
        relation: DuckDBPyRelation = db.relation(db.sql("db/all", relation=kept))
        return relation

    def close(self) -> None:
        """Drop the tables of a result that was not stored."""
        super().close()
        self._connections.close()

    def __str__(self) -> str:
        return summarize(self._finished)

    def _repr_html_(self) -> str:
        return summary_html(self._report_data(Presentation(), []))

    def _stored(self, db: Database) -> StoredMatch:
        return StoredMatch(db, self._storage.names, self._run, self._finished.frame)

    def _report_data(self, asked: Presentation, guards: list[Guard]) -> ReportData:
        """`guards` gains those of any source of outcomes that is read."""

        def effects(questions: Effects) -> list[Record]:
            with self._storage.open() as db:
                rows, guard = answer(self._stored(db), questions)
            guards.append(guard)
            return rows

        def curve() -> Sensitivity:
            with self._tested(None) as sets:
                return sensitivity(sets, declared.Bounding(), as_curve=True)

        return ReportData(self._finished, curve, effects, asked)

    def _named(self, names: Sequence[str] | None) -> Sequence[str]:
        return self._run.spec.book.names if names is None or names == ("all",) else names

    def _profiles(self, db: Database, asked: declared.Described) -> Iterator[profiles.Profile]:
        names = self._named(asked.columns)
        variables = self._stored(db).variables(names, "columns", asked.categorical, with_bins=True)
        return profiles.profiles(db, self._storage.names["units"], variables)

    @contextmanager
    def _sets(self) -> Iterator[Sets]:
        run = self._run
        with self._storage.open() as db:
            yield Sets(
                db=db,
                units=self._storage.names["units"],
                count=run.n_groups,
                n_units=sum(run.matched),
                settings=run.settings,
                known_outcome=run.outcome,
                effects=self._rows("effects"),
                balance=self._rows("balance"),
                withheld=run.withheld,
                cluster=run.spec.cluster,
                is_weighted=run.spec.is_weighted,
            )

    @contextmanager
    def _tested(self, adjust: bool | None) -> Iterator[Sets]:
        """The sets, with corrected outcomes if they need them and the tests can take them."""
        run = self._run
        adjust = run.settings["adjust"] if adjust is None else adjust
        with self._sets() as sets:
            if adjust and run.spec.inexact and not sets.is_overlapping:
                yield sets.with_correction(self._stored(sets.db).design())
            else:
                yield sets


def _find_unit(db: Database, units: Name, kind: Kind, id: object) -> tuple[str, Record]:
    """The id as text that a column of this kind can be compared with, and the unit's row."""
    id = key_text(id) if isinstance(id, tuple | list) else id
    text = str(id)
    if kind in ("integer", "float", "decimal"):
        text = _as_number(spelling(id), is_whole=kind == "integer")
    if kind in ("time", "instant"):
        text = _as_moment(text)
    for unit in db.records("result/unit", units=units, id=text, kind=kind) if text else ():
        return text, unit
    raise InputError(f"No unit has the id {id!r}.")


def _as_moment(text: str) -> str:
    try:
        return str(datetime.fromisoformat(text))
    except ValueError:
        return ""


def _as_number(text: str, *, is_whole: bool) -> str:
    """The text if a number column could hold it, else nothing."""
    try:
        value = Decimal(text)
    except InvalidOperation:
        return ""
    if not value.is_finite() or (is_whole and (value != int(value) or abs(value) >= 2**63)):
        return ""
    return str(int(value)) if value == int(value) else str(value)
