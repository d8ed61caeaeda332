"""Files of text cells as one typed table. Every cell has a say in its column's type."""

from collections import defaultdict
from collections.abc import Sequence

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import free_names
from ame_sql.settings import Roles
from ame_sql.sources.files.meaning import Context, Shape, Shapes, meaning_of
from ame_sql.sources.files.parts import Contents, Part, line_up
from ame_sql.sources.files.strays import refuse_stray_rows


def read_cells(db: DuckDB, parts: Sequence[Part], roles: Roles) -> Contents:
    lineup = line_up({part.path: part.names for part in parts})
    width, na_values = len(lineup.names), roles.na_values or ()
    cells = db.sql("files/stack", parts=list(zip(parts, lineup.places, strict=True)))
    shapes: dict[int, Shapes] = defaultdict(dict)
    covariates = [p for p, name in enumerate(lineup.names) if Context(name, roles).is_covariate]
    for row in db.records(
        "files/shapes", cells=cells, width=width, covariates=covariates, na_values=na_values
    ):
        place, shape = row.pop("place"), row.pop("shape")
        shapes[place][shape] = Shape(**row)
    if all("blank" in shapes[place] for place in range(width)):
        cells = db.sql("files/filled", cells=cells, width=width)

    # A nameless, empty column is what a trailing separator or a margin leaves.
    names = {
        place: name or f"column {place + 1}"
        for place, name in enumerate(lineup.names)
        if name or shapes[place].keys() - {"blank"}
    }
    refuse_stray_rows(db, cells, parts, lineup.names, {p: shapes[p] for p in names}, roles)

    has_commas = any(part.has_semicolons for part in parts) or any(
        "comma" in column and "word" not in column for column in shapes.values()
    )
    meanings, problems = {}, {}
    for at, (place, name) in enumerate(names.items()):
        context = Context(name, roles, has_commas)
        meaning = meaning_of(shapes[place], context)
        if meaning.type == "double" and context.is_among(roles.categorical):
            codes = db.record("files/codes", cells=cells, place=place, meaning=meaning)
            if codes["would_merge"]:
                meaning = meaning.as_text()
        meanings[place] = meaning
        if problem := lineup.problems.get(place) or meaning.problem:
            problems[at] = problem
    untidy = {p for p in names if any(shape.is_untidy for shape in shapes[p].values())}
    relation = db.sql(
        "files/typed",
        cells=cells,
        meanings=meanings,
        names=free_names([*names.values()], ()),
        untidy=untidy,
        na_values=na_values,
    )
    return Contents(relation, list(names.values()), problems)
