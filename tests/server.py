"""A throwaway Postgres server and PgBouncer on loopback, for any user, root included."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from pytest_postgresql.janitor import DatabaseJanitor
from sqlalchemy import make_url

# Postgres refuses to run as root.
RUN_AS = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
_LOGINS = """host all,replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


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
def server(*settings, primary=None):
    """Start a server with these `name=value` settings, or a standby of `primary`, and give its URL.
    Every role but the superuser needs its password."""
    with _folder() as folder:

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
        if primary:
            run("pg_basebackup", "-d", primary, "-R", "--checkpoint=fast", "--no-sync")
        else:
            run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        Path(folder, "data", "pg_hba.conf").write_text(_LOGINS)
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


@contextmanager
def pooler(server_url):
    """PgBouncer in transaction mode before a server. Gives the same URL, through it."""
    url, port = make_url(server_url), free_port()
    settings = f"""
[databases]
* = host={url.host} port={url.port or 5432}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
server_round_robin = 1
"""
    with _folder() as folder:
        Path(folder, "pgbouncer.ini").write_text(settings)
        password = (url.password or "").replace('"', '""')
        Path(folder, "users").write_text(f'"{url.username}" "{password}"\n')
        with subprocess.Popen([PGBOUNCER, "-q", "pgbouncer.ini"], user=RUN_AS, cwd=folder) as child:
            try:
                wait_until(lambda: child.poll() is not None or _listens(port))
                yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
            finally:
                child.kill()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory(prefix="ame_pg_") as folder:
        if RUN_AS:
            shutil.chown(folder, RUN_AS)
        yield folder
