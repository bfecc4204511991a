"""Lists of quoted strings or of numbers, in cells that may also hold prose.

`written_lists` takes any text in brackets for a list. That suits labels and vectors, but not "[Draft] Dogs, cats [2]".
"""

import ast
import json
import re
import warnings

_MEMBER = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d++)?+|None|null|nan""")
# NumPy writes no commas between members.
_LIST = re.compile(rf"\[\s*+(?:(?:{_MEMBER.pattern})(?:\s*+,\s*+|\s++|(?=\])))*+\]")


def quoted_list(cell: str) -> list[str] | None:
    """Read a cell such as `['a', 'b']`, in the spelling of Python, NumPy or JSON.

    Args:
        cell: The cell.

    Returns:
        Its members as text, or None if it is no list. `[sic]` is none.
    """
    if not (cell.startswith("[") and _LIST.fullmatch(cell)):
        return None
    try:
        return [_value(member) for member in _MEMBER.findall(cell) if member not in ("None", "null", "nan")]
    except (ValueError, SyntaxError):
        return None


def _value(member: str) -> str:
    if member[0] not in "'\"":
        return member
    if "\\" not in member:
        return member[1:-1]
    try:
        value = json.loads(member)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # Python warns of an escape that it does not know.
            value = ast.literal_eval(member)
    return str(value.encode().decode())  # Raises for half a surrogate pair, which no dataset can store.
