"""The one training loop. It serves this process, a Ray Train worker and a Tune trial alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from csan_dist.evaluation.goals import goal_score
from csan_dist.methods import get_method
from csan_dist.methods.base import Solver
from csan_dist.methods.settings import ClosedFormSettings, GradientSettings
from csan_dist.models.card import ModelCard
from csan_dist.models.chain import Chain
from csan_dist.models.saved import TRAINING_KEYS, RetrievalModel
from csan_dist.training import memory
from csan_dist.training.checkpoints import Checkpoint, newest_checkpoint
from csan_dist.training.closed_form_trainer import ClosedFormTrainer
from csan_dist.training.data import DataNeeds, WorkerData
from csan_dist.training.gradient_trainer import GradientTrainer
from csan_dist.training.group import WorkerGroup
from csan_dist.training.recorder import Recorder
from csan_dist.training.records import Epoch, RunSpec, TrainingFolder
from data_loaders.common.storage import retry_on_outage
from data_loaders.datasets.reader import Dataset


class Training:
    """Iterate over it to train, an epoch at a time. Every worker of the group must do so in step.

    Args:
        spec: What to train.
        data: This worker's rows.
        opened_at: The `time.perf_counter` from which `Epoch.seconds` counts.
    """

    def __init__(self, spec: RunSpec, data: WorkerData, opened_at: float) -> None:
        self._spec, self._data, self._opened_at = spec, data, opened_at
        method, device = get_method(spec.method), data.group.device
        self._settings = settings = method.settings.model_validate(spec.settings).for_data(data.shape)
        method = method.chosen_by(settings)
        with _seeded(device, spec.seed):
            self._chain = chain = Chain(method.embedder(settings, data.shape), settings, data.shape).to(device)
            chain.scalers.load_state_dict(data.scalers.state_dict())
            objective = method.objective(chain.embedder, settings, data.shape)
            memory.refuse_oversize(objective, data.shape, device)
            if data.group.rank == 0:  # Decompositions may differ in sign from machine to machine.
                chain.prepare(data.sample)
            data.group.broadcast(chain.state_dict().values())
            self._trainer: GradientTrainer | ClosedFormTrainer
            if isinstance(objective, Solver):
                assert isinstance(settings, ClosedFormSettings)
                self._trainer = ClosedFormTrainer(objective, settings, data)
            else:
                assert isinstance(settings, GradientSettings)
                self._trainer = GradientTrainer(objective, settings, data, spec.seed)
        chain.embedder = self._trainer.embedder
        self._best_weights = {name: tensor.clone() for name, tensor in chain.state_dict().items()}
        self._best: Epoch | None = None
        self._latest: Epoch | None = None

    def __iter__(self) -> Iterator[Epoch]:
        group, trainer = self._data.group, self._trainer
        resumed_from = self._latest.epoch if self._latest else 0
        for number in range(resumed_from + 1, trainer.epochs + 1):
            if trainer.is_settled or (self._best and number - self._best.epoch > trainer.patience):
                return
            began = time.perf_counter()
            with _seeded(group.device, self._spec.seed, number, group.rank):
                losses = trainer.run_epoch(number)
            trained = time.perf_counter()
            figures = self._data.validation(self._chain, self._data.sample)
            self._latest = Epoch(
                epoch=number,
                val_score=goal_score(self._spec.goal, figures),
                **{f"val_{name}": value for name, value in figures.items()},
                seconds=time.perf_counter() - self._opened_at,
                losses=losses,
                pairs_per_second=len(self._data.plan) / (trained - began),
                peak_memory_mb=memory.peak_bytes(group.device) / 2**20,
                workers=group.size,
                attempt_from=resumed_from,
                time=time.time(),
            )
            if self._is_best(self._latest):
                self._best = self._latest
                for name, tensor in self._chain.state_dict().items():
                    self._best_weights[name].copy_(tensor)
            yield self._latest

    def checkpoint(self) -> Checkpoint:
        """A copy of the state after the latest epoch."""
        assert self._latest and self._best
        return Checkpoint({name: t.to("cpu", copy=True) for name, t in self._state().items()}, self._latest, self._best)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Goes back to the state after the checkpoint's epoch."""
        for name, tensor in self._state().items():
            tensor.copy_(checkpoint.tensors[name])
        self._chain.head.load_state_dict(checkpoint.part("best.head"))
        self._latest, self._best = checkpoint.latest, checkpoint.best
        self._opened_at -= checkpoint.latest.seconds

    def best_model(self) -> RetrievalModel:
        """The best epoch's model; or the untrained one, if that is a candidate and no epoch beat it."""
        assert self._best
        manifest, shape, validation = self._data.dataset.manifest, self._data.shape, self._data.validation
        is_candidate = self._settings.keep_untrained == "on" and self._spec.chooses_on != "nothing"
        if is_candidate and not validation.beats_untrained(self._best.figures()):
            return RetrievalModel.untrained(shape.dims, manifest.encoders, manifest.fingerprint)
        card = ModelCard(
            method=self._spec.method,
            settings=self._settings.model_dump(),
            goal=shape.goal,
            shares_space=shape.shares_space,
            dims=shape.dims,
            classes=manifest.classes,
            multi_label=shape.multi_label,
            training_rows=shape.rows,
            data_fingerprint=manifest.fingerprint,
            encoders=manifest.encoders,
            epoch=self._best.epoch,
        )
        return RetrievalModel.of_weights(card, self._best_weights | {TRAINING_KEYS: self._data.training_keys})

    def _is_best(self, epoch: Epoch) -> bool:
        """Of equal epochs the later wins: where validation is at its ceiling, it has had more training."""
        return not self._best or self._spec.chooses_on == "nothing" or self._merit(epoch) >= self._merit(self._best)

    def _merit(self, epoch: Epoch) -> tuple[float, float]:
        return self._data.validation.merit(epoch.figures())

    def _state(self) -> dict[str, Tensor]:
        return self._trainer.state() | {f"best.{name}": tensor for name, tensor in self._best_weights.items()}


