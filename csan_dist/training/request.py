"""Turns what the user asks for into a run's spec, and refuses mistakes before anything is started or written."""

import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from csan_dist.methods import get_method
from csan_dist.tracking.folder import SPEC
from csan_dist.tracking.lease import LEASES
from csan_dist.tracking.records import RunSpec
from csan_dist.training.data import shape_of
from data_loaders.dataset import Dataset
from data_loaders.errors import UserError
from data_loaders.plan import LANES
from data_loaders.storage import Address, Location

Workers = int | tuple[int, int]
"""A count, or the least and the most of an elastic range."""

_CONFIG_KEYS = ("method", "recipe", "seed")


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


def make_spec(
    dataset: Dataset,
    *,
    method: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    config: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
) -> RunSpec:
    """Arguments win over the config file, which wins over the recipe."""
    from_file = read_yaml(config) if config else {}
    method = str(method or from_file.get("method", "csan")).lower()
    recipe = str(recipe or from_file.get("recipe", "default")).lower()
    seed = from_file.get("seed", 0) if seed is None else seed
    if not str(seed).isdecimal() or int(seed) >= 2**32:
        raise UserError(f"The seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")
    overrides = {key: value for key, value in from_file.items() if key not in _CONFIG_KEYS} | lower_keys(settings or {})
    chosen = get_method(method).configure(recipe, overrides).for_data(shape_of(dataset, dataset.labels("train")))
    if register is not None and not re.fullmatch(r"[^/:@%?#]{1,200}", register):
        raise UserError(
            f"A registered model's name has 1 to 200 characters and none of / : @ % ? #, unlike {register!r}."
        )
    if experiment is not None and not 0 < len(experiment.strip()) <= 200:
        raise UserError("An experiment's name has 1 to 200 characters.")
    return RunSpec(
        dataset=str(dataset.location),
        fingerprint=dataset.manifest.fingerprint,
        method=method,
        recipe=recipe,
        settings=chosen.model_dump(),
        seed=seed,
        experiment=experiment or dataset.location.name,
        registered_name=register or f"{plain_name(dataset.location.name)}-{method}",
    )


def plain_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:100] or "dataset"


def run_location(storage: Location, name: str | None, stem: str) -> Location:
    """The folder of the named run, or of a new one. It never lands on a folder that is something else."""
    if name is None:
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    elif not re.fullmatch(r"\w[\w.-]{0,199}", name) or name.startswith(("mlflow.", "mlflow-artifacts")):
        raise UserError(
            f"A run's name has only letters, digits, '.', '_' and '-', and is not MLflow's, unlike {name!r}."
        )
    location = storage / name
    if storage.is_file():
        raise UserError(f"The storage {storage} is a file, not a folder.")
    held = {"a file"} if location.is_file() else {entry for entry in location.names() if not entry.startswith(".")}
    if SPEC not in held and held - {LEASES}:
        raise UserError(f"{location} exists and is not a run. Choose another name.")
    return location


def worker_range(workers: Workers) -> tuple[int, int]:
    least, most = (workers, workers) if isinstance(workers, int) else workers
    if not 1 <= least <= most <= LANES:
        raise UserError(f"Ask for 1 to {LANES} workers, as a number or a rising range, not {workers}.")
    return least, most
