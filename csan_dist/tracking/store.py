"""Which MLflow store a storage folder's runs go to, and the way in to it."""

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
from urllib.parse import quote, unquote

from filelock import FileLock

from csan_dist.tracking.relocation import ARTIFACTS, follow_move
from data_loaders.common.errors import UserError, first_line, redact
from data_loaders.common.storage import Address, Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_QUIET_AND_QUICK = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # It prints the tracking URI with its password.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Left on, these copy files from the working directory, and the names of secrets, into each model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOG_UV_FILES": "false",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    # By default one call to a dead server blocks for four minutes. The journal makes patience needless.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def storage_at(address: Address | Location | None) -> Location:
    """The folder that holds the runs."""
    return Location.of(address or os.environ.get("CSAN_STORAGE") or "runs")


def prepare_mlflow() -> None:
    """Call before importing MLflow, which reads some of its switches only then."""
    for name, value in _QUIET_AND_QUICK.items():
        os.environ.setdefault(name, value)


@dataclass(frozen=True)
class Store:
    uri: str = field(repr=False)
    artifacts: str | None
    """Where a new experiment keeps its files. A server decides that itself."""

    @classmethod
    def of(cls, storage: Location) -> Store | None:
        """MLFLOW_TRACKING_URI, else a database in local storage. Remote storage has none of its own."""
        if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
            return cls._at(Path(storage.path, "mlflow.db")) if storage.is_local else None
        if database := cls(uri, None).database:
            return cls._at(database.resolve(), "".join(uri.partition("?")[1:]))
        return cls(uri, None if uri.startswith(("http", "databricks")) else str(storage / ARTIFACTS))

    @classmethod
    def _at(cls, database: Path, options: str = "") -> Store:
        """Both paths are read as URIs, in which a few characters have a meaning."""
        artifacts = database.with_name(ARTIFACTS)
        if not re.search("[?#%]", str(database)):
            return cls(f"{_SQLITE}{database}{options}", str(artifacts))
        return cls(f"{_SQLITE}{quote(str(database))}{options}", artifacts.as_uri())

    @classmethod
    def existing(cls, storage: Location) -> Store:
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
        if not self.uri.startswith(_SQLITE):
            return None
        return Path(unquote(self.uri.removeprefix(_SQLITE).partition("?")[0]))

    def turn(self) -> AbstractContextManager[object]:
        """One writer at a time for SQLite: processes that create its tables together crash each other."""
        return FileLock(f"{self.database}.lock") if self.database else nullcontext()

    def client(self) -> MlflowClient:
        prepare_mlflow()
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        try:
            if self.database and self.artifacts:
                follow_move(self.database, self.artifacts)
            return MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)
        except Exception as error:  # MLflow passes on those of each database's driver.
            raise UserError(f"Cannot open the MLflow store {self}: {first_line(error)}") from None

    def answers(self) -> bool:
        with suppress(Exception):
            self.client().search_experiments(max_results=1)
            return True
        return False

    def how_to_open(self) -> str:
        if self.database is None:
            return str(self)
        program = "mlflow" if shutil.which("mlflow") else str(Path(sys.executable).with_name("mlflow"))
        command = shlex.join([program, "ui", "--backend-store-uri", self.uri])
        return f"MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= {command}"
