"""FLAME with default settings on tables of odd shapes, in floors, beside the plain shape."""

import tempfile

from benchmarks.harness import duck, in_floors, names, postgres

PLAIN = names(20)


def every(pattern, covariates=PLAIN):
    """An expression for each covariate: {x} is its own column and {before} its neighbour's."""
    return {
        x: pattern.format(x=x, before=covariates[at - 1], at=at) for at, x in enumerate(covariates)
    }


def scatter(stream, size):
    """A number below `size` that looks unrelated to the other columns."""
    return (
        f"(id * id % 1000003 * {7919 + 104729 * stream} + id * {stream + 1}) % 2147483647 % {size}"
    )


# Each shape replaces some columns of the plain table.
SHAPES = {
    "text ids": {"id": "'customer-' || id"},
    "UUID ids": {"id": "CAST(md5(CAST(id AS text)) AS uuid)"},
    "long text categories": every(
        "'a category with a rather long and descriptive name, number ' || {x}"
    ),
    "skewed, correlated": every("CASE WHEN {x} + {before} > 2 THEN {x} ELSE 0 END", PLAIN[8:]),
    "40,000 levels": {"x20": f"'zip ' || {scatter(0, 40_000)}"},
    "1% treated": {
        "treated": f"CASE WHEN {scatter(1, 40)} = 0 THEN treated ELSE 0 END",
        "outcome": "outcome - 5 * treated",
    },
    "10% NULLs": {x: f"CASE WHEN {scatter(at, 10)} > 0 THEN {x} END" for at, x in enumerate(PLAIN)},
    "binary outcome": {"outcome": "outcome > 35"},
}


def reshaped(bench, source, changes, covariates=PLAIN):
    columns = {name: name for name in ["id", *covariates, "treated", "outcome"]} | changes
    listed = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    bench.sql("DROP TABLE IF EXISTS shaped")
    bench.sql(f"CREATE TABLE shaped AS SELECT {listed} FROM {source}")
    bench.settle()
    return {"source": "shaped", "covariates": covariates, "categorical": ["x20"]}


def cases(bench, rows):
    plain = {"source": bench.workload(rows, 20)["source"], "covariates": PLAIN}
    yield "plain", plain
    for label, changes in SHAPES.items():
        yield label, reshaped(bench, plain["source"], changes)
    yield "replacement", plain | {"replace": True}
    yield "into", plain | {"into": "stored"}
    bench.sql(f"CREATE VIEW seen AS SELECT * FROM {plain['source']}")
    yield "a view", plain | {"source": "seen"}
    if bench.name == "DuckDB":
        with tempfile.TemporaryDirectory() as folder:
            bench.sql(f"COPY {plain['source']} TO '{folder}' (FORMAT parquet, PER_THREAD_OUTPUT)")
            yield "a Parquet glob", plain | {"source": f"{folder}/*.parquet"}
            bench.sql(f"COPY {plain['source']} TO '{folder}/rows.csv'")
            yield "a CSV file", plain | {"source": f"{folder}/rows.csv"}
    fewer = min(rows, max(rows // 10, 10_000))
    for covariates in (20, 100, 500):
        source = bench.workload(fewer, covariates)["source"]
        yield (
            f"cut to {fewer:,} x {covariates}",
            {"source": source, "covariates": names(covariates)},
        )


def shapes(sizes=((duck, 1_000_000), (duck, 1000), (postgres, 100_000))):
    for engine, rows in sizes:
        with engine() as bench:
            for label, options in cases(bench, rows):
                in_floors(bench, f"FLAME, {rows:,} rows, {label}", "flame", options)
