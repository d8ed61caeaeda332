"""A table of counts gives the result of the units that it stands for."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import effect, printed

FIGURES = ["estimate", "std_error", "unadjusted", "n_treated", "n_control", "total"]


def counts(rows=120):
    random = np.random.default_rng(0)
    data = pd.DataFrame({name: random.choice(list("abc"), rows) for name in ("region", "plan")})
    data["treated"] = (random.random(rows) < 0.3 + 0.3 * (data.region == "a")) * 1
    data["outcome"] = random.integers(4, size=rows) + 2 * (data.region == "a") + data.treated
    return data.assign(id=range(rows), n=random.integers(0, 12, rows))


def units(data):
    rows = data.loc[data.index.repeat(data.n)]
    if "id" in rows:
        rows["id"] = rows.id.astype(str) + "#" + (rows.groupby("id").cumcount() + 1).astype(str)
    return rows.drop(columns="n").reset_index(drop=True)


def figures(result):
    return effect(result)[FIGURES].astype(float).tolist()


@pytest.mark.spark
def test_a_stored_match_is_that_of_the_expanded_table(engine):
    data, options = counts(), {"covariates": "all", "db": engine.db}
    ame_sql.flame(engine.put("cells", data), frequency="n", into="m", **options)
    found, expected = ame_sql.load("m", engine.db), ame_sql.flame(units(data), covariates="all")
    assert figures(found) == pytest.approx(figures(expected))
    assert found.units().group_id.equals(expected.units().group_id)
    assert len(found.matched_data()) == (found.units().status == "matched").sum()
    for ask in (found.sql, lambda: found.effects(outcomes="outcome", source="cells")):
        with pytest.raises(ame_sql.InputError, match="not frequency"):
            ask()


@pytest.mark.parametrize("method", ["dame", "nearest", "optimal", "aipw"])
def test_every_method_counts_the_rows_of_a_frame(method):
    data, run = counts().drop(columns="id"), getattr(ame_sql, method)
    found, expected = run(data, covariates="all", frequency="n"), run(units(data), covariates="all")
    assert effect(found).estimate == pytest.approx(effect(expected).estimate)
    assert effect(found).std_error == pytest.approx(effect(expected).std_error)


def test_a_table_of_counts_needs_no_id(engine):
    data, options = counts().drop(columns="id"), {"covariates": "all", "frequency": "n"}
    expected = pytest.approx(figures(ame_sql.exact(units(data), covariates="all")))
    assert figures(ame_sql.exact(engine.put("cells", data), db=engine.db, **options)) == expected
    first = figures(ame_sql.flame("cells", db=engine.db, **options))
    turned = ame_sql.flame(engine.put("turned", data[::-1]), db=engine.db, **options)
    assert first == pytest.approx(figures(turned))


def test_the_command_reads_counts_from_a_file(tmp_path):
    counts().to_csv(path := tmp_path / "cells.csv", index=False)
    found = printed("exact", path, "--covariates", "all", "--frequency", "n")["effects"][0]
    expected = figures(ame_sql.exact(units(counts()), covariates="all"))
    assert [found[name] for name in FIGURES] == pytest.approx(expected)
    assert "n" not in ame_sql.exact(path, covariates="all", frequency="n").matched_data()


@pytest.mark.parametrize(
    ("count", "message"),
    [(None, "NULL"), (-1, "negative"), (0.5, "sample_weight"), (1e12, "adds up to over")],
)
def test_a_bad_count_is_refused(engine, count, message):
    data = counts().astype({"n": float})
    data.loc[3, "n"] = count
    with pytest.raises(ame_sql.InputError, match=f"frequency: 'n' .*{message}"):
        ame_sql.exact(engine.put("cells", data), db=engine.db, covariates="all", frequency="n")
