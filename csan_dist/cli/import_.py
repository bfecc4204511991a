"""`csan import`."""

from typing import Annotated, Any

import typer

import csan_dist
from csan_dist.cli.inspect import describe
from csan_dist.cli.output import AsJson, run_and_print

Out = Annotated[str, typer.Option(metavar="DATASET", help="A new folder, or an s3:// or gs:// URI.")]
Splits = Annotated[str | None, typer.Option(metavar="FILE[:COLUMN]", help="A table that gives each id its split.")]
Seed = Annotated[int, typer.Option(help="Seeds the cut of any split that the data lacks.")]
ValFromTest = Annotated[int, typer.Option(metavar="N", help="Make the first N test rows the validation split.")]
AllowUnseen = Annotated[bool, typer.Option("--allow-unseen-classes", help="Accept classes that are not in train.")]


def _array(what: str) -> Any:
    return typer.Option(metavar="FILE:KEY", help=what)


def command(
    out: Out,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE...", help="Feature files, their folder, or a dataset.")
    ] = None,
    splits: Splits = None,
    seed: Seed = 0,
    val_from_test: ValFromTest = 0,
    allow_unseen_classes: AllowUnseen = False,
    pair_within_class: Annotated[
        bool, typer.Option("--pair-within-class", help="Pair images and texts that only share a class.")
    ] = False,
    image: Annotated[list[str] | None, _array("Image features, a vector a row.")] = None,
    text: Annotated[list[str] | None, _array("Text features, a vector a row.")] = None,
    labels: Annotated[list[str] | None, _array("A class a row, or a matrix of 0 and 1.")] = None,
    text_labels: Annotated[list[str] | None, _array("The texts' own labels, if they have some.")] = None,
    text_row: Annotated[list[str] | None, _array("For each text, the row of its image, from 0.")] = None,
    ids: Annotated[list[str] | None, _array("An id an image.")] = None,
    split: Annotated[list[str] | None, _array("train, val, test or database for each image, in order.")] = None,
    classes: Annotated[str | None, _array("The names of numbered classes, in order.")] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table whose columns are added to the items, by id.")
    ] = None,
    join_on: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help='The ids that join the files, or "none" for by position.')
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn feature files into a dataset, or give a dataset other splits, labels or columns.

    Known layouts need no options. For any other, name the arrays as FILE:KEY, as a KEY in SOURCE, or as "none".
    Give such an option once for all rows, twice for train and test, three times for train, val and test,
    or four times for those and a database.

    A dataset takes new labels from a table with ids, or from one of its own columns: --labels COLUMN.
    """
    run_and_print(
        lambda: csan_dist.import_dataset(
            sources or (),
            out,
            splits=splits,
            seed=seed,
            val_from_test=val_from_test,
            allow_unseen_classes=allow_unseen_classes,
            pair_within_class=pair_within_class,
            image=image or (),
            text=text or (),
            labels=labels or (),
            text_labels=text_labels or (),
            text_row=text_row or (),
            ids=ids or (),
            split=split or (),
            classes=classes or (),
            columns=columns,
            join_on=join_on or (),
        ),
        describe,
        as_json,
    )
