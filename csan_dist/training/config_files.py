"""Reads the YAML of `--config` and `--campaign`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address

# A file of settings has about 1 kB and 100 values, nested 4 deep. These limits are far above that, and low enough for
# PyYAML to reach them in a fraction of a second. An alias counts as all that it stands for, since a few lines of
# aliases to aliases can stand for billions of values.
MAX_BYTES = 100_000
MAX_VALUES = 5_000
MAX_DEPTH = 20


class _TooLarge(Exception):
    """Says which limit a file has passed."""


class _PlainLoader(yaml.BaseLoader):
    """Leaves each value as text for its setting to parse: YAML 1.1 takes `off` for False, but 1e-3 for no number."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._values = self._characters = 0
        self._depth = 0
        self._complete: set[yaml.Node] = set()

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        self._check_depth(self._depth)
        node: Any = super().compose_node(parent, index)
        if not is_alias:
            self._count(node)
            self._complete.add(node)
        elif node in self._complete:
            self._count_again(node, self._depth)
        else:
            raise _TooLarge("an alias inside its own anchor")
        self._depth -= 1
        return node

    def _count(self, node: yaml.Node) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES:
            raise _TooLarge(f"more than {MAX_VALUES:,} keys and values, with its aliases written out")
        if self._characters > MAX_BYTES:
            raise _TooLarge(f"more than {MAX_BYTES:,} characters, with its aliases written out")

    def _count_again(self, node: yaml.Node, depth: int) -> None:
        """Counts all that an alias stands for."""
        self._check_depth(depth)
        self._count(node)
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            for child in [part for pair in node.value for part in pair] if is_mapping else node.value:
                self._count_again(child, depth + 1)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _TooLarge(f"values nested more than {MAX_DEPTH} deep")

    def construct_scalar(self, node: Any) -> Any:
        return super().construct_scalar(node).lower()

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(self.construct_scalar(key) for key, _ in node.value)
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(file: Address) -> dict[str, Any]:
    """Reads a file of settings.

    Args:
        file: A local YAML file of `key: value` lines, within the limits above.

    Returns:
        Its content, with every value as lower-case text and the top-level keys as `lower_keys` leaves them.
    """
    with Path(file).open("rb") as stream:
        text = stream.read(MAX_BYTES + 1)
    try:
        if len(text) > MAX_BYTES:
            raise _TooLarge(f"more than {MAX_BYTES:,} bytes")
        content = yaml.load(text, _PlainLoader)
    except _TooLarge as error:
        raise UserError(f"{file} is too large for a file of settings: it has {error}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold lines of the form `key: value`.")
    return lower_keys(content)


def lower_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Spells keys as settings are named, so that `Batch-Size` means `batch_size`.

    Args:
        values: Settings under the names that a user gave them.
    """
    return {str(key).strip().lower().replace("-", "_"): value for key, value in values.items()}
