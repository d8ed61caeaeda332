"""Keeps users' names and values from being run by dbt, which reads every file as Jinja."""

import re

from ame_sql.errors import InputError

JINJA = re.compile(r"\{[{%#]")


def verbatim(text: str, opening: str = "{}", closing: str = "{}") -> str:
    """Text that Jinja leaves as it is. `opening` and `closing` lay out the marks around it."""
    if not JINJA.search(text):
        return text
    if re.search(r"\{%[-+]?\s*endraw", text):
        raise InputError("A name or value holds '{% endraw', which dbt would run. Rename it.")
    return opening.format("{% raw %}") + text + closing.format("{% endraw %}")
