"""Tells the features of a table that has a column for each from the ids, row numbers and labels beside them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from data_loaders.sources.names import COLUMN_SYNONYMS, MISSING_VALUES, is_id_name, is_index_name, is_number
from data_loaders.sources.table_cells import column_name

# The rows that are looked at to tell what each column holds.
SAMPLE_ROWS = 30
# In fewer rows, a feature may well count up or never repeat by chance.
MIN_ROWS_TO_TELL_IDS = 5
# A table of facts about items seldom has this many numbers, and learnt features seldom have fewer.
WIDE_COLUMNS = 64
_ROLE_NAMES = {"text_row", *(name for role in ("label", "split") for name in (role, *COLUMN_SYNONYMS[role]))}
_MODALITY = re.compile(r"(image|img|text|txt)(_(feat|emb)\w*)?")


@dataclass(frozen=True)
class FeatureColumns:
    """Which columns of a table are features."""

    positions: list[int]
    """All of them, in the table's order."""
    by_modality: dict[str, list[int]]
    """Those that are named after a modality, as `img_0`, `img_1` and so on, under that name."""

    @property
    def is_wide(self) -> bool:
        """Whether they are features for certain, and so none of them can be a column of the user's own."""
        return bool(self.by_modality) or len(self.positions) >= WIDE_COLUMNS


def find_feature_columns(names: Sequence[str] | None, samples: Sequence[Sequence[str]]) -> FeatureColumns:
    """Choose the columns that are features.

    Args:
        names: The header, if the table has one.
        samples: For each column, its first cells as text.

    Returns:
        The columns of numbers that are no ids, row numbers or labels. If the table has other columns too and some
        are numbered, as `f0`, `f1` and so on, only those.
    """
    numeric = [
        position
        for position, cells in enumerate(samples)
        if _is_numeric(cells) and not (names and _is_reserved(names[position]))
    ]
    series = _numbered_series(names, numeric) if names else {}
    numbered = {position for positions in series.values() for position in positions}
    if numbered:
        has_ids = any(_is_whole(samples[position]) for position in numeric if position not in numbered)
        chosen = sorted(numbered) if has_ids or len(numeric) < len(samples) else numeric
    else:
        chosen = numeric[1:] if len(numeric) > 1 and _are_ids(samples[numeric[0]], samples[numeric[1]]) else numeric
    return FeatureColumns(chosen, {name: found for name, found in series.items() if _MODALITY.fullmatch(name)})


def is_numeric_cell(cell: str) -> bool:
    """Test a cell.

    Args:
        cell: The cell.

    Returns:
        Whether it is a number, with a decimal point or a decimal comma.
    """
    return is_number(cell.replace(",", "."))


def _is_reserved(name: str) -> bool:
    return is_id_name(name) or is_index_name(name) or column_name(name) in _ROLE_NAMES


def _is_numeric(cells: Sequence[str]) -> bool:
    """A stray word does not make a column one of text: it is refused later, with its line."""
    return any(cells) and 2 * sum(is_numeric_cell(c) or c.lower() in MISSING_VALUES for c in cells) >= len(cells)


def _is_whole(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() for cell in cells)


def _are_ids(cells: Sequence[str], next_cells: Sequence[str]) -> bool:
    """Whether a first column counts the rows, or holds whole numbers that never repeat in front of fractions."""
    if len(cells) < MIN_ROWS_TO_TELL_IDS or not _is_whole(cells) or len(set(cells)) < len(cells):
        return False
    counts_rows = [int(cell) - int(cells[0]) for cell in cells] == list(range(len(cells)))
    return counts_rows or not _is_whole([cell.removeprefix("-") for cell in next_cells])


def _numbered_series(names: Sequence[str], positions: Sequence[int]) -> dict[str, list[int]]:
    series = defaultdict(list)
    for position in positions:
        if found := re.fullmatch(r"(.*?)[_.]?\d+", column_name(names[position])):
            series[found[1]].append(position)
    return {name: found for name, found in series.items() if len(found) > 1}
