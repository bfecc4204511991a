"""WebDataset shards: tar files of `KEY.jpg`, `KEY.txt` and the like. They are streamed, and nothing is unpacked."""

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location
from data_loaders.sources.image_names import is_image_name
from data_loaders.sources.raw.files import MAX_SIDECAR_BYTES, SIDECAR_SUFFIXES, Tree, is_passed_over
from data_loaders.sources.raw.images import MAX_IMAGE_BYTES, Container, PackedImage
from data_loaders.sources.raw.listing import Problem

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
# Reads of this size take few requests to an object store.
_BUFFER_BYTES = 1 << 20
# A page of results shows many images of the same shards, and the list of one takes a few megabytes.
_SHARDS_REMEMBERED = 32


class TarCursor:
    """Reads the members of a shard.

    Args:
        file: The shard.
    """

    def __init__(self, file: Location) -> None:
        self._file, self._stream = file, _open(file)

    def read(self, position: tuple[int, int]) -> bytes:
        """A member's bytes, given their offset and their number."""
        with _reading(self._file):
            self._stream.seek(position[0])
            return bytes(self._stream.read(position[1]))


def add_shard(tree: Tree, file: Location) -> None:
    """List a shard's members, and read the small ones that go with its images.

    Args:
        tree: Gains the members, under the shard's address. If the shard is damaged it gains a problem, and the
            members before the damage.
        file: The shard.
    """
    container, seen = Container(file, TarCursor), set()
    try:
        for member, stream in _members(file):
            name = posixpath.normpath(member.name)
            address = f"{file}#{name}"
            if name.startswith(("/", "../")) or not member.isreg() or member.issparse():
                tree.problems.append(Problem(address, "It is a link, is no plain file, or lies outside its shard."))
            elif name in seen:
                tree.problems.append(Problem(address, "An earlier member of the shard has the same name."))
            elif any(map(is_passed_over, name.split("/"))):
                continue
            elif is_image_name(name):
                tree.images[f"{file}#", name] = PackedImage(
                    container, (member.offset_data, member.size), name, address, name
                )
            elif name.lower().endswith(SIDECAR_SUFFIXES):
                with _reading(file):
                    content = stream.read(size := min(member.size, MAX_SIDECAR_BYTES + 1))
                if len(content) == size:  # Otherwise the shard is cut off here, which the next step reports.
                    tree.sidecars[f"{file}#", name] = content
            else:
                tree.others.append(address)
            seen.add(name)
    except UserError as error:
        tree.problems.append(Problem(str(file), str(error)))


def packed_in_shard(file: Location, name: str) -> bytes:
    """Read one image by its address.

    Args:
        file: The shard.
        name: What follows the `#`: the member's name.

    Returns:
        The image's bytes.
    """
    positions = _positions(file, file.version())
    if name not in positions:
        raise UserError(f"{file} has no member {name}.")
    return TarCursor(file).read(positions[name])


@lru_cache(maxsize=_SHARDS_REMEMBERED)
def _positions(file: Location, version: str | None) -> dict[str, tuple[int, int]]:
    """Where each member lies. `version` makes the cache forget a shard that has changed."""
    plain = (member for member, _ in _members(file) if member.isreg())
    return {posixpath.normpath(member.name): (member.offset_data, member.size) for member in plain}


def _members(file: Location) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each member but folders, with the stream at the start of its bytes."""
    with _reading(file), _open(file) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            if member.size > MAX_IMAGE_BYTES:
                raise UserError(f"{file} has a member of {member.size:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}.")
            if not member.isdir():
                yield member, stream
        # tarfile takes a damaged or missing header for the end. A whole archive ends in two blocks of zeros.
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise UserError(f"{file} is cut off or damaged after {len(archive.getmembers()):,} members.")


def _open(file: Location) -> Any:
    stream = io.BufferedReader(file.open(), _BUFFER_BYTES)
    return stream if file.name.lower().endswith(".tar") else gzip.GzipFile(fileobj=stream)


@contextmanager
def _reading(file: Location) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, OSError, EOFError, ValueError, MemoryError, OverflowError, zlib.error) as error:
        raise UserError(f"{file} cannot be read as a tar file: {first_line(error).rstrip('.')}.") from None
