"""The one error type for mistakes that the user can mend, and helpers that word its messages."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_QUOTED_CHARACTERS = 400  # A few lines of a terminal. A server may answer with a whole page in one line.


class UserError(Exception):
    """Names the cause in a line or two. The command prints it without a traceback and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, which suggests the nearest known one.

    Args:
        kind: What is named, such as "method".
        name: What the user gave.
        known: The valid names.
    """
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint}\nKnown: {', '.join(names)}.")


def redact(text: str) -> str:
    """Drops the `user:password@` part of every URI in a text, and any password in a URI's query.

    Args:
        text: Something that is to be printed or stored.
    """
    text = re.sub(r"(?i)([?&]password=)[^&\s]*", r"\1...", text)
    return re.sub(r"(?<=://)(?:[^\s/:@]*:\S*|[^\s/]*)@", "", text)


def first_line(error: BaseException) -> str:
    """The start of a library's message, without credentials, to quote in ours.

    Args:
        error: The library's exception.
    """
    return redact(str(error).strip().partition("\n")[0])[:_MAX_QUOTED_CHARACTERS]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into advice on what to install.

    Args:
        extra: The project's extra that has the imported packages.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}. Install csan-dist with its `{extra}` extra, as in `pip install '.[{extra}]'`."
        ) from None


def whole_number(what: str, value: object, least: int, most: int) -> int:
    """Reads a whole number, and refuses anything else.

    Args:
        what: Its name, for the message.
        value: The number, or its digits as text.
        least: The smallest that is allowed.
        most: The largest that is allowed.
    """
    if not (re.fullmatch(r"-?\d{1,20}", str(value)) and least <= int(str(value)) <= most):
        raise UserError(f"{what} must be a whole number from {least:,} to {most:,}, not {value}.")
    return int(str(value))
