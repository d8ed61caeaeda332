"""Text cells as typed columns. Every cell has a say in its column's type: see files/shapes.sql.

A column that is only carried gets a type only if its text survives it, as 1, 2, 3 does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from ame_sql.db.database import Database
from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name, Record, Sql, free_names
from ame_sql.errors import InputError, listing
from ame_sql.settings import Roles
from ame_sql.sources.files.readers import SET_ENCODING
from ame_sql.sources.files.table import FileTable, InputFile, align, folded, is_among

Use = Literal["id", "keep", "covariate", "value", "unused"]
_MISSING = {"blank", "null", "na", "dash"}
_WHOLE = {"integer", "long"}
_NUMBERS = _WHOLE | {"float", "point", "comma", "point_or_thousands", "comma_or_thousands"}
_LOCAL_DATES = {"day_first", "month_first", "day_or_month"}
_NOTES_A_FILE = 5  # more words than this among numbers are data
_STRAY_WORDS = 3  # with more distinct words than this among numbers, a column holds codes
_SHORT_SCALE = 12  # up to this many numbers beside a label like "4+" are categories
# The sets of notations that a type gives back as written. An id must keep to one of the first.
_EXACT = [
    {"integer", "bigint"},
    {"whole_double", "fraction"},
    {"date"},
    {"timestamp"},
    {"true", "false"},
]
_FAITHFUL = [
    *_EXACT,
    {"integer", "fraction", "scientific"},
    {"whole_double", "fraction", "scientific"},
    {"date", "timestamp"},
    {"True", "False"},
    {"TRUE", "FALSE"},
]


@dataclass(frozen=True)
class Usage:
    """What a run does with the columns of a file."""

    roles: Roles
    is_members: bool = False  # is it the table of members of `from_groups`?
    is_format_1: bool = False  # such runs interpreted ids, and took $100 for a category

    def of(self, name: str, header: Sequence[str]) -> Use:
        roles, ids = self.roles, self.roles.id_names
        if self.is_members:
            others = ["group_id", "group", "is_main", getattr(roles, "group", None)]
            ids = [each for each in header if is_among(each, [*ids, "id", "unit_id"])]
            ids = ids or [each for each in header if not is_among(each, others)]
        elif is_among(name, [roles.frequency, roles.sample_weight]):
            return "value"
        elif is_among(name, [*roles.covariates, *roles.exact, *roles.limited()]):
            return "covariate"
        elif is_among(name, [roles.treatment, roles.outcome, *roles.extras().values()]):
            return "value"
        if is_among(name, ids):
            return "value" if self.is_format_1 else "id"
        if is_among(name, roles.keep):
            return "keep"
        is_all = "all" in roles.covariates and not self.is_members
        return "covariate" if is_all and not is_among(name, roles.exclude) else "unused"


@dataclass(frozen=True)
class Shape:
    """The cells of one column that look alike."""

    rows: int
    distinct: int
    example: str
    markers: Sequence[str] | None  # each spelling, if they are words like NA
    notations: Sequence[str] | None  # in a column that may be carried
    is_untidy: bool
    variants: Sequence[str] | None  # labels of the column that may be one, typed in two ways


Shapes = dict[str, Shape]


@dataclass(frozen=True)
class Context:
    name: str
    roles: Roles
    has_commas: bool  # is there a sign that the file's decimal mark is a comma?
    is_measurable: bool  # would the run take it for a measure, if it held numbers?
    is_category: bool

    @property
    def is_outcome(self) -> bool:
        return is_among(self.name, [self.roles.outcome])


@dataclass(frozen=True)
class Meaning:
    """How a column's text is read. Results store it, for each keep column left as written."""

    type: Literal["text", "boolean", "bigint", "double", "date", "timestamp", "timestamptz"]
    decimal: str | None = None  # the decimal mark, if there are separators to deal with
    order: Literal["day_first", "month_first"] | None = None
    has_markers: bool = False  # are there cells that hold something, yet mean NULL?
    problem: str | None = None  # the column stays text, and a run may only carry it


