"""Feature matrices as text, a vector a line."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.delimited_text import open_lines
from data_loaders.sources.matrices import Streamed, batch_rows
from data_loaders.sources.names import is_number

_QUOTED_DECIMAL = re.compile(r'"(-?\d+),(\d[-+\deE]*)"')
# Enough of a cell for the user to recognise it.
_CHARACTERS_QUOTED = 40
_CONTENT = re.compile(r'[^\s,;"]')


def read_text_matrix(path: Path) -> Array:
    """Open a text file of numbers. Its first vector shows what separates them.

    Args:
        path: The file, which may have a title and a header above the numbers.

    Returns:
        The matrix, which is parsed as its rows are asked for.
    """
    first_line, sample = _first_vector(path)
    to_spaces = _separators(sample)
    line_numbers = [number for number, _ in _lines(path, first_line)]
    shape = (len(line_numbers), len(to_spaces(sample).split()))

    def batches() -> Iterator[np.ndarray]:
        lines = ((number, to_spaces(line)) for number, line in _lines(path, first_line))
        while batch := dict(itertools.islice(lines, batch_rows(shape))):
            yield _parse(path, batch, shape[1], first_line)

    return Array(path, "", Streamed(shape, np.dtype(np.float64), batches), line_numbers)


def _lines(path: Path, first_line: int = 1) -> Iterator[tuple[int, str]]:
    with open_lines(path) as file:
        for number, line in enumerate(file, start=1):
            if number >= first_line and _CONTENT.search(line) and not line.startswith("# "):
                yield number, line


def _first_vector(path: Path) -> tuple[int, str]:
    """The first line that is mostly numbers, below any title and header."""
    for number, line in _lines(path):
        cells = [cell.strip('"') for cell in re.split(r"\s*[,;]\s*|\s+", line.strip())]
        words = [cell for cell in cells if cell]
        is_numbered_header = len(cells) > 2 and words == list(map(str, range(len(words))))
        if 2 * sum(map(is_number, words)) > len(words) and not is_numbered_header:
            return number, line
    raise UserError(f"{path} should hold a feature vector a line, and has no line of numbers.")


def _separators(sample: str) -> Callable[[str], str]:
    """A comma is a decimal point between quotation marks, or where something else separates the numbers."""
    if re.search(r'\d"?[;\s]+"?[-+\d]', sample.strip()):
        return lambda line: line.replace(",", ".").replace(";", " ").replace('"', " ")
    return lambda line: _QUOTED_DECIMAL.sub(r"\1.\2", line).replace(",", " ").replace('"', " ")


def _parse(path: Path, lines: dict[int, str], width: int, first_line: int) -> np.ndarray:
    try:
        return np.loadtxt(lines.values(), ndmin=2, comments=None).reshape(len(lines), width)
    except ValueError as error:
        for number, line in lines.items():
            cells = line.split()
            if wrong := [cell for cell in cells if not is_number(cell)]:
                raise UserError(f"{path}, line {number}: {wrong[0][:_CHARACTERS_QUOTED]!r} is not a number.") from None
            if len(cells) != width:
                raise UserError(
                    f"{path}, line {number} has {len(cells)} values, and line {first_line} has {width}."
                ) from None
        raise error
