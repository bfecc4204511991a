"""Raw images with their captions, from a table with a row per caption."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.datasets.columns import OWN_COLUMNS, STRING_COLUMNS, free_name, renaming_note
from data_loaders.datasets.labels import Labels
from data_loaders.sources.cell_types import typed_column
from data_loaders.sources.label_values import labels_from_cells
from data_loaders.sources.names import COLUMN_SYNONYMS, check_ids, class_names, parse_splits
from data_loaders.sources.tables import Table, read_table


@dataclass(frozen=True)
class Collection:
    """Raw items, with one entry per image so that no image can fall into two splits."""

    paths: list[Path]
    """Each image's file."""
    captions: list[list[str]]
    """Each image's captions, of which it may have none. No caption holds a line break."""
    labels: Labels
    """Each image's classes."""
    ids: list[str]
    """Each image's unique name."""
    splits: np.ndarray | None
    """Each image's split, if the source gives splits."""
    origins: list[str]
    """Where each image was listed, for messages."""
    notes: list[str] = field(default_factory=list)
    """What was decided on the user's behalf."""
    columns: dict[str, pa.Array] = field(default_factory=dict)
    """The table's other columns, each with a value or a list of values per image."""


def read_caption_table(path: Path, images: Path | None = None) -> Collection:
    """Read a table with a row per caption.

    Args:
        path: The table. It needs an image and a text column, and may have a label, a split, an id and any others.
        images: The folder where the image paths start, which is the table's own folder by default.

    Returns:
        The images in the order of their first rows.
    """
    table = read_table(path, ["image", "text"], COLUMN_SYNONYMS)
    rows_of = _rows_by_image(table, images or path.parent)
    groups = list(rows_of.values())
    origins = [table.where(rows[0]) for rows in groups]
    captions = [clean_captions([table["text"][row] for row in rows]) for rows in groups]
    if not any(captions):
        raise UserError(f"{path}: the column {table.headers['text']!r} is empty, so no image has a text.")

    cells = table.columns.get("label", [""] * len(table))
    labels = _per_image(table, "label", ["|".join(sorted(class_names(cell))) for cell in cells], groups)
    splits = None
    if any(table.columns.get("split", [])):
        spelt = parse_splits(table["split"], table.where).tolist()
        splits = np.array(_per_image(table, "split", spelt, groups))

    ids, notes = default_ids(list(rows_of)), []
    others = [name for name in table.columns if name not in COLUMN_SYNONYMS]
    if others and "label" not in table.columns:
        notes.append(
            f"The table has no label column, so the items have no classes. Its other columns were kept: "
            f"{', '.join(table.headers[name] for name in others)}. If one holds the classes, name it 'label'."
        )
    if "id" in table.columns:
        if all(len({table["id"][row] for row in rows}) == 1 for rows in groups):
            ids = [table["id"][rows[0]] for rows in groups]
            check_ids(ids, origins.__getitem__)
        else:
            notes.append("The id column differs between captions of one image, so ids are the images' file names.")
            others.append("id")
    columns, column_notes = _other_columns(table, others, groups)
    notes += column_notes
    return Collection(list(rows_of), captions, labels_from_cells(labels), ids, splits, origins, notes, columns)


def clean_captions(texts: Sequence[str]) -> list[str]:
    """Tidy an image's captions.

    Args:
        texts: The captions as they were written.

    Returns:
        Those that are not empty, each on one line whatever line ends the file had.
    """
    return [" ".join(text.split()) for text in texts if text.strip()]


def default_ids(paths: Sequence[Path]) -> list[str]:
    """Name images that have no ids.

    Args:
        paths: The images' files.

    Returns:
        The file names without their endings. Where those repeat, the paths below the images' common folder.
    """
    stems = [path.stem for path in paths]
    if max(Counter(stems).values()) == 1:
        return stems
    root = os.path.commonpath(paths)
    return [path.relative_to(root).as_posix() for path in paths]


def _rows_by_image(table: Table, root: Path) -> dict[Path, list[int]]:
    rows_of: dict[Path, list[int]] = {}
    root = root.resolve()
    for row, cell in enumerate(table["image"]):
        if not cell:
            raise UserError(f"{table.where(row)}: the image cell is empty.")
        # Links are not followed: in a content-addressed store their targets have no meaningful names.
        path = Path(os.path.normpath(root / os.path.expanduser(cell.replace("\\", "/"))))  # noqa: PTH111
        rows_of.setdefault(path, []).append(row)
    return rows_of


def _other_columns(
    table: Table, names: Sequence[str], groups: Sequence[Sequence[int]]
) -> tuple[dict[str, pa.Array], list[str]]:
    """Each column with a value per image, or with a value per caption if the rows of some image differ in it."""
    columns: dict[str, pa.Array] = {}
    notes = []
    texts = table["text"]
    for name in names:
        header, values = table.headers[name], typed_column(table[name])
        cells = values.to_pylist()
        stored_name = free_name(header, [*OWN_COLUMNS, *STRING_COLUMNS, *columns])
        if stored_name != header:
            notes.append(renaming_note(header, stored_name))
        if all(len({cells[row] for row in rows} - {None}) <= 1 for rows in groups):
            columns[stored_name] = values.take(
                [next((row for row in rows if cells[row] is not None), rows[0]) for rows in groups]
            )
        else:
            per_caption = [[cells[row] for row in rows if texts[row]] for rows in groups]
            columns[stored_name] = pa.array(per_caption, pa.list_(values.type))
            notes.append(f"The rows of an image differ in {header!r}, so it is kept as a list with a value a caption.")
    return columns, notes


def _per_image(table: Table, column: str, values: Sequence[str], groups: Sequence[Sequence[int]]) -> list[str]:
    """The one value that each image's rows give. A row may leave it blank, as under a merged cell."""
    agreed = []
    for rows in groups:
        first = next((row for row in rows if values[row]), rows[0])
        for row in rows:
            if values[row] and values[row] != values[first]:
                raise UserError(
                    f"{table.where(row)}: {table['image'][row]} has the {column} {values[row]!r} here "
                    f"and {values[first]!r} on line {table.lines[first]}. All rows of an image must agree."
                )
        agreed.append(values[first])
    return agreed
