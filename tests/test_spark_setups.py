"""The settings of a Spark session change no result, and keep their meaning for the user's SQL."""

from decimal import Decimal

import pandas as pd
import pytest

import ame_sql
from tests.support import assert_same

ROWS = pd.DataFrame({"id": range(24)}).assign(
    treated=lambda d: d.id % 2,
    outcome=lambda d: d.id / 7,
    text=lambda d: [["a\\'b\nc", "", None][n % 3] for n in d.id],
    at=lambda d: pd.Timestamp("2024-03-01 23:30", tz="UTC") + pd.to_timedelta(d.id // 12, "h"),
)
ODD = {
    "session.timeZone": "Asia/Kathmandu",
    "timestampType": "TIMESTAMP_NTZ",
    "caseSensitive": "true",
    "ansi.doubleQuotedIdentifiers": "true",
    "ansi.enforceReservedKeywords": "true",
    "parser.escapedStringLiterals": "true",
    "parser.quotedRegexColumnNames": "true",
    "groupByOrdinal": "false",
    "orderByOrdinal": "false",
    "decimalOperations.allowPrecisionLoss": "false",
    "legacy.exponentLiteralAsDecimal.enabled": "true",
    "legacy.createHiveTableByDefault": "true",
    "sources.default": "csv",
}


def test_odd_settings_change_no_result_and_hold_for_a_query(spark):
    spark.put("s", ROWS)
    for key, value in ODD.items():
        spark.db.conf.set(f"spark.sql.{key}", value)
    before, options = spark.db.conf.getAll, {"covariates": ["text", "at"], "keep": ["raw", "hour"]}
    query = r"select *, 'a\nb' as raw, cast(hour(s.at) as bigint) as hour from s"
    expected = ame_sql.exact(ROWS.assign(raw=r"a\nb", hour=5 + ROWS.id // 12), **options)
    assert_same(ame_sql.exact(query, db=spark.db, into="m", **options), expected)
    assert spark.db.conf.getAll == before


@pytest.mark.parametrize("through", ["db", "url"])
def test_a_refused_setting_is_skipped_and_the_format_is_the_catalogs(spark, monkeypatch, through):
    from ame_sql.db.spark import _SETTINGS

    monkeypatch.setitem(_SETTINGS, "spark.sql.warehouse.dir", "static, so it cannot be set")
    monkeypatch.setitem(_SETTINGS, "spark.sql.unknown", "so it cannot be read")
    spark.db.conf.set("spark.sql.sources.default", "orc")
    ame_sql.simulate(20, db=getattr(spark, through), into=f"{spark.schema}.t")
    described = {name: value for name, value, _ in spark.sql("DESCRIBE EXTENDED t")}
    assert described["Provider"] == {"db": "orc", "url": "parquet"}[through]


def test_decimal_ids_past_2_to_the_53_are_exact(spark, tmp_path):
    ids = [Decimal(2**53 + n) for n in range(4)]
    query = f"""select cast(id + {2**53} as decimal(20)) as id, id div 2 as x, id % 2 as treated
        from range(4)"""
    with ame_sql.exact(query, db=spark.db, covariates=["x"], outcome=None) as result:
        result.export(tmp_path)
        assert list(pd.read_parquet(tmp_path / "units.parquet").unit_id) == ids
        assert list(result.units().unit_id) == ids
