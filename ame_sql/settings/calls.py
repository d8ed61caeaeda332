"""A call of the API as Python text, for an error to end with."""

import ast
import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from ame_sql.errors import redact


def spell_call(function: str, given: Mapping[str, Any]) -> str:
    """A frame, a connection, a model or a secret goes by the name that the caller has for it."""
    spelled = {option: _spell(option, value) for option, value in given.items()}
    arguments = [spelled.pop("source"), *(f"{option}={text}" for option, text in spelled.items())]
    return f"ame_sql.{function}({', '.join(arguments)})"


def _spell(option: str, value: Any) -> str:
    if isinstance(value, str) and redact(value) != value:
        return _callers_name(value) or repr(redact(value))
    if isinstance(value, str) and re.match(r"https?://.*[?@#]", value):  # these may be secret
        return _callers_name(value) or option
    return _literal(value) or _callers_name(value) or option


def _literal(value: Any) -> str | None:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, tuple):
        value = list(value)
    if not isinstance(value, str | int | float | list | set | dict | None):
        return None
    try:
        ast.literal_eval(text := repr(value))
    except SyntaxError, ValueError:
        return None
    return text


def _callers_name(value: Any) -> str | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "ame_sql":
        frame = frame.f_back
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    names = (name for name, each in variables.items() if each is value and name.isidentifier())
    return min(names, key=lambda name: name.startswith("_"), default=None)
