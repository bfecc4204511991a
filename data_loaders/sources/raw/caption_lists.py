"""Lists without a header, such as Flickr's: on each line an image's name, a separator, and its caption."""

import re

from data_loaders.common.storage import Location
from data_loaders.sources.delimited_text import DELIMITERS, open_lines
from data_loaders.sources.image_names import IMAGE_SUFFIXES
from data_loaders.sources.names import is_number
from data_loaders.sources.quoting import Quoting
from data_loaders.sources.raw.listing import NoHeaderError
from data_loaders.sources.raw.roles import is_known_name
from data_loaders.sources.table_cells import Table, column_name

# Longer than any system's path. It keeps the search for a name short in a line that has none.
_LONGEST_PATH = 4096
_ENDING = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Flickr8k itself has a line that starts with `name.jpg.1#0`.
_LINE = re.compile(
    rf'"?(?P<image>[^\t"]{{1,{_LONGEST_PATH}}}?(?:{_ENDING})(?:(?:\.\d)?#\d+)?)"?'
    r"(?: *(?P<separator>[\t,;|]|:+| )(?P<text>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def read_caption_list(file: Location, quoting: Quoting) -> Table | None:
    """Read a list of images, with or without captions.

    Args:
        file: A UTF-8 text file. It may start with a header whose two names are separated by spaces.
        quoting: Whether a caption that stands wholly in quotation marks loses them.

    Returns:
        A table with the columns `image` and `text`, or None if the file does not start with an image's name.
    """
    images, texts, numbers, bad_lines = [], [], [], {}
    separator, has_more_cells = None, True
    with open_lines(file) as lines:
        for number, written in enumerate(lines, start=1):
            if not (line := written.strip()).strip(DELIMITERS):
                continue
            if match := _LINE.fullmatch(line):
                text, separator = (match["text"] or "").strip(), separator or match["separator"]
                if quoting != "none" and (quoted := _QUOTED.fullmatch(text)):
                    text, has_more_cells = quoted[1].replace('""', '"'), False
                # In prose, a space follows a comma.
                has_more_cells = has_more_cells and bool(re.search(rf"{re.escape(separator or ' ')}\S", text))
                images.append(match["image"])
                texts.append(text)
                numbers.append(number)
            elif numbers:
                bad_lines[number] = "does not start with the name of an image."
            elif "\t" in line or [is_known_name(column_name(word)) for word in re.split(" +", line)] != [True, True]:
                return None
    if not numbers:
        return None
    if any(texts) and ((has_more_cells and separator != " ") or all(is_number(text) for text in texts if text)):
        raise NoHeaderError(
            f"{file} needs a header row with the columns: image, text. "
            "What follows its images' names is numbers or several cells, and may not be a caption."
        )
    columns = {"image": images, "text": texts} if any(texts) else {"image": images}
    return Table(str(file), columns, numbers, {name: name for name in columns}, bad_lines=bad_lines)
