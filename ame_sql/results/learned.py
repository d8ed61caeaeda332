"""The objects that `aipw`, `policy_tree` and `.policy` return."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, overload

from ame_sql.db.connect import locate, opened
from ame_sql.db.duck import DuckDialect
from ame_sql.db.values import Column, Name, Record
from ame_sql.errors import InputError
from ame_sql.estimation.aipw import EFFECT_COLUMNS, effects
from ame_sql.policy.apply import Usable
from ame_sql.policy.rules import Linear
from ame_sql.report.plots.kinds import check_matplotlib
from ame_sql.report.policy import rule_lines, summarize_policy, summarize_scores
from ame_sql.results.base import BaseResult, FilePath, by_subgroup, saved
from ame_sql.runner import life_cycle
from ame_sql.runner.learning import stored_with_scores
from ame_sql.settings import Roles
from ame_sql.settings.options import NAME, as_method
from ame_sql.settings.policy import COLUMNS, Rule, RuleOptions
from ame_sql.sources.guard import Guard
from ame_sql.sources.keys import ROW_NUMBER
from ame_sql.sources.source import Source, kind_of, open_source
from ame_sql.store import export
from ame_sql.store.record import PolicyRun, ScoresRun
from ame_sql.store.tables import Finished

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STANDARD_SQL = DuckDialect()  # it spells names, texts and numbers as both engines read them


class Policy(BaseResult[PolicyRun]):
    """A rule that gives each unit an action. It needs no connection, and outlives its scores."""

    def __init__(self, finished: Finished[PolicyRun]) -> None:
        super().__init__(finished)
        self._details = details = finished.run.details
        self._rule = Usable(finished.run.rule, details["features"], details["actions"])

    @property
    def reward(self) -> float:
        """The total that the rule earns, net of cost, on the rows it was learned from.

        It flatters the rule; `value` does not.
        """
        return float(self._details["reward"])

    def value(self) -> pd.DataFrame:
        """The cross-fitted mean reward with its 95% interval, beside each action for all."""
        return self._summary("value")

    def sql(self, source: str | None = None) -> str:
        """The rule as an expression for either engine. `source` qualifies its columns."""
        table = (source,) if source else ()
        columns = {n: Column(n, kind, Name(n, table)) for n, kind in self._rule.kinds.items()}
        return self._rule.expression(_STANDARD_SQL, columns)

    @overload
    def predict(self, source: Any, db: Any = None, id: str | None = None) -> pd.Series: ...
    @overload
    def predict(
        self, source: Any, db: Any = None, id: str | None = None, out: FilePath | None = None
    ) -> pd.Series | None: ...
    def predict(
        self,
        source: Any,
        db: Any = None,
        id: str | None = None,
        out: FilePath | None = None,
    ) -> pd.Series | None:
        """Each row's action, by running the rule's SQL.

        A frame or file keeps its order, unless `id` is given. A table or query is indexed by id.
        With `out`, the actions go to that .parquet or .csv file.
        """
        path = None if out is None else export.check_file(out, self._guard)
        with self._opening(source, db, id=id) as rows:
            if path:
                Guard.of(rows, source).check_file(path, "out")
            usual = self._details["id"]
            name = id or (usual if usual and all(map(rows.find, rows.names_in(usual))) else None)
            by_id = id or path or not rows.is_local
            if (key := rows.id_column(name) if by_id else None) == ROW_NUMBER and not rows.is_local:
                raise InputError(f"Nothing in {rows} says whose an action is. Name its id.")
            select = self._rule.predictions(rows, key)
            if path:
                export.write(rows.db, {path: select})
                return None
            frame = rows.db.frame("db/copy", select=select)
        if "unit_id" in frame:
            return frame.set_index("unit_id")["action"]
        is_indexed = hasattr(source, "reset_index")
        return frame["action"].set_axis(source.index) if is_indexed else frame["action"]

    def regret(self, source: Any, truth: str | Sequence[str], db: Any = None) -> pd.DataFrame:
        """What the rule forgoes on rows whose truth is known, and how often it is right.

        `truth` is a column for each action's true reward or, with two actions, the true effect.
        """
        import pandas as pd

        cells = self._judge(source, truth, db)
        count, regret = (sum(cell[name] for cell in cells) for name in ("n_units", "regret"))
        right = sum(cell["n_units"] for cell in cells if cell["best"] == cell["given"])
        row = {"n_units": count, "accuracy": right / count, "regret": regret}
        return pd.DataFrame([row | {"mean_regret": regret / count}])

    def confusion(self, source: Any, truth: str | Sequence[str], db: Any = None) -> pd.DataFrame:
        """Units by their truly best action (rows) and the rule's (columns); see `regret`."""
        import pandas as pd

        names = self._details["names"]
        table = pd.DataFrame(0, pd.Index(names, name="best"), pd.Index(names, name="given"))
        for cell in self._judge(source, truth, db):
            table.iloc[cell["best"], cell["given"]] = cell["n_units"]
        return table

    def text(self) -> str:
        """The rule in words."""
        return "\n".join(rule_lines(self._run))

    def plot(self, path: FilePath | None = None) -> Figure:
        """Draw the tree, and save it if a .png, .svg or .pdf file is named."""
        if isinstance(rule := self._rule.rule, Linear):
            raise InputError("A lasso rule is not a tree, so it cannot be drawn. Use text.")
        check_matplotlib()
        from ame_sql.report.plots.policy_tree import draw

        return saved(draw(rule, self._details), path, "path", self._guard)

    def to_dict(self) -> Record:
        return super().to_dict() | {"sql": self.sql()}

    def __str__(self) -> str:
        return summarize_policy(self._finished)

    def _judge(self, source: Any, truth: Any, db: Any) -> list[Record]:
        names = COLUMNS.check("truth", truth)
        options = RuleOptions(
            cost=self._run.settings["cost"], minimize=self._run.settings["minimize"]
        )
        with self._opening(source, db, names) as rows:
            return self._rule.judge(rows, names, options)

    @contextmanager
    def _opening(
        self, source: Any, db: Any, others: Sequence[str] = (), id: str | None = None
    ) -> Iterator[Source]:
        """A table or query is sought in `db`, or else where the rule was learned."""
        texts = [name for name, kind in self._rule.kinds.items() if kind == "text"]
        names = [*self._rule.kinds, *others] or list(self._details["features"])
        roles = Roles(
            source=source,
            covariates=names,
            treatment=names[0],
            outcome=None,
            categorical=texts,
            id=id or self._details["id"],
        )
        target = None
        if kind_of(source) in ("table", "query"):
            target = locate(self._finished.target if db is None else db)
        elif db is not None:
            raise InputError("db says where a table or query is. Leave it out for a frame or file.")
        with opened(target) as database, database.work(), database.atomic():
            yield open_source(database, source, roles)


class Scores(BaseResult[ScoresRun]):
    """Doubly robust scores. They stay in the database until `scores` asks for them."""

    def scores(self) -> pd.DataFrame:
        """Every row of the source, with each arm's propensity, prediction and score."""
        return self._frame("scores")

    def effects(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Each arm's effects and mean outcome: overall, or by a covariate or kept column."""
        if by is None:
            return self._summary("effects")
        only = by[0] if isinstance(by, list | tuple) and len(by) == 1 else by
        by, storage = str(NAME.check("by", only)), self._finished.storage
        with storage.open() as db:
            table, (column,) = stored_with_scores(
                db, storage.names["scores"], self._run, "by", [by]
            )
            rows = effects(db, table, self._run.details, column)
        return by_subgroup(by, EFFECT_COLUMNS, rows)

    def _policy(self, asked: Rule) -> Policy:
        """Learn whom to treat, by "tree", "cart" or "lasso"."""
        return Policy(life_cycle.run_rule(asked, self._finished))

    policy = as_method(Rule, _policy)

    def __str__(self) -> str:
        return summarize_scores(self._finished)
