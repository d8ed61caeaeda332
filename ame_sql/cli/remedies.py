"""The options that cure a source's problems, as a command or as a job's keys."""

import csv
import io
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ame_sql.cli.flags import spell_flag
from ame_sql.settings.common import hide_secrets

_URL = re.compile(r"(?:^|(?<==))https?://.*")


def spell_command(arguments: Sequence[str], changes: Mapping[str, Any]) -> str:
    """The command as it was typed, but for the flags that change."""
    arguments = [_URL.sub(lambda url: hide_secrets(url[0]), each) for each in arguments]
    flags, typed, kept = {spell_flag(name) for name in changes}, iter(arguments), []
    for argument in typed:
        flag, has_value, _ = argument.partition("=")
        if flag.replace("_", "-") not in flags:
            kept.append(argument)
        elif not has_value:
            next(typed, None)
    added = [f"{spell_flag(name)}={_flag_value(v)}" for name, v in changes.items() if v != ()]
    return shlex.join(["ame-sql", *kept, *added])


def spell_keys(changes: Mapping[str, Any]) -> str:
    return "\n".join(f"{name} = {_toml(value)}" for name, value in changes.items())


def _flag_value(value: Any) -> str:
    if isinstance(value, tuple):
        csv.writer(text := io.StringIO()).writerow(value)
        return text.getvalue().removesuffix("\r\n")
    return json.dumps(value) if isinstance(value, bool | dict) else str(value)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(name)} = {_toml(v)}" for name, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("${", "$${")
