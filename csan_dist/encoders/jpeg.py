"""Cuts a JPEG file down to the part that can make a decoder fail, so that checking it costs almost nothing.

A decoder gives up on a JPEG whose headers or tables are damaged, or that is cut off. Damage in the compressed pixels,
which are nearly all of the file and of the decoding time, only spoils the picture. So the file without them decodes if
the whole file does.
"""

import re

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
# Among compressed pixels, 0xff is followed by 0, by a restart number or by another 0xff. Anything else ends them.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def without_pixels(content: bytes) -> bytes | None:
    """Leaves the compressed pixels out of a JPEG file.

    Args:
        content: Any file's bytes.

    Returns:
        A JPEG of the same size and kind, which shows nothing. None if the file is not a JPEG with a regular layout.
    """
    if not content.startswith(_START_OF_IMAGE):
        return None
    kept, position = [_START_OF_IMAGE], len(_START_OF_IMAGE)
    while marker := _MARKER.match(content, position):
        if marker[0] == _END_OF_IMAGE:
            return b"".join([*kept, _END_OF_IMAGE])
        # A segment's first two bytes give its length, themselves included.
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        kept.append(content[marker.start() : position])
        if marker[0] == _START_OF_SCAN and (after_pixels := _MARKER.search(content, position)):
            position = after_pixels.start()
    return None
