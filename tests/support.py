"""Inputs and checks that many tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ame_sql

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parents[1]
COVARIATES = ["region", "plan", "device", "tenure", "channel", "student", "cohort"]
TABLES = ["units", "groups", "members", "iterations", "effects", "balance"]
COMMAND = [sys.executable, "-m", "ame_sql"]


def read(name="ame_data.csv"):
    return pd.read_csv(DATA / name)


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def effect(result, estimand="ATT"):
    return result.effects().set_index("estimand").loc[estimand]


def dropped(result):
    return [json.loads(names) for names in result.iterations().dropped]


def partition(ids, labels):
    """Which ids share a label, whatever the labels are."""
    groups = pd.Series(list(ids)).groupby(pd.Series(labels).to_numpy(float, na_value=np.nan))
    return {frozenset(members) for _, members in groups}


def main_groups(result):
    units = result.units()
    return partition(units.unit_id, units.group_id)


def assert_same(first, second, tables=TABLES):
    for table in tables:
        a, b = getattr(first, table)(), getattr(second, table)()
        pd.testing.assert_frame_equal(a, b, rtol=1e-9, atol=1e-11, obj=table)


def check_invariants(result):
    """What holds of every match, between its stored tables."""
    units, groups, members = result.units(), result.groups(), result.members()
    run = result.run().iloc[0]
    matched = units[units.status == "matched"]
    assert len(units) == run.n_rows
    assert units.unit_id.is_unique
    assert (units.group_id.notna() == (units.status == "matched")).all()
    assert (units.weight[units.status != "matched"] == 0).all()
    assert list(groups.group_id) == list(range(1, run.n_groups + 1))
    main = members[members.is_main]
    assert dict(zip(main.unit_id, main.group_id, strict=True)) == dict(
        zip(matched.unit_id, matched.group_id, strict=True)
    )
    counts = members.unit_id.value_counts().reindex(units.unit_id, fill_value=0)
    assert list(counts) == list(units.n_groups)
    if matched.empty:
        return result

    joined = members.merge(units[["unit_id", "treated"]]).astype({"treated": bool})
    sizes = joined.groupby("group_id").treated.agg(["sum", "size"])
    assert list(sizes["sum"]) == list(groups.n_treated)
    assert list(sizes["size"] - sizes["sum"]) == list(groups.n_control)
    assert (groups[["n_treated", "n_control"]] > 0).all(axis=None)
    arms = [matched[matched.treated == arm] for arm in (False, True)]
    assert [len(arm) for arm in arms] == [run.n_control_matched, run.n_treated_matched]
    assert [arm.weight.mean() for arm in arms] == pytest.approx([1, 1])
    effects = result.effects()
    if len(effects) and effects.outcome_class.isna().all():
        control, treated = (np.average(arm.outcome, weights=arm.weight) for arm in arms)
        estimand = json.loads(run.settings)["estimand"]
        expected = pytest.approx(treated - control, abs=1e-12 * (1 + abs(treated)))
        assert effect(result, estimand).unadjusted == expected
    return result


def match(engine, data, method="flame", **options):
    """Match a frame as a table of the engine, and check the result's invariants."""
    source = engine.put("data", data)
    options = {"covariates": "all", "db": engine.db} | options
    return check_invariants(getattr(ame_sql, method)(source, **options))
