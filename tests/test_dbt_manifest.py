"""The manifest, and a model in it, are found as dbt finds them."""

import json

import pytest

import ame_sql
from ame_sql.cli.manifest import resolve
from tests.support import invoke


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Each folder's manifest resolves `plans` to a table that is named after the folder."""
    for folder in ("target", "prod", "old", "engine"):
        model = {"name": "plans", "package_name": "shop", "resource_type": "model"}
        nodes = {
            v: model | {"version": v, "latest_version": 2, "relation_name": f"{folder}_v{v}"}
            for v in (1, 2, 2.5)
        }
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "manifest.json").write_text(
            json.dumps({"nodes": nodes, "sources": {}})
        )
    (tmp_path / "dbt_project.yml").write_text("name: shop")
    for name in ("TARGET_PATH", "PROJECT_DIR"):
        monkeypatch.delenv(f"DBT_{name}", raising=False)
        monkeypatch.delenv(f"DBT_ENGINE_{name}", raising=False)
    monkeypatch.delenv("STAGE", raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("written", "variables", "table"),
    [
        ("", {}, "target_v2"),
        ("prod  # not dev", {}, "prod_v2"),
        ("\"{{ env_var('STAGE', 'old') }}\"", {}, "old_v2"),
        ("\"{{ env_var('STAGE', 'old') }}\"", {"STAGE": "prod"}, "prod_v2"),
        ("prod", {"DBT_TARGET_PATH": "old"}, "old_v2"),
        ("prod", {"DBT_TARGET_PATH": "old", "DBT_ENGINE_TARGET_PATH": "engine"}, "engine_v2"),
    ],
)
def test_the_target_path(project, monkeypatch, written, variables, table):
    (project / "dbt_project.yml").write_text(f"name: shop\ntarget-path: {written}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resolve("source", "plans", str(project)) == table


@pytest.mark.parametrize("written", ['"{{ target.name }}"', "\"{{ env_var('STAGE') }}\"", "[a"])
def test_a_target_path_that_cannot_be_told_is_not_guessed(project, written):
    (project / "dbt_project.yml").write_text(f"target-path: {written}")
    with pytest.raises(ame_sql.InputError, match=r"target-path.*manifest\.json itself"):
        resolve("source", "plans", str(project))


def test_the_project_is_the_nearest_above_or_that_of_a_variable(project, monkeypatch):
    monkeypatch.chdir(project / "prod")
    assert resolve("source", "ref('plans')", None) == "target_v2"
    monkeypatch.chdir(project.parent)
    monkeypatch.setenv("DBT_ENGINE_PROJECT_DIR", str(project))
    assert resolve("source", "ref('plans')", None) == "target_v2"


@pytest.mark.parametrize(
    ("given", "table"),
    [
        ("ref('plans', v=1)", "target_v1"),
        ("{{- ref('shop', 'plans', version = '1') -}}", "target_v1"),
        ("ref('plans', v=2.5)", "target_v2.5"),
    ],
)
def test_a_version_is_resolved(project, given, table):
    assert resolve("source", given, str(project)) == table


def test_a_version_that_does_not_exist_is_refused(project):
    with pytest.raises(ame_sql.InputError, match=r"no such version\. Choose from 1, 2, 2\.5"):
        resolve("source", "ref('plans', v=3)", str(project))


@pytest.mark.parametrize("command", ["shuffle", "compare"])
def test_the_repeating_commands_resolve_models_too(project, command):
    with pytest.raises(ame_sql.InputError, match="no such version"):
        invoke(command, "ref('plans', v=3)", "--covariates", "all", "--dbt-project", project)
