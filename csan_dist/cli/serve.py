"""`csan serve`."""

import logging
from contextlib import suppress
from typing import Annotated

import typer

import csan_dist
from csan_dist.cli.options import Device


def command(
    index: Annotated[str, typer.Argument(metavar="INDEX", help="From `csan index`.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs $CSAN_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that clients use, such as a proxy's. Repeatable.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Serve an index, with a search page and an HTTP API. It follows the index's updates."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("csan_dist").setLevel(logging.INFO)
    with suppress(KeyboardInterrupt):  # Being stopped is how a service ends well.
        csan_dist.serve(index, host=host, port=port, allowed_hosts=allow_host or (), device=device)
