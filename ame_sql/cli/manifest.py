"""From the name of a dbt model to its table, through the project's manifest."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ame_sql.errors import InputError, listing, suggestion

_NAME = r"""\s*['"]([^'"]+)['"]\s*"""
_VERSION = r""",\s*v(?:ersion)?\s*=\s*['"]?([^'"\s,)]+)['"]?\s*"""
_CALL = re.compile(
    rf"(?:\{{\{{-?)?\s*(ref|source)\s*\((?:{_NAME},)?{_NAME}(?:{_VERSION})?\)\s*(?:-?\}}\}})?"
)
_KINDS = {"ref": ("model", "seed", "snapshot"), "source": ("source",)}


def with_tables(keywords: Mapping[str, Any], project: str | None) -> dict[str, Any]:
    """A method's keywords, with a table in place of each dbt model."""
    return {
        name: resolve(name, value, project) if name in ("source", "holdout", "members") else value
        for name, value in keywords.items()
    }


def resolve(option: str, given: Any, project: str | None) -> Any:
    """The table of a ref() or source(), or in a `project` of a bare name. Else what was given."""
    if not isinstance(given, str):
        return given
    if call := _CALL.fullmatch(given.strip()):
        function, owner, name, version = call.groups()
    elif project and given.isidentifier():
        function, owner, name, version = "ref", None, given, None
    else:
        return given

    nodes = [
        node
        for node in _nodes(_project(project))
        if node["resource_type"] in _KINDS[function] and owner in (None, _owner(node))
    ]
    named = [node for node in nodes if node["name"] == name]
    if not named:
        hint = suggestion(name, (node["name"] for node in nodes))
        raise InputError(f"{option}: the dbt project has no {given!r}. {hint}".strip())
    found = [n for n in named if str(n.get("version")) == str(version or n.get("latest_version"))]
    if not found:
        versions = listing(node["version"] for node in named if node.get("version") is not None)
        hint = f"Choose from {versions}." if versions else "It has none, so leave out the version."
        raise InputError(f"{option}: {name!r} has no such version. {hint}")
    if len(found) > 1:
        raise InputError(
            f"{option}: {name!r} is in each of {listing(map(_owner, found))}. "
            f"Say which, as in {function}({_owner(found[0])!r}, {name!r})."
        )
    if not found[0].get("relation_name"):
        raise InputError(f"{option}: {name!r} is ephemeral. Materialize it as a table or view.")
    return found[0]["relation_name"]


def _owner(node: dict[str, Any]) -> Any:
    return node.get("source_name") or node["package_name"]


def _nodes(project: Path) -> list[dict[str, Any]]:
    path = project if project.is_file() else project / _target_path(project) / "manifest.json"
    try:
        manifest = json.loads(path.read_bytes())
        return [*manifest["nodes"].values(), *manifest["sources"].values()]
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(
            f"dbt_project: there is no dbt manifest at {str(path.absolute())!r}. "
            "Name the project's folder, and run `dbt parse` or `dbt run` there."
        ) from None


# The project and its manifest are looked for in dbt's own order.


def _variable(name: str) -> str | None:
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}")


def _project(given: str | None) -> Path:
    if named := given or _variable("PROJECT_DIR"):
        return Path(named).expanduser()
    here = Path.cwd()
    return next((f for f in (here, *here.parents) if (f / "dbt_project.yml").exists()), here)


def _target_path(project: Path) -> str:
    import yaml  # type: ignore[import-untyped]
    from jinja2 import StrictUndefined, TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    if path := _variable("TARGET_PATH"):
        return path
    if not (file := project / "dbt_project.yml").exists():
        return "target"
    jinja = SandboxedEnvironment(undefined=StrictUndefined)

    def env_var(var: str, default: object = None) -> object:
        return os.environ.get(
            var, jinja.undefined(f"{var} is unset") if default is None else default
        )

    try:
        written = yaml.safe_load(file.read_bytes()).get("target-path") or "target"
        return jinja.from_string(str(written)).render(env_var=env_var)
    except (OSError, AttributeError, yaml.YAMLError, TemplateError) as error:
        reason = error if isinstance(error, TemplateError) else "it cannot be read as a project"
        raise InputError(
            f"dbt_project: could not tell the target-path of {str(file)!r}: {reason}. "
            "Set dbt_project to the manifest.json itself."
        ) from None
