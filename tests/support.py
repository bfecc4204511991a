"""Generated data, and ways to run things, that several test modules share."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import Training, load_data
from csan_dist.training.request import make_spec
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset

CSAN = [sys.executable, "-m", "csan_dist"]
SMALL = {"hidden": 16, "epochs": 4, "batch_size": 32}


def make_items(rows=(150, 41, 40), dims=(12, 7), classes=4, seed=0, multi_label=False, scale=1.0, unlabelled=0):
    """Noisy views of class centres and of a factor that each pair shares. Each split is sorted by class."""
    rng = np.random.default_rng(seed)
    first = np.concatenate([np.sort(np.arange(count) % classes) for count in rows])
    hot = np.eye(classes)[first]
    if multi_label:
        hot = np.maximum(hot, rng.random(hot.shape) < 0.2)
    latent = np.hstack([1.5 * hot, 0.5 * rng.normal(size=(len(hot), 3))])
    image, text = (
        (scale * (latent @ rng.normal(size=(classes + 3, dim)) + rng.normal(size=(len(hot), dim)))).astype(np.float32)
        for dim in dims
    )
    hot[rng.permutation(rows[0])[:unlabelled]] = 0
    labels = Labels.from_indicators(hot, [f"class {code}" for code in range(classes)])
    return Items(
        image, text, labels, [f"id{row}" for row in range(len(hot))], np.repeat(["train", "val", "test"], rows)
    )


def make_captioned(rows=(300, 60, 60), dims=(24, 24), classes=4, seed=0, shared=True, labelled=True, **more):
    """Items with one to five captions each. With `shared`, texts lie in the images' space, but skewed a little."""
    rng = np.random.default_rng(seed)
    codes = np.concatenate([np.sort(np.arange(count) % classes) for count in rows])
    latent = 0.7 * rng.normal(size=(classes, dims[0]))[codes] + rng.normal(size=(len(codes), dims[0]))
    counts = rng.integers(1, 6, len(codes))
    mixing = rng.normal(size=dims) / dims[0] ** 0.5
    text = latent.repeat(counts, axis=0) @ (np.eye(dims[0]) + 0.8 * mixing if shared else mixing)
    image, text = ((view + 0.9 * rng.normal(size=view.shape)).astype(np.float32) for view in (latent, text))
    labels = Labels.from_names([[f"class {code}"] * labelled for code in codes])
    splits = np.repeat(["train", "val", "test", "database"][: len(rows)], rows)
    return Items(
        image, text, labels, [f"id{row}" for row in range(len(codes))], splits, counts={"text": counts}, **more
    )


def make_dataset(path, shard_bytes=4000, pairs=None, **shape):
    write_dataset(pairs or make_items(**shape), Location.of(path), shard_bytes=shard_bytes)
    return Dataset.open(path)


def as_flags(settings):
    return [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]


def csan(*arguments, **options):
    return subprocess.run([*CSAN, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def weights_of(model_folder):
    return (Path(model_folder) / "weights.safetensors").read_bytes()


def trained(dataset, method, recipe="default", goal=None, **settings):
    """The history, the best model and the last state of a run that records nothing."""
    spec = make_spec(dataset, method=method, recipe=recipe, goal=goal, settings=settings)
    training = Training(spec, load_data(spec, dataset, WorkerGroup(torch.device("cpu"))), 0)
    return list(training), training.best_model(), training.checkpoint().tensors
