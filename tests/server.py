"""A throwaway Postgres server on loopback, for any user, root included."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pytest_postgresql.janitor import DatabaseJanitor
from sqlalchemy import make_url

# Postgres refuses to run as root.
RUN_AS = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def binaries():
    """The folder of Postgres's programs, if it is installed. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(*settings):
    """Start a server with these `name=value` settings, and give its URL."""
    with tempfile.TemporaryDirectory(prefix="ame_pg_") as folder:
        if RUN_AS:
            shutil.chown(folder, RUN_AS)

        def run(program, *arguments):
            command = [binaries() / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=RUN_AS, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        port = free_port()
        settings = (
            f"port={port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            *settings,
        )
        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", " ".join(f"-c {s}" for s in settings))
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def database(server_url, name):
    """A new, empty database on a server, dropped at the end."""
    url = make_url(server_url)
    login = {"user": url.username, "password": url.password, "host": url.host, "port": url.port}
    with DatabaseJanitor(dbname=name, **login):
        yield url.set(database=name).render_as_string(hide_password=False)
