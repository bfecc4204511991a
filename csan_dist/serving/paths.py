"""Keeps the server's paths out of answers, wherever they stand: in an id, a caption, a column or a message."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# An index may have been built on another machine, whose folders this one lacks.
_USUAL_TOP_FOLDERS = ("Users", "Volumes", "data", "home", "media", "mnt", "opt", "root", "scratch", "srv", "tmp", "var")
_OTHER_STARTS = r"(?:s3|gs|file)://|~/|[A-Za-z]:[\\/]|\\\\(?=[\w.-]+\\)"
_DIGEST_BYTES = 8  # Enough that no two of a billion paths are likely to share one.
HIDDEN = "…/"
"""What stands for a path's folders."""


class PathHider:
    """Takes the folders out of absolute paths and storage URIs, and leaves the files' names.

    A text such as `/products/12` or `/m/01yrx` is a link or a label, and not a path. So a text that starts with a slash
    counts as a path only if its first folder is this machine's, a usual one, or that of one of the given paths.

    Args:
        known_paths: Paths that the index holds or lies at.
    """

    def __init__(self, known_paths: Iterable[str] = ()) -> None:
        tops = {*_USUAL_TOP_FOLDERS, *(entry.name for entry in Path("/").iterdir())}
        tops |= {path.split("/")[1] for path in known_paths if path.startswith("/")}
        starts = "|".join([_OTHER_STARTS, *(f"/{re.escape(top)}/" for top in sorted(tops))])
        # A folder's name may hold spaces, so all up to the line's last slash goes.
        self._folders = re.compile(rf"(?<![\w/.…])(?:{starts})(?:.*[/\\])?")

    def text(self, text: str) -> str:
        """The text without the folders of any path in it."""
        return self._folders.sub(HIDDEN, text) if "/" in text or "\\" in text else text

    def value(self, value: Any) -> Any:
        """As `text`, for every text in a JSON value."""
        if isinstance(value, list):
            return [self.value(part) for part in value]
        if isinstance(value, dict):
            return {self.text(name): self.value(part) for name, part in value.items()}
        return self.text(value) if isinstance(value, str) else value

    def id(self, id: str) -> str:
        """What clients call an item: its id, or if that is a path, the file's name and a digest to keep it unique."""
        if (hidden := self.text(id)) == id:
            return id
        return f"{hidden}~{hashlib.blake2b(id.encode(), digest_size=_DIGEST_BYTES).hexdigest()}"
