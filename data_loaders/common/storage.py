"""Files on a local disk or an object store, written so that a reader sees all of a thing or none of it."""

from __future__ import annotations

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel, ValidationError

from data_loaders.common.errors import UserError, redact

Address = str | os.PathLike[str]
"""A local path, or an s3:// or gs:// URI."""
Result = TypeVar("Result")
Header = TypeVar("Header", bound=BaseModel)

OUTAGE_SECONDS = 300


def is_outage(error: BaseException) -> bool:
    """Whether an object store failed in a way that may pass. Arrow tells that only in its message."""
    passing = r"AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|SLOW_DOWN|REQUEST_TIMEOUT)"
    passing += r"|HTTP status 5\d\d|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL)"
    return isinstance(error, OSError) and re.search(passing, str(error)) is not None


def retry_on_outage(action: Callable[[], Result]) -> Result:
    """Run a repeatable action, again and again while the object store is down, for a few minutes."""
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
    path: str
    scheme: str = ""

    @classmethod
    def of(cls, address: Address | Location) -> Location:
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
        # Without it, Arrow sends even the smallest file as a multipart upload, in three requests.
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
        return not self.scheme

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.filesystem, self.path.rpartition("/")[0], self.scheme)

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.File)

    def modified(self) -> float:
        """When this file was last written, in seconds since 1970."""
        return float(self.filesystem.get_file_info(self.path).mtime_ns / 1e9)

    def names(self) -> list[str]:
        """What this folder holds, sorted; nothing if it does not exist."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def write(self, *content: bytes | memoryview, durable: bool = False) -> None:
        """Replace the file in one step. A durable write also survives a power cut."""
        if not self.is_local:
            # An object appears only when its upload completes.
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                for part in content:
                    stream.write(part)
            return
        partial = self._hidden_sibling()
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
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise UserError(f"{self} is damaged: {error}.") from None

    def write_json(self, value: Any, *, durable: bool = False) -> None:
        self.write(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode(), durable=durable)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            (self.filesystem.delete_file if self.is_file() else self.filesystem.delete_dir)(self.path)

    def refuse_if_occupied(self) -> None:
        if self.is_file() or self.names():
            raise UserError(f"{self} already exists. Choose another place, or remove it first.")
        self.refuse_unwritable()

    def refuse_unless_new_file(self) -> None:
        self.refuse_if_occupied()
        if self.exists():
            raise UserError(f"{self} is a folder. Name a new file.")

    def refuse_unwritable(self) -> None:
        """Before the work, and not hours into it."""
        if self.is_local:
            holder = next(path for path in Path(self.path).parents if path.exists())
            if not holder.is_dir():
                raise UserError(f"Cannot write {self}: {holder} is a file, not a folder.")
            if not os.access(holder, os.W_OK | os.X_OK):
                raise UserError(f"The folder {holder} is read-only.")

    @contextmanager
    def new_folder(self) -> Iterator[Location]:
        """Yield a folder to fill, which appears here whole, or not at all if the block fails.

        Object stores cannot rename, so there the files are written in place: write the manifest last.
        """
        self.refuse_if_occupied()
        if not self.is_local:
            try:
                yield self
            except BaseException:
                self.delete()
                raise
            return
        staging = self._hidden_sibling()
        staging.mkdir()
        try:
            yield Location.of(staging)
            staging.rename(self.path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _hidden_sibling(self) -> Path:
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def read_header(folder: Location, name: str, header: type[Header]) -> Header:
    """The JSON file that describes a stored folder. The defaults of `kind` and `format` say what this code reads."""
    kind, newest = (header.model_fields[key].default for key in ("kind", "format"))
    if not (folder / name).is_file():
        raise UserError(f"There is no {kind} at {folder}.")
    content = (folder / name).read_json()
    check_format(content, kind, newest, folder)
    return parsed(folder / name, header, content)


def parsed(file: Location, record: type[Header], content: Any = None) -> Header:
    """The JSON file as a record. Give its `content` if that has been read."""
    try:
        return record.model_validate(file.read_json() if content is None else content)
    except ValidationError as error:
        raise UserError(f"{file} is damaged at {error.errors()[0]['loc']}.") from None


def check_format(header: Any, kind: str, newest: int, where: Location) -> None:
    """Refuse what is not a stored `kind`, or is in a newer format than this code knows."""
    if not isinstance(header, dict) or header.get("kind") != kind or not isinstance(header.get("format"), int):
        raise UserError(f"{where} is not a csan {kind}.")
    if header["format"] > newest:
        raise UserError(
            f"{where} is a {kind} of format {header['format']}, and this csan-dist reads up to format {newest}. "
            "Upgrade csan-dist."
        )