def type_cells(db: DuckDB, files: Sequence[InputFile], format: str, usage: Usage) -> FileTable:
    alignment, roles = align({file.path: file.names for file in files}), usage.roles
    uses = [usage.of(name, alignment.names) for name in alignment.names]
    options: Record = {"na_values": roles.na_values or (), "is_workbook": format == "xlsx"}
    cells = db.sql("files/stack", files=list(zip(files, alignment.indexes, strict=True)))
    plain = _plain_shapes(files, alignment.indexes, uses)
    shapes: dict[int, Shapes] = defaultdict(dict, plain)
    unknown = {index: use for index, use in enumerate(uses) if index not in plain}
    for row in db.records("files/shapes", cells=cells, uses=unknown, **options) if unknown else ():
        index, shape = row.pop("index"), row.pop("shape")
        shapes[index][shape] = Shape(**row)
    if all("blank" in shapes[index] for index in range(len(uses))):
        cells = db.sql("files/filled", cells=cells, width=len(uses))

    # A nameless, empty column is what a trailing separator or a margin leaves.
    names = {
        index: name or f"column {index + 1}"
        for index, name in enumerate(alignment.names)
        if name or shapes[index].keys() - {"blank"}
    }
    _refuse_stray_rows(db, cells, files, alignment.names, {i: shapes[i] for i in names}, roles)

    has_commas = any(file.has_semicolons for file in files) or any(
        "comma" in column and "word" not in column for column in shapes.values()
    )
    meanings, problems, kept, lossy = {}, {}, {}, set()
    for at, (index, name) in enumerate(names.items()):
        use, column = uses[index], shapes[index]
        is_category = is_among(name, [*roles.categorical, roles.extras().get("group")])
        is_exact = is_among(name, roles.exact) and not is_among(name, roles.bins_by_column)
        is_measurable = use == "covariate" and not (is_category or is_exact or usage.is_format_1)
        meaning = _meaning_of(column, Context(name, roles, has_commas, is_measurable, is_category))
        if meaning.type == "double" and is_category:
            codes = db.record("files/codes", cells=cells, index=index, meaning=meaning)
            if codes["would_merge"]:
                meaning = Meaning("text", has_markers=meaning.has_markers)
        meanings[index], problem = meaning, meaning.problem
        if use not in ("covariate", "value") and not _survives(column, meaning, use, format):
            lossy.add(index)
            if use == "keep":
                kept[at] = asdict(meaning)
            if use != "unused" and "undecoded" not in column:
                problem = None
        if problem := alignment.problems.get(index) or problem:
            problems[at] = problem

    def typed(as_written: set[int]) -> Sql:
        return db.sql(
            "files/typed",
            cells=cells,
            meanings=meanings,
            as_written=as_written,
            castable={index for index in plain if "blank" not in plain[index]},
            names=free_names([*names.values()], ()),
            untidy={i for i in names if any(shape.is_untidy for shape in shapes[i].values())},
            **options,
        )

    # A later analysis may still name an unused column, so `relation` interprets those.
    carried = {index for index in lossy if uses[index] != "unused"}
    return FileTable(
        typed(carried),
        list(names.values()),
        problems,
        hint=next((file.hint for file in files if file.hint), ""),
        as_written=typed(lossy) if lossy != carried else None,
        meanings=kept,
    )


def _plain_shapes(
    files: Sequence[InputFile], indexes: Sequence[Sequence[int | None]], uses: Sequence[Use]
) -> dict[int, Shapes]:
    """Of the columns that are plain in every file. Their counts are not known, and matter only
    beside words. Nor are a decimal's notations, which matter if it is carried."""
    found = {}
    for index, (use, *places) in enumerate(zip(uses, *indexes, strict=True)):
        columns = [f.plain[at] for f, at in zip(files, places, strict=True) if at in f.plain]
        shapes: Shapes = {
            c.shape: Shape(1, 1, c.example, None, [c.shape], False, None) for c in columns
        }
        if any(column.has_blanks for column in columns):
            shapes["blank"] = Shape(1, 1, "", None, None, False, None)
        if len(columns) == len(files) and (use in ("covariate", "value") or "point" not in shapes):
            found[index] = shapes
    return found