def data_needs(spec: RunSpec) -> DataNeeds:
    """What the run reads of its dataset."""
    method = get_method(spec.method)
    settings = method.settings.model_validate(spec.settings).for_goal(spec.goal)
    return DataNeeds.of(method, settings, spec.goal, spec.shares_space, spec.chooses_on)


def load_data(spec: RunSpec, dataset: Dataset, group: WorkerGroup, resident_bytes: int | None = None) -> WorkerData:
    """Reads this worker's rows for the run. `resident_bytes` is as for `WorkerShard`."""
    return WorkerData(dataset, data_needs(spec), group, resident_bytes)


@memory.naming_exhaustion()
def fit(
    spec: RunSpec,
    folder: TrainingFolder,
    data: Callable[[], WorkerData],
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> None:
    """Trains from the folder's newest checkpoint, if any. The first worker records each epoch, and the best model.

    Args:
        spec: What to train.
        folder: Where the run is recorded.
        data: Loads this worker's rows. The time that it takes counts towards the run's.
        on_epoch: Is given each finished epoch, on the first worker.
    """
    opened_at = time.perf_counter()
    loaded = data()
    group = loaded.group
    memory.forget_peak(group.device)
    # One worker picks for all. Each on its own might find another checkpoint whole, and their weights would differ.
    checkpoint = group.from_first(lambda: retry_on_outage(lambda: newest_checkpoint(folder.checkpoints)))
    if checkpoint and not _are_close(scalers := checkpoint.part("best.scalers"), loaded.scalers.state_dict()):
        # The weights were trained on rows as the checkpoint scales them, whatever would be fitted today.
        loaded = WorkerData(loaded.dataset, loaded.needs, group, scaler_state=scalers)
    training = Training(spec, loaded, opened_at)
    resumed_from = checkpoint.latest.epoch if checkpoint else 0
    if checkpoint:
        training.restore(checkpoint)
    del checkpoint
    if group.rank > 0:
        for _ in training:
            pass
        return
    with Recorder(folder, resumed_from) as recorder:
        for epoch in training:
            recorder.record(epoch, training.checkpoint)
            on_epoch(epoch)
        recorder.finish(training.best_model())


def _are_close(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return all(
        torch.allclose(first[name].double(), tensor.cpu().double(), rtol=1e-4) for name, tensor in second.items()
    )


@contextmanager
def _seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Random numbers that follow from the key alone, and leave the caller's undisturbed."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        yield
