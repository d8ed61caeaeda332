"""Parquet files, which bring their own types."""

from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Sql
from ame_sql.sources.files.parts import Contents, line_up
from ame_sql.sources.files.paths import Files, verbatim


def read_parquet(db: DuckDB, files: Files) -> Contents:
    def scan(*paths: Path, is_partitioned: bool = False) -> Sql:
        return db.sql("files/parquet", paths=[*map(verbatim, paths)], is_partitioned=is_partitioned)

    relation = scan(*files.paths, is_partitioned=files.is_partitioned)
    names = [column.name for column in db.columns(relation)]
    if len(files.paths) == 1:
        return Contents(relation, names, {}, rescans=True)

    # DuckDB would fill a column that a file lacks with NULL, and turn clashing types into text.
    schemas = {path: db.records("files/types", relation=scan(path)) for path in files.paths}
    lineup = line_up({path: [c["name"] for c in schema] for path, schema in schemas.items()})
    problems = {lineup.names[place]: problem for place, problem in lineup.problems.items()}
    for name, *places in zip(lineup.names, *lineup.places, strict=True):
        families = {
            schema[place]["family"]: f"{schema[place]['type']} in {path}"
            for (path, schema), place in zip(schemas.items(), places, strict=True)
            if place is not None and schema[place]["family"]
        }
        if len(families) > 1:
            problems[name] = (
                f"The column {name!r} is {' but '.join(families.values())}. "
                "Give it one type in every file."
            )
    by_place = {place: problems[name] for place, name in enumerate(names) if name in problems}
    return Contents(relation, names, by_place, rescans=True)
