"""What is done to texts before a model sees them, whichever tokenizer and engine are used."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any


def cased(text: str, record: Mapping[str, Any]) -> str:
    """A text in the letter case that a model was trained on.

    Args:
        text: The user's text.
        record: The encoder's record.
    """
    return text.lower() if record.get("lowercase") else text


def as_read(text: str, record: Mapping[str, Any]) -> str:
    """A text as the tokenizer gets it: after the model's prompt, and in the model's letter case.

    Args:
        text: The user's text.
        record: The encoder's record.
    """
    return cased(record.get("prompt", "") + text, record)


def batches_of_one_length(lengths: Mapping[int, int], most_rows: int) -> list[list[int]]:
    """Groups texts so that none is padded for another. Nothing is then spent on padding, and no text affects another.

    Args:
        lengths: The number of tokens of each text, by its row.
        most_rows: The most texts in a batch.

    Returns:
        The rows of each batch.
    """
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for row, length in lengths.items():
        groups[length].append(row)
    return [rows[start : start + most_rows] for rows in groups.values() for start in range(0, len(rows), most_rows)]
