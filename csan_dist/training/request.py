"""Turns what the user asks for into a run's spec, and refuses mistakes before anything is started or written."""

from collections.abc import Mapping
from typing import Any

from csan_dist.methods import get_method
from csan_dist.tracking.names import experiment_name, plain_name, registered_name
from csan_dist.tracking.records import RunSpec
from csan_dist.training.config_files import lower_keys, read_yaml
from csan_dist.training.data import shape_of
from data_loaders.batching.plan import LANES
from data_loaders.common.errors import UserError, whole_number
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset

Workers = int | tuple[int, int]
"""A count, or the least and the most of an elastic range."""

_CONFIG_KEYS = ("method", "recipe", "seed")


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
    seed = whole_number("The seed", from_file.get("seed", 0) if seed is None else seed, 0, 2**32 - 1)
    overrides = {key: value for key, value in from_file.items() if key not in _CONFIG_KEYS} | lower_keys(settings or {})
    chosen = get_method(method).configure(recipe, overrides).for_data(shape_of(dataset, dataset.labels("train")))
    return RunSpec(
        dataset=str(dataset.location),
        fingerprint=dataset.manifest.fingerprint,
        method=method,
        recipe=recipe,
        settings=chosen.model_dump(),
        seed=seed,
        experiment=experiment_name(experiment, dataset.location.name),
        registered_name=registered_name(register, f"{plain_name(dataset.location.name)}-{method}"),
    )


def worker_range(workers: Workers) -> tuple[int, int]:
    least, most = (workers, workers) if isinstance(workers, int) else workers
    if not 1 <= least <= most <= LANES:
        raise UserError(
            f"Ask for 1 to {LANES} workers, as a number or a rising range, not {least if least == most else workers}."
        )
    return least, most
