"""The entry point: one message and an exit status for every failure."""

import atexit
import gc
import io
import signal
import sys
from typing import NoReturn

import click

from ame_sql.cli import running, stored
from ame_sql.cli.flags import spell_flag
from ame_sql.cli.remedies import spell_command, spell_keys
from ame_sql.errors import AmeError, InputError, Problems, redact
from ame_sql.settings.hints import hint
from ame_sql.version import __version__

SECTIONS: dict[str, list[click.Command]] = {
    "Match": running.MATCHING,
    "Read a stored result": stored.READING,
    "Check a match": [*stored.CHECKING, running.shuffle, running.compare],
    "Study adoption over time": [running.event_study, *stored.OVER_TIME],
    "Test and model": stored.INFERENCE,
    "Share and export": stored.SHARING,
    "Learn whom to treat": [*running.LEARNING, *stored.POLICY],
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(120)) for each in section]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Problems as problems:
            if ctx.invoked_subcommand == "run":
                problems.end_with("set these keys in the job", spell_keys(problems.remedy))
            else:
                problems.end_with("run", spell_command(ctx.meta["typed"], problems.remedy))
            raise
        except click.NoSuchOption as error:  # as the API does; click suggests any that looks alike
            params = (error.ctx or ctx).command.params
            flags = [flag for p in params for flag in (*p.opts[:1], *p.secondary_opts)]
            known = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
            advice = hint(error.option_name.lstrip("-"), known, spell_flag)
            raise InputError(f"There is no option {error.option_name}. {advice}") from None


@click.group(
    cls=_Commands,
    commands=[command for section in SECTIONS.values() for command in section],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda word: word.replace("_", "-"),  # as Python spells it
    },
)
@click.version_option(__version__, prog_name="ame-sql")
def commands() -> None:
    """Match treated and untreated units inside the database that holds them.

    Exit status: 0 done, 1 database or run failure, 2 bad input or usage, 3 a quality gate failed.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # cancel and clean up, as on Ctrl-C
    # Collecting garbage among the libraries, as they load and at exit, is a fifth of a small run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    try:
        sys.exit(commands.main(prog_name="ame-sql", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _fail(error.format_message(), error.exit_code)
    except click.ClickException as error:
        _fail(f"Error: {error.format_message()} See ame-sql --help.", error.exit_code)
    except AmeError as error:
        _fail(f"Error: {error}", error.exit_status)
    except click.Abort, KeyboardInterrupt:
        _fail("Error: The run was interrupted.", 1)
    except (OSError, MemoryError) as error:
        _fail(f"Error: {error or 'Out of memory. Set a lower memory_limit.'}", 1)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(redact(message), err=True)
    sys.exit(status)
