"""Runs methods x datasets x seeds in parallel on Ray, each as an ordinary run that resumes by itself."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch

from csan_dist.api.arguments import checked
from csan_dist.api.import_dataset import import_dataset
from csan_dist.api.storage import persistent_storage
from csan_dist.evaluation.goals import MEASURES, Goal
from csan_dist.evaluation.protocols import Protocols
from csan_dist.methods import METHODS, get_method
from csan_dist.runtime.devices import Device
from csan_dist.runtime.placement import Placement, placed
from csan_dist.runtime.shared_files import SharedFiles
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.names import experiment_name, run_location
from csan_dist.tracking.records import Outcome
from csan_dist.training.config_files import lower_keys
from csan_dist.training.errors import Untrainable
from csan_dist.training.finishing import finish
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import fit, load_data
from csan_dist.training.records import RunSpec, TrainingFolder
from csan_dist.training.request import DataFacts, make_spec, methods_without_labels
from csan_dist.tuning.records import ComparisonFolder, ComparisonSpec
from csan_dist.tuning.results import Comparison, summarise
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.tables import read_table

logger = logging.getLogger(__name__)

MOST_SEEDS = 100
"""Far more than a results table needs, so that a larger number is surely a typing error."""
ABLATIONS = {"L_G": "adversarial", "L_s": "alpha", "L_C": "beta", "L_cross-r": "cross_r", "L_cross-s": "cross_s"}
"""The paper's five variants: the term that each leaves out, and its weight."""


@checked
def compare(
    datasets: Sequence[Address],
    *,
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    folds: Address | None = None,
    ablate: bool = False,
    recipe: str = "default",
    goal: Goal | None = None,
    head: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = "auto",
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
) -> Comparison:
    """Trains each method on each dataset with several seeds, and compares their test scores.

    Args:
        datasets: The folder or URI of each dataset.
        methods: Each is `NAME` or `NAME:RECIPE`. By default all that the data allows, or with `ablate` only "csan".
        seeds: The number of runs of each method on each dataset or fold.
        folds: A table of `id` and a split column per fold. It applies to each dataset whose ids it lists.
        ablate: Also run CSAN without each of its five terms.
        recipe: The recipe of the methods that name none.
        goal: What every method is chosen and ranked by. By default, for each dataset, what `train` would take.
        head: The head that every method gets in place of its own: "none", "posterior", "hubness" or "combined".
        settings: Values that replace the recipe's, in each method that has such a setting.
        device: "auto" takes GPUs where torch can use enough of them, and otherwise CPUs. "gpu" and "cpu" also make a
            shared cluster add the nodes that it lacks.
        name: The comparison's name. One that was used before continues that comparison.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.
        experiment: The MLflow experiment. By default "comparisons".

    Returns:
        A row of figures for each dataset and method.
    """
    root, store = persistent_storage(storage)
    if not 1 <= seeds <= MOST_SEEDS or not datasets:
        raise UserError(f"A comparison needs at least one dataset, and 1 to {MOST_SEEDS} seeds.")
    opened = [Dataset.open(dataset) for dataset in datasets]
    if not methods:
        has_labels = all(DataFacts(dataset).has_labels for dataset in opened)
        methods = ["csan"] if ablate else list(METHODS) if has_labels else methods_without_labels()
    variants = _variants(methods, recipe, lower_keys(settings or {}) | ({"head": head} if head else {}), ablate)
    variants = {title: variant | ({"goal": goal} if goal else {}) for title, variant in variants.items()}
    sets = _with_folds(opened, folds, root / "datasets")
    fingerprints = {title: [fold.manifest.fingerprint for fold in its_folds] for title, its_folds in sets.items()}
    wanted = ComparisonSpec(
        experiment=experiment_name(experiment, "comparisons"), datasets=fingerprints, variants=variants, seeds=seeds
    )
    folder = ComparisonFolder(run_location(root, name, "comparison"))
    runs: dict[TrainingFolder, tuple[RunSpec, Dataset]] = {}
    for title, its_folds in sets.items():
        runs |= _plan_runs(folder, wanted, title, its_folds, recipe)
    files = SharedFiles(folder.location, [fold.location for its_folds in sets.values() for fold in its_folds])
    cluster = placed((1, len(runs)), device, files)
    with attempt(folder, wanted, store, cluster, experiment) as (is_due, placement):
        if is_due and placement:
            for run, (spec, _) in runs.items():
                if not run.exists():
                    run.adopt(spec.model_copy(update={"registered_name": None}))
            _run_all([(run, dataset) for run, (_, dataset) in runs.items() if not run.is_finished()], placement)
            folder.set_outcome(Outcome(status="FINISHED", time=time.time()))
    return summarise(folder)


