"""The one error type for mistakes that the user can mend."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Names the cause in a line or two. The command prints it without a traceback and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The refusal of a misspelt name, with the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint}\nKnown: {', '.join(names)}.")


def redact(text: str) -> str:
    """Drop the `user:password@` part of every URI in the text, and any password in its query."""
    text = re.sub(r"(?i)([?&]password=)[^&\s]*", r"\1...", text)
    return re.sub(r"(?<=://)(?:[^\s/:@]*:\S*|[^\s/]*)@", "", text)


def first_line(error: BaseException) -> str:
    """Of a library's error, to quote in ours."""
    return redact(str(error).strip().partition("\n")[0])[:400]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports that only one of the project's extras satisfies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}. Install csan-dist with its `{extra}` extra, as in `pip install '.[{extra}]'`."
        ) from None


def whole_number(what: str, value: object, least: int, most: int) -> int:
    if not (re.fullmatch(r"-?\d{1,20}", str(value)) and least <= int(str(value)) <= most):
        raise UserError(f"{what} must be a whole number from {least:,} to {most:,}, not {value}.")
    return int(str(value))
