"""Finds a Hugging Face model's files, at a revision that says exactly which they are."""

import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from data_loaders.common.errors import UserError, first_line

# No pickled weights and no code.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*")


def locate_model(name: str, revision: str | None) -> tuple[Path, str, str]:
    """The model's local folder, and the name and revision by which to find the same files again.

    `name` is a folder, whose revision is a checksum, or `owner/model[@revision]` on the Hub.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        checksum = _checksum(folder)
        if revision not in (None, checksum):
            raise UserError(
                f"The encoder in {folder} has changed since it made the features. Restore it, or extract anew."
            )
        return folder, str(folder), checksum
    if folder.is_absolute() or name.startswith("."):
        raise UserError(f"There is no encoder folder at {folder}.")
    name, _, asked = name.partition("@")
    download = partial(snapshot_download, name, allow_patterns=list(MODEL_FILES), ignore_patterns=list(OTHER_RUNTIMES))
    if revision:
        # A recorded commit never changes, so a query need not tell the Hub that it is being made.
        with suppress(OSError, ValueError, CachedRepoTreeNotFoundError):
            get_cached_repo_tree(name, revision=revision)  # Without its listing, a part would pass for the whole.
            return Path(download(revision=revision, local_files_only=True)), name, revision
    try:
        snapshot = download(revision=revision or asked or None)
    except Exception as error:  # A proxy's and the transfer client's errors have no common type.
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched from huggingface.co.\n{first_line(error)}"
        ) from None
    return Path(snapshot), name, Path(snapshot).name


def _checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.name[0] != "."):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"
