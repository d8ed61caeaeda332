"""Renders the templates in sql/ for one engine. A raw string never reaches a statement."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import jinja2

from ame_sql.db.values import Array, Name, Sql, Text, quote
from ame_sql.version import __version__

_PACKAGE = Path(__file__).parents[1]
# A wheel holds sql/ inside the package; a checkout holds it beside the package.
_FOLDERS = [_PACKAGE / "sql", _PACKAGE.parent / "sql"]


class _Cache(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # a full disk must not stop a result from being read
            super().dump_bytecode(bucket)


class Dialect(ABC):
    """How an engine spells values. Everything else it spells is in sql/engines/<name>.sql."""

    name: ClassVar[str]

    def identifier(self, name: str) -> str:
        return quote(name)

    def path(self, name: Name) -> str:
        return ".".join(map(self.identifier, (*name.schema, name.name)))

    def double(self, value: float) -> str:
        return f"CAST('{value!r}' AS double precision)"

    @abstractmethod
    def string(self, value: str) -> str: ...

    @abstractmethod
    def array(self, array: Array) -> str: ...

    def render(self, template: str, /, **values: Any) -> Sql:
        """Render `folder/file`, or the engine's own macro `engine.name`."""
        if template.startswith("engine."):
            macro = getattr(self._environment.globals["engine"], template.removeprefix("engine."))
            return Sql(macro(**values).strip())
        return Sql(self._environment.get_template(f"{template}.sql").render(values).strip())

    @cached_property
    def _environment(self) -> jinja2.Environment:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDERS),
            undefined=jinja2.StrictUndefined,
            autoescape=True,  # makes macro output a fragment, which `_spell` lets through
            finalize=jinja2.pass_context(lambda _, value: self._spell(value)),
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            bytecode_cache=_Cache(pattern=f"ame_sql_{__version__}_{self.name}_%s"),
        )
        environment.filters.update(text=lambda value: Text(str(value)), name=Name, array=Array)
        standard, own = (
            vars(environment.get_template(f"engines/{name}.sql").module)
            for name in ("standard", self.name)
        )
        environment.globals["engine"] = SimpleNamespace(**standard | own)
        return environment

    def _spell(self, value: object) -> Sql:
        match value:
            case Sql():
                return value
            case Name():
                return Sql(self.path(value))
            case Text():
                return Sql(self.string(value.value))
            case Array():
                return Sql(self.array(value))
            case None:
                return Sql("NULL")
            case bool():
                return Sql("TRUE" if value else "FALSE")
            case Integral():
                return Sql(f"({value})" if value < 0 else str(value))
            case float():
                return Sql(self.double(float(value)))
        raise TypeError(f"A template was given {value!r}; it takes only typed values.")
