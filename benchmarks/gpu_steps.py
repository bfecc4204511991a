"""CSAN's training step at XMediaNet's shape, for the GPU benchmark."""

import itertools

import torch
from torch.nn import functional as F

from benchmarks import step
from benchmarks.gpu_results import Result
from csan_dist.methods import csan
from csan_dist.methods.settings import Shape
from csan_dist.training.cuda_graphs import WARM_UP_STEPS
from csan_dist.training.gradient_trainer import Stepper
from csan_dist.training.group import WorkerGroup
from data_loaders.batching.batches import Batch

_CPU = torch.device("cpu")
_SMALL_SHAPE, _SMALL_SETTINGS = Shape({"image": 96, "text": 32}, 10, False, 1000), {"hidden": 64}
_COMPARED_STEPS = WARM_UP_STEPS + 5
"""Enough that some are replayed from a graph, and that a wrong update would show in the losses."""
_TOLERANCE = 0.02
"""bfloat16 rounds each number by up to 0.4%."""


def measure(device: torch.device, recipe: str, cuda_graphs: str) -> Result:
    shape, smaller = (step.SHAPE, {}) if device.type == "cuda" else (_SMALL_SHAPE, _SMALL_SETTINGS)
    settings = csan.METHOD.configure(recipe, smaller | {"cuda_graphs": cuda_graphs}).for_data(shape)
    assert isinstance(settings, csan.CsanSettings) and settings.lr and settings.batch_size
    lr, rows = settings.lr, settings.batch_size

    plain = step.plain_step(_model(settings, shape).to(device), lr)
    stepper = Stepper(_model(settings, shape), settings, WorkerGroup(device))
    batches = itertools.cycle(_batches(shape, rows, device))
    plain_seconds = step.seconds_each(lambda: plain(next(batches)), device, repeats=9)
    seconds = step.seconds_each(lambda: stepper.step(next(batches), lr), device, repeats=9)
    del stepper

    # Dropout draws other random numbers on another device.
    settings = settings.model_copy(update={"dropout": 0.0})
    plain, stepper = (
        step.plain_step(_model(settings, shape), lr),
        Stepper(_model(settings, shape), settings, WorkerGroup(device)),
    )
    theirs = torch.stack([plain(batch) for batch in _batches(shape, rows, _CPU)])
    terms = torch.stack([stepper.step(batch, lr) for batch in _batches(shape, rows, device)]).cpu()
    error = float((terms @ torch.tensor(list(stepper.objective.weights.values())) / theirs - 1).abs().max())

    name = f"Step of the {recipe} recipe, batch {rows}{', `cuda_graphs=on`' if cuda_graphs == 'on' else ''}"
    return Result(name, plain_seconds, seconds, f"{len(theirs)} steps' losses within {error:.1e}", error < _TOLERANCE)


def _model(settings: csan.CsanSettings, shape: Shape) -> csan.Csan:
    torch.manual_seed(0)
    return csan.Csan(csan.Generators(settings, shape), settings, shape)


def _batches(shape: Shape, rows: int, device: torch.device) -> list[Batch]:
    """Noise around a centre for each class, so that the loss falls from step to step."""
    torch.manual_seed(1)
    centres = {modality: torch.randn(shape.classes, dim) for modality, dim in shape.dims.items()}
    batches = []
    for classes in torch.randint(shape.classes, (_COMPARED_STEPS, rows)):
        features = {m: torch.normal(centre[classes], 1.0).div(3).to(device) for m, centre in centres.items()}
        batches.append(Batch(features, F.one_hot(classes, shape.classes).float().to(device)))
    return batches
