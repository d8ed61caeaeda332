"""A job: a method's settings and where its files go, from flags or from a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ame_sql.cli.environment import Environment
from ame_sql.cli.manifest import resolve
from ame_sql.cli.output import NO_REPORT
from ame_sql.errors import InputError, listing, suggestion
from ame_sql.settings import METHODS, Settings
from ame_sql.settings.common import PATH, OutputOptions
from ame_sql.settings.options import Option, Options, option
from ame_sql.settings.policy import LEARNERS, RULE_METHODS, StoredRule

KINDS: dict[str, type[Options]] = {**METHODS, **LEARNERS, **dict.fromkeys(RULE_METHODS, StoredRule)}


class Extras(OutputOptions):
    """What a job takes besides its method's keywords."""

    dbt_project: str | None = option(
        PATH, "A dbt project, or its manifest.json, whose model the source names.", default=None
    )


@dataclass(frozen=True)
class Job:
    settings: Any  # of one of the KINDS
    extras: Extras

    @classmethod
    def of(cls, kind: type[Options], keywords: Mapping[str, Any]) -> Self:
        own = {declared.name for declared in Extras.declared()}
        extras = Extras.of({name: value for name, value in keywords.items() if name in own})
        rest = {name: value for name, value in keywords.items() if name not in own}
        if "format" in keywords and not extras.out:
            raise InputError("format is the format of exported files. Name their folder with out.")
        if extras.report and not issubclass(kind, Settings):
            raise InputError(NO_REPORT)
        for name in rest.keys() & {"source", "holdout", "members"}:
            rest[name] = resolve(name, rest[name], extras.dbt_project)
        return cls(kind.of({"progress": True} | rest), extras)


def read_job(path: Path, environment: Environment) -> tuple[type[Options], dict[str, Any]]:
    """The method of a job file, and its keywords with the environment's variables filled in."""
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Could not read the job {str(path)!r}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The job {str(path)!r} is not valid TOML in UTF-8: {error}.") from None
    method = environment.expand("method", keys.pop("method", None))
    kind = _method(method)
    if kind is StoredRule:
        keys["method"] = method
    declared = {each.name: each for each in (*kind.declared(), *Extras.declared())}
    for name in keys:
        if name not in declared:
            raise _unknown(name, method, declared)
    return kind, {name: _value(declared[name], keys[name], environment) for name in keys}


def _method(name: Any) -> type[Options]:
    if name is None:
        raise InputError(f"The job needs a method, above any [table]: {listing(KINDS, 12)}.")
    if not isinstance(name, str) or name.lower() not in KINDS:
        raise InputError(f"There is no method {name!r}. {suggestion(str(name), KINDS)}")
    return KINDS[name.lower()]


def _unknown(name: str, method: str, declared: Mapping[str, Option]) -> InputError:
    others = [m for m, other in KINDS.items() if name in (o.name for o in other.declared())]
    hint = f"It belongs to {listing(others)}." if others else suggestion(name, declared)
    return InputError(f"{method.lower()} has no option {name!r}. {hint}")


def _value(declared: Option, written: Any, environment: Environment) -> Any:
    if written == "none" and declared.nullable and declared.default is not None:
        return None  # TOML has no null
    value = environment.expand(declared.name, written)
    # A variable is always text, so it is read as a flag's would be.
    return declared.parse(value) if isinstance(value, str) and value != written else value
