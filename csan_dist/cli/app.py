"""The `csan` command."""

import re
import signal
import sys
from io import TextIOWrapper
from typing import cast

import typer

from csan_dist.cli import (
    cluster_images,
    compare,
    evaluate,
    export,
    extract,
    import_,
    index,
    inspect,
    promote,
    report,
    search,
    serve,
    sync,
    train,
    tune,
)
from csan_dist.runtime.start_up import collect_rarely
from data_loaders.common.errors import UserError, redact

app = typer.Typer(
    help="Image-text retrieval: from your own files to a registered model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("import")(import_.command)
app.command("extract")(extract.command)
app.command("inspect")(inspect.command)
app.command("train")(train.command)
app.command("evaluate")(evaluate.command)
app.command("tune")(tune.command)
app.command("compare")(compare.command)
app.command("report")(report.command)
app.command("promote")(promote.command)
app.command("index")(index.command)
app.command("search")(search.command)
app.command("serve")(serve.command)
app.command("export")(export.command)
app.command("cluster-images")(cluster_images.command)
app.command("sync")(sync.command)


@app.callback()
def _stop_cleanly_on_sigterm() -> None:
    # The Ctrl-C handler is looked up when the signal arrives, since Ray Train installs one that stops its workers.
    def as_interrupt(number: int, frame: object) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    signal.signal(signal.SIGTERM, as_interrupt)


def _refuse_empty_arguments(arguments: list[str]) -> None:
    """An unset shell variable would pass for the working folder, or for an option that was left out."""
    for before, argument in zip(["csan", *arguments], arguments, strict=False):
        if re.fullmatch(r"(--[\w-]+=)?", argument):
            raise UserError(f"The value after {argument or before} is empty.")


def main() -> None:
    """Runs the command line. A mistake that the user can mend is printed without a traceback, with exit status 2."""
    collect_rarely()
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # An ASCII locale cannot print users' names.
    try:
        _refuse_empty_arguments(sys.argv[1:])
        app(prog_name="csan")
    except (UserError, OSError) as error:
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2)
