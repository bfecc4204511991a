"""`csan extract`."""

from typing import Annotated

import typer

import csan_dist
from csan_dist.cli import raw_options
from csan_dist.cli.import_ import AllowUnseen, Out, Seed, Splits, ValFromTest
from csan_dist.cli.inspect import describe
from csan_dist.cli.options import Device, Precision
from csan_dist.cli.output import AsJson, run_and_print
from csan_dist.encoders import BAG_OF_WORDS, DEFAULT_ENCODER


def command(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A table of images and captions, a tar shard, or a folder.")
    ],
    out: Out,
    image_encoder: Annotated[
        str, typer.Option(metavar="MODEL", help="A Hugging Face name, as owner/model[@revision], or a local folder.")
    ] = DEFAULT_ENCODER,
    text_encoder: Annotated[
        str, typer.Option(metavar="MODEL", help=f"Likewise, or {BAG_OF_WORDS} for tags.")
    ] = DEFAULT_ENCODER,
    image_column: raw_options.ImageColumn = None,
    text_column: raw_options.TextColumn = None,
    label_column: raw_options.LabelColumn = None,
    id_column: raw_options.IdColumn = None,
    quoting: raw_options.Quoting = "auto",
    images: raw_options.Images = None,
    texts: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The tree of .txt files that parallels the class folders.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Leave out the rows that have a problem, and list them.")
    ] = False,
    splits: Splits = None,
    seed: Seed = 0,
    val_from_test: ValFromTest = 0,
    allow_unseen_classes: AllowUnseen = False,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Encode on N Ray workers.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
) -> None:
    """Encode raw images and captions into a dataset. Run again after an interruption, it resumes."""
    run_and_print(
        lambda: csan_dist.extract(
            source,
            out,
            image_encoder=image_encoder,
            text_encoder=text_encoder,
            image_column=image_column,
            text_column=text_column,
            label_column=label_column,
            id_column=id_column,
            quoting=quoting,
            images=images,
            skip_bad_rows=skip_bad_rows,
            texts=texts,
            splits=splits,
            seed=seed,
            val_from_test=val_from_test,
            allow_unseen_classes=allow_unseen_classes,
            workers=workers,
            device=device,
            precision=precision,
        ),
        describe,
        as_json,
    )
