"""Every error raised on purpose, and the helpers that word them."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import Any, Self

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
    """The data or an option is not usable as given. `remedy` has any options that cure it."""

    exit_status = 2

    def __init__(self, message: str, /, **remedy: Any) -> None:
        super().__init__(message)
        self.remedy = remedy

    @property
    def parts(self) -> Sequence[InputError]:
        """The errors that it joins."""
        return [self]


class _Joined(InputError):
    failures: Sequence[InputError]

    @property
    def parts(self) -> Sequence[InputError]:
        return self.failures


class Problems(InputError):
    """All that is wrong with a source. `remedy` has each option to change, with its new value."""

    is_cured: bool  # by the remedy alone?
    _ending = ""

    @classmethod
    def of(cls, source: str, found: Sequence[str], remedy: dict[str, Any], is_cured: bool) -> Self:
        heading = f"There are {len(found):,} problems with {source}:"
        problems = cls("\n- ".join([heading, *found]) if found[1:] else found[0], **remedy)
        problems.is_cured = is_cured
        return problems

    def end_with(self, what: str, text: str) -> None:
        """`text` is a call, a command or a job's keys, with the remedy in it."""
        if self.remedy:
            lead = "If these remedies suit you" if self.is_cured else "Once the rest is put right"
            hidden = ", with the password for ***" * (":***@" in redact(text))
            self._ending = redact(f"\n{lead}, {what}{hidden}:\n{text}")

    def __str__(self) -> str:
        return super().__str__() + self._ending


class Checks:
    """A block of independent checks, whose failures are raised together at its end."""

    def __init__(self) -> None:
        self.failures: list[InputError] = []

    def fail(self, error: InputError) -> None:
        self.failures += error.parts

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self.failures and not kind:
            joined = _Joined("\n".join(dict.fromkeys(map(str, self.failures))))
            joined.failures = self.failures
            raise joined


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


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one may be a misspelling of."""
    folded = {option.casefold(): option for option in known}
    found = difflib.get_close_matches(name.casefold(), folded, n=1)
    return folded[found[0]] if found else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    names = list({option.casefold(): option for option in known}.values())
    if meant := nearest(name, names):
        return f"Did you mean {meant!r}?"
    return f"Choose from {listing(names, 12)}." if names else ""
