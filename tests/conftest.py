import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from tests import server
from tests.engines import Duck, Postgres

URL = os.environ.get("AME_SQL_TEST_POSTGRES")
HAS_POSTGRES = bool(URL or server.binaries())
NO_POSTGRES = (
    "POSTGRES WAS NOT TESTED: none is installed. Install it, or run `docker compose up -d` "
    "and set AME_SQL_TEST_POSTGRES."
)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("AME_SQL_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if not HAS_POSTGRES:
        terminalreporter.write_sep("!", red=True, bold=True)
        terminalreporter.write_line(NO_POSTGRES, red=True, bold=True)
        terminalreporter.write_sep("!", red=True, bold=True)


@pytest.fixture(autouse=True)
def _no_default_database(monkeypatch):
    monkeypatch.delenv("AME_SQL_DB", raising=False)


@pytest.fixture(scope="session")
def postgres_server():
    if not HAS_POSTGRES:
        pytest.skip(NO_POSTGRES)
    if URL:
        yield URL
    else:
        with server.server("fsync=off") as url:
            yield url


@pytest.fixture
def postgres(postgres_server):
    with server.database(postgres_server, f"ame_test_{secrets.token_hex(6)}") as url:
        yield Postgres(url)


@pytest.fixture
def duck(tmp_path):
    return Duck(tmp_path)


@pytest.fixture(params=["duck", "postgres"])
def engine(request):
    """An empty database on each engine."""
    return request.getfixturevalue(request.param)
