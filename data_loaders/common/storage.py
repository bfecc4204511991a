"""Files on a local disk or an object store, written so that a reader sees all of a thing or none of it."""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel, ValidationError

from data_loaders.common import partials
from data_loaders.common.errors import UserError, redact

Address = str | os.PathLike[str]
"""A local path, or an s3:// or gs:// URI."""
Result = TypeVar("Result")
Header = TypeVar("Header", bound=BaseModel)

OUTAGE_SECONDS = 300  # Long enough for an object store to restart.


def is_outage(error: BaseException) -> bool:
    """Whether an object store failed in a way that may pass. Arrow tells that only in its message.

    Args:
        error: Any exception.
    """
    passing = r"AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|SLOW_DOWN|REQUEST_TIMEOUT)"
    passing += r"|HTTP status 5\d\d|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL)"
    return isinstance(error, OSError) and re.search(passing, str(error)) is not None


def retry_on_outage(action: Callable[[], Result]) -> Result:
    """Runs an action, and repeats it for up to `OUTAGE_SECONDS` while the object store is down.

    Args:
        action: Something that is safe to repeat.

    Returns:
        What the action returns.
    """
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return action()
        except OSError as error:
            if not is_outage(error) or time.monotonic() > deadline:
                raise
        time.sleep(1)


