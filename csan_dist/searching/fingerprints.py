"""Tells which items an index has already encoded.

A *key* is a hash of all that a vector depends on: an image's bytes, an item's captions, or a row of features. Equal
keys share a vector, whatever the items are called. A *stamp* is a hash of a file's path, size and times. While it stays
the same the file's key is known, so the file need not be read.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import fs

from csan_dist.searching.card import FINGERPRINTS
from csan_dist.searching.version import Version, read_table
from data_loaders.common.storage import Location, retry_on_outage
from data_loaders.datasets.items import Modality
from data_loaders.sources.raw.images import FileImage, PackedImage, RawImage

Key = bytes

_KEY_BYTES = 16  # Among a billion items, the chance that two contents share a key is then under one in 10^20.
_SETTLING_SECONDS = 2  # The coarsest clocks of file systems tick this slowly. A second write within a tick is unseen.
_LISTINGS_AT_ONCE = 32  # An object store takes some tens of milliseconds to list a folder.
_STAMP = "stamp"


@dataclass(frozen=True)
class Fingerprints:
    """The keys and stamps of one version's items."""

    keys: dict[Modality, list[Key | None]] = field(default_factory=dict)
    """For each modality that it holds, each item's key. An item that lacks the modality has None."""
    stamps: list[bytes | None] = field(default_factory=list)
    """The stamp of each item's image, where one vouches for it."""

    @classmethod
    def of(cls, version: Version) -> Fingerprints:
        """Reads them. The items of an index of format 1 have none, and get keys that match no content."""
        card = version.card
        if name := card.stored_name(FINGERPRINTS):
            table = version.snapshot.load(name, card.files[name], read_table)
            columns = {name: table[name].to_numpy().tolist() for name in table.column_names}  # Beats `to_pylist`.
            return cls({modality: columns[modality] for modality in card.modalities}, columns[_STAMP])
        rows = {modality: version.vectors(modality).row_of_item.tolist() for modality in card.modalities}
        keys = {m: [key_of(f"\0unknown {row}") if row >= 0 else None for row in each] for m, each in rows.items()}
        return cls(keys, [None] * card.items)

    def to_table(self) -> pa.Table:
        """The form in which they are stored."""
        columns = [*self.keys.items(), (_STAMP, self.stamps)]
        return pa.table({name: pa.array(values, pa.binary(_KEY_BYTES)) for name, values in columns})


def key_of(text: str) -> Key:
    """The hash of a text."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:_KEY_BYTES]


def keys_of_rows(features: np.ndarray) -> list[Key]:
    """The hash of each row of features, as the model takes it."""
    with np.errstate(over="ignore"):
        return [hashlib.sha256(row).digest()[:_KEY_BYTES] for row in np.ascontiguousarray(features, np.float32)]


def stamps_of(images: Sequence[RawImage]) -> list[bytes | None]:
    """Stamps images without reading them. Call it before they are read, so that no later change is missed.

    Args:
        images: The images.

    Returns:
        A stamp for each. It is None for a file that is missing or was written just now, and for a PIL image.
    """
    states = _FileStates(image for image in images if isinstance(image, FileImage) and not image.store.is_local)
    containers: dict[str, str | None] = {}
    stamps = []
    for image in images:
        if isinstance(image, FileImage):
            state = states.of(image.store, image.path)
        elif not isinstance(image, PackedImage):
            state = None
        elif isinstance(image.identity, tuple):
            state = repr(image.identity)  # A Parquet file's reader has hashed each cell.
        else:
            shard = image.container.file
            if shard.path not in containers:
                containers[shard.path] = states.of(shard, shard.path) if shard.is_local else shard.version()
            state = containers[shard.path] and f"{containers[shard.path]} {shard} {image.member}"
        stamps.append(key_of(state) if state else None)
    return stamps


class _FileStates:
    """The sizes and times of files. Those on an object store come from one listing of each folder."""

    def __init__(self, remote: Iterable[FileImage]) -> None:
        self._settled_ns = time.time_ns() - _SETTLING_SECONDS * 10**9
        folders = {Location(image.store.filesystem, image.path, image.store.scheme).parent for image in remote}
        with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
            listings = zip(folders, pool.map(_listed, folders), strict=True)
            self._remote = {(folder.scheme, info.path): info for folder, infos in listings for info in infos}

    def of(self, store: Location, path: str) -> str | None:
        if store.scheme:
            info = self._remote.get((store.scheme, path))
            is_settled = info and info.is_file and info.mtime_ns < self._settled_ns
            return f"{store.scheme}://{path} {info.size} {info.mtime_ns}" if info and is_settled else None
        try:
            status = os.stat(path)  # noqa: PTH116, because making a Path takes longer than the system call.
        except (OSError, ValueError):
            return None
        # `cp -p` and `rsync` set the time of modification to the original's, but no program can set that of change.
        is_settled = status.st_ctime_ns < self._settled_ns
        return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_settled else None


def _listed(folder: Location) -> list[fs.FileInfo]:
    try:
        return list(retry_on_outage(lambda: folder.filesystem.get_file_info(fs.FileSelector(folder.path))))
    except OSError:
        return []  # A bucket may allow reading but not listing. Its images are then read to see if they have changed.
