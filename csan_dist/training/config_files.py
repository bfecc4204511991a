"""Reads the YAML of `--config` and `--campaign`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address


class _PlainLoader(yaml.BaseLoader):
    """Leaves each value as text for its setting to parse: YAML 1.1 takes `off` for False, but 1e-3 for no number."""

    def construct_scalar(self, node: Any) -> Any:
        return super().construct_scalar(node).lower()

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [self.construct_scalar(key) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(file: Address) -> dict[str, Any]:
    try:
        content = yaml.load(Path(file).read_bytes(), _PlainLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold lines of the form `key: value`.")
    return lower_keys(content)


def lower_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower().replace("-", "_"): value for key, value in values.items()}
