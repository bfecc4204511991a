"""Templates such as `images/{id}.jpg`, which make a cell from a row's other cells."""

import re
import string

from data_loaders.common.errors import UserError
from data_loaders.sources.table_cells import Table, column_name

# Padding with zeros, as in COCO's `{id:012d}`, is the only formatting. Python's own could also reach into objects.
_ZERO_PADDING = re.compile(r"0(\d{1,2})d?")


def is_template(option: str) -> bool:
    """Test a column's option.

    Args:
        option: What the user gave.

    Returns:
        Whether it is a template, and not a column's name.
    """
    return "{" in option


def columns_in(option: str) -> list[str]:
    """List the columns that an option needs.

    Args:
        option: A column's name, or a template.

    Returns:
        Their names, as `column_name` spells them.
    """
    return (
        [column_name(name) for _, name, _ in _parts(option) if name] if is_template(option) else [column_name(option)]
    )


def fill(template: str, table: Table, *, needs_all: bool) -> list[str]:
    """Fill a template from each row.

    Args:
        template: Text with columns' names in braces.
        table: The rows.
        needs_all: Whether one blank cell makes the result blank. Otherwise only all of them do.

    Returns:
        A cell for each row.
    """
    parts = _parts(template)
    columns = [[cell and cell.zfill(width) for cell in table[name]] for _, name, width in parts if name]
    pattern = "".join(text.replace("%", "%%") + ("%s" if name else "") for text, name, _ in parts)
    is_filled = all if needs_all else any
    return [pattern % cells if is_filled(cells) else "" for cells in zip(*columns, strict=True)]


def _parts(template: str) -> list[tuple[str, str | None, int]]:
    """Each stretch of plain text, with the column that follows it and the width to pad that to."""
    refusal = UserError(f"{template!r} is no template. Write columns in braces, as in images/{{id}}.jpg or {{id:06d}}.")
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        raise refusal from None
    parts = []
    for text, name, form, conversion in parsed:
        padding = _ZERO_PADDING.fullmatch(form or "00")
        if name == "" or conversion or not padding:
            raise refusal
        parts.append((text, name, int(padding[1])))
    if not any(name for _, name, _ in parts):
        raise refusal
    return parts
