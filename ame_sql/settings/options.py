"""How an option is declared: one declaration gives its keyword, flag, job key, check and docs."""

import csv
import inspect
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from datetime import date
from numbers import Integral, Real
from typing import Any, ParamSpec, Self, TypeVar, cast

from ame_sql.errors import InputError, suggestion

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound="Options")


@dataclass(frozen=True)
class Kind:
    """The values an option takes."""

    expected: str
    accepts: Callable[[Any], bool]
    clean: Callable[[Any], Any] = lambda value: value
    parse: Callable[[str], Any] = str  # from the command line
    metavar: str = "TEXT"
    repeatable: bool = False

    def check(self, name: str, value: Any) -> Any:
        """The cleaned value of the option or argument `name`."""
        if not self.accepts(value):
            raise self.refusal(name, value)
        return self.clean(value)

    def refusal(self, name: str, value: object) -> InputError:
        shown = repr(value).splitlines()[0][:80]
        return InputError(f"{name} must be {self.expected}; got {shown}.")


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    help: str
    default: Any
    nullable: bool

    @property
    def required(self) -> bool:
        return self.default is MISSING

    def check(self, value: Any) -> Any:
        return None if value is None and self.nullable else self.kind.check(self.name, value)

    def parse(self, text: str) -> Any:
        if self.nullable and text.lower() == "none":
            return None
        try:
            return self.kind.parse(text)
        except ValueError:
            raise self.kind.refusal(self.name, text) from None


def option(kind: Kind, help: str, *, default: Any = MISSING, **layout: Any) -> Any:
    """Declare a field of an `Options` dataclass."""
    return field(default=default, metadata={"kind": kind, "help": help}, repr=False, **layout)


def shared(owner: type["Options"], name: str, help: str | None = None) -> Any:
    """Declare a field as another class does, with its own help if the meaning differs a little."""
    (known,) = (f for f in fields(owner) if f.name == name)
    kind, help = known.metadata["kind"], help or known.metadata["help"]
    return option(kind, help, default=known.default, kw_only=known.kw_only)


@dataclass(frozen=True)
class Options:
    """A set of declared options, checked when it is made."""

    def __post_init__(self) -> None:
        for declared in self.declared():
            object.__setattr__(self, declared.name, declared.check(getattr(self, declared.name)))

    @classmethod
    def declared(cls) -> list[Option]:
        return [
            Option(f.name, f.metadata["kind"], f.metadata["help"], f.default, "None" in str(f.type))
            for f in fields(cls)
        ]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Build from users' keywords, naming any that is unknown or absent."""
        declared = {option.name: option for option in cls.declared()}
        for name in keywords:
            if name not in declared:
                raise InputError(f"There is no option {name!r}. {suggestion(name, declared)}")
        for name, known in declared.items():
            if known.required and name not in keywords:
                raise InputError(f"{name} is required. {known.help}")
        return cls(**keywords)


def as_function(options: Callable[P, S], action: Callable[[S], R], name: str) -> Callable[P, R]:
    """A public function whose keywords and help are those that `options` declares."""
    kind = cast(type[S], options)
    signature = inspect.signature(kind)
    positional = [p.name for p in signature.parameters.values() if p.kind != p.KEYWORD_ONLY]

    def function(*values: Any, **keywords: Any) -> R:
        given = dict(zip(positional, values, strict=False))
        if len(values) > len(given) or given.keys() & keywords.keys():
            raise InputError(f"{name} takes only {', '.join(positional)} by position, and once.")
        return action(kind.of(given | keywords))

    lines = [f"{declared.name}: {declared.help}" for declared in kind.declared()]
    function.__doc__ = "\n".join([f"{kind.__doc__}\n", *lines])
    function.__name__ = function.__qualname__ = name
    function.__module__ = "ame_sql"
    returned = inspect.signature(action).return_annotation
    vars(function)["__signature__"] = signature.replace(return_annotation=returned)
    return function


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def as_list(value: Any) -> list[Any]:
    """The items of a collection, or else the one value."""
    is_many = isinstance(value, Collection) and getattr(value, "ndim", None) != 0
    return list(value) if is_many and not isinstance(value, str) else [value]


