import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from tests import cluster, server
from tests.engines import Duck, Postgres, Spark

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


def pytest_addoption(parser):
    parser.addoption(
        "--spark",
        choices=["marked", "all"],
        help="Test on Spark alone: the marked tests, or all, though some use SQL that it lacks.",
    )
    parser.addoption("--tier", choices=["quick", "slow"], help="Default: both.")
    parser.addoption("--spark-master", default="local[2]", help="Such as local-cluster[2,1,1024].")
    parser.addoption("--spark-catalog", default="in-memory", choices=["in-memory", "hive"])


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        is_variant = hasattr(item, "callspec") and item.callspec.params.get("engine") == "spark"
        if not (is_variant or "spark" in item.fixturenames):
            return not config.option.spark
        is_marked = not is_variant or has(item, "spark")
        return config.option.spark == "all" or (config.option.spark and is_marked)

    items[:] = (i for i in items if is_wanted(i) and config.option.tier in (None, tier_of(i)))


def tier_of(item):
    """On Postgres, only the tests that every engine runs are in the quick tier."""
    is_variant = hasattr(item, "callspec") and item.callspec.params.get("engine") == "postgres"
    waits = (is_variant or "postgres_server" in item.fixturenames) and not has(item, "spark")
    return "slow" if waits or has(item, "slow") else "quick"


def has(item, marker):
    return item.get_closest_marker(marker) is not None


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("AME_SQL_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if not HAS_POSTGRES and not terminalreporter.config.option.spark:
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


@pytest.fixture(scope="session")
def spark_server(pytestconfig):
    catalog = {"spark.sql.catalogImplementation": pytestconfig.option.spark_catalog}
    with cluster.spark(pytestconfig.option.spark_master, cluster.QUICK | catalog) as started:
        yield started


@pytest.fixture
def spark(spark_server, tmp_path):
    session, schema = spark_server[0].newSession(), f"ame_test_{secrets.token_hex(6)}"
    session.sql(f"CREATE DATABASE {schema}")
    session.sql(f"USE {schema}")
    return Spark(session, spark_server[1], schema, tmp_path)


@pytest.fixture(params=["duck", "postgres", "spark"])
def engine(request):
    """An empty database on each engine."""
    return request.getfixturevalue(request.param)
