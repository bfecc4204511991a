"""MAP in both directions, as validation takes it after each epoch, for the GPU benchmark."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import harness
from benchmarks.gpu_results import Result
from csan_dist.evaluation.evaluator import Evaluator
from csan_dist.evaluation.protocols import Directions, Protocols
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset

_ITEMS = {"cuda": 8000, "cpu": 600}
"""On a GPU, a fifth of XMediaNet."""
_WIDTH = 256
"""About that of the default model's vectors."""
_TOLERANCE = 1e-4
"""Another device's rounding swaps a few neighbours in a ranking."""


def measure(device: torch.device, scratch: Path) -> Result:
    torch.manual_seed(0)
    classes = torch.arange(_ITEMS[device.type]) % harness.XMEDIANET_CLASSES
    # With this much noise MAP is far from both 0 and 1, where a wrong ranking might not show.
    centres = 0.45 * torch.randn(harness.XMEDIANET_CLASSES, _WIDTH)[classes]
    image, text = (F.normalize(torch.normal(centres, 1.0)) for _ in range(2))
    vectors, on_device = {"image": image.to(device), "text": text.to(device)}, classes.to(device)
    directions = _by_class(classes, scratch / "gpu-evaluation")

    def ours() -> float:
        return fmean(Evaluator(lambda rows, _: vectors[rows.modality]).mean_average_precision(directions).values())

    plain_seconds = harness.median_seconds(lambda: plain_map(vectors["image"], vectors["text"], on_device), 5)
    found, expected = ours(), plain_map(image, text, classes)
    name, difference = f"MAP of {len(classes):,} x {len(classes):,}, both ways", f"{found:.5f} for {expected:.5f}"
    return Result(name, plain_seconds, harness.median_seconds(ours, 5), difference, abs(found - expected) < _TOLERANCE)


def plain_map(image: Tensor, text: Tensor, classes: Tensor) -> float:
    """All queries at once, with no loop. Unlike ours, it needs memory for all the scores, and ignores ties."""
    scores, ranks = image @ text.T, torch.arange(1, len(classes) + 1, device=classes.device)
    maps = []
    for direction in (scores, scores.T):
        is_relevant = (classes[direction.argsort(dim=1, descending=True)] == classes[:, None]).float()
        precisions = is_relevant.cumsum(dim=1) / ranks * is_relevant
        maps.append(float((precisions.sum(dim=1) / is_relevant.sum(dim=1)).mean()))
    return fmean(maps)


def _by_class(classes: Tensor, folder: Path) -> Directions:
    """A protocol comes from a dataset, of which only the labels matter here."""
    labels, features = Labels.from_names([[str(code)] for code in classes.tolist()]), np.ones((len(classes), 1), "f4")
    ids, splits = list(map(str, range(len(classes)))), np.full(len(classes), "test")
    write_dataset(Items(features, features, labels, ids, splits), Location.of(folder))
    return Protocols(Dataset.open(folder), "test").by_class()