def interpreted(
    db: Database, table: Name, names: Iterable[str], meanings: Mapping[str, Record]
) -> Name:
    """A stored table, in which the columns of these `names` are no longer as written.

    `meanings` are the run's `Source.meanings`, by the names of the table's columns."""
    lookups = {}
    for column in sorted(meanings.keys() & set(names)):
        meaning = Meaning(**meanings[column])
        if meaning.problem:
            raise InputError(f"{meaning.problem} Then run it again.")
        texts = db.extract(db.sql("files/texts", table=table, column=Name(column)))
        lookups[column] = db.ingest(db.local().sql("files/lookup", texts=texts, meaning=meaning))
    if not lookups:
        return table
    return db.create("files/interpreted", table=table, columns=db.columns(table), lookups=lookups)


def _survives(shapes: Shapes, meaning: Meaning, use: Use, format: str) -> bool:
    """Does the column, read by its meaning, still say what the file does?"""
    if meaning.type == "text":
        is_untidy = any(shape.is_untidy for shape in shapes.values())
        return not (meaning.problem or meaning.has_markers or is_untidy)
    if meaning.decimal == "," and "point_or_thousands" in shapes:
        return False
    notations = {notation for shape in shapes.values() for notation in shape.notations or ()}
    if format == "JSON" and use != "id":  # its 2 and 2.0 are one number
        notations -= {"whole_double"}
    return any(notations <= allowed for allowed in (_EXACT if use == "id" else _FAITHFUL))


def _meaning_of(shapes: Shapes, context: Context) -> Meaning:
    values = {name: shape for name, shape in shapes.items() if name not in _MISSING}
    meaning = _typed(values, context, has_na="na" in shapes)
    if meaning.type == "text" and not meaning.problem:
        meaning = replace(meaning, problem=_text_problem(shapes, values, context))
    if meaning.problem:
        meaning = replace(meaning, problem=f"The column {context.name!r} holds {meaning.problem}")
    return replace(meaning, has_markers=bool(shapes.keys() & _MISSING - {"blank"}))


def _typed(values: Shapes, context: Context, *, has_na: bool) -> Meaning:
    seen = values.keys()
    if not seen:  # an outcome without values is a missing number, not a set of classes
        return Meaning("double" if context.is_outcome else "text")
    if seen <= {"integer"}:
        return Meaning("bigint")
    if seen <= _WHOLE and not context.is_outcome:
        return Meaning("text")  # a double would round them
    if seen <= _NUMBERS:
        return _number(values, context)
    if seen == {"yes", "no"} or (seen <= {"yes", "no"} and not has_na):  # NO, NA may be countries
        return Meaning("boolean")
    if seen <= {"date", "timestamp"}:
        return Meaning("timestamp" if "timestamp" in seen else "date")
    if seen <= {"instant"}:
        return Meaning("timestamptz")
    if seen <= _LOCAL_DATES and not context.is_category:
        return _local_date(values)
    return Meaning("text")


def _number(values: Shapes, context: Context) -> Meaning:
    proofs = {
        mark: values[s].example for mark, s in ((".", "point"), (",", "comma")) if s in values
    }
    unsure = values.get("comma_or_thousands")
    if context.has_commas:
        unsure = unsure or values.get("point_or_thousands")
    asked = context.roles.decimal
    if asked and (others := [text for mark, text in proofs.items() if mark != asked]):
        problem = f"{others[0]!r}, but decimal is {asked!r}. Change one or the other."
    elif len(proofs) > 1:
        problem = f"both {proofs['.']!r} and {proofs[',']!r}. Use one decimal mark throughout."
    elif unsure and not asked and not proofs:
        problem = (
            f"{unsure.example!r}, whose separator may mark decimals or thousands. "
            "Set decimal to the file's decimal mark, '.' or ','."
        )
    else:
        return Meaning("double", decimal=asked or next(iter(proofs), "."))
    return Meaning("text", problem=None if context.is_category else problem)


