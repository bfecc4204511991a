"""Rows grouped into items: one for each image, or in a gallery of texts one for each caption."""

import itertools
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_loaders.common.errors import UserError
from data_loaders.datasets.columns import OWN_COLUMNS, STRING_COLUMNS, free_name, renaming_note
from data_loaders.datasets.items import Where
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.splits import SPLIT_DTYPE
from data_loaders.sources.cell_types import typed_column
from data_loaders.sources.label_values import labels_from_cells, renamed
from data_loaders.sources.names import SPLIT_SPELLINGS, class_names
from data_loaders.sources.raw.images import FileImage, MemoryImage, RawImage
from data_loaders.sources.raw.listing import Problem
from data_loaders.sources.raw.rows import Rows


@dataclass(frozen=True)
class Collection:
    """Raw items. An image is one item however many rows show it, so that it cannot fall into two splits."""

    images: list[RawImage]
    """Each item's image. The list is empty if the items are texts."""
    captions: list[tuple[str, ...]]
    """Each item's captions, of which it may have none. No caption holds a line break."""
    labels: Labels
    """Each item's classes."""
    ids: list[str]
    """Each item's unique name."""
    splits: np.ndarray | None
    """Each item's split, if the source gives splits."""
    columns: dict[str, pa.Array]
    """The source's other columns, each with a value or a list of values per item."""
    where: Where
    """Says where an item was listed, for messages."""
    notes: list[str]
    """What was decided on the user's behalf."""
    problems: list[Problem]
    """The rows and files that gave no item, and why."""

    @property
    def paths(self) -> list[str | None]:
        """Each image's path or URI. Within a container, a `#` and its place there follow. One in memory has none."""
        return [None if isinstance(image, MemoryImage) else str(image) for image in self.images]

    def without(self, causes: Mapping[int, str]) -> "Collection":
        """Leave items out.

        Args:
            causes: For the position of each item to leave out, a sentence that says why.

        Returns:
            The other items, with these added to the problems.
        """
        if not causes:
            return self
        kept = np.setdiff1d(np.arange(len(self.ids)), list(causes))
        rows, where, labels = kept.tolist(), self.where, self.labels[kept]
        return replace(
            self,
            images=[self.images[row] for row in rows] if self.images else [],
            captions=[self.captions[row] for row in rows],
            labels=renamed(labels, labels.classes) if labels.labelled.any() else Labels((), labels.codes),
            ids=[self.ids[row] for row in rows],
            splits=None if self.splits is None else self.splits[kept],
            columns={name: column.take(kept) for name, column in self.columns.items()},
            where=lambda row: where(rows[row]),
            problems=[*self.problems, *(Problem(where(row), causes[row]) for row in sorted(causes))],
        )


class _Groups:
    """The rows of each image. Most sources have one row an image, so only the further rows are listed."""

    def __init__(self, images: Sequence[RawImage | Problem]) -> None:
        item_of: dict[RawImage, int] = {}
        self.first: list[int] = []
        self.further: dict[int, list[int]] = {}
        for row, image in enumerate(images):
            if not isinstance(image, Problem):
                item = item_of.setdefault(image, len(item_of))
                if item == len(self.first):
                    self.first.append(row)
                else:
                    self.further.setdefault(item, []).append(row)
        self.images = list(item_of)

    def rows(self, item: int) -> list[int]:
        return [self.first[item], *self.further.get(item, ())]

    def agreed(self, cells: Sequence[object], blank: object) -> tuple[list[int], dict[int, int]]:
        """Each item's first row with a value, and a row that differs from it. Blank cells agree with any."""
        chosen = list(self.first)
        differing: dict[int, int] = {}
        for item, rows in self.further.items():
            for row in rows:
                if cells[chosen[item]] == blank:
                    chosen[item] = row
                elif cells[row] != blank and cells[row] != cells[chosen[item]]:
                    differing.setdefault(item, row)
        return chosen, differing


def by_image(rows: Rows, *, reads_splits: bool = True) -> Collection:
    """Make an item of each image.

    Args:
        rows: Rows that have images.
        reads_splits: Whether a cell of the split column must name a split. Otherwise any is taken as it is.

    Returns:
        The items in the order of their first rows. Those whose rows contradict each other are among the problems.
    """
    groups, locate = _Groups(rows.images or []), rows.where
    first, notes = groups.first, list(rows.notes)
    causes: dict[int, str] = {}

    def per_image(role: str, spelling: Callable[[str], str]) -> list[str]:
        if role not in rows.cells:
            return [""] * len(first)
        spelt = {cell: spelling(cell) for cell in set(rows.cells[role])}
        cells = [spelt[cell] for cell in rows.cells[role]]
        chosen, differing = groups.agreed(cells, "")
        for item, row in differing.items():
            causes[item] = (
                f"The image {groups.images[item]} has the {role} {cells[chosen[item]]!r}, and {cells[row]!r} at "
                f"{locate(row)}. All rows of an image must agree."
            )
        return [cells[row] for row in chosen]

    labels = labels_from_cells(per_image("label", lambda cell: "|".join(sorted(class_names(cell)))))
    splits = per_image("split", lambda cell: SPLIT_SPELLINGS.get(cell.lower(), cell))
    has_splits = any(splits)
    if has_splits and reads_splits:
        for item, split in enumerate(splits):
            if split not in SPLIT_SPELLINGS:
                causes[item] = f"The split is {split!r}, and should be train, val, test or database."

    others = dict(rows.columns)
    ids = None
    if "id" in rows.cells:
        chosen, differing = groups.agreed(rows.cells["id"], "")
        if differing:
            notes.append("The id column differs between captions of one image, so ids are the images' file names.")
            others["id"] = typed_column(rows.cells["id"])
        else:
            ids = [rows.cells["id"][row] for row in chosen]
    ids = ids or default_ids(groups.images)
    causes |= _bad_ids(ids, lambda item: locate(first[item]))

    of_rows = rows.captions or [()] * len(rows)
    captions = [of_rows[row] for row in first]
    for item in groups.further:
        captions[item] = tuple(itertools.chain.from_iterable(of_rows[row] for row in groups.rows(item)))
    columns = {name: _column_by_image(name, column, groups, of_rows, notes) for name, column in others.items()}
    imageless = (
        Problem(locate(row), image.cause) for row, image in enumerate(rows.images or []) if isinstance(image, Problem)
    )
    return Collection(
        images=groups.images,
        captions=captions,
        labels=labels,
        ids=ids,
        splits=np.array(splits, dtype=SPLIT_DTYPE if reads_splits else object) if has_splits else None,
        columns=_under_free_names(columns, notes),
        where=lambda item: locate(first[item]),
        notes=notes,
        problems=[*rows.problems, *imageless],
    ).without(causes)


