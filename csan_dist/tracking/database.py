"""The SQLite file in which MLflow keeps a local store: sets it up in one step, and tells what it has lost."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from data_loaders.common.errors import UserError

SQLITE = "sqlite:///"
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_set_up(database: Path) -> bool:
    """Whether MLflow has finished setting the database up. Its last step is to add the default experiment.

    Args:
        database: The SQLite file, which need not exist.
    """
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            has_table = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone()
            return bool(has_table and connection.execute("SELECT 1 FROM experiments").fetchone())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in _DAMAGE_CODES:
            raise
        raise UserError(
            f"The MLflow database {database} is damaged.\nMove that file away, and run `csan sync` to send the runs "
            "to a new one. Aliases such as @champion must then be set again."
        ) from None


def set_up(database: Path) -> None:
    """Creates MLflow's tables, all of them or none.

    MLflow creates them in many steps, and cannot go on from the middle of one. So it works on a scratch copy, which
    SQLite then copies into place in one transaction.

    Args:
        database: The SQLite file. No other process may write to it meanwhile.
    """
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "mlflow.db")
        if was_begun := database.exists() and database.stat().st_size > 0:
            _copy(database, draft)
        try:
            MlflowClient(f"{SQLITE}{quote(str(draft))}")
        except (MlflowException, SQLAlchemyError, ValueError, KeyError):  # Alembic raises the last two.
            if not was_begun:
                raise
            raise UserError(
                f"The MLflow database {database} is half made: the command that created it was interrupted.\n"
                "It holds no runs. Delete that file, and run `csan sync` to send the runs to a new one."
            ) from None
        _copy(draft, database)


def has_lost(database: Path, run_id: str, sent: float) -> bool:
    """Whether a run is missing because the database was deleted or replaced after the run had been sent to it.

    A run that is missing from the very database that received it was purged on purpose, and does not count.

    Args:
        database: The SQLite file, which need not exist.
        run_id: The id that MLflow gave the run.
        sent: When the run was last sent, in seconds since 1970.
    """
    if not is_set_up(database):
        return True
    with closing(sqlite3.connect(database)) as connection:
        (created_ms,) = connection.execute("SELECT min(coalesce(creation_time, 0)) FROM experiments").fetchone()
        has_run = connection.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone()
    return not has_run and created_ms > sent * 1000


def _copy(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)
