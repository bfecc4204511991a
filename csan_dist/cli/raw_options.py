"""The options by which `extract` and `index` are told about a raw source."""

from typing import Annotated, Literal

import typer

Images = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="Where a table's image paths start; by default, beside it.")
]
ImageColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of images, or a template such as 'images/{id}.jpg'.")
]
TextColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of captions, or a template such as '{title}. {body}'.")
]
LabelColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of classes, a template, or none.")]
IdColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of ids, a template, or none.")]
Quoting = Annotated[
    Literal["auto", "csv", "none"],
    typer.Option(help="Whether a text table's quotation marks follow the rules of CSV, or are plain characters."),
]