def by_caption(rows: Rows) -> Collection:
    """Make an item of each caption.

    Args:
        rows: Rows that have texts.

    Returns:
        The items. Each has its row's id or number. Where captions share one, `#` and their own number follow.
    """
    of_rows, locate, notes = rows.captions or [], rows.where, list(rows.notes)
    row_of = [row for row, captions in enumerate(of_rows) for _ in captions]
    ids = [rows.cells["id"][row] if "id" in rows.cells else str(row) for row in row_of]
    if len(set(ids)) < len(ids) and (rows.images or len(set(row_of)) < len(row_of)):
        ids = list(_numbered(ids))
    blank = [Problem(locate(row), "The text cell is empty.") for row, captions in enumerate(of_rows) if not captions]
    taken = np.array(row_of, dtype=np.int64)
    return Collection(
        images=[],
        captions=[(caption,) for captions in of_rows for caption in captions],
        labels=labels_from_cells(rows.cells.get("label") or [""] * len(of_rows))[taken],
        ids=ids,
        splits=np.array(rows.cells["split"], dtype=object)[taken] if "split" in rows.cells else None,
        columns=_under_free_names({name: column.take(taken) for name, column in rows.columns.items()}, notes),
        where=lambda item: locate(row_of[item]),
        notes=notes,
        problems=[*rows.problems, *blank],
    ).without(_bad_ids(ids, lambda item: locate(row_of[item])))


def default_ids(images: Sequence[RawImage]) -> list[str]:
    """Name images that have no ids.

    Args:
        images: The images.

    Returns:
        The file names without their endings. Where those repeat, the paths below the images' common folder. Where
        those repeat too or are unknown, as they may be in a container, the images' numbers from 0.
    """
    paths = [image.path for image in images]
    stems = [(name := path.rpartition("/")[2]).rpartition(".")[0] or name for path in paths]
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    if all(paths) and len(set(paths)) == len(paths):
        shared = posixpath.commonprefix(paths) if all(isinstance(image, FileImage) for image in images) else ""
        return [path[shared.rfind("/") + 1 :] for path in paths]
    return list(map(str, range(len(images))))


def _bad_ids(ids: Sequence[str], where: Where) -> dict[int, str]:
    if all(ids) and len(set(ids)) == len(ids):
        return {}
    first_row: dict[str, int] = {}
    return {
        row: f"The id {name!r} is already that of {where(first_row[name])}." if name else "The id is empty."
        for row, name in enumerate(ids)
        if not name or first_row.setdefault(name, row) != row
    }


def _numbered(ids: Sequence[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for name in ids:
        yield f"{name}#{seen[name]}"
        seen[name] += 1


def _column_by_image(
    name: str, column: pa.Array, groups: _Groups, captions: Sequence[tuple[str, ...]], notes: list[str]
) -> pa.Array:
    """A value per image, or a value per caption if the rows of some image differ."""
    if not groups.further:
        return column.take(pa.array(groups.first, pa.int64()))
    comparable = pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column
    chosen, differing = groups.agreed(comparable.to_pylist(), None)
    if not differing:
        return column.take(chosen)
    notes.append(f"The rows of an image differ in {name!r}, so it is kept as a list with a value a caption.")
    rows = [[row for row in groups.rows(item) for _ in captions[row]] for item in range(len(chosen))]
    offsets = pa.array([0, *itertools.accumulate(map(len, rows))], pa.int32())
    return pa.ListArray.from_arrays(offsets, column.take(pa.array(itertools.chain.from_iterable(rows), pa.int64())))


def _under_free_names(columns: Mapping[str, pa.Array], notes: list[str]) -> dict[str, pa.Array]:
    stored: dict[str, pa.Array] = {}
    for header, column in columns.items():
        name = free_name(header, [*OWN_COLUMNS, *STRING_COLUMNS, *stored])
        if name != header:
            notes.append(renaming_note(header, name))
        stored[name] = column
    return stored


def refuse_problems(problems: Sequence[Problem], advice: str) -> None:
    """Refuse a source with all of its problems at once.

    Args:
        problems: The problems. Nothing happens if there are none.
        advice: The message's last line.
    """
    if problems:
        raise UserError("\n".join([*map(str, problems), advice]))
