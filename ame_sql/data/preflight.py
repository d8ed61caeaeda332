"""Reads a new run's units, or reports all of the source's problems together.

A check that fails names the options that cure it. The source is then read again with those, until
no new problem appears. So a sound source is read once, and the options offered have been tried.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ame_sql.data.clusters import read_once
from ame_sql.data.raw import RawUnits, read_raw_units
from ame_sql.data.roles import Columns, assign_roles, score_columns
from ame_sql.data.suspects import screen_raw_units, screen_units
from ame_sql.data.units import Units, check_ids, read_units
from ame_sql.db.values import Record, Table
from ame_sql.errors import Checks, InputError, Problems, nearest
from ame_sql.settings import Settings
from ame_sql.settings.common import check_outcomes, join_names
from ame_sql.settings.policy import Aipw
from ame_sql.sources.keys import parts_of
from ame_sql.sources.source import Source, ordinals_of

_LISTS = ("covariates", "exclude", "exact", "categorical", "keep")
_ROLES = ("id", "treatment", "outcome", "cluster", "sample_weight")


def checked_units(source: Source, settings: Settings) -> Units:
    def read(source: Source, settings: Settings) -> Units:
        return screen_units(source.db, read_units(source, settings))

    return _preflight(source, settings, assign_roles, read)


def checked_raw_units(source: Source, settings: Aipw) -> RawUnits:
    def read(source: Source, settings: Aipw) -> RawUnits:
        return screen_raw_units(source.db, read_raw_units(source, settings))

    return _preflight(source, settings, score_columns, read)


def _preflight[S: (Settings, Aipw), U](
    source: Source,
    asked: S,
    assign: Callable[[Source, S], Columns],
    read: Callable[[Source, S], U],
) -> U:
    settings, tried, is_cured = asked, asked, False
    problems: list[str] = []
    steady: Source | None = None  # the source, or a copy if it cannot be read twice
    while True:
        columns: Columns | None = None
        try:
            columns = assign(source, settings)
            check_readable(source, columns)
            source.db.check_scratch()
            steady = steady or read_once(source, columns, settings.cluster)
            units = read(steady, settings)
        except InputError as failure:
            found = list(failure.parts)
        else:
            if is_cured := bool(problems):
                break
            if steady is not source and isinstance(steady.relation, Table):
                source.db.discard(steady.relation)
            return units
        if steady and not columns:  # the remedies leave nothing to match on
            settings = tried
            break
        if not columns:
            found = list(_misspellings(source, settings)) or found
        elif steady and not all(each.remedy for each in found):
            found += _unreached(steady, columns, settings)
        problems += map(str, found)
        tried, settings = settings, replace(settings, **_remedied(settings, found))
        if not _changes(tried, settings):
            break
    distinct = list(dict.fromkeys(problems))
    raise Problems.of(str(source), distinct, _changes(asked, settings), is_cured)


def check_readable(source: Source, columns: Columns) -> None:
    """Refuse the columns in use that a file or a warehouse has left in doubt."""
    with Checks() as checks:
        for column in (part for each in columns.used for part in parts_of(each)):
            if problem := source.problems.get(column.ref):
                remedy = {"exclude": [column.name]} if column in columns.covariates else {}
                checks.fail(InputError(f"In {source}: {problem}", **remedy))


def _misspellings(source: Source, settings: Settings | Aipw) -> Iterator[InputError]:
    """Every name that the source lacks. The remedy is the nearest name that it has."""
    known = [column.name for column in source.columns]
    for option in (*_ROLES, *_LISTS):
        given = getattr(settings, option, None) or ()
        names = source.names_in(given) if isinstance(given, str) else given
        is_all = option == "covariates"
        wrong = [n for n in names if not ordinals_of(n, known) and not (is_all and n == "all")]
        guesses = [nearest(name, known) if name in wrong else name for name in names]
        respelled = {option: list(filter(None, guesses))}
        for name in wrong:
            error = source.no_column(name, option)
            if option in _LISTS:
                error.remedy = {"respelled": respelled}
            elif all(guesses):
                error.remedy = {option: join_names(respelled[option])}
            yield error


def _unreached(source: Source, columns: Columns, settings: Settings | Aipw) -> list[InputError]:
    """The checks that follow the encoding, for a source that cannot be encoded."""
    assert columns.id
    db, id, outcome = source.db, columns.id, columns.outcome
    rows, checks = source.select([id, columns.treatment, *filter(None, [outcome])]), Checks()
    with checks.noting():
        check_ids(db, rows, id, id.ref, source)
    if outcome:
        lacking = db.record("data/gaps", rows=rows, columns=columns)["n_rows"]
        with checks.noting():
            check_outcomes(outcome.name, lacking, settings.missing_outcome)
    return checks.failures


def _remedied(settings: Settings | Aipw, problems: list[InputError]) -> Record:
    """A remedy's list or mapping adds to the option's own, unless it is `respelled`."""
    options = _options(settings)
    for name, value in (item for each in problems for item in each.remedy.items()):
        if name == "respelled":
            options |= value
        elif isinstance(value, list):
            options[name] = [*options[name], *value]
        elif isinstance(value, Mapping) and isinstance(options[name], Mapping):
            options[name] = {**options[name], **value}
        else:
            options[name] = value
    leaving = [name for each in problems for name in each.remedy.get("exclude", ())]
    for name in options.keys() & {"exact", "categorical"}:
        options[name] = [each for each in options[name] if not ordinals_of(each, leaving)]
    for name in options.keys() & {"bins", "weights"}:
        if isinstance(given := options[name], Mapping):
            options[name] = {n: given[n] for n in given if not ordinals_of(n, leaving)}
    return options


def _options(settings: Settings | Aipw) -> Record:
    return {each.name: getattr(settings, each.name) for each in settings.declared()}


def _changes(old: Settings | Aipw, new: Settings | Aipw) -> Record:
    before = _options(old)
    return {n: v for n, v in _options(new).items() if v is not before[n] and v != before[n]}
