"""Finds a Hugging Face model's files, at a revision that says exactly which they are."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from data_loaders.common.errors import UserError, first_line

# Only these are downloaded and checksummed. Pickled weights and code are left out, since we never load them.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*")


def locate_model(name: str, revision: str | None) -> tuple[Path, str, str]:
    """Finds a model's files, and downloads them if need be.

    Args:
        name: A folder, or `owner/model[@revision]` on the Hub.
        revision: What an earlier call returned, if the very same files are wanted.

    Returns:
        The local folder, and the name and revision by which to find the same files again. A folder's revision is a
        checksum, and a Hub model's is a commit.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        if revision:
            check_unchanged(folder, revision)
        return folder, str(folder), revision or checksum(folder)
    if folder.is_absolute() or name.startswith("."):
        raise UserError(f"There is no encoder folder at {folder}.")
    name, _, asked = name.partition("@")
    if revision and (downloaded := local_files(name, revision)):
        # A recorded commit never changes, so a query need not tell the Hub that it is being made.
        return downloaded, name, revision
    try:
        snapshot = _download(name, revision=revision or asked or None)
    except Exception as error:  # A proxy's and the transfer client's errors have no common type.
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched from huggingface.co.\n{first_line(error)}"
        ) from None
    return Path(snapshot), name, Path(snapshot).name


def local_files(name: str, revision: str) -> Path | None:
    """The folder of a recorded model, if all its files are on this machine. Nothing is downloaded.

    Args:
        name: The name that `locate_model` returned.
        revision: The revision that it returned.
    """
    if Path(name).is_dir():
        return Path(name)
    with suppress(OSError, ValueError, CachedRepoTreeNotFoundError):
        # This raises unless the commit's list of files is cached, without which half a download looks complete.
        get_cached_repo_tree(name, revision=revision)
        return Path(_download(name, revision=revision, local_files_only=True))
    return None


def _download(name: str, **options: Any) -> str:
    return snapshot_download(name, allow_patterns=list(MODEL_FILES), ignore_patterns=list(OTHER_RUNTIMES), **options)


def check_unchanged(folder: Path, recorded: str) -> None:
    """Refuses a folder whose files are no longer those that made a dataset's features.

    Args:
        folder: A model's folder, or one of its subfolders.
        recorded: What `checksum` gave then.
    """
    if checksum(folder) != recorded:
        raise UserError(f"The encoder in {folder} has changed since it made the features. Restore it, or extract anew.")


def checksum(folder: Path) -> str:
    """A checksum of the model files directly in a folder. Stored records hold it, so it must never change its meaning.

    Args:
        folder: A model's folder, or one of its subfolders.
    """
    paths = sorted(path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.name[0] != ".")
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.name.encode() + _file_digest(path, path.stat().st_ctime_ns, path.stat().st_size))
    return f"sha256:{digest.hexdigest()}"


@lru_cache
def _file_digest(path: Path, changed: int, size: int) -> bytes:
    """One job asks several times for the same weights. The last two arguments tell a changed file from the old."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
