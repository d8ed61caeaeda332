"""How an option is declared: one declaration gives its keyword, flag, job key, check and docs."""

import csv
import json
import math
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from datetime import date
from inspect import Parameter, cleandoc, signature
from numbers import Integral, Real
from types import NoneType
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Literal,
    Protocol,
    Self,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)

from ame_sql.errors import InputError, Problems
from ame_sql.settings.calls import spell_call
from ame_sql.settings.hints import hint


class Cleaned[Given, Kept](Protocol):
    """Annotates an option that users pass as `Given`, and that its check turns into `Kept`.

    Type checkers read a field's two types from these methods, which never run.
    """

    def __set__(self, options: object, value: Given) -> None: ...
    def __get__(self, options: object, owner: object) -> Kept: ...


class Estimator(Protocol):
    """A model with scikit-learn's interface."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


class ByColumn[Kept](Protocol):
    """A mapping or a pandas Series, keyed by column name."""

    def items(self) -> Iterable[tuple[Any, Kept]]: ...


Names = Cleaned[str | Collection[str], Sequence[str]]
OptionalNames = Cleaned[str | Collection[str] | None, Sequence[str] | None]
Amounts = Cleaned[ByColumn[float] | None, Mapping[str, float] | None]
Bins = ByColumn[object]  # what mypy infers for a dict that mixes counts and cut points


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


def option(kind: Kind, help: str, *, default: Any = MISSING, kw_only: bool = True) -> Any:
    """Declare a field of an `Options` class."""
    metadata = {"kind": kind, "help": help}
    return field(default=default, metadata=metadata, repr=False, kw_only=kw_only)


def shared(owner: type[Options], name: str, help: str | None = None) -> Any:
    """Declare an optional keyword as another class does, perhaps with its own help."""
    known = owner.__dataclass_fields__[name]
    return option(known.metadata["kind"], help or known.metadata["help"], default=known.default)


def withheld(value: object, *, init: Literal[False] = False) -> Any:
    """Declare a field that users cannot set."""
    return field(default=value, init=init, repr=False)


# Without frozen_default, under which mypy misreads an inherited `Cleaned` field.
@dataclass_transform(kw_only_default=True, field_specifiers=(option, withheld))
class Options:
    """A set of declared options, checked when it is made. Each subclass is a frozen dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for declared in self.declared():
            object.__setattr__(self, declared.name, declared.check(getattr(self, declared.name)))

    @classmethod
    def declared(cls) -> list[Option]:
        return [_read(each) for each in fields(cls) if each.init]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Build from users' keywords, naming any that is unknown or absent."""
        declared = {option.name: option for option in cls.declared()}
        for name in keywords:
            if name not in declared:
                raise InputError(f"There is no option {name!r}. {hint(name, declared)}")
        for name, known in declared.items():
            if known.required and name not in keywords:
                raise InputError(f"{name} is required. {known.help}")
        return cls(**keywords)


def _read(declared: Field[Any]) -> Option:
    kind, admitted = declared.metadata["kind"], _leaves(declared.type)
    if kind is CHOICE:
        kind = choice(*dict.fromkeys(each for each in admitted if isinstance(each, str)))
    is_nullable = NoneType in admitted or declared.default is None
    return Option(declared.name, kind, declared.metadata["help"], declared.default, is_nullable)


def _leaves(annotation: Any) -> list[Any]:
    """The plain types and literal values that an annotation is built from."""
    return [leaf for part in get_args(annotation) for leaf in _leaves(part)] or [annotation]


def as_function[**P, S: Options, R](
    options: Callable[P, S], action: Callable[[S], R], name: str
) -> Callable[P, R]:
    """A public function whose signature and help are those that `options` declares."""
    kind = cast(type[S], options)

    def function(*values: Any, **keywords: Any) -> R:
        try:
            return action(_bind(kind, name, values, keywords))
        except Problems as problems:
            given = dict(zip(["source"], values, strict=False)) | keywords | problems.remedy
            problems.end_with("call", spell_call(name, given))
            raise

    _describe(function, name, kind.__doc__, _parameters(kind), kind, action)
    function.__module__ = "ame_sql"
    return function


def as_method[**P, S: Options, T, R](
    options: Callable[P, S], action: Callable[[T, S], R]
) -> Callable[Concatenate[T, P], R]:
    """Likewise a method. It has the name of `action`, less the underscore, and its docstring."""
    kind, name = cast(type[S], options), action.__name__.lstrip("_")

    def method(self: T, /, *values: Any, **keywords: Any) -> R:
        return action(self, _bind(kind, name, values, keywords))

    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *_parameters(kind)]
    _describe(method, name, action.__doc__ or kind.__doc__, parameters, kind, action)
    method.__module__ = action.__module__
    return method


def _bind[S: Options](
    kind: type[S], name: str, values: Sequence[Any], keywords: dict[str, Any]
) -> S:
    positional = [each.name for each in fields(kind) if not each.kw_only]
    given = dict(zip(positional, values, strict=False))
    if len(values) > len(given) or given.keys() & keywords.keys():
        allowed = f"only {', '.join(positional)}" if positional else "nothing"
        raise InputError(f"{name} takes {allowed} by position, and once.")
    return kind.of(given | keywords)


def _parameters(kind: type[Options]) -> list[Parameter]:
    return [
        each.replace(annotation=get_args(each.annotation)[0])
        if get_origin(each.annotation) is Cleaned
        else each
        for each in signature(kind, annotation_format=Format.FORWARDREF).parameters.values()
    ]


def _describe(
    function: Callable[..., Any],
    name: str,
    summary: str | None,
    parameters: list[Parameter],
    kind: type[Options],
    action: Callable[..., Any],
) -> None:
    lines = "\n".join(f"{each.name}: {each.help}" for each in kind.declared())
    function.__doc__ = f"{cleandoc(summary or '')}\n\n{lines}".strip()
    function.__name__ = function.__qualname__ = name
    returning = signature(action, annotation_format=Format.STRING)
    vars(function)["__signature__"] = returning.replace(parameters=parameters)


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


_PERIODS = ("day", "week", "month", "quarter", "year")


def _is_binning(value: Any) -> bool:
    if is_whole(value):
        return bool(2 <= value <= 1000)
    if isinstance(value, str):
        return value in _PERIODS
    return _is_list(value, lambda v: is_number(v) or isinstance(v, str | date)) and len(value) > 0


def _binning(value: Any) -> int | str | list[float | str]:
    if is_whole(value):
        return int(value)
    if isinstance(value, str):
        return value
    return [float(cut) if is_number(cut) else str(cut) for cut in value]


CHOICE = choice()  # of the values of the Literal that annotates the option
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
_BINS_BY_COLUMN = mapping("", _is_binning, _binning)
BINS = Kind(
    "a number of quantiles from 2 to 1000, or a mapping of each column to such a number, to its "
    f"cut points, or to one of {', '.join(map(repr, _PERIODS))}",
    lambda v: _is_binning(v) if is_whole(v) else _BINS_BY_COLUMN.accepts(v),
    lambda v: int(v) if is_whole(v) else _BINS_BY_COLUMN.clean(v),
    lambda text: int(text) if text.isdigit() else _parse_mapping(text),
    "INTEGER|NAME=VALUE,...",
    repeatable=True,
)
AMOUNTS = mapping(
    "a mapping of column names to numbers of at least 0",
    lambda v: is_number(v) and 0 <= v < math.inf,
    float,
)
