"""Finds the MLflow store to which a storage folder's runs go, and opens it."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from csan_dist.tracking.database import SQLITE, is_set_up, set_up
from csan_dist.tracking.relocation import ARTIFACTS, follow_move
from data_loaders.common.errors import UserError, first_line, redact
from data_loaders.common.storage import Address, Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

# With these schemes, MLflow's client writes to a database or a folder itself. Any other scheme names a server.
_SERVERLESS_SCHEMES = ("", "file", "sqlite", "postgresql", "mysql", "mssql")
# Databricks names an experiment by its path in the workspace, and every workspace has this folder.
_DATABRICKS_FOLDER = "/Shared"
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # It prints the tracking URI with its password.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Left on, these copy files from the working directory, and the names of secrets, into each model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOG_UV_FILES": "false",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    # By default one call to a dead server blocks for four minutes. We send again from the run's folder instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def storage_at(address: Address | Location | None) -> Location:
    """The folder that holds the runs.

    Args:
        address: What the user gave, if anything. The default is $CSAN_STORAGE, and then ./runs.
    """
    return Location.of(address or os.environ.get("CSAN_STORAGE") or "runs")


def prepare_mlflow() -> None:
    """Turns off MLflow's telemetry and long retries. Call it before importing MLflow, which reads some only then."""
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store. `str()` gives its URI without credentials."""

    uri: str = field(repr=False)
    """The tracking URI, which may hold a password."""
    artifacts: str | None
    """Where a new experiment keeps its files. It is None for a server, which decides that itself."""

    @classmethod
    def of(cls, storage: Location) -> Store | None:
        """The store for a storage folder's runs.

        Args:
            storage: The folder that holds the runs.

        Returns:
            The store at $MLFLOW_TRACKING_URI, or else a database in the folder, or None if the folder is remote.
        """
        if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
            return cls._in_file(Path(storage.path, "mlflow.db")) if storage.is_local else None
        if database := cls(uri, None).database:
            return cls._in_file(database.resolve(), "".join(uri.partition("?")[1:]))
        scheme = urlsplit(uri).scheme.partition("+")[0]  # A database's scheme may end in "+driver".
        is_server = uri.startswith("databricks") or scheme not in _SERVERLESS_SCHEMES
        return cls(uri, None if is_server else str(storage / ARTIFACTS))

    @classmethod
    def _in_file(cls, database: Path, options: str = "") -> Store:
        artifacts = database.with_name(ARTIFACTS)
        # MLflow reads both paths as URIs, in which these characters must be escaped.
        if not re.search("[?#%]", str(database)):
            return cls(f"{SQLITE}{database}{options}", str(artifacts))
        return cls(f"{SQLITE}{quote(str(database))}{options}", artifacts.as_uri())

    @classmethod
    def existing(cls, storage: Location) -> Store:
        """Like `of`, but for reading: it refuses where there is no store yet.

        Args:
            storage: The folder that holds the runs.
        """
        store = cls.of(storage)
        if store is None or (store.database and not store.database.exists()):
            raise UserError(
                f"There is no MLflow store {store or f'for {storage}'}. Set MLFLOW_TRACKING_URI or --storage."
            )
        return store

    def __str__(self) -> str:
        return redact(self.uri) if self.database is None else self.uri

    @property
    def database(self) -> Path | None:
        """The store's SQLite file, if it is that kind of store."""
        if not self.uri.startswith(SQLITE):
            return None
        return Path(unquote(self.uri.removeprefix(SQLITE).partition("?")[0]))

    @property
    def _is_databricks(self) -> bool:
        return self.uri.partition("://")[0] == "databricks"

    def experiment_name(self, name: str) -> str:
        """The name that an experiment has in this store.

        Args:
            name: The experiment's name in a run's record.
        """
        return f"{_DATABRICKS_FOLDER}/{name}" if self._is_databricks and not name.startswith("/") else name

    def turn(self) -> AbstractContextManager[object]:
        """A lock that lets one writer at a time into a SQLite store. A thread that holds it may take it again."""
        return FileLock(f"{self.database}.lock", is_singleton=True) if self.database else nullcontext()

    def client(self) -> MlflowClient:
        """Opens the store. A SQLite database is created if it is missing, and mended if its folder has moved."""
        prepare_mlflow()
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        # On Databricks, MLflow chooses the registry. Elsewhere it would prefer one that the program had set globally.
        registry = os.environ.get("MLFLOW_REGISTRY_URI") or (None if self._is_databricks else self.uri)
        try:
            if self.database and self.artifacts:
                self._set_up_once(self.database)
                follow_move(self.database, self.artifacts)
            return MlflowClient(self.uri, registry)
        except UserError:
            raise
        except Exception as error:  # Each database driver has error types of its own, which MLflow passes on.
            raise UserError(f"Cannot open the MLflow store {self}: {first_line(error)}") from None

    def _set_up_once(self, database: Path) -> None:
        if is_set_up(database):
            return  # Without the lock, so that a read-only store opens too.
        with self.turn():
            if not is_set_up(database):
                set_up(database)

    def answers(self) -> bool:
        """Whether the store can be opened and read right now."""
        with suppress(Exception):
            self.client().search_experiments(max_results=1)
            return True
        return False

    def how_to_open(self) -> str:
        """The server's address, or the shell command that shows a SQLite store in a browser."""
        if self.database is None:
            return str(self)
        program = "mlflow" if shutil.which("mlflow") else str(Path(sys.executable).with_name("mlflow"))
        command = shlex.join([program, "ui", "--backend-store-uri", self.uri])
        return f"MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= {command}"
