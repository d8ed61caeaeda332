"""The stored format: a result's tables, and a run as a row of `run`.

Every stored name is written out here, so renaming anything in Python changes no stored result.
A reader asks by name, and gives what an earlier version lacks its earlier meaning.
"""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from ame_sql.data.codebook import Chunk, Codebook, Covariate
from ame_sql.data.levels import Bins
from ame_sql.data.responses import Outcome
from ame_sql.data.units import Arms
from ame_sql.db.database import Database
from ame_sql.db.values import Array, Name, Record, Sql
from ame_sql.design import balance
from ame_sql.design.design import DesignSpec, Round, Stop, Strata
from ame_sql.estimation import effects
from ame_sql.estimation.aipw import EFFECT_COLUMNS
from ame_sql.models import terms as models
from ame_sql.panel import effects as panel
from ame_sql.policy.learn import VALUE_COLUMNS
from ame_sql.policy.rules import Branch, Decision, Linear, Term, Test
from ame_sql.settings.registry import REGISTRY
from ame_sql.sources.guard import Guard
from ame_sql.store.record import ColumnsRead, MatchRun, PolicyRun, Run, ScoresRun

Columns = Mapping[str, type]

UNIT_COLUMNS = (
    *("unit_id", "treated", "outcome", "status", "group_id"),
    *("iteration", "n_groups", "weight", "cate", "score"),
)
_INTERNAL_COLUMNS = ("position", "design")  # of the small tables; users are not shown them
_HEADER = {
    "format_version": int,
    **dict.fromkeys(["run_id", "package_version", "method", "settings"], str),
    **dict.fromkeys(["source", "source_kind"], str),
}
_TIMES = {"notes": str, "started_at": str, "finished_at": str, "seconds": float}
_COUNTS = (
    *("n_rows", "n_treated", "n_control", "n_treated_matched", "n_control_matched"),
    *("n_treated_holdout", "n_control_holdout", "n_missing", "n_groups"),
)
_ARRAYS: dict[type, Any] = {int: "bigint", float: "double precision", str: "text"}


class Layout(NamedTuple):
    """The tables of one kind of result."""

    called: str
    tables: Sequence[str]
    columns: Mapping[str, Columns]  # of the small tables, which Python makes
    internal: Sequence[str] = ()  # the tables that users are not shown

    @property
    def public(self) -> list[str]:
        return [table for table in self.tables if table not in self.internal]

    def shown(self, table: str) -> dict[str, type]:
        return {n: of for n, of in self.columns[table].items() if n not in _INTERNAL_COLUMNS}


LAYOUTS = {
    "match": Layout(
        "a match",
        ("units", "groups", "members", "iterations", "effects", "balance", "run", "codes"),
        {
            "iterations": {
                **{"iteration": int, "dropped": str, "pe": float, "bf": float},
                **{"n_treated_matched": int, "n_control_matched": int},
            },
            "effects": {**effects.COLUMNS, "position": int},
            "balance": {**balance.COLUMNS, "position": int},
            "run": {
                **_HEADER,
                "fingerprint": str,
                **dict.fromkeys(_COUNTS, int),
                **dict.fromkeys(["stop_reason", "stop_detail"], str),
                **_TIMES,
                **dict.fromkeys(["columns", "details", "design"], str),
            },
        },
        internal=("codes",),
    ),
    "scores": Layout(
        "scores",
        ("scores", "effects", "run"),
        {
            "effects": {**EFFECT_COLUMNS, "position": int},
            "run": _HEADER | _TIMES | {"details": str},
        },
    ),
    "event_study": Layout(
        "an event study",
        ("members", "effects", "by_period", "by_cohort", "balance", "run"),
        {
            **{name: {**columns, "position": int} for name, columns in panel.COLUMNS.items()},
            "balance": {**balance.COLUMNS, "position": int},
            "run": _HEADER | _TIMES | {"details": str},
        },
    ),
    "policy": Layout(
        "a policy",
        ("value", "run"),
        {"value": {**VALUE_COLUMNS, "position": int}, "run": _HEADER | _TIMES | {"details": str}},
    ),
}


def select_rows(db: Database, columns: Columns, rows: Sequence[Record]) -> Sql:
    """A query that gives these rows. A table has no order, so `position` records theirs."""
    rows = [{"position": ordinal, **row} for ordinal, row in enumerate(rows, 1)]
    arrays = {n: Array([row.get(n) for row in rows], _ARRAYS[of]) for n, of in columns.items()}
    return db.sql("engine.rows", columns=arrays)


