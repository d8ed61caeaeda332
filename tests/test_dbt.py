"""The example project under real dbt, and the parts of the dbt support that need no dbt."""

import json
import os
import shutil
import subprocess
import sysconfig

import duckdb
import numpy as np
import pandas as pd
import pytest
from sqlalchemy import make_url

import ame_sql
from ame_sql.cli.manifest import resolve
from tests.support import COVARIATES, ROOT, cli, read

DBT = shutil.which("dbt", path=sysconfig.get_path("scripts")) or shutil.which("dbt")


def dbt_build(project, engine):
    """Each node's status, by its id."""
    variables = {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(project)}
    if engine.name == "postgres":
        url = make_url(engine.db)
        login = {"HOST": url.host, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
        variables |= {f"PG{name}": str(value) for name, value in login.items() if value}
        variables["PGDATABASE"] = url.database
    done = subprocess.run(
        [DBT, "--warn-error", "build", "--target", engine.name],
        cwd=project,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((project / "target/run_results.json").read_text())["results"]
    return {result["unique_id"]: result["status"] for result in results}


@pytest.mark.slow
@pytest.mark.skipif(not DBT, reason="dbt is not installed")
def test_the_example_project_runs(engine, tmp_path):
    leftovers = shutil.ignore_patterns("target", "*.duckdb", "promo.yml", "promo_matches.sql")
    project = shutil.copytree(ROOT / "examples/dbt", tmp_path / "shop", ignore=leftovers)
    if engine.name == "duckdb":
        engine.db = str(project / "shop.duckdb")
    ame_sql.simulate(3000, db=engine.db, into="raw_customers")
    dbt_build(project, engine)

    done = cli("run", project / "promo.toml", env=os.environ | {"AME_SQL_DB": engine.db})
    assert done.returncode == 0, done.stderr
    result = ame_sql.load("promo", engine.db)
    assert result.run().source[0].endswith(".customers")
    awkward = ame_sql.exact(
        'SELECT *, plan AS "{{ z }}", region AS "{% y" FROM customers',
        db=engine.db,
        id="customer_id",
        treatment="got_promo",
        outcome=None,
        covariates="{{ z }}",
        keep="{% y",
        into='"Awkward one"',
    )
    models = project / "models"
    (models / "promo.yml").write_text(cli("dbt-sources", "promo", "--db", engine.db).stdout)
    (models / "promo_matches.sql").write_text(result.sql("{{ ref('customers') }}"))
    (models / "awkward.yml").write_text(awkward.dbt_sources())
    (models / "awkward.sql").write_text(awkward.sql())
    statuses = dbt_build(project, engine)

    assert list(statuses.values()).count("pass") == 2 * 18
    assert engine.sql("SELECT max(group_id) FROM awkward") == [(3,)]
    stored = result.units().query("weight > 0")[["unit_id", "group_id", "weight"]]
    assert stored.group_id.nunique() > 100
    repeats = {"promo_matches": "unit_id"}
    if engine.name == "duckdb":
        repeats["matched_customers"] = "customer_id"
    for model, id in repeats.items():
        found = engine.sql(f"SELECT {id}, group_id, weight FROM {model} WHERE weight > 0")
        np.testing.assert_allclose(sorted(found), stored.astype(float), rtol=1e-9)
    sources = json.loads((project / "target/manifest.json").read_text())["sources"]
    described = {
        (source["name"], name): column["description"]
        for source in sources.values()
        for name, column in source["columns"].items()
    }
    assert "{% y" in described["units", "{% y"]
    assert [column for column, description in described.items() if not description] == []


@pytest.mark.parametrize("into", [None, "m"])
def test_a_relation_outlives_its_result_on_the_callers_connection(into):
    with duckdb.connect() as session:
        people = session.from_df(read())
        result = ame_sql.flame(people, db=session, covariates=COVARIATES, into=into)
        frames = {"units": result.units(), "matched_data": result.matched_data()}
        relations = {table: result.relation(table) for table in frames}
        del result
        for table, relation in relations.items():
            assert isinstance(relation, duckdb.DuckDBPyRelation)
            pd.testing.assert_frame_equal(relation.df(), frames[table])


def test_a_relation_of_a_stored_result_needs_duckdb(engine):
    engine.put("people", read())
    with ame_sql.exact("people", db=engine.db, covariates=COVARIATES, into="m") as result:
        with pytest.raises(ame_sql.InputError, match="table must be one of"):
            result.relation("unit")
        if engine.name == "postgres":
            with pytest.raises(ame_sql.InputError, match="needs a result in DuckDB"):
                result.relation("matched_data")
        else:
            assert result.relation("effects").columns == list(result.effects())
            assert result.relation("matched_data").df().equals(result.matched_data())
            units = result.relation()
            ame_sql.drop("m", engine.db)
            assert len(units.fetchall()) == len(read())


def test_sources_need_a_stored_result():
    result = ame_sql.exact(read(), covariates=COVARIATES)
    with result, pytest.raises(ame_sql.InputError, match="with into"):
        result.dbt_sources()


@pytest.fixture
def project(tmp_path):
    def node(name, table, package="shop", kind="model", **more):
        named = {"name": name, "package_name": package, "resource_type": kind}
        return named | {"relation_name": table, **more}

    nodes = [
        node("customers", '"db"."marts"."dim_customers"'),
        node("inlined", None),
        node("orders", "shop_orders"),
        node("orders", "other_orders", "other"),
        node("plans", "plans_v1", version=1, latest_version=1),
        node("plans", "plans_v2", version=2, latest_version=1),
    ]
    sources = {"0": node("customers", "raw.customers", kind="source", source_name="raw")}
    (tmp_path / "target").mkdir()
    manifest = {"nodes": dict(enumerate(nodes)), "sources": sources}
    (tmp_path / "target/manifest.json").write_text(json.dumps(manifest))
    return str(tmp_path)


@pytest.mark.parametrize(
    ("given", "table"),
    [
        ("customers", '"db"."marts"."dim_customers"'),
        ('{{ ref("customers") }}', '"db"."marts"."dim_customers"'),
        ("ref('other', 'orders')", "other_orders"),
        ("plans", "plans_v1"),
        ("source('raw', 'customers')", "raw.customers"),
        ("public.customers", "public.customers"),
    ],
)
def test_a_model_resolves_to_its_table(project, given, table):
    assert resolve("source", given, project) == table


@pytest.mark.parametrize(
    ("given", "folder", "message"),
    [
        ("custmers", "", "Did you mean 'customers'"),
        ("inlined", "", "ephemeral"),
        ("orders", "", "each of 'shop', 'other'"),
        ("customers", "/elsewhere", "dbt_project: .*dbt parse"),
    ],
)
def test_a_model_without_one_table_is_refused(project, given, folder, message):
    with pytest.raises(ame_sql.InputError, match=message):
        resolve("source", given, project + folder)
