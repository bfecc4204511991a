"""Which of a table's columns hold the images, the captions, the classes, the splits and the ids."""

import re
from collections.abc import Collection, Sequence

from data_loaders.common.errors import UserError
from data_loaders.sources.image_names import is_image_name
from data_loaders.sources.names import COLUMN_SYNONYMS
from data_loaders.sources.raw.listing import Listing
from data_loaders.sources.raw.options import NO_COLUMN, RawOptions
from data_loaders.sources.raw.templates import columns_in
from data_loaders.sources.table_cells import Reading, Table, column_name

_IMAGE_NAMES = ("image", *COLUMN_SYNONYMS["image"], "image_name", "image_file", "image_filename", "img_path")
_CAPTION_NAMES = ("text", "texts", "txt", "caption", "captions", "sentence", "sentences")
# These stand in where no column is called a caption. A table with several does not say which is meant.
_OTHER_TEXT_NAMES = ("title", "description", "alt_text", "alt", "comment")
_LAST_TEXT_NAME = "tags"
_NUMBERED_CAPTION = re.compile(r"(text|txt|caption|sentence)s?_?\d+")
# This many cells show whether a column of an unknown name holds the names of images.
_CELLS_SAMPLED = 100


def table_readings(options: RawOptions, sheet: str | None = None) -> list[Reading]:
    """Say how a raw source's table may be read.

    Args:
        options: What the user said about the source.
        sheet: The sheet of a workbook, if the user named one.

    Returns:
        The readings to try in turn. A remark above the header may hold a word such as "Title", so a row that names
        both images and texts is looked for first, and a row of one cell last.
    """
    given = [option for option in (options.image_column, options.text_column) if option and option != NO_COLUMN]
    named = {name for option in given for name in columns_in(option)}

    def is_free_text(name: str) -> bool:
        return name in columns_in(options.text_column) if options.text_column else _is_text_name(name)

    def names_one(names: Sequence[str]) -> bool:
        return named <= set(names) if named else any(map(is_known_name, names)) and not any(map(is_image_name, names))

    def names_one_of_several(names: Sequence[str]) -> bool:
        return names_one(names) and sum(map(bool, names)) > 1

    def names_both(names: Sequence[str]) -> bool:
        return any(map(is_image_column, names)) and any(map(_is_text_name, names))

    tests = [*([] if named else [names_both]), names_one_of_several, names_one]
    return [Reading(test, is_free_text, options.quoting, sheet, keeps_going=True) for test in tests]


def is_image_column(name: str) -> bool:
    """Test a header.

    Args:
        name: It, as `column_name` spells it.

    Returns:
        Whether it is a usual name for images.
    """
    return name in _IMAGE_NAMES


def is_known_name(name: str) -> bool:
    """Test a header.

    Args:
        name: It, as `column_name` spells it.

    Returns:
        Whether it is a usual name for images or for captions.
    """
    return name in _IMAGE_NAMES or _is_text_name(name)


def image_column(listing: Listing, options: RawOptions) -> str | None:
    """Choose the column of images.

    Args:
        listing: The rows.
        options: What the user said about the source.

    Returns:
        A column's name or a template, or None if the rows have no images.
    """
    if options.image_column:
        return None if options.image_column == NO_COLUMN else options.image_column
    table = listing.table
    if listing.images:
        return _only(table, "image", ["image"] if "image" in listing.images else list(listing.images))
    usual = [name for name in _IMAGE_NAMES if name in table.columns]
    # A column `image` may hold a number or a web address, beside another with the file's name.
    fitting = [name for name in usual if _names_images(table, name)]
    # In a gallery of texts, a column such as `file` may well name a document.
    fitting = fitting or [name for name in usual if name.startswith("im") or not options.is_gallery]
    return _only(table, "image", fitting[:1] or [name for name in table.columns if _names_images(table, name)])


def text_columns(table: Table, options: RawOptions) -> list[str]:
    """Choose the columns of captions.

    Args:
        table: The rows.
        options: What the user said about the source.

    Returns:
        A template, or the columns' names: one, or several such as `caption` and `caption_2`, or none.
    """
    if options.text_column:
        return [] if options.text_column == NO_COLUMN else [options.text_column]
    first = next((name for name in _CAPTION_NAMES if name in table.columns), None)
    numbered = [match for name in table.columns if (match := _NUMBERED_CAPTION.fullmatch(name))]
    if first or numbered:
        stem = first.removesuffix("s") if first else numbered[0][1]
        return [*([first] if first else []), *(match[0] for match in numbered if match[1] == stem)]
    other = _only(table, "text", [name for name in _OTHER_TEXT_NAMES if name in table.columns])
    return [other] if other else [name for name in [_LAST_TEXT_NAME] if name in table.columns]


def plain_column(table: Table, options: RawOptions, role: str, taken: Collection[str]) -> str | None:
    """Choose the column of labels, ids or splits.

    Args:
        table: The rows.
        options: What the user said about the source.
        role: "label", "id" or "split".
        taken: The columns that already serve as something else.

    Returns:
        A column's name or a template, or None if there is no such column.
    """
    if option := options.column(role):
        return None if option == NO_COLUMN and column_name(option) not in table.columns else option
    return next((name for name in (role, *COLUMN_SYNONYMS[role]) if name in table.columns and name not in taken), None)


def _is_text_name(name: str) -> bool:
    return name in (*_CAPTION_NAMES, *_OTHER_TEXT_NAMES, _LAST_TEXT_NAME) or bool(_NUMBERED_CAPTION.fullmatch(name))


def _names_images(table: Table, name: str) -> bool:
    sample = table.typed[name][:_CELLS_SAMPLED].to_pylist() if table.typed else table.columns[name][:_CELLS_SAMPLED]
    cells = [cell for cell in sample if cell]
    is_file = [isinstance(cell, str) and is_image_name(cell) and not cell.startswith("http") for cell in cells]
    return 2 * sum(is_file) > len(cells)


def _only(table: Table, role: str, candidates: Sequence[str]) -> str | None:
    if len(candidates) > 1:
        shown = [table.headers.get(name, name) for name in candidates]
        joined = f", or join them as in --text-column '{{{shown[0]}}}. {{{shown[1]}}}'" if role == "text" else ""
        raise UserError(
            f"Several columns of {table.source} could hold the {role}s: {', '.join(shown)}. "
            f"Name one with --{role}-column{joined}."
        )
    return candidates[0] if candidates else None
