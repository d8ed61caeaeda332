"""The entry point: one message and an exit status for every failure."""

import atexit
import gc
import signal
import sys
from typing import NoReturn

import click

from ame_sql.cli import inference, pictures, policy, robustness, running, stored
from ame_sql.cli.simulate import simulate
from ame_sql.errors import AmeError, redact
from ame_sql.version import __version__


@click.group(
    commands=[
        *running.COMMANDS,
        *stored.COMMANDS,
        *inference.COMMANDS,
        *pictures.COMMANDS,
        *robustness.COMMANDS,
        *policy.COMMANDS,
        simulate,
    ],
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
    try:
        sys.exit(commands.main(prog_name="ame-sql", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _fail(error.format_message(), error.exit_code)
    except click.ClickException as error:
        _fail(f"Error: {error.format_message()} See ame-sql --help.", error.exit_code)
    except AmeError as error:
        _fail(f"Error: {error}", error.exit_status)
    except (click.Abort, KeyboardInterrupt):
        _fail("Error: The run was interrupted.", 1)
    except (OSError, MemoryError) as error:
        _fail(f"Error: {error or 'Out of memory. Set a lower memory_limit.'}", 1)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(redact(message), err=True)
    sys.exit(status)
