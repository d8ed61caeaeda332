"""Rows that are not data. One would count as a unit, and turn columns of numbers into text."""

from collections.abc import Mapping, Sequence

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Record, Sql
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.files.meaning import NUMBERS, Shapes
from ame_sql.sources.files.parts import Part, folded

_NOTES_A_FILE = 5  # more words than this among numbers are data


def refuse_stray_rows(
    db: DuckDB,
    cells: Sql,
    parts: Sequence[Part],
    names: Sequence[str],
    columns: Mapping[int, Shapes],
    roles: Roles,
) -> None:
    def locate(place: int, text: str) -> Record:
        return db.record("files/locate", cells=cells, width=len(names), place=place, text=text)

    def refusal(row: int, text: str, what: str) -> InputError:
        where = parts[0].path if len(parts) == 1 else "the files"
        return InputError(
            f"Data row {row:,} of {where} holds {text!r} and looks like {what}. Delete that row."
        )

    for place, shapes in columns.items():
        if (total := shapes.get("total")) and total.rows <= len(parts):
            found = locate(place, total.example)
            if found["is_last"] or found["is_alone"]:
                raise refusal(found["row_number"], total.example, "a total")

    words = {
        place: shapes["word"].example
        for place, shapes in columns.items()
        if "word" in shapes
        and shapes["word"].rows <= _NOTES_A_FILE * len(parts)
        and shapes.keys() & NUMBERS
    }
    if (first := min(columns)) in words and len(columns) > 2:
        found = locate(first, words[first])
        if found["is_alone"]:
            raise refusal(found["row_number"], words[first], "a note")
    # Under a header of units, a column without one may have a dash.
    has_dashes = any("dash" in shapes for shapes in columns.values())
    for row in db.records("files/first", cells=cells) if words or has_dashes else ():
        texts = [(text or "").strip() for text in row.values()]
        filled = {name: text for name, text in zip(names, texts, strict=True) if text.strip("-")}
        if folded(roles.treatment) in map(folded, filled) or any(t[:1].isdigit() for t in texts):
            return
        labels = [word for place, word in words.items() if texts[place] == word]
        if labels or not filled:
            example = labels[0] if labels else max(texts)
            raise refusal(1, example, "a second header, such as units of measure")
