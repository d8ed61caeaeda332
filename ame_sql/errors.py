"""Every error raised on purpose, and the helpers that word them."""

import difflib
import re
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice

# Each finds a credential in a URL or a connection string; its group is what precedes the secret.
# None matches SQL that merely has a column `password`, nor a folder `password=no`.
_VALUE = r"""(?:'[^']*'|\{[^}]*\}|[^\s;'"]+)"""
_CREDENTIALS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A password may hold any character, and a URL taken for a path has lost a slash.
        r"""((?:\w://|\bpostgres[\w+]*:/)[^\s:/\['"]*:)(?!\d+[\s/?'"]).*(?=@)""",
        r"((?:\w://|\bmd:)\S*?[?&;](?:\w*(?:password|token|secret\w*)|sig|[\w-]+-signature)=)"
        r"(?:\w|%[0-9a-f]{2})\S*",
        rf"(=\s*[^\s;,]+[\s;]+(?:password|pwd)\s*=\s*){_VALUE}",
        rf"""((?:^|['"$])(?:password|pwd)\s*=\s*){_VALUE}(?=[\s;]+\w+\s*=)""",
        rf"((?:_scan|_attach|dblink)\w*\s*\(\s*'password\s*=\s*|\bpassword\s*(?::=|=>)\s*){_VALUE}",
    )
]


class AmeError(Exception):
    """The root of ame_sql's errors."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class DatabaseError(AmeError):
    """The database could not be reached, or a statement failed."""

    def __init__(self, reason: str, step: str | None = None) -> None:
        super().__init__(f"The step {step} failed: {reason}" if step else reason)
        self.reason = redact(reason)


class InputError(AmeError):
    """The data or an option is not usable as given."""

    exit_status = 2


class GateError(AmeError):
    """The match failed a quality gate, so nothing was published."""

    exit_status = 3


def require(extra: str, purpose: str, *modules: str) -> None:
    """Refuse `purpose` unless the top-level modules that an extra installs are there."""
    if not all(map(find_spec, modules)):
        raise InputError(
            f'{purpose} needs an extra: pip install ".[{extra}]" in a clone, or '
            f'"ame_sql[{extra}] @ URL" with the git URL or wheel that you installed.'
        )


def redact(text: str) -> str:
    """Hide the credentials that a message quotes, as an engine does those in a view."""
    for pattern in _CREDENTIALS:
        text = pattern.sub(r"\1***", text)
    return text


def refuse_credentials(text: str, option: str) -> None:
    """Options are stored and logged as given, so none but `db` may hold a credential."""
    if redact(text) != text:
        raise InputError(
            f"{option} holds a password or token, which would be stored with the result. Give the "
            "connection as db, or put the query in a view and name that."
        )


def listing(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from {listing(folded.values(), 12)}." if folded else ""
