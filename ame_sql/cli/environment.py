"""The ${VARIABLES} of a job file, and keeping the secret ones out of sight."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from ame_sql.errors import AmeError, InputError

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_SECRET_NAME = re.compile(
    r"PASSW(OR)?D|SECRET|TOKEN|CREDENTIAL|(^|_)(PASS|PW|API_?KEY|ACCESS_KEY|PRIVATE_KEY)$", re.I
)
_BEFORE_PASSWORD = re.compile(r"\w://[^:/@]*:$|[?&]password=$")


class Environment:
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
