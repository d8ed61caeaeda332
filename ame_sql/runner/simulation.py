"""Synthetic tables with a known effect."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ame_sql.data.units import salt
from ame_sql.db import store
from ame_sql.db.connect import lasting, locate, opened
from ame_sql.db.database import Database
from ame_sql.db.values import Sql
from ame_sql.errors import InputError
from ame_sql.settings import Simulation
from ame_sql.settings.options import as_function
from ame_sql.store.export import placing

if TYPE_CHECKING:
    import pandas as pd

_STREAMS = 10_000  # past those of the holdout and imputation


def simulated_rows(db: Database, simulation: Simulation) -> Sql:
    digits = max(1, int(16 / math.log2(simulation.levels)))  # covariates drawn from one hash
    salts = [salt(simulation.seed, _STREAMS + n) for n in range(3 + simulation.covariates)]
    return db.sql("simulate", s=simulation, digits=digits, salts=salts)


def run(simulation: Simulation) -> pd.DataFrame | Any:
    """The rows, or with `into` the table's name: Any spares the usual caller a cast."""
    into = simulation.into
    target = lasting(simulation.db) if into else locate(simulation.db, use_environment=False)
    with opened(target, write=bool(into)) as db, db.work():
        rows = simulated_rows(db, simulation)
        if not into:
            return db.frame("db/copy", select=rows)
        db.replace(name := store.claim(db, into), rows)
        return str(name)


def write(simulation: Simulation, path: Path) -> Path:
    file = path.expanduser().absolute()
    if file.suffix not in (".parquet", ".csv") or os.path.lexists(file):
        raise InputError(f"out must be a new .parquet or .csv file; got {str(path)!r}.")
    with opened(None) as db, db.work(), placing([file], "out") as aside:
        rows = simulated_rows(db, simulation)
        db.execute("engine.write_file", select=rows, path=str(aside / file.name))
    return path


simulate = as_function(Simulation, run, "simulate")
