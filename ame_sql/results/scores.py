"""The object that `aipw` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ame_sql.db.database import Database
from ame_sql.db.values import Column, nested
from ame_sql.errors import InputError, suggestion
from ame_sql.estimation.aipw import EFFECT_COLUMNS, effects
from ame_sql.policy.task import Rewards
from ame_sql.report.policy import summarize_scores
from ame_sql.results.frames import by_subgroup
from ame_sql.results.learned import learn_policy
from ame_sql.results.policy import Policy
from ame_sql.results.stored import Stored
from ame_sql.settings.options import NAME
from ame_sql.sources.source import places_of
from ame_sql.store import export, kinds
from ame_sql.store.home import Home
from ame_sql.store.reading import ordered

if TYPE_CHECKING:
    import pandas as pd


class Scores(Stored):
    """Doubly robust scores. They stay in the database until `scores` asks for them."""

    kind = kinds.SCORES
    _home: Home

    def scores(self) -> pd.DataFrame:
        """Every row of the source, with each arm's propensity, prediction and score."""
        with self._home.open() as db:
            return db.frame("db/copy", select=ordered(db, self._home, "scores"))

    def effects(self, by: str | None = None) -> pd.DataFrame:
        """Each arm's effects and mean outcome: overall, or by a covariate or kept column."""
        if by is None:
            return self._small_frame("effects")
        NAME.check("by", by)
        with self._home.open() as db:
            (column,) = self._carried(db, "by", [by])
            rows = effects(db, self._home.tables["scores"], self._details["arms"], column)
        return by_subgroup(by, EFFECT_COLUMNS, rows)

    def policy(self, method: str = "tree", **options: Any) -> Policy:
        """Learn whom to treat, by "tree", "cart" or "lasso".

        The options are `features`, `depth`, `min_leaf`, `cost`, `minimize`, `bins` and `into`.
        """
        return learn_policy(self._home, self._run, self._rewards, {"method": method, **options})

    def __str__(self) -> str:
        return summarize_scores(self._small, self._prefix)

    def _rewards(self, db: Database, features: Sequence[str] | None) -> Rewards:
        table, details = self._home.tables["scores"], self._details
        if not (names := features or details["covariates"]):
            raise InputError("These scores have no covariates. Name kept columns with features.")
        own = {column.name: column for column in db.columns(table)}
        return Rewards(
            nested(db.sql("policy/scored", scores=table)),
            own["unit_id"],
            self._carried(db, "features", names),
            details["categorical"],
            [own[f"gamma{arm}"] for arm in range(len(details["arms"]))],
            details["arms"],
            details["names"],
            self._settings["folds"],
            self._settings["seed"],
            notes=[f"Overlap: {details['overlap']}"] * bool(details["n_extreme"]),
        )

    def _carried(self, db: Database, option: str, names: Sequence[str]) -> list[Column]:
        """Stored columns, under the source's names."""
        own = {column.name: column for column in db.columns(self._home.tables["scores"])}
        known = [
            replace(own[stored], name=name) for name, stored in self._details["stored"].items()
        ]
        spelled = [column.name for column in known]
        for name in names:
            if len(places_of(name, spelled)) != 1:
                raise InputError(
                    f"{option}: {name!r} was not stored with the scores. Run aipw with it in "
                    f"covariates or keep. {suggestion(name, spelled)}".strip()
                )
        return list(dict.fromkeys(known[places_of(name, spelled)[0]] for name in names))

    def _write(self, paths: Mapping[str, Path]) -> None:
        with self._home.open() as db:
            selects = {paths[name]: self._rows(db, name) for name in self._small}
            export.write(db, selects | {paths["scores"]: ordered(db, self._home, "scores")})
