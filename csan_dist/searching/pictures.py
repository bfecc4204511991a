"""Fetches an indexed item's picture from wherever its source keeps it."""

from dataclasses import replace
from functools import lru_cache

from csan_dist.searching.card import Source
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location


def picture_bytes(path: str, index: Location, source: Source | None) -> bytes | None:
    """Reads a picture.

    Args:
        path: The item's `path`: a file or an object, or a container, a `#` and the picture's place in that.
        index: The index's folder.
        source: What the index was made from.

    Returns:
        The bytes of its file, or None if it is gone, cannot be read, or has a web address.
    """
    from data_loaders.sources.raw.reader import image_content  # It imports pandas, which a search does without.

    scheme, is_uri, key = path.partition("://")
    if is_uri and scheme not in ("s3", "gs"):
        return None
    try:
        if not is_uri:
            return image_content(replace(Location.of("/"), path=path))
        return image_content(replace(_store(scheme, key.partition("/")[0], index, source), path=key))
    except (UserError, OSError, ValueError):
        return None


def _store(scheme: str, bucket: str, index: Location, source: Source | None) -> Location:
    """A stored path names neither an endpoint nor credentials, so take those of the index or of its source."""
    if index.scheme == scheme and index.path.partition("/")[0] == bucket:
        return index
    for address in (source.images, source.address) if source else ():
        if address and address.startswith(f"{scheme}://"):
            return _opened(address)
    return index if index.scheme == scheme else _opened(f"{scheme}://{bucket}")


@lru_cache(maxsize=8)
def _opened(address: str) -> Location:
    """Opening a store may ask for its region, and a page shows dozens of pictures from the same one."""
    return Location.of(address)
