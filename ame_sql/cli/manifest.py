"""From the name of a dbt model to its table, through the project's manifest."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ame_sql.errors import InputError, listing, suggestion

_NAME = r"""\s*['"]([^'"]+)['"]\s*"""
_CALL = re.compile(rf"(?:\{{\{{)?\s*(ref|source)\((?:{_NAME},)?{_NAME}\)\s*(?:\}}\}})?")
_KINDS = {"ref": ("model", "seed", "snapshot"), "source": ("source",)}


def resolve(option: str, given: Any, project: str | None) -> Any:
    """The table of a ref() or source(), or in a `project` of a bare name. Else what was given."""
    if not isinstance(given, str):
        return given
    if call := _CALL.fullmatch(given.strip()):
        function, owner, name = call.groups()
    elif project and given.isidentifier():
        function, owner, name = "ref", None, given
    else:
        return given

    nodes = [
        node
        for node in _nodes(Path(project or ".").expanduser())
        if node["resource_type"] in _KINDS[function]
        and owner in (None, _owner(node))
        and str(node.get("version")) == str(node.get("latest_version"))
    ]
    found = [node for node in nodes if node["name"] == name]
    if not found:
        hint = suggestion(name, (node["name"] for node in nodes))
        raise InputError(f"{option}: the dbt project has no {given!r}. {hint}".strip())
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
    target = os.environ.get("DBT_TARGET_PATH") or "target"
    path = project if project.is_file() else project / target / "manifest.json"
    try:
        manifest = json.loads(path.read_bytes())
        return [*manifest["nodes"].values(), *manifest["sources"].values()]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"dbt_project: there is no dbt manifest at {str(path.absolute())!r}. "
            "Name the project's folder, and run `dbt parse` or `dbt run` there."
        ) from None
