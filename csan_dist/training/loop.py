"""The one training loop. It serves this process, a Ray Train worker and a Tune trial alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from csan_dist.methods import get_method
from csan_dist.methods.base import Objective, Solver
from csan_dist.models.card import ModelCard
from csan_dist.models.saved import RetrievalModel
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Epoch, RunSpec
from csan_dist.training import memory
from csan_dist.training.allocator import reusing_memory
from csan_dist.training.checkpoints import Checkpoint, newest_checkpoint
from csan_dist.training.closed_form_trainer import ClosedFormTrainer
from csan_dist.training.data import WorkerData
from csan_dist.training.gradient_trainer import GradientTrainer
from csan_dist.training.group import WorkerGroup
from csan_dist.training.recorder import Recorder
from csan_dist.training.validation import validate
from data_loaders.common.storage import retry_on_outage
from data_loaders.datasets.reader import Dataset


class Training:
    """Iterate over it to train. Every worker of the group must do so in step."""

    def __init__(self, spec: RunSpec, data: WorkerData, opened_at: float) -> None:
        """`opened_at` is the `perf_counter` from which `Epoch.seconds` counts."""
        self._spec, self._data, self._opened_at = spec, data, opened_at
        method = get_method(spec.method)
        settings = method.settings.model_validate(spec.settings)
        with _seeded(data.group.device, spec.seed):
            embedder = method.embedder(settings, data.shape).to(data.group.device)
            for modality, scaler in data.scalers.items():
                embedder.scalers[modality].load_state_dict(scaler.state_dict())
            if data.group.rank == 0:  # Decompositions may differ in sign from machine to machine.
                embedder.prepare(data.sample)
            data.group.broadcast(embedder.state_dict().values())
            objective = method.objective(embedder, settings, data.shape)
            memory.refuse_oversize(objective, data.shape, data.group.device)
            self._learner = _learner(objective, settings, data, spec.seed)
        self._best_weights = {name: tensor.clone() for name, tensor in self._learner.embedder.state_dict().items()}
        self._best: Epoch | None = None
        self._latest: Epoch | None = None

    def __iter__(self) -> Iterator[Epoch]:
        group, learner = self._data.group, self._learner
        resumed_from = self._latest.epoch if self._latest else 0
        for number in range(resumed_from + 1, learner.epochs + 1):
            if learner.is_settled or (self._best and number - self._best.epoch > learner.patience):
                return
            began = time.perf_counter()
            with _seeded(group.device, self._spec.seed, number, group.rank), reusing_memory():
                losses = learner.run_epoch(number)
            trained = time.perf_counter()
            maps = validate(learner.embedder, self._data)
            self._latest = Epoch(
                epoch=number,
                val_map=(maps["i2t"] + maps["t2i"]) / 2,
                val_map_i2t=maps["i2t"],
                val_map_t2i=maps["t2i"],
                seconds=time.perf_counter() - self._opened_at,
                losses=losses,
                pairs_per_second=len(self._data.plan) / (trained - began),
                peak_memory_mb=memory.peak_bytes(group.device) / 2**20,
                workers=group.size,
                attempt_from=resumed_from,
                time=time.time(),
            )
            if self._best is None or self._latest.val_map > self._best.val_map:
                self._best = self._latest
                for name, tensor in learner.embedder.state_dict().items():
                    self._best_weights[name].copy_(tensor)
            yield self._latest

    def checkpoint(self) -> Checkpoint:
        """A copy of the state after the latest epoch."""
        assert self._latest and self._best
        return Checkpoint({name: t.to("cpu", copy=True) for name, t in self._state().items()}, self._latest, self._best)

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, tensor in self._state().items():
            tensor.copy_(checkpoint.tensors[name])
        self._latest, self._best = checkpoint.latest, checkpoint.best
        self._opened_at -= checkpoint.latest.seconds

    def best_model(self) -> RetrievalModel:
        assert self._best
        manifest, shape = self._data.dataset.manifest, self._data.shape
        card = ModelCard(
            method=self._spec.method,
            settings=self._spec.settings,
            dims=shape.dims,
            classes=manifest.classes,
            multi_label=shape.multi_label,
            training_rows=shape.rows,
            data_fingerprint=manifest.fingerprint,
            encoders=manifest.encoders,
            epoch=self._best.epoch,
        )
        return RetrievalModel(card, self._best_weights)

    def _state(self) -> dict[str, torch.Tensor]:
        return self._learner.state() | {f"best.{name}": tensor for name, tensor in self._best_weights.items()}


def load_data(spec: RunSpec, dataset: Dataset, group: WorkerGroup, resident_bytes: int | None = None) -> WorkerData:
    scaled, with_unlabelled = spec.settings["scaling"] == "auto", get_method(spec.method).uses_unlabelled
    return WorkerData(dataset, group, scaled=scaled, with_unlabelled=with_unlabelled, resident_bytes=resident_bytes)


@memory.naming_exhaustion()
def fit(
    spec: RunSpec,
    folder: RunFolder,
    data: Callable[[], WorkerData],
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> None:
    """Train from the folder's newest checkpoint, if any. The first worker records each epoch, and the best model."""
    opened_at = time.perf_counter()
    loaded = data()
    training = Training(spec, loaded, opened_at)
    checkpoint = retry_on_outage(lambda: newest_checkpoint(folder.checkpoints))
    resumed_from = checkpoint.latest.epoch if checkpoint else 0
    if checkpoint:
        training.restore(checkpoint)
    del checkpoint
    if loaded.group.rank > 0:
        for _ in training:
            pass
        return
    with Recorder(folder, resumed_from) as recorder:
        for epoch in training:
            recorder.record(epoch, training.checkpoint)
            on_epoch(epoch)
        recorder.finish(training.best_model())


def _learner(
    objective: Objective | Solver, settings: Any, data: WorkerData, seed: int
) -> GradientTrainer | ClosedFormTrainer:
    return (
        ClosedFormTrainer(objective, settings, data)
        if isinstance(objective, Solver)
        else GradientTrainer(objective, settings, data, seed)
    )


@contextmanager
def _seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Random numbers that follow from the key alone, and leave the caller's undisturbed."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        yield