def write_rounds(rounds: Sequence[Round], everyone: Arms) -> list[Record]:
    return [
        {
            "iteration": iteration,
            "dropped": _json(sorted(each.dropped) if each.matched else []),
            "pe": each.pe,
            "bf": each.bf,
            "n_treated_matched": (each.matched or everyone).treated,
            "n_control_matched": (each.matched or everyone).control,
        }
        for iteration, each in enumerate(rounds, 1)
    ]


def read_rounds(rows: Sequence[Record]) -> list[Round]:
    return [
        Round(frozenset(json.loads(row["dropped"])), row["pe"], row["bf"], _arms(row, "_matched"))
        for row in rows
    ]


def as_record(run: Run) -> Record:
    """The columns of `run`, with lists and objects not yet turned into JSON text."""
    row = {
        "format_version": run.format_version,
        "run_id": run.run_id,
        "package_version": run.package_version,
        "method": run.method,
        "settings": run.settings,
        "source": run.source,
        "source_kind": run.source_kind,
        "notes": list(run.notes),
        "started_at": run.started_at.isoformat(timespec="milliseconds"),
        "finished_at": run.finished_at.isoformat(timespec="milliseconds"),
        "seconds": run.seconds,
    }
    details = dict(run.details) | ({"inputs": _write_guard(run.guard)} if run.guard else {})
    if isinstance(run, PolicyRun):
        details = {"rule": _write_rule(run.rule)} | details
    if isinstance(run, MatchRun):
        details = {"eligible": _pair(run.eligible)} | details
        details |= {"hidden_imbalance": list(run.hidden_imbalance), "withheld": run.withheld}
        row |= _write_match(run)
    row["details"] = details
    return {name: row[name] for name in LAYOUTS[run.kind].columns["run"]}


def write_run(run: Run) -> Record:
    return {n: _json(v) if isinstance(v, dict | list) else v for n, v in as_record(run).items()}


def read_run(row: Record, rounds: Sequence[Round] = ()) -> Run:
    details = json.loads(row["details"])
    header: Record = {
        "format_version": row["format_version"],
        "run_id": row["run_id"],
        "package_version": row["package_version"],
        "method": row["method"],
        "settings": json.loads(row["settings"]),
        "source": row["source"],
        "source_kind": row["source_kind"],
        "guard": _read_guard(details.pop("inputs")) if "inputs" in details else None,
        "notes": json.loads(row["notes"]),
        "details": details,
        "started_at": datetime.fromisoformat(row["started_at"]),
        "finished_at": datetime.fromisoformat(row["finished_at"]),
        "seconds": row["seconds"],
    }
    match REGISTRY[row["method"]].kind:
        case "match":
            return _read_match(row, header, rounds)
        case "policy":
            return PolicyRun(**header, rule=_read_rule(details.pop("rule")))
        case "event_study":
            return Run(**header)
    return ScoresRun(**header)


def _write_match(run: MatchRun) -> Record:
    columns, spec, outcome = run.columns, run.spec, run.outcome
    counts = {"": run.usable, "_matched": run.matched, "_holdout": run.holdout}
    return {
        "fingerprint": run.fingerprint,
        "n_rows": run.n_rows,
        **{f"n_treated{suffix}": arms.treated for suffix, arms in counts.items()},
        **{f"n_control{suffix}": arms.control for suffix, arms in counts.items()},
        "n_missing": run.n_missing,
        "n_groups": run.n_groups,
        "stop_reason": run.stop.reason,
        "stop_detail": run.stop.detail,
        "columns": {
            "id": columns.id,
            "covariates": list(columns.covariates),
            "matched_on": spec.book.names,
            "keep": dict(columns.keep),
            **({} if columns.meanings is None else {"meanings": columns.meanings}),
            "outcome_type": outcome and outcome.type,
            "holdout_cuts": columns.holdout_cuts and _pair(columns.holdout_cuts),
            "read": {name: [spelled, kind] for name, (spelled, kind) in columns.types.items()},
            "categories": list(columns.categories),
            "arms": columns.arms,
            "outcome_is_coded": columns.outcome_is_coded,
            "exact": list(columns.exact),
            "is_imputed": columns.is_imputed,
            "further_outcomes": dict(columns.further),
        },
        "design": {
            "book": [_write_covariate(covariate) for covariate in spec.book],
            "outcome": outcome
            and {
                "name": outcome.name,
                "type": outcome.type,
                "classes": list(outcome.classes),
                "origin": outcome.origin,
                "variance": outcome.variance,
            },
            "id_kind": spec.id_kind,
            "inexact": sorted(spec.inexact),
            "overlapping": spec.overlapping,
            "estimands": list(spec.estimands),
            "cluster": spec.cluster,
            "is_weighted": spec.is_weighted,
            "strata": run.strata and _write_strata(run.strata, spec.book),
            "score": run.score and _write_formula(run.score),
        },
    }


