"""A container's rows, read by what their columns mean."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Where
from data_loaders.sources.cell_types import typed_column
from data_loaders.sources.raw import roles, templates
from data_loaders.sources.raw.images import FileImage, RawImage
from data_loaders.sources.raw.listing import ImageCell, Listing, Problem
from data_loaders.sources.raw.options import NO_COLUMN, RawOptions
from data_loaders.sources.raw.paths import PathFinder
from data_loaders.sources.raw.quoted_lists import quoted_list
from data_loaders.sources.table_cells import Table, column_name
from data_loaders.sources.table_files import cell_text, typed_values

# Where a caption is an object, as in Karpathy's files, one of these keys holds its text.
_CAPTION_KEYS = ("raw", "caption", "text")


@dataclass(frozen=True)
class Rows:
    """Rows that each have an image, captions or both. Several may show the same image."""

    images: list[RawImage | Problem] | None
    """Each row's image or why it has none. It is None if the source has no images."""
    captions: list[tuple[str, ...]] | None
    """Each row's captions, each on one line. It is None if the source has no texts."""
    cells: dict[str, list[str]]
    """Under "label", "split" and "id", each row's cell, as far as the source has such a column."""
    columns: dict[str, pa.Array]
    """All other columns, by their headers."""
    where: Where
    """Locates a row, for messages."""
    notes: list[str]
    """What was decided on the user's behalf."""
    problems: list[Problem]
    """What gave no row."""
    unused: list[str]
    """The files that are no images, and were not read."""
    unlisted: list[FileImage]
    """The images that lie beside those of a table, and that it does not name."""

    def __len__(self) -> int:
        return len(self.images or self.captions or ())


def rows_of(listing: Listing, options: RawOptions) -> Rows:
    """Read a container's columns by their meaning.

    Args:
        listing: The container's rows.
        options: What the user said about the source.

    Returns:
        The rows, with their images looked up.
    """
    table, notes = listing.table, list(listing.table.notes)
    image_column, text_columns = roles.image_column(listing, options), roles.text_columns(table, options)
    if not (image_column or text_columns) or not (options.is_gallery or (image_column and text_columns)):
        role = "text" if image_column else "image"
        raise UserError(
            f"No column of {table.source} is known to hold the {role}s. Its columns: "
            f"{', '.join([*listing.images, *table.headers.values()])}.\n"
            f"Name it with --{role}-column, which also takes a template such as images/{{id}}.jpg."
        )
    used = {column_name(name) for name in [image_column or "", *text_columns]}
    if not options.text_column and text_columns not in ([], ["text"], ["caption"]):
        notes.append(f"The captions are those of {', '.join(repr(table.headers[name]) for name in text_columns)}.")
    cells = {}
    for role in ("label", "split", "id"):
        if column := roles.plain_column(table, options, role, used):
            cells[role] = _cells(table, column, role)
            # A column that the user chose is also kept under its own name, by which they will look for it.
            used |= {column_name(column)} if not options.column(role) or column_name(column) == role else set()
    if listing.split and not any(cells.get("split", ())):
        cells["split"] = [listing.split] * len(table)
    others = {table.headers[name]: _typed(table, name) for name in table.columns if name not in used}
    if others and "label" not in cells and options.label_column != NO_COLUMN and not options.is_gallery:
        notes.append(
            "There is no label column, so the items have no classes. The other columns were kept: "
            f"{', '.join(others)}. If one holds the classes, name it with --label-column."
        )
    if unread := [name for name in listing.images if name not in used]:
        notes.append(f"These columns hold files, and were not kept: {', '.join(unread)}.")

    finder = PathFinder(listing.root)
    images = _images(listing, image_column, finder) if image_column else None
    if finder.respelt:
        cell, path = next(iter(finder.respelt.items()))
        notes.append(f"{len(finder.respelt):,} paths were found under another spelling, such as {cell} at {path}.")
    bad_lines = [Problem(f"{table.source}, line {line}", f"It {cause}") for line, cause in table.bad_lines.items()]
    return Rows(
        images=images,
        captions=_captions(table, text_columns) if text_columns else None,
        cells=cells,
        columns=others,
        where=_by_image(images) if listing.is_folder and images else _by_line(table),
        notes=notes,
        problems=[*listing.problems, *bad_lines],
        unused=listing.unused,
        unlisted=list(finder.unused()),
    )