@dataclass(frozen=True)
class Location:
    """A file or folder. `str()` gives a form without credentials, safe to print and to log."""

    filesystem: fs.FileSystem = field(repr=False, compare=False)
    """The Arrow filesystem that holds it, with any credentials."""
    path: str
    """An absolute local path, or a bucket and a key."""
    scheme: str = ""
    """Either "s3" or "gs", and empty for a local disk."""

    @classmethod
    def of(cls, address: Address | Location) -> Location:
        """The location that a user named.

        Args:
            address: A local path, or an s3://, gs:// or file:// URI with any of Arrow's options in its query.
        """
        if isinstance(address, Location):
            return address
        text = os.fspath(address)
        scheme, is_uri, _ = text.partition("://")
        if not is_uri:
            return cls(fs.LocalFileSystem(), os.path.realpath(Path(text).expanduser()))
        if scheme not in ("s3", "gs", "file"):
            raise UserError(f"{redact(text)} is neither a folder nor an s3:// or gs:// URI.")
        if scheme != "file" and not redact(text).removeprefix(f"{scheme}://")[:1].isalnum():
            raise UserError(f"{redact(text)} names no bucket.")
        # Without this option, Arrow sends even the smallest file as a multipart upload, in three requests.
        single_put = f"{'&' if '?' in text else '?'}allow_delayed_open=true" if scheme == "s3" else ""
        try:
            filesystem, path = fs.FileSystem.from_uri(text + single_put)
        except (pa.ArrowException, OSError) as error:
            raise UserError(redact(f"Cannot open {text}: {error}")) from None
        return cls(filesystem, path.rstrip("/"), "" if scheme == "file" else scheme)

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> Location:
        return Location(self.filesystem, f"{self.path}/{name}", self.scheme)

    @property
    def is_local(self) -> bool:
        """Whether it is on a disk, and not in an object store."""
        return not self.scheme

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        """The folder that holds it."""
        return Location(self.filesystem, self.path.rpartition("/")[0], self.scheme)

    def exists(self) -> bool:
        """Whether there is a file or a folder here."""
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        """Whether there is a file here."""
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.File)

    def modified(self) -> float:
        """When this file was last written, in seconds since 1970."""
        return float(self.filesystem.get_file_info(self.path).mtime_ns / 1e9)

    def size(self) -> int:
        """This file's size in bytes."""
        return int(self.filesystem.get_file_info(self.path).size)

    def version(self) -> str | None:
        """A text that changes when this file does, even if its size stays the same. It is None if there is no file."""
        try:
            if self.is_local:
                status = Path(self.path).stat()
                return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"
            with self.open() as file:
                metadata = file.metadata()
        except (FileNotFoundError, NotADirectoryError):
            return None
        # Not the time of writing, which S3 gives only to the second.
        return str(metadata["ETag" if self.scheme == "s3" else "generation"].decode())

    def names(self) -> list[str]:
        """What this folder holds, sorted, without writes in progress. It is empty if the folder does not exist."""
        return sorted(name for name in self._names_in(self._entries()) if not partials.Partial.named(name))

    def open(self) -> pa.NativeFile:
        """Opens the file for reading at any position."""
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        """The whole file."""
        with self.open() as file:
            return bytes(file.read())

    def write(self, *content: bytes | memoryview, durable: bool = False) -> None:
        """Replaces the file in one step.

        Args:
            *content: The new content, in any number of parts.
            durable: Whether to wait until it is on the disk, so that a power cut cannot leave the file empty.
        """
        if not self.is_local:
            # An object appears when its stream is closed, and Arrow has no way to abandon one. Ctrl-C between two
            # parts would publish the first alone, so the upload runs in a thread, which Ctrl-C does not reach.
            with ThreadPoolExecutor(1) as uploader:
                uploader.submit(self._upload, content).result()
            return
        partial = self._new_partial()
        try:
            with partial.open("wb") as file:
                file.writelines(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        finally:
            partial.unlink(missing_ok=True)

    def read_json(self) -> Any:
        """The value in a JSON file."""
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise UserError(f"{self} is damaged: {error}.") from None

    def write_json(self, value: Any, *, durable: bool = False) -> None:
        """Replaces the file with JSON, in one step.

        Args:
            value: What to store.
            durable: As for `write`.
        """
        self.write(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode(), durable=durable)

    def delete(self) -> None:
        """Removes the file, or the folder with all that it holds. It need not exist."""
        try:
            (self.filesystem.delete_file if self.is_file() else self.filesystem.delete_dir)(self.path)
        except OSError:
            # Arrow does not raise FileNotFoundError for a missing folder on every filesystem, so look for ourselves.
            if self.exists():
                raise

    def refuse_if_occupied(self) -> None:
        """Refuses unless this is a writable place that holds nothing, or only an upload whose writer was killed."""
        if self.is_file() or (self._entries() and not self._is_abandoned_upload()):
            raise UserError(f"{self} already exists. Choose another place, or remove it first.")
        self.refuse_unwritable()

    def refuse_unless_new_file(self) -> None:
        """Refuses unless a file can be written here without replacing anything."""
        self.refuse_if_occupied()
        if self.exists():
            raise UserError(f"{self} is a folder. Name a new file.")

    def refuse_unwritable(self) -> None:
        """Refuses a local place that cannot be written. Call it before the work, so as not to fail hours into it."""
        if self.is_local:
            holder = next(path for path in Path(self.path).parents if path.exists())
            if not holder.is_dir():
                raise UserError(f"Cannot write {self}: {holder} is a file, not a folder.")
            if not os.access(holder, os.W_OK | os.X_OK):
                raise UserError(f"The folder {holder} is read-only.")

    @contextmanager
    def new_folder(self) -> Iterator[Location]:
        """Creates this folder whole, or not at all if the block fails.

        Object stores cannot rename, so there the files are written in place: write the manifest last.

        Yields:
            The folder to fill.
        """
        self.refuse_if_occupied()
        with self._staged_folder() if self.is_local else self._marked_folder() as folder:
            yield folder

    @contextmanager
    def _staged_folder(self) -> Iterator[Location]:
        staging = self._new_partial()
        staging.mkdir()
        try:
            yield Location.of(staging)
            staging.rename(self.path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        partials.remove_beside(Path(self.path))  # No other writer of this folder can succeed now.

    @contextmanager
    def _marked_folder(self) -> Iterator[Location]:
        """While the folder is being filled, it holds an empty partial that names its writer."""
        if self._entries():
            self.delete()  # `refuse_if_occupied` has found it abandoned.
        marker = self / partials.partial_name(self.name)
        try:
            marker.write(b"")
            yield self
            marker.delete()
        except BaseException:
            self.delete()
            raise

    def _is_abandoned_upload(self) -> bool:
        if self.is_local:
            return False
        entries = self._entries()
        markers = filter(None, map(partials.Partial.named, self._names_in(entries)))
        last_write = max((entry.mtime_ns / 1e9 for entry in entries if entry.is_file), default=time.time())
        is_idle = time.time() - last_write > partials.IDLE_FOLDER_SECONDS
        # Only this folder's own marker counts: a copy of a local folder may hold the partials of other targets.
        own = [marker for marker in markers if marker.target == self.name and marker.machine]
        return bool(own) and all(marker.writer_is_dead(if_unknown=is_idle) for marker in own)

    def _new_partial(self) -> Path:
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        partials.remove_beside(path)
        return path.with_name(partials.partial_name(path.name))

    def _entries(self) -> list[fs.FileInfo]:
        # On Google's store, Arrow leaves out a subfolder that exists only as a part of its files' names.
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=self.scheme == "gs")
        return list(self.filesystem.get_file_info(selector))

    def _names_in(self, entries: list[fs.FileInfo]) -> set[str]:
        """The first part of each entry's path below this folder."""
        return {entry.path.removeprefix(self.path).lstrip("/").partition("/")[0] for entry in entries}

    def _upload(self, content: Iterable[bytes | memoryview]) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            for part in content:
                stream.write(part)


def read_header(folder: Location, name: str, header: type[Header]) -> Header:
    """Reads the JSON file that describes a stored folder.

    Args:
        folder: A dataset, a model or the like.
        name: The file's name in it.
        header: The file's schema. The defaults of its `kind` and `format` say what this code can read.
    """
    kind, newest = (header.model_fields[key].default for key in ("kind", "format"))
    if not (folder / name).is_file():
        raise UserError(f"There is no {kind} at {folder}.")
    content = (folder / name).read_json()
    check_format(content, kind, newest, folder)
    return parsed(folder / name, header, content)


def parsed(file: Location, record: type[Header], content: Any = None) -> Header:
    """Reads a JSON file as a record, and refuses one that does not fit.

    Args:
        file: The file.
        record: Its schema.
        content: Its value, if that has already been read.
    """
    try:
        return record.model_validate(file.read_json() if content is None else content)
    except ValidationError as error:
        raise UserError(f"{file} is damaged at {error.errors()[0]['loc']}.") from None


def check_format(header: Any, kind: str, newest: int, where: Location) -> None:
    """Refuses a stored thing of another kind, or in a newer format than this code knows.

    Args:
        header: The value of the JSON file that describes it.
        kind: What it should be, such as "model".
        newest: The highest format that this code reads.
        where: Its folder, for the message.
    """
    if not isinstance(header, dict) or header.get("kind") != kind or not isinstance(header.get("format"), int):
        raise UserError(f"{where} is not a csan {kind}.")
    if header["format"] > newest:
        raise UserError(
            f"{where} is a {kind} of format {header['format']}, and this csan-dist reads up to format {newest}. "
            "Upgrade csan-dist."
        )
