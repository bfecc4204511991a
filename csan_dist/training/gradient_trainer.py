"""Gradient descent on a method's objective, an epoch at a time, alone or under DDP."""

import copy
import math
import warnings

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from csan_dist.methods.base import Embedder, Objective
from csan_dist.methods.settings import GradientSettings
from csan_dist.training.cuda_graphs import CudaGraphs, ReplayedSteps
from csan_dist.training.data import WorkerData
from csan_dist.training.errors import Diverged
from csan_dist.training.group import WorkerGroup
from csan_dist.training.optimiser import AdamW, trapezoid
from data_loaders.batching.batches import Batch


class Stepper:
    """Takes optimisation steps without ever making the host wait for the device."""

    def __init__(self, objective: Objective, settings: GradientSettings, group: WorkerGroup) -> None:
        self.objective = objective.to(group.device)
        self.adam = AdamW(_trainable(objective), (settings.adam_beta1, settings.adam_beta2), settings.weight_decay)
        self._group = group
        self._weights = torch.tensor(list(objective.weights.values()), device=group.device)
        on_gpu = group.device.type == "cuda"
        self._bfloat16 = on_gpu and settings.precision == "auto" and torch.cuda.is_bf16_supported(False)
        is_replayed = on_gpu and group.size == 1 and settings.cuda_graphs == "on"
        self._replayed = ReplayedSteps(CudaGraphs(group.device)) if is_replayed else None
        self._forward: nn.Module = objective
        if group.size > 1:
            # torch 2.13 warns that `broadcast_buffers` has a new name, which 2.11 lacks.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._forward = nn.parallel.DistributedDataParallel(
                    objective, broadcast_buffers=False, gradient_as_bucket_view=True
                )

    def backward(self, batch: Batch) -> Tensor:
        """Leave the whole batch's gradients on every worker, and return its terms in the order of the weights."""
        self.objective.zero_grad()
        with torch.autocast(self._group.device.type, torch.bfloat16, enabled=self._bfloat16):
            rows = self._forward(batch)
        terms = self.objective.terms(self._group.gather_batch(rows, batch.step.counts if batch.step else []))
        values = torch.stack([terms[name] for name in self.objective.weights])
        (values @ self._weights).backward()
        return values.detach()

    def step(self, batch: Batch, lr: float) -> Tensor:
        """As `backward`, and then updates the weights at this learning rate."""
        return self._replayed.run(self._step, batch, lr) if self._replayed else self._step(batch, lr)

    def _step(self, batch: Batch, lr: float | Tensor) -> Tensor:
        values = self.backward(batch)
        self.adam.step(lr)
        return values


class GradientTrainer:
    """Trains an objective.

    Args:
        objective: The method's.
        settings: The method's, with none left open.
        data: This worker's rows.
        seed: Decides the order of the rows.
    """

    is_settled = False

    def __init__(self, objective: Objective, settings: GradientSettings, data: WorkerData, seed: int) -> None:
        assert settings.epochs and settings.patience and settings.batch_size and settings.lr, "see Settings.for_data"
        self.epochs, self.patience = settings.epochs, settings.patience
        self._batch_size, self._lr = settings.batch_size, settings.lr
        self._settings, self._data, self._seed = settings, data, seed
        self._stepper = Stepper(objective, settings, data.group)
        self.embedder: Embedder = copy.deepcopy(objective.embedder) if settings.averaging else objective.embedder
        """The one to validate and keep: the running average of the weights, if there is one."""
        if data.group.size > 2:
            # DDP regroups its buckets after a first pass, which changes the order of its sums. Get that over with,
            # so that a resumed run rounds as an undisturbed one does.
            self._stepper.backward(next(data.shard.batches(data.plan.epoch(seed, 0, self._batch_size)[:1])))

    def state(self) -> dict[str, Tensor]:
        """The live tensors that an epoch changes. Data order, random numbers and schedule follow from the epoch."""
        parts = {"objective": self._stepper.objective.state_dict(), "adam": self._stepper.adam.state()}
        if self._settings.averaging:
            parts["average"] = self.embedder.state_dict()
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def run_epoch(self, epoch: int) -> dict[str, float]:
        """Train the epoch, counted from 1, and return the mean of each loss term."""
        objective, settings = self._stepper.objective, self._settings
        steps = self._data.plan.epoch(self._seed, epoch, self._batch_size)
        objective.train()
        averaged, live, values = _trainable(self.embedder), _trainable(objective.embedder), []
        for number, batch in enumerate(self._data.shard.batches(steps), start=(epoch - 1) * len(steps)):
            factor = trapezoid(number, self.epochs * len(steps)) if settings.schedule == "trapezoid" else 1.0
            values.append(self._stepper.step(batch, self._lr * factor))
            if settings.averaging:
                # The decay rises with the steps, so that the average always spans the same share of them.
                update_average = get_ema_multi_avg_fn(decay=1 - 1 / (1 + settings.averaging * number))
                update_average(averaged, live, number)
        return _means(torch.stack(values).cpu(), list(objective.weights), epoch)


def _trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _means(values: Tensor, names: list[str], epoch: int) -> dict[str, float]:
    """One bad term soon spoils all the others, so name those of the first bad step."""
    for step, row in enumerate(values.tolist(), start=1):
        if bad := [f"{name} = {value}" for name, value in zip(names, row, strict=True) if not math.isfinite(value)]:
            raise Diverged(
                f"The loss is not finite at step {step} of epoch {epoch}: {', '.join(bad)}.\n"
                "Lower lr, or use scaling=auto if the features are very large."
            )
    return dict(zip(names, values.double().mean(dim=0).tolist(), strict=True))
