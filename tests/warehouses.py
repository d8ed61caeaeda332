"""Databases that only compute="local" reaches, and a throwaway MariaDB server."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pymysql
import sqlalchemy as sa

from tests.server import free_port, wait_until

MARIADB = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
PASSWORD = "hunter2hunter2"


class Warehouse:
    """Reached without ame_sql, so that it can be checked."""

    def __init__(self, url):
        self.db = url
        url = url.replace("postgresql:", "postgresql+psycopg:")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.name = self.engine.dialect.name

    def sql(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                found = connection.execute(sa.text(statement.replace(":", r"\:")))
            return [tuple(row) for row in found] if found.returns_rows else []

    def put(self, name, frame):
        frame.to_sql(name, self.engine, index=False, if_exists="replace")
        return name

    def tables(self):
        return set(sa.inspect(self.engine).get_table_names())


@contextmanager
def mariadb():
    """Start a server on loopback, and give the URL of an account with every privilege."""
    with tempfile.TemporaryDirectory(prefix="ame_maria_") as folder:
        port = free_port()
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        install = ["mariadb-install-db", *common, "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(install, check=True, capture_output=True)
        with open(f"{folder}/init.sql", "w") as init:
            init.write(f"GRANT ALL ON *.* TO ame@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n")
        options = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        options += [f"--init-file={init.name}", f"--log-error={folder}/log", "--skip-name-resolve"]
        options += ["--user=root", "--debug-no-sync", "--innodb-flush-log-at-trx-commit=0"]
        options += ["--character-set-server=utf8mb4"]
        with subprocess.Popen([MARIADB, *common, *options], stderr=subprocess.DEVNULL) as child:
            try:
                wait_until(lambda: child.poll() is not None or _answers(port))
                yield f"mysql+pymysql://ame:{PASSWORD}@127.0.0.1:{port}"
            finally:
                child.kill()


def _answers(port):
    try:
        pymysql.connect(host="127.0.0.1", port=port, user="ame", password=PASSWORD).close()
    except pymysql.OperationalError:
        return False
    return True
