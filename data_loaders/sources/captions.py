"""Raw images with their captions, from a table with a row per caption."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import Labels
from data_loaders.sources.label_values import labels_from_cells
from data_loaders.sources.names import COLUMN_SYNONYMS, check_ids, class_names, parse_splits
from data_loaders.sources.tables import Table, read_table


@dataclass(frozen=True)
class Collection:
    """One entry per image, so that no image can fall into two splits."""

    paths: list[Path]
    captions: list[list[str]]
    labels: Labels
    ids: list[str]
    splits: np.ndarray | None
    origins: list[str]
    """Where each image was listed, for messages."""
    notes: list[str] = field(default_factory=list)


def read_caption_table(path: Path, images: Path | None = None) -> Collection:
    """Image paths are relative to `images`, which is the table's own folder by default."""
    table = read_table(path, ["image", "text"], COLUMN_SYNONYMS)
    unknown = [name for name in table.columns if name not in COLUMN_SYNONYMS]
    if "label" not in table.columns and unknown:
        raise UserError(
            f"{path} has no label column. If one of these holds the classes, name it 'label': {', '.join(unknown)}.\n"
            "For unlabelled data, add an empty label column."
        )
    rows_of = _rows_by_image(table, images or path.parent)
    groups = list(rows_of.values())
    origins = [table.where(rows[0]) for rows in groups]
    captions = [clean_captions([table["text"][row] for row in rows]) for rows in groups]
    if [] in captions:
        raise UserError(f"{origins[captions.index([])]}: the image has no text.")

    cells = table.columns.get("label", [""] * len(table))
    labels = _per_image(table, "label", ["|".join(sorted(class_names(cell))) for cell in cells], groups)
    splits = None
    if any(table.columns.get("split", [])):
        spelt = parse_splits(table["split"], table.where).tolist()
        splits = np.array(_per_image(table, "split", spelt, groups))

    ids, notes = default_ids(list(rows_of)), []
    if "id" in table.columns:
        if all(len({table["id"][row] for row in rows}) == 1 for rows in groups):
            ids = [table["id"][rows[0]] for rows in groups]
            check_ids(ids, origins.__getitem__)
        else:
            notes.append("The id column differs between captions of one image, so ids are the images' file names.")
    return Collection(list(rows_of), captions, labels_from_cells(labels), ids, splits, origins, notes)


def clean_captions(texts: Sequence[str]) -> list[str]:
    """Without the empty ones, and each on one line whatever line ends the file had."""
    return [" ".join(text.split()) for text in texts if text.strip()]


def default_ids(paths: Sequence[Path]) -> list[str]:
    """File names without their endings; where those repeat, the paths below the images' common folder."""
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