def _local_date(values: Shapes) -> Meaning:
    if ("day_first" in values) != ("month_first" in values):
        return Meaning("date", order="day_first" if "day_first" in values else "month_first")
    return Meaning(
        "text",
        problem=f"{listing(shape.example for shape in values.values())}, which leaves open whether "
        "the day or the month comes first. Write dates as YYYY-MM-DD, or list the column in "
        "categorical to take them as written.",
    )


def _text_problem(shapes: Shapes, values: Shapes, context: Context) -> str | None:
    roles = context.roles
    if "undecoded" in values and not roles.encoding:
        return f"{values['undecoded'].example!r}, which is not UTF-8 text. {SET_ENCODING}"
    if context.is_outcome and not context.is_category:
        # Otherwise a short column of amounts would pass for a multi-class outcome.
        amounts = sum(
            values[name].rows for name in values.keys() & {*_NUMBERS, "amount", "code", "version"}
        )
        others = [shape.example for name, shape in values.items() if name not in _NUMBERS]
        if roles.positive is None and amounts > sum(shape.rows for shape in values.values()) / 2:
            return (
                f"numbers as text, such as {listing(others)}. Write plain numbers, list any word "
                "for a missing value in na_values, or list the column in categorical if it holds "
                "classes."
            )
    if context.is_measurable and (cell := _among_numbers(values)):
        return (
            f"{cell!r}, which is not a plain number. Write plain numbers, list any word for a "
            "missing value in na_values, or list the column in categorical if it holds categories."
        )
    variants = next((shape.variants for shape in values.values()), None)
    if variants and not context.is_category:
        return (
            f"{listing(variants)}, which may be one category. Spell it one way, or list the column "
            "in categorical if they differ."
        )
    if "na" in shapes and roles.na_values is None:
        return (
            f"{listing(sorted(shapes['na'].markers or ()))}, which may mean a missing value or be "
            "a category. List the words that mean missing in na_values, or make it empty "
            "(--na-values '') if none does."
        )
    return None


def _among_numbers(values: Shapes) -> str | None:
    """A cell such as $100 or "unknown" that keeps a column of numbers from being one."""
    numbers = sum(values[name].distinct for name in values.keys() & {*_NUMBERS, "amount"})
    words = [shape for name, shape in values.items() if name not in {*_NUMBERS, "amount"}]
    n_words = sum(shape.distinct for shape in words)
    if values.keys() & {"code", "version"} or n_words > min(numbers - 1, _STRAY_WORDS):
        return None
    if "amount" in values:
        return values["amount"].example
    is_scale = numbers <= _SHORT_SCALE and all(any(map(str.isdigit, w.example)) for w in words)
    return words[0].example if words and not is_scale else None


def _refuse_stray_rows(
    db: DuckDB,
    cells: Sql,
    files: Sequence[InputFile],
    names: Sequence[str],
    columns: Mapping[int, Shapes],
    roles: Roles,
) -> None:
    """A total or a note would count as a unit, and turn columns of numbers into text."""

    def locate(index: int, text: str) -> Record:
        return db.record("files/locate", cells=cells, width=len(names), index=index, text=text)

    def refusal(row: int, text: str, what: str) -> InputError:
        where = files[0].path if len(files) == 1 else "the files"
        return InputError(
            f"Data row {row:,} of {where} holds {text!r} and looks like {what}. Delete that row."
        )

    for index, shapes in columns.items():
        if (total := shapes.get("total")) and total.rows <= len(files):
            found = locate(index, total.example)
            if found["is_last"] or found["is_alone"]:
                raise refusal(found["row_number"], total.example, "a total")

    words = {
        index: shapes["word"].example
        for index, shapes in columns.items()
        if "word" in shapes
        and shapes["word"].rows <= _NOTES_A_FILE * len(files)
        and shapes.keys() & _NUMBERS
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
        labels = [word for index, word in words.items() if texts[index] == word]
        if labels or not filled:
            example = labels[0] if labels else max(texts)
            raise refusal(1, example, "a second header, such as units of measure")
