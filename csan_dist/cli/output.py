"""What the commands share in how they print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

Result = TypeVar("Result", bound="BaseModel")
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset folder, or an s3:// or gs:// URI.")]

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model's folder, a URI such as models:/NAME/1, or an encoder's name.")
]
Storage = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="Folder or URI that holds the runs. [default: $CSAN_STORAGE, else ./runs]"),
]


def run_and_print(work: Callable[[], Result], describe: Callable[[Result], str], as_json: bool) -> None:
    """Runs a command. Only its result reaches standard output; progress and all else go to standard error.

    Args:
        work: Does the command's work, and returns its result.
        describe: Puts the result into words.
        as_json: Whether to print the result as JSON instead.
    """
    with redirect_stdout(sys.stderr), _log_to_stderr():
        result = work()
    print(result.model_dump_json() if as_json else describe(result))


def where_in_mlflow(storage: str | None, has_arrived: bool) -> str:
    """Tells the user how to see a run in MLflow.

    Args:
        storage: The value of --storage.
        has_arrived: Whether the run has reached MLflow.
    """
    from csan_dist.tracking.store import Store, storage_at

    store = Store.of(storage_at(storage))
    return store.how_to_open() if store and has_arrived else "not reached yet: `csan sync` sends the run"


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    import logging

    handler = logging.StreamHandler(sys.stderr)
    loggers = [logging.getLogger(package) for package in ("csan_dist", "data_loaders")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