def _plan_runs(
    folder: ComparisonFolder, wanted: ComparisonSpec, title: str, folds: Sequence[Dataset], recipe: str
) -> dict[TrainingFolder, tuple[RunSpec, Dataset]]:
    """One dataset's runs. All have one goal, or their rows would not compare; a resumed comparison keeps its goal."""
    first_variant = next(iter(wanted.variants))
    earlier = folder.run(wanted, title, first_variant, 0, 0).earlier_spec()
    default = earlier.goal if earlier else DataFacts(folds[0]).default_goal(METHODS["csan"].configure(recipe, {}))
    goal = wanted.variants[first_variant].get("goal", default)
    runs = {}
    for number, fold in enumerate(folds):
        test = Protocols(fold, "test") if "test" in fold.manifest.splits else None
        if not (test and test.can_measure(MEASURES[goal])):
            raise UserError(f"{title} has no test rows on which the goal {goal} can be scored.")
        for name, variant in wanted.variants.items():
            spec = make_spec(fold, **(variant | {"goal": goal}), experiment=wanted.experiment)
            for seed in range(wanted.seeds):
                runs[folder.run(wanted, title, name, number, seed)] = spec.with_seed(seed), fold
    return runs


def _variants(methods: Sequence[str], recipe: str, settings: dict[str, Any], ablate: bool) -> dict[str, dict[str, Any]]:
    """Each method takes those of the settings that it has."""
    variants: dict[str, dict[str, Any]] = {}
    for title in (method.strip().lower() for method in methods):
        method, _, own_recipe = title.partition(":")
        own = {key: value for key, value in settings.items() if key in get_method(method).settings.model_fields}
        if method != "csan" and "head" not in own:
            own.pop("kernel", None)  # It is a setting of a head that this method does not have.
        variants[title] = variant = {"method": method, "recipe": own_recipe or recipe, "settings": own}
        if ablate and method == "csan":
            variants |= {
                f"{title} without {term}": variant | {"settings": own | {key: 0}} for term, key in ABLATIONS.items()
            }
    known = {key for variant in variants.values() for key in get_method(variant["method"]).settings.model_fields}
    for key in settings.keys() - known:
        raise unknown("setting", key, known)
    if ablate and not any(variant["method"] == "csan" for variant in variants.values()):
        raise UserError("--ablate runs variants of csan, which is not among the methods.")
    return variants


def _with_folds(datasets: list[Dataset], folds: Address | None, cache: Location) -> dict[str, list[Dataset]]:
    names = [dataset.location.name for dataset in datasets]
    titles = names if len(set(names)) == len(names) else [str(dataset.location) for dataset in datasets]
    sets = {title: [dataset] for title, dataset in zip(titles, datasets, strict=True)}
    if folds is not None:
        table = read_table(folds, ["id"])
        listed, columns = set(table["id"]), [column for column in table.columns if column != "id"]
        covered = [title for title, (dataset,) in sets.items() if listed.issuperset(dataset.column("id"))]
        if not (covered and columns):
            raise UserError(f"{folds} needs a column for each fold, and a row for every id of at least one dataset.")
        for title in covered:
            sets[title] = [
                _fold(sets[title][0], f"{folds}:{column}", table["id"] + table[column], cache) for column in columns
            ]
    return sets


def _fold(dataset: Dataset, column: str, content: list[str], cache: Location) -> Dataset:
    """The dataset split anew, kept in the storage under a name that follows from its content."""
    key = hashlib.sha256(json.dumps([dataset.manifest.fingerprint, content]).encode()).hexdigest()[:12]
    location = cache / f"{dataset.location.name}-{key}"
    if not (location / MANIFEST).is_file():
        import_dataset(dataset.location, location, splits=column)
    return Dataset.open(location)


def _run_all(runs: Sequence[tuple[TrainingFolder, Dataset]], placement: Placement) -> None:
    from csan_dist.runtime.fan_out import fan_out

    unfinished = {index: run for index, (run, _) in enumerate(runs)}
    try:
        with closing(fan_out(partial(_run_one, placement), runs, placement)) as results:
            for done, (index, _) in enumerate(results, 1):
                logger.info("%d of %d: %s", done, len(runs), unfinished.pop(index).location.name)
    finally:
        for run in unfinished.values():
            if run.outcome() is None:
                run.set_outcome(Outcome(status="KILLED", time=time.time()))


def _run_one(placement: Placement, run_and_dataset: tuple[TrainingFolder, Dataset]) -> None:
    """A run that diverges fails alone. Any other error ends the comparison."""
    run, dataset = run_and_dataset
    torch.set_num_threads(placement.cpus_per_worker)
    spec, device = run.spec(), placement.worker_device()
    try:
        run.set_outcome(None)
        if not run.has_model():
            fit(spec, run, lambda: load_data(spec, dataset, WorkerGroup(device)))
        finish(run, dataset, device)
    except Untrainable as error:
        run.set_outcome(Outcome(status="FAILED", time=time.time(), error=str(error)))
