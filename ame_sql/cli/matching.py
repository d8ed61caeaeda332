"""The commands that match: one for each method."""

from typing import Any

import click

from ame_sql.cli.flags import flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.output import print_result
from ame_sql.settings import METHODS, Settings


def run_match(
    kind: type[Settings], keywords: dict[str, Any], as_json: bool, show_sql: bool
) -> None:
    settings = kind.of({"progress": True} | keywords)
    from ame_sql import study

    with showing_sql(show_sql), study.run(settings) as result:
        print_result(result, as_json)


def _command(kind: type[Settings]) -> click.Command:
    @click.command(kind.method, help=kind.__doc__, params=flags_of(kind, "source"))
    @json_flag
    @show_sql_flag
    def command(as_json: bool, show_sql: bool, **given: Any) -> None:
        run_match(kind, keywords_of(kind, given), as_json, show_sql)

    return command


COMMANDS = [_command(kind) for kind in METHODS.values()]
