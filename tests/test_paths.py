"""Which files a source stands for."""

import os

import pandas as pd
import pytest

import ame_sql
from ame_sql.errors import InputError
from ame_sql.sources.files.paths import would_read


@pytest.mark.parametrize(
    ("given", "path", "expected"),
    [
        ("d/s.csv", "d/s.csv", True),
        ("d/s.csv", "hard.csv", True),
        ("d/s.csv", "alias/s.csv", True),
        ("d/s.csv", "d/new.csv", False),
        ("d", "d/new.html", True),
        ("d", "alias/deep/er/new.csv", True),
        ("d", "hard.csv", True),
        ("d", "linked/new.csv", True),
        ("d", "d/_out/new.csv", False),
        ("d", "d/.new.csv", False),
        ("d", "d2/new.csv", False),
        ("d/*.csv", "far.csv", True),
        ("d/*.csv", "unwritten.csv", True),
        ("d/*.csv", "d/_new.csv", True),
        ("d/*.csv", "d/new.parquet", False),
        ("d/*.csv", "d/deep/new.csv", False),
        ("d/*.csv", "linked/new.csv", False),
        ("d/*/*.csv", "linked/new.csv", True),
        ("d/**/*.csv", "d/new.csv", True),
        ("d/**", "d/deep/new.csv", True),
        ("*/s.csv", "new/s.csv", True),
        ("*/s.csv", "new/t.csv", False),
    ],
)
def test_a_source_knows_what_it_would_read(tmp_path, given, path, expected):
    for folder in ("d", "linked"):
        (tmp_path / folder).mkdir()
    for file in ("d/s.csv", "far.csv"):
        (tmp_path / file).touch()
    os.link(tmp_path / "d/s.csv", tmp_path / "hard.csv")
    links = {"alias": "d", "d/in": "linked", "d/a.csv": "far.csv", "d/b.csv": "unwritten.csv"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert would_read(str(tmp_path / given), tmp_path / path) is expected


@pytest.mark.parametrize(
    ("kind", "marker"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
@pytest.mark.parametrize(
    "given",
    ["lake", "lake/t", "lake/t/data", "lake/*/*/*.parquet", "lake/t/data/0.parquet", "link"],
)
def test_the_files_of_a_lake_table_are_refused(tmp_path, kind, marker, given):
    table = tmp_path / "lake/t"
    for file in (table / marker, table / "data/0.parquet"):
        file.parent.mkdir(parents=True)
        file.touch()
    pd.DataFrame({"x": 1, "treated": [1, 0], "outcome": [3, 1]}).to_parquet(file)
    (tmp_path / "link").symlink_to(table / "data")
    message = f"lake/t is an? {kind} table.*current rows"
    if given == "lake/t" and kind != "Hudi":  # its own library is asked, and finds an empty log
        message = f"Could not read the {kind} table .*lake/t"
    with pytest.raises(InputError, match=message):
        ame_sql.exact(tmp_path / given, covariates=["x"])