def _read_match(row: Record, header: Record, rounds: Sequence[Round]) -> MatchRun:
    columns, design = json.loads(row["columns"]), json.loads(row["design"])
    outcome, strata = design["outcome"], design.get("strata")
    covariates = [_read_covariate(c) for c in design["book"]]
    book = Codebook(covariates, strata and _read_covariate(strata["field"]))
    if "inexact" not in design:  # format 1
        fruitful = (each.dropped for each in rounds if any(each.matched or ()))
        design["inexact"] = {c.name for c in book.binned}.union(*fruitful)
        if REGISTRY[row["method"]].options.reads_numbers:
            design["inexact"] |= set(book.names) - set(columns["exact"])
    return MatchRun(
        **header,
        fingerprint=row["fingerprint"],
        n_rows=row["n_rows"],
        n_groups=row["n_groups"],
        usable=_arms(row, ""),
        matched=_arms(row, "_matched"),
        holdout=_arms(row, "_holdout"),
        eligible=_from_pair(header["details"].pop("eligible")),
        stop=Stop(reason=row["stop_reason"], detail=row["stop_detail"]),
        columns=ColumnsRead(
            id=columns["id"],
            covariates=columns["covariates"],
            keep=columns["keep"],
            meanings=columns.get("meanings"),
            exact=columns["exact"],
            types={name: (spelled, kind) for name, (spelled, kind) in columns["read"].items()},
            categories=columns.get("categories", []),
            arms=columns["arms"],
            holdout_cuts=columns["holdout_cuts"] and _from_pair(columns["holdout_cuts"]),
            outcome_is_coded=columns["outcome_is_coded"],
            is_imputed=columns["is_imputed"],
            further=columns.get("further_outcomes", {}),
        ),
        spec=DesignSpec(
            book=book,
            id_kind=design["id_kind"],
            inexact=frozenset(design["inexact"]),
            overlapping=design["overlapping"],
            estimands=design["estimands"],
            cluster=design.get("cluster"),
            is_weighted=design.get("is_weighted", False),
        ),
        outcome=outcome
        and Outcome(
            name=outcome["name"],
            type=outcome["type"],
            classes=outcome["classes"],
            origin=outcome["origin"],
            variance=outcome["variance"],
        ),
        strata=strata and _read_strata(strata, book),
        score=design.get("score") and _read_formula(design["score"], book),
        hidden_imbalance=header["details"].pop("hidden_imbalance", []),
        withheld=header["details"].pop("withheld", None),
    )


def _write_covariate(covariate: Covariate) -> Record:
    bins = covariate.bins
    return {
        "name": covariate.name,
        "labels": list(covariate.labels),
        "has_gaps": covariate.has_gaps,
        "agreement": covariate.agreement,
        "bins": bins
        and {
            "cuts": list(bins.cuts),
            "is_time": bins.is_time,
            "origin": bins.origin,
            "is_binary": bins.is_binary,
        },
        "place": covariate.ordinal,
        "word": covariate.word,
        "shift": covariate.shift,
    }


def _read_covariate(stored: Record) -> Covariate:
    bins = stored["bins"]
    return Covariate(
        name=stored["name"],
        labels=stored["labels"],
        has_gaps=stored["has_gaps"],
        agreement=stored["agreement"],
        bins=bins
        and Bins(
            cuts=bins["cuts"],
            is_time=bins["is_time"],
            origin=bins["origin"],
            is_binary=bins["is_binary"],
        ),
        ordinal=stored["place"],
        word=stored["word"],
        shift=stored["shift"],
    )


def _write_strata(strata: Strata, book: Codebook) -> Record:
    assert book.strata
    return {
        "field": _write_covariate(book.strata),
        "score": _write_formula(strata.score),
        "cuts": list(strata.cuts),
        "covariates": list(strata.covariates),
    }


def _read_strata(stored: Record, book: Codebook) -> Strata:
    return Strata(_read_formula(stored["score"], book), stored["cuts"], stored["covariates"])


