"""A job: a method's settings and where its files go, from flags or from a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from ame_sql.cli.manifest import with_tables
from ame_sql.cli.output import NO_REPORT
from ame_sql.errors import AmeError, InputError, listing, suggestion
from ame_sql.settings import Settings
from ame_sql.settings.common import PATH, OutputOptions
from ame_sql.settings.effects import Routine
from ame_sql.settings.hints import hint
from ame_sql.settings.options import Option, Options, option
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Rule, StoredRule
from ame_sql.settings.registry import options_of

KINDS: dict[str, type[Options]] = {
    name: StoredRule if kind is Rule else kind
    for name, kind in options_of("match", "event_study", "scores", "policy").items()
}
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_SECRET_NAME = re.compile(
    r"PASSW(OR)?D|SECRET|TOKEN|CREDENTIAL|(^|_)(PASS|PW|API_?KEY|ACCESS_KEY|PRIVATE_KEY)$", re.I
)
_BEFORE_PASSWORD = re.compile(r"\w://[^:/@]*:$|[?&]password=$")


class Extras(OutputOptions):
    """What a job takes besides its method's keywords."""

    dbt_project: str | None = option(
        PATH, "A dbt project, or its manifest.json, whose model the source names.", default=None
    )


@dataclass(frozen=True)
class Job:
    settings: Any  # of one of the KINDS
    extras: Extras
    routine: Routine

    @classmethod
    def of(cls, kind: type[Options], keywords: Mapping[str, Any]) -> Self:
        rest = dict(keywords)

        def taken(declared: list[Option]) -> dict[str, Any]:
            return {each.name: rest.pop(each.name) for each in declared if each.name in rest}

        extras, routine = Extras.of(taken(Extras.declared())), Routine.of(taken(routine_of(kind)))
        if "format" in keywords and not extras.out:
            raise InputError("format is the format of exported files. Name their folder with out.")
        if extras.report and not issubclass(kind, Settings | EventStudy):
            raise InputError(NO_REPORT)
        if (extras.title or extras.labels) and not issubclass(kind, Settings):
            raise InputError("Only a match's report takes title and labels. Leave them out.")
        if (routine.history or routine.extend) and not rest.get("into"):
            raise InputError("history and extend need a stored result. Give into too.")
        settings = kind.of({"progress": True} | with_tables(rest, extras.dbt_project))
        return cls(settings, extras, routine)


def routine_of(kind: type[Options]) -> list[Option]:
    """Only a match is asked questions."""
    return Routine.declared() if issubclass(kind, Settings) else []


class Environment:
    """Fills in a job file's ${VARIABLES}, and keeps the secret ones out of sight."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}  # from a value to the variable that it came from

    def expand(self, option: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self.expand(option, each) for each in value]
        if isinstance(value, dict):
            return {name: self.expand(option, each) for name, each in value.items()}
        if isinstance(value, str):
            return _VARIABLE.sub(lambda found: self._look_up(option, found), value)
        return value

    @contextmanager
    def hiding_secrets(self) -> Iterator[None]:
        """Show a secret in an error as the name of its variable."""
        try:
            yield
        except AmeError as error:
            if self._secrets:
                pattern = "|".join(map(re.escape, sorted(self._secrets, key=len, reverse=True)))
                error.args = (re.sub(pattern, lambda found: self._secrets[found[0]], str(error)),)
            raise

    def _look_up(self, option: str, found: re.Match[str]) -> str:
        is_escaped, name = found.groups()
        if is_escaped:
            return found[0][1:]
        if not (value := os.environ.get(name)):
            raise InputError(f"{option} needs the environment variable {name}. Set it.")
        is_password = _BEFORE_PASSWORD.search(found.string[: found.start()])
        if not is_password and not _SECRET_NAME.search(name):
            return value
        if option != "db":
            raise InputError(
                f"{option}: {name} looks like a secret, and every option but db is printed and "
                "stored with the run. Use it in db only, or rename it if it is no secret."
            )
        spelled = quote(value, safe="") if is_password else value
        self._secrets |= dict.fromkeys([value, spelled], found[0])
        return spelled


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
    if kind is EventStudy and "matching" in keys:
        keys["method"] = keys.pop("matching")
    declared = {
        each.name: each for each in (*kind.declared(), *Extras.declared(), *routine_of(kind))
    }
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
    advice = f"It belongs to {listing(others)}." if others else hint(name, declared)
    return InputError(f"{method.lower()} has no option {name!r}. {advice}")


def _value(declared: Option, written: Any, environment: Environment) -> Any:
    if written == "none" and declared.nullable and declared.default is not None:
        return None  # TOML has no null
    value = environment.expand(declared.name, written)
    # A variable is always text, so it is read as a flag's would be.
    return declared.parse(value) if isinstance(value, str) and value != written else value
