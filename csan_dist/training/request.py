"""Turns what the user asks for into a run's spec, and refuses mistakes before anything is started or written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.shared_space import shares_space
from csan_dist.methods import METHODS, get_method
from csan_dist.methods.settings import Settings
from csan_dist.tracking.names import experiment_name, plain_name, registered_name
from csan_dist.training.choosing import scorable_rows, where_to_choose
from csan_dist.training.config_files import lower_keys, read_yaml
from csan_dist.training.data import DataNeeds, TrainingRows
from csan_dist.training.records import RunSpec
from data_loaders.batching.plan import LANES
from data_loaders.common.errors import UserError, unknown, whole_number
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset

Workers = int | tuple[int, int]
"""A count, or the least and the most of an elastic range."""

_CONFIG_KEYS = ("method", "recipe", "goal", "seed")
_LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class DataFacts:
    """What a default goal follows from. Each is read from the dataset's training rows once."""

    dataset: Dataset

    @cached_property
    def has_labels(self) -> bool:
        """Whether the training pairs have at least two classes."""
        labelled = self.dataset.labels("train")[scorable_rows(self.dataset, "train", "class")]
        return len(labelled) > 1 and int(np.count_nonzero(labelled.counts())) > 1

    @cached_property
    def shares_space(self) -> bool:
        return shares_space(self.dataset)

    def default_goal(self, settings: Settings) -> Goal:
        """The goal of a run with these settings that names none."""
        return settings.default_goal(has_labels=self.has_labels, shares_space=self.shares_space)


def make_spec(
    dataset: Dataset,
    *,
    method: str | None = None,
    recipe: str | None = None,
    goal: Goal | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    config: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
    earlier: RunSpec | None = None,
) -> RunSpec:
    """Settles everything about a run. Arguments win over the config file, which wins over the recipe.

    Args:
        dataset: What to train on.
        method: By default the config file's, or else "csan".
        recipe: By default the config file's, or else "default".
        goal: By default the config file's, or else it follows the data.
        settings: Values that replace the recipe's and the config file's.
        seed: By default the config file's, or else 0.
        config: A YAML file of settings.
        experiment: The MLflow experiment. By default the dataset's name.
        register: The registered model's name. By default DATASET-METHOD.
        earlier: A run that this one continues or belongs to. What that decided from the data is not decided anew.
    """
    from_file = read_yaml(config) if config else {}
    refuse_conflict(config, from_file, method=method, goal=goal)
    method = str(method or from_file.get("method", "csan")).lower()
    recipe = str(recipe or from_file.get("recipe", "default")).lower()
    seed = whole_number("The seed", from_file.get("seed", 0) if seed is None else seed, 0, _LARGEST_SEED)
    overrides = {key: value for key, value in from_file.items() if key not in _CONFIG_KEYS} | lower_keys(settings or {})
    chosen, facts = get_method(method).configure(recipe, overrides), DataFacts(dataset)

    if (goal := goal or from_file.get("goal")) not in (None, *get_args(Goal)):
        raise unknown("goal", str(goal), get_args(Goal))
    given = [*overrides, *(["goal"] if goal else [])]
    if earlier and earlier.fingerprint != dataset.manifest.fingerprint:
        earlier = None
    goal = goal or (earlier.goal if earlier and "goal" not in (earlier.given or ()) else facts.default_goal(chosen))
    chosen = chosen.for_goal(goal)
    needs = DataNeeds.of(
        get_method(method),
        chosen,
        goal,
        earlier.shares_space if earlier else facts.shares_space,
        earlier.chooses_on if earlier else where_to_choose(dataset, goal),
    )
    if (needs.needs_labels or goal != "pair") and not facts.has_labels:
        raise _lacks_labels(dataset, method, chosen, goal)
    return RunSpec(
        dataset=str(dataset.location),
        fingerprint=dataset.manifest.fingerprint,
        method=method,
        recipe=recipe,
        settings=chosen.for_data(TrainingRows(dataset, needs).shape).model_dump(),
        seed=seed,
        goal=goal,
        shares_space=needs.shares_space,
        chooses_on=needs.chooses_on,
        given=given,
        experiment=experiment_name(experiment, dataset.location.name),
        registered_name=registered_name(register, f"{plain_name(dataset.location.name)}-{method}"),
    )


def refuse_conflict(file: Address | None, content: Mapping[str, Any], **arguments: str | None) -> None:
    """Refuses a file that was written for another method or goal than the `arguments` name.

    Methods share the names of many settings and mean other things by them, so the file's would pass unnoticed.
    """
    for key, value in arguments.items():
        if value and str(content.get(key, value)).lower() != value.lower():
            raise UserError(
                f"{file} holds settings for the {key} {content[key]}, but --{key} is {value}.\n"
                f"Leave --{key} out, or give a file that was written for {value}."
            )


def methods_without_labels() -> list[str]:
    """The names of the methods whose default recipe learns from pairs alone."""
    return [
        name
        for name, method in METHODS.items()
        if not method.chosen_by(method.settings().for_goal("pair")).needs_labels
    ]


def worker_range(workers: Workers) -> tuple[int, int]:
    """The least and the most workers. A range that no plan can be shared among is refused."""
    least, most = (workers, workers) if isinstance(workers, int) else workers
    if not 1 <= least <= most <= LANES:
        raise UserError(
            f"Ask for 1 to {LANES} workers, as a number or a rising range, not {least if least == most else workers}."
        )
    return least, most


def _lacks_labels(dataset: Dataset, method: str, settings: Settings, goal: Goal) -> UserError:
    if goal != "pair":
        what = f"The goal {goal}"
    elif get_method(method).chosen_by(settings).needs_labels:
        what = f"With these settings, {method}"
    else:
        what = f"The {settings.head} head"
    return UserError(
        f"{what} needs labelled rows of at least two classes, which {dataset.location} lacks.\n"
        f"These methods learn from pairs alone by default: {', '.join(methods_without_labels())}."
    )
