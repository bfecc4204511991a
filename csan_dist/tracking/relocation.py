"""MLflow's database holds absolute paths. This mends them once a storage folder has been moved or copied."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

ARTIFACTS = "mlflow-artifacts"
_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def follow_move(database: Path, new: str) -> None:
    """Points the database at the artifacts beside it. Only experiments whose runs' files lie there are changed.

    Args:
        database: The SQLite file.
        new: The path or URI of the artifact folder beside it.
    """
    if not database.with_name(ARTIFACTS).is_dir():
        return
    # The database may be read-only.
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database)) as connection, connection:
        elsewhere = connection.execute(
            "SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id) "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            [f"%/{ARTIFACTS}", new],
        )
        for old in {old for old, run in elsewhere if (database.with_name(ARTIFACTS) / run).is_dir()}:
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": new},
                )
