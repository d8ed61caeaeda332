"""A learned rule on other rows. Every use runs the one SQL expression, so none can disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ame_sql.data.levels import Label
from ame_sql.data.roles import number_columns
from ame_sql.db.templates import Dialect
from ame_sql.db.values import Column, Kind, Name, Record, Sql
from ame_sql.errors import InputError
from ame_sql.policy.rules import Decision, features_of
from ame_sql.policy.task import aliased, check_rewards, net_rewards
from ame_sql.settings.policy import RuleOptions
from ame_sql.sources.source import Source

_FAMILIES = {
    **dict.fromkeys(["integer", "float", "decimal", "money"], "numbers"),
    "duration": "intervals",
    "caseless": "text of any case (citext)",
    **dict.fromkeys(["time", "instant"], "dates"),
    **dict.fromkeys(["text", "other"], "text"),
    "boolean": "booleans",
}


@dataclass(frozen=True)
class Usable:
    rule: Decision
    learned_on: Mapping[str, Kind]  # every feature that was offered
    actions: Sequence[Label]

    @property
    def kinds(self) -> dict[str, Kind]:
        """Of the features that the rule reads."""
        return {name: self.learned_on[name] for name in features_of(self.rule)}

    def expression(self, dialect: Dialect, columns: Mapping[str, Column]) -> str:
        sql = dialect.render("policy/rule", rule=self.rule, columns=columns, actions=self.actions)
        return str(sql)

    def predictions(self, source: Source, id: Column | None) -> Sql:
        """A query of `action`, and of `unit_id` if there is an id."""
        columns = self._columns(source)
        used = [*columns.values(), *filter(None, [id])]
        rows = source.select(used or source.columns[:1])
        self._check_kinds(source, rows, columns)
        return source.db.sql(
            "policy/predict",
            rows=rows,
            id=id,
            rule=self.rule,
            columns=columns,
            actions=self.actions,
        )

    def judge(self, source: Source, truth: Sequence[str], options: RuleOptions) -> list[Record]:
        """Rows of `best`, `given`, `n_units` and `regret`."""
        db, columns = source.db, self._columns(source)
        true = number_columns(source, "truth", truth)
        rewards = [None, *true] if len(true) == 1 else true
        if len(rewards) != len(self.actions):
            raise InputError(
                f"truth must name a column for each of the {len(self.actions)} actions."
            )
        rows = source.select([*columns.values(), *true])
        self._check_kinds(source, rows, columns)
        units = net_rewards(db, rows, list(columns.values()), rewards, options)
        check_rewards(db, units, rewards, "truth")
        return db.records(
            "policy/regret",
            units=units,
            rule=self.rule,
            columns=aliased(list(columns.values())),
            actions=range(len(self.actions)),
            minimize=options.minimize,
        )

    def _columns(self, source: Source) -> dict[str, Column]:
        return {name: source.column(name, "features") for name in self.kinds}

    def _differs(self, column: Column) -> bool:
        return _FAMILIES[column.kind] != _FAMILIES[self.learned_on[column.name]]

    def _check_kinds(self, source: Source, rows: Name | Sql, columns: Mapping[str, Column]) -> None:
        """A column of nothing but NULL may have any type."""
        for column in filter(self._differs, columns.values()):
            if source.db.record("policy/present", rows=rows, column=column)["n_rows"]:
                raise InputError(
                    f"{column.name!r} holds {_FAMILIES[column.kind]}, but the rule was learned "
                    f"on {_FAMILIES[self.learned_on[column.name]]}. Cast it in a query."
                )