def joined(parts: Sequence[Rows]) -> Rows:
    """Join the rows of several containers.

    Args:
        parts: The rows of each. A column that one lacks is blank there.

    Returns:
        All rows in order.
    """
    if len(parts) == 1:
        return parts[0]
    starts = [0, *itertools.accumulate(map(len, parts))]
    wheres = [part.where for part in parts]

    def where(row: int) -> str:
        part = bisect.bisect_right(starts, row) - 1
        return wheres[part](row - starts[part])

    def chained(columns: Sequence[list[Any] | None], blank: object) -> list[Any]:
        return [cell for part, cells in zip(parts, columns, strict=True) for cell in cells or [blank] * len(part)]

    def joined_column(name: str) -> pa.Array:
        present = [part.columns[name] for part in parts if name in part.columns]
        if len(present) == len(parts) and len({column.type for column in present}) == 1:
            return pa.concat_arrays(present)
        return typed_values(
            name, chained([p.columns[name].to_pylist() if name in p.columns else None for p in parts], None)
        )

    images = chained([part.images for part in parts], Problem("", "Its table has no column of images."))
    listed = set(images)
    return Rows(
        images=images if any(part.images for part in parts) else None,
        captions=chained([part.captions for part in parts], ()) if any(part.captions for part in parts) else None,
        cells={
            role: chained([part.cells.get(role) for part in parts], "")
            for role in dict.fromkeys(role for part in parts for role in part.cells)
        },
        columns={name: joined_column(name) for name in dict.fromkeys(name for part in parts for name in part.columns)},
        where=where,
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        problems=[problem for part in parts for problem in part.problems],
        unused=[name for part in parts for name in part.unused],
        unlisted=list(dict.fromkeys(image for part in parts for image in part.unlisted if image not in listed)),
    )


def _by_line(table: Table) -> Where:
    """This holds on to the line numbers alone, so that the table's cells can be freed."""
    start, lines = f"{table.source}, {table.unit}", table.lines
    return lambda row: f"{start} {lines[row]}"


def _by_image(images: Sequence[RawImage | Problem]) -> Where:
    return lambda row: image.item if isinstance(image := images[row], Problem) else str(image)


def _cells(table: Table, column: str, role: str) -> list[str]:
    if templates.is_template(column):
        return templates.fill(column, table, needs_all=role != "text")
    return table[column]


def _images(listing: Listing, column: str, finder: PathFinder) -> list[RawImage | Problem]:
    cells: Sequence[ImageCell] = listing.images.get(column_name(column)) or _cells(listing.table, column, "image")
    is_confined = templates.is_template(column)
    found: dict[str, RawImage | Problem] = {"": Problem("", "The image cell is empty.")}
    for cell in cells:
        if isinstance(cell, str) and cell not in found:
            found[cell] = finder.find(cell, is_confined=is_confined)
    return [found[cell] if isinstance(cell, str) else cell for cell in cells]


def _captions(table: Table, columns: Sequence[str]) -> list[tuple[str, ...]]:
    by_column = []
    for column in columns:
        typed = table.typed.get(column_name(column))
        by_column.append(list(map(_captions_in, _cells(table, column, "text") if typed is None else typed.to_pylist())))
    return by_column[0] if len(columns) == 1 else [sum(row, ()) for row in zip(*by_column, strict=True)]


def _captions_in(cell: object) -> tuple[str, ...]:
    if isinstance(cell, str):
        texts = quoted_list(cell)
        return _member_captions(cell if texts is None else texts)
    if isinstance(cell, list):
        return tuple(itertools.chain.from_iterable(map(_member_captions, cell)))
    if isinstance(cell, dict):
        key = next((key for key in _CAPTION_KEYS if key in cell), None)
        if key is None:
            raise UserError(f"A caption is an object with the keys {', '.join(cell)}. Give it the key 'text'.")
        return _member_captions(cell[key])
    return _captions_in(cell_text(cell))


def _member_captions(member: object) -> tuple[str, ...]:
    """A string inside a list is one caption, whatever it looks like."""
    if isinstance(member, str):
        return (text,) if (text := _on_one_line(member)) else ()
    return _captions_in(member)


def _on_one_line(text: str) -> str:
    tidy = " ".join(text.replace("\0", "").split())
    return text if tidy == text else tidy  # Most captions are tidy, and so need not be held twice.


def _typed(table: Table, name: str) -> pa.Array:
    column = table.typed.get(name)
    if column is None or (table.is_typed_by_hand and pa.types.is_string(column.type)):
        column = typed_column(table.columns[name])
    first = next((cell.as_py() for cell in column if cell.is_valid), "") if pa.types.is_string(column.type) else ""
    if not first.startswith("["):
        return column
    lists = [quoted_list(cell) if cell else None for cell in column.to_pylist()]
    if lists.count(None) > column.null_count:
        return column
    members = typed_column([member for members in lists for member in members or ()])
    offsets = pa.array([0, *itertools.accumulate(len(members or ()) for members in lists)], pa.int32())
    return pa.ListArray.from_arrays(offsets, members, mask=column.is_null())