def _write_formula(formula: models.Formula) -> Record:
    """Covariates are known by their place in the codebook. JSON has null for what is not finite."""

    def finite(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    def cells(of: models.Factor) -> Record:
        if isinstance(of, models.Steps):
            divisor = of.divisor and {
                "place": of.divisor.ordinal,
                "origin": of.divisor.origin,
                "numerator_origin": of.divisor.numerator_origin,
            }
            return {"place": of.ordinal, "cuts": list(of.cuts), "divisor": divisor}
        if isinstance(of, models.WholeNumbers):
            steps = {"lowest": of.lowest, "step": of.step, "is_cycle": of.is_cycle}
            return {"place": of.ordinal, "size": of.size, **steps}
        merged = None if of.merged is None else of.merged.tolist()
        return {"place": of.ordinal, "size": of.size, "merged": merged}

    def ramp(of: models.Ramp) -> Record:
        return {
            **{"place": of.ordinal, "low": finite(of.low), "high": finite(of.high)},
            **{"center": of.center, "spread": of.spread},
            "by_code": None if of.by_code is None else list(map(finite, of.by_code)),
        }

    return {
        "intercept": formula.intercept,
        "lookups": [
            {"places": [c.ordinal for c in chunk.covariates], "table": table}
            for chunk, table in formula.lookups
        ],
        "curves": [
            {
                "place": curve.ordinal,
                "pieces": [
                    {"end": finite(end), "intercept": intercept, "slope": slope}
                    for end, intercept, slope in curve.pieces
                ],
            }
            for curve in formula.curves
        ],
        "products": [
            {"cells": list(map(cells, t.cells)), "ramps": list(map(ramp, t.ramps)), "table": table}
            for t, table in formula.products
        ],
    }


def _read_formula(stored: Record, book: Codebook) -> models.Formula:
    def end(value: float | None, sign: int = 1) -> float:
        return sign * math.inf if value is None else value

    def cells(of: Record) -> models.Factor:
        if "cuts" in of:
            by = of["divisor"]
            divisor = by and models.Divisor(by["place"], by["origin"], by["numerator_origin"])
            return models.Steps(of["place"], of["cuts"], divisor)
        if "lowest" in of:
            return models.WholeNumbers(
                of["place"], of["lowest"], of["size"], of["step"], of["is_cycle"]
            )
        return models.Cells(of["place"], of["size"], of["merged"] and np.array(of["merged"]))

    def ramp(of: Record) -> models.Ramp:
        span = end(of["low"], -1), end(of["high"])
        by_code = of["by_code"] and np.array(of["by_code"], dtype=float)
        return models.Ramp(of["place"], *span, of["center"], of["spread"], by_code)

    def curve(of: Record) -> models.Curve:
        pieces = [(end(p["end"]), p["intercept"], p["slope"]) for p in of["pieces"]]
        return models.Curve(of["place"], pieces)

    def product(of: Record) -> models.Term:
        return models.Term(tuple(map(cells, of["cells"])), tuple(map(ramp, of["ramps"])))

    return models.Formula(
        book=book,
        intercept=stored["intercept"],
        lookups=[
            (Chunk([book.covariates[ordinal] for ordinal in each["places"]]), each["table"])
            for each in stored["lookups"]
        ],
        curves=[curve(each) for each in stored["curves"]],
        products=[(product(each), each["table"]) for each in stored["products"]],
    )


def _write_rule(rule: Decision) -> Any:
    def test(of: Test) -> Record:
        compared = {"relation": of.relation, "value": of.value, "nulls_pass": of.nulls_pass}
        return {"feature": of.feature, **compared}

    if isinstance(rule, Branch):
        return {"test": test(rule.test), "yes": _write_rule(rule.yes), "no": _write_rule(rule.no)}
    if isinstance(rule, Linear):
        terms = [
            {
                "feature": t.feature,
                "test": t.test and test(t.test),
                "center": t.center,
                "weight": t.weight,
            }
            for t in rule.terms
        ]
        return {"intercept": rule.intercept, "terms": terms}
    return rule


def _read_rule(stored: Any) -> Any:
    def test(of: Record) -> Test:
        return Test(of["feature"], of["relation"], of["value"], of["nulls_pass"])

    if isinstance(stored, int):
        return stored
    if "terms" not in stored:
        return Branch(test(stored["test"]), _read_rule(stored["yes"]), _read_rule(stored["no"]))
    terms = [
        Term(t["feature"], t["test"] and test(t["test"]), t["center"], t["weight"])
        for t in stored["terms"]
    ]
    return Linear(stored["intercept"], terms)


def _write_guard(guard: Guard) -> Record:
    return {
        "tables": [
            {"schema": list(t.schema), "name": t.name} for t in sorted(guard.tables, key=str)
        ],
        "paths": sorted(guard.paths),
        "knows_tables": guard.knows_tables,
        "knows_paths": guard.knows_paths,
    }


def _read_guard(stored: Record) -> Guard:
    return Guard(
        tables=frozenset(Name(t["name"], tuple(t["schema"])) for t in stored["tables"]),
        paths=frozenset(stored["paths"]),
        knows_tables=stored["knows_tables"],
        knows_paths=stored["knows_paths"],
    )


def _arms(row: Record, suffix: str) -> Arms:
    return Arms(control=row[f"n_control{suffix}"], treated=row[f"n_treated{suffix}"])


def _pair(arms: Arms) -> list[int]:
    return [arms.control, arms.treated]


def _from_pair(pair: Sequence[int]) -> Arms:
    return Arms(control=pair[0], treated=pair[1])


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
