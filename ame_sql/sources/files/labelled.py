"""Stata, SAS and SPSS files, whose values may be codes with labels."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ame_sql.errors import InputError, require
from ame_sql.settings import Roles
from ame_sql.sources.files.table import folded, is_among

FORMATS = ("Stata", "SAS", "SPSS")
_READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


def convert(path: Path, copy: Path, roles: Roles) -> set[str]:
    """Write a file as Parquet, and name the columns that hold labels there.

    The library reads the codes that the file declares missing as NULL."""
    require("stat-files", "A Stata, SAS or SPSS file", "pyreadstat")
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.parquet
    import pyreadstat

    read = getattr(pyreadstat, "read_" + _READERS[path.suffix.lower()])
    options: dict[str, Any] = {"output_format": "dict", "encoding": roles.encoding}
    try:
        cells, about = read(path, **options)
        formats, format_of = about.value_labels, about.variable_to_label
        if path.suffix.lower() == ".sas7bdat":  # SAS keeps its labels in a catalog
            format_of = {name: _sas_format(text) for name, text in format_of.items()}
            for catalog in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
                if catalog.exists():
                    listed = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
                    formats |= {_sas_format(text): labels for text, labels in listed.items()}
    except Exception as error:  # a damaged file may raise nearly anything
        raise InputError(
            f"Could not read {path}: {error}. Check its suffix; if its text is at fault, set "
            "encoding."
        ) from None

    columns, labelled, missing = {}, set(), {each.strip() for each in roles.na_values or ()}
    for name, values in cells.items():
        labels = formats.get(format_of.get(name), {})
        codes = pa.array(values, from_pandas=True)
        if pa.types.is_floating(codes.type):
            with suppress(pa.ArrowInvalid):  # SAS and SPSS have no type for whole numbers
                codes = codes.cast(pa.int64())
        if missing or pa.types.is_string(codes.type):
            gaps = [c for c in _distinct(codes) if {str(c), labels.get(c)} & {"", *missing}]
            is_gap = pyarrow.compute.is_in(codes, pa.array(gaps, codes.type))
            codes = pyarrow.compute.if_else(is_gap, None, codes)
        used = {code: labels.get(code) for code in _distinct(codes)} if labels else {}
        if used and all(used.values()) and _reads_labels(name, used, roles):
            counts = Counter(used.values())
            texts = [text if counts[text] == 1 else f"{text} ({c})" for c, text in used.items()]
            codes = pa.array(texts).take(
                pyarrow.compute.index_in(codes, pa.array([*used], codes.type))
            )
            labelled.add(name)
        columns[name] = codes
    pyarrow.parquet.write_table(pa.table(columns), copy)
    return labelled


def _sas_format(text: str) -> str:
    """A format's name, without the width that a column may add, as in region8."""
    return re.sub(r"[\d.]+$", "", text).upper()


def _distinct(codes: Any) -> list[Any]:
    return list(codes.drop_null().unique().to_pylist())


def _reads_labels(name: str, labels: Mapping[Any, str], roles: Roles) -> bool:
    """Of a column whose every value has a label."""
    for role, chosen in ((roles.treatment, roles.treated_value), (roles.outcome, roles.positive)):
        if is_among(name, [role]) and chosen is not None:
            return folded(str(chosen)) in map(folded, labels.values())
    if is_among(name, roles.categorical):
        return True
    if is_among(name, [roles.treatment, roles.outcome]):
        # As numbers, 1 for yes and 2 for no would turn the effect's sign.
        return len(labels) == 2 and labels.keys() != {0, 1}
    return not is_among(name, [*roles.id_names, *roles.bins_by_column])
