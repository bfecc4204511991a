"""The one error type for mistakes that the user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Names the cause in a line or two. The command prints it without a traceback and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The refusal of a misspelt name, with the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint}\nKnown: {', '.join(names)}.")