def _is_list(value: Any, of: Callable[[Any], bool]) -> bool:
    listed = isinstance(value, Collection) and not isinstance(value, str | Mapping)
    return listed and all(map(of, value))


def _is_mapping(value: Any, of: Callable[[Any], bool]) -> bool:
    return hasattr(value, "items") and all(isinstance(k, str) and of(v) for k, v in value.items())


def _split(text: str) -> list[str]:
    """Comma-separated items; double quotes protect a comma."""
    return next(csv.reader([text], skipinitialspace=True), [])


def number_or_text(text: str) -> int | float | str:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return text


def _parse_mapping(text: str) -> dict[str, Any]:
    """JSON, or `a=1,b=2,3`: a value followed by a comma and no new name is a list."""
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    items: dict[str, list[str]] = {}
    values: list[str] | None = None
    for item in _split(text):
        name, equals, value = item.rpartition("=")
        if equals:
            values = items[name] = []
        if values is None:
            raise ValueError(text)
        values.append(value)
    return {
        name: number_or_text(each[0]) if len(each) == 1 else [number_or_text(v) for v in each if v]
        for name, each in items.items()
    }


def _names(value: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(value, set | frozenset):
        value = sorted(value)
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(map(str, value)))


def number(least: float, most: float = math.inf, *, strict: bool = False) -> Kind:
    bounds = f"above {least}" if strict else f"of at least {least}"
    if most < math.inf:
        bounds = f"from {least} to {most}"
    return Kind(
        f"a number {bounds}",
        lambda v: is_number(v) and (least < v < most if strict else least <= v <= most),
        float,
        float,
        "NUMBER",
    )


def whole(least: int, most: float = math.inf) -> Kind:
    expected = number(least, most).expected.replace("a number", "a whole number")
    return Kind(expected, lambda v: is_whole(v) and least <= v <= most, int, int, "INTEGER")


def choice(*choices: str) -> Kind:
    return Kind(
        "one of " + ", ".join(map(repr, choices)),
        lambda v: isinstance(v, str) and v.lower() in map(str.lower, choices),
        lambda v: next(known for known in choices if known.lower() == v.lower()),
        metavar="|".join(choices),
    )


def mapping(expected: str, of: Callable[[Any], bool], clean: Callable[[Any], Any]) -> Kind:
    return Kind(
        expected,
        lambda v: _is_mapping(v, of),
        lambda v: {name: clean(each) for name, each in v.items()},
        _parse_mapping,
        "NAME=VALUE,...",
        repeatable=True,
    )


def _is_binning(value: Any) -> bool:
    if is_whole(value):
        return bool(2 <= value <= 1000)
    return _is_list(value, lambda v: is_number(v) or isinstance(v, str | date)) and len(value) > 0


def _binning(value: Any) -> int | list[float | str]:
    if is_whole(value):
        return int(value)
    return [float(cut) if is_number(cut) else str(cut) for cut in value]


FLAG = Kind("True or False", lambda v: isinstance(v, bool))
NAME = Kind("a name", lambda v: isinstance(v, str) and v != "", metavar="NAME")
NAMES = Kind(
    "a list of column names",
    lambda v: isinstance(v, str) or _is_list(v, lambda name: isinstance(name, str)),
    _names,
    _split,
    "NAME,...",
    repeatable=True,
)
VALUE = Kind("a value of the column", lambda v: not _is_list(v, lambda _: True), metavar="VALUE")
SIZE = Kind(
    "a size such as '500MB' or '4GB'",
    lambda v: isinstance(v, str) and bool(re.fullmatch(r"\d+(\.\d+)? ?[MGT]i?B", v, re.I)),
    metavar="SIZE",
)
BINS = mapping(
    "a mapping of each column to its cut points, or to a number of quantiles from 2 to 1000",
    _is_binning,
    _binning,
)
AMOUNTS = mapping(
    "a mapping of column names to numbers of at least 0",
    lambda v: is_number(v) and 0 <= v < math.inf,
    float,
)
