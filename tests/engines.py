"""The databases that tests run on, reached without ame_sql so that they can check it."""

import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg


def quote(name):
    return '"' + name.replace('"', '""') + '"'


class Engine:
    name: str
    db: str  # what to pass as `db`

    def tables(self):
        """Every table and view that a user could find, as schema.name."""
        rows = self.sql(
            "SELECT table_schema, table_name FROM information_schema.tables "
            "WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
        )
        return {
            name if schema in ("main", "public") else f"{schema}.{name}" for schema, name in rows
        }


class Duck(Engine):
    name = "duckdb"

    def __init__(self, folder):
        self.db = str(folder / "warehouse.duckdb")
        self.connect().close()

    def connect(self):
        try:
            return duckdb.connect(self.db)
        except duckdb.ConnectionException:  # an open result has the file read-only
            return duckdb.connect(self.db, read_only=True)

    def sql(self, statement):
        with closing(self.connect()) as connection:
            return connection.execute(statement).fetchall()

    def put(self, name, frame):
        with closing(self.connect()) as connection:
            connection.register("given", frame)
            connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")
        return name


class Postgres(Engine):
    name = "postgres"

    def __init__(self, url):
        self.db = url

    def connect(self):
        return psycopg.connect(self.db, autocommit=True)

    def sql(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description is not None else []

    def put(self, name, frame):
        types = {
            "DOUBLE": "float8",
            "FLOAT": "float4",
            "TINYINT": "int2",
            "VARCHAR": "text",
            "TIMESTAMP_S": "timestamp",
        }
        with duckdb.connect() as duck, tempfile.TemporaryDirectory() as folder:
            rows, path = duck.from_df(frame), Path(folder, "rows.csv")
            columns = [
                f"{quote(c)} {types.get(str(t), t)}"
                for c, t in zip(rows.columns, rows.types, strict=True)
            ]
            rows.write_csv(str(path), header=False)
            with self.connect() as connection:
                connection.execute(f"DROP TABLE IF EXISTS {name} CASCADE")
                connection.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
                with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv)") as copy:
                    copy.write(path.read_bytes())
        return name


class Spark(Engine):
    name = "spark"

    def __init__(self, session, url, schema, folder):
        self.db, self.url, self.schema, self._folder = session, url, schema, folder

    def sql(self, statement):
        return [tuple(row) for row in self.db.sql(statement).collect()]

    def tables(self):
        return {name for _, name, _ in self.sql("SHOW TABLES")}

    def put(self, name, frame):
        types = {"UUID": "VARCHAR", "TIMESTAMP_NS": "TIMESTAMP", "TIME": "VARCHAR"}
        with duckdb.connect() as duck:
            rows, path = duck.from_df(frame), str(self._folder / f"{name}.put.parquet")
            columns = [
                f"CAST({quote(c)} AS {types.get(str(t), t)}) AS {quote(c)}"
                for c, t in zip(rows.columns, rows.types, strict=True)
            ]
            rows.select(", ".join(columns)).write_parquet(path)
        self.db.read.parquet(path).write.saveAsTable(name, mode="overwrite")
        return name
