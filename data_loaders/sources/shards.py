"""Folders of numbered shards, such as clip-retrieval's `img_emb/img_emb_N.npy`, read as one array each."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, ArrayStack
from data_loaders.sources.matrices import Stacked
from data_loaders.sources.names import is_index_name

SHARD_SUFFIXES = (".npy", ".parquet")


def shard_files(folder: Path) -> dict[int, Path]:
    """Find the shards of a folder: the files that bear its name and a number.

    Args:
        folder: Any folder.

    Returns:
        Its shards by their numbers, in numeric order.
    """
    shards: dict[int, Path] = {}
    for path in sorted(folder.glob("*[0-9].*")):
        found = re.fullmatch(re.escape(folder.name) + r"[_-]?([0-9]+)", path.stem)
        if found and path.suffix.lower() in SHARD_SUFFIXES and shards.setdefault(int(found[1]), path) != path:
            raise UserError(f"{shards[int(found[1])]} and {path} are both shard {int(found[1])}. Keep one.")
    return dict(sorted(shards.items()))


class Sharded(Array):
    """An array whose rows lie in several files.

    Args:
        folder: The folder of those files.
        parts: The array of each file, by the file's number, in order.
    """

    def __init__(self, folder: Path, parts: Mapping[int, Array]) -> None:
        arrays = list(parts.values())
        self.rows_by_shard = {number: array.shape[0] for number, array in parts.items()}
        arrays = [array for array in arrays if array.shape[0]] or arrays
        for array in arrays:
            if array.shape[1:] != arrays[0].shape[1:]:
                raise UserError(f"{arrays[0]} has the shape {arrays[0].shape}, but {array} has {array.shape}.")
        super().__init__(folder, arrays[0].key, Stacked(arrays))
        self._stack = ArrayStack(arrays, [array.shape[0] for array in arrays])

    def where(self, row: int) -> str:
        return self._stack.where(row)

    def values(self) -> np.ndarray:
        return np.concatenate([array.values() for array in self._stack.arrays])

    def scalars(self) -> pa.Array | None:
        return stacked_scalars([array.scalars() for array in self._stack.arrays])


def stack_shards(folder: Path, shards: Mapping[int, Sequence[Array]]) -> list[Array]:
    """Join the arrays of a folder's shards.

    Args:
        folder: The folder.
        shards: The arrays of each shard, by its number, in order.

    Returns:
        An array for each name that the shards have.
    """
    named = {
        number: {array.key: array for array in arrays if array.is_lone_array and not _is_index(array)}
        for number, arrays in shards.items()
    }
    first = next(iter(named))
    for number, arrays in named.items():
        if differing := sorted(arrays.keys() ^ named[first].keys()):
            raise UserError(f"Only one of the shards {first} and {number} in {folder} has the column {differing[0]!r}.")
    return [Sharded(folder, {number: arrays[key] for number, arrays in named.items()}) for key in named[first]]


def _is_index(array: Array) -> bool:
    """A data frame's index starts anew in each shard."""
    return bool(array.key) and is_index_name(array.key)


def require_same_shards(arrays: Sequence[Array]) -> None:
    """Refuse folders whose shards do not line up, because every later row would get another's partner.

    Args:
        arrays: Arrays whose rows go together by position. Those that are not sharded are ignored.
    """
    sharded = [array for array in arrays if isinstance(array, Sharded)]
    for array in sharded:
        ours, theirs = sharded[0].rows_by_shard, array.rows_by_shard
        for number in sorted(ours.keys() | theirs.keys()):
            if ours.get(number, 0) != theirs.get(number, 0):
                raise UserError(
                    f"Shard {number} has {ours.get(number, 0):,} rows in {sharded[0].path}, and "
                    f"{theirs.get(number, 0):,} in {array.path}. Write that shard again, or take it out of each folder."
                )


def stacked_scalars(columns: Sequence[pa.Array | None]) -> pa.Array | None:
    """Put columns one below the other.

    Args:
        columns: The parts. None stands for one that is no column.

    Returns:
        One column of a type that fits all, or None if there is no such type.
    """
    if any(column is None for column in columns):
        return None
    try:
        tables = [pa.table({"values": column}) for column in columns]
        return pa.concat_tables(tables, promote_options="permissive")["values"].combine_chunks()
    except pa.ArrowException:
        return None
