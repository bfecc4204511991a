"""Validation MAP. The workers share both the embedding and the queries, and the figure does not depend on how."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from csan_dist.evaluation.metrics import DIRECTIONS
from csan_dist.evaluation.ranking import score_queries
from csan_dist.methods.base import Embedder
from csan_dist.training.data import WorkerData
from csan_dist.training.gradient_trainer import Diverged
from data_loaders.datasets.items import Modality

_CHOOSING_QUERIES = 500


@torch.no_grad()
def validate(embedder: Embedder, data: WorkerData) -> dict[str, float]:
    """Calibrate the embedder, and return its MAP in each direction."""
    group = data.group
    embedder.eval()
    y = {m: group.gather(embedder.represent(x, m), data.val_counts) for m, x in data.val_features.items()}
    if not all(rows.isfinite().all() for rows in y.values()):
        raise Diverged("The model's outputs on the validation rows are not finite. Lower lr, or use scaling=auto.")
    embedder.calibrate(y, data.val_labels)

    start = sum(data.val_counts[: group.rank])
    mine = np.arange(start, start + data.val_counts[group.rank])
    stride = math.ceil(len(data.val_codes) / _CHOOSING_QUERIES)
    maps = None
    for name, values in embedder.choices.items():
        buffer, tried = embedder.get_buffer(name), {}
        for value in values:
            buffer.fill_(value)
            tried[value] = _maps(embedder, y, data, mine[mine % stride == 0])
        best = max(tried, key=lambda value: sum(tried[value].values()))
        buffer.fill_(best)
        maps = tried[best]
    return maps if maps and stride == 1 else _maps(embedder, y, data, mine)


def _maps(embedder: Embedder, y: Mapping[Modality, Tensor], data: WorkerData, rows: np.ndarray) -> dict[str, float]:
    """Over the queries of all workers, of which `rows` are this one's."""
    device = data.group.device

    def product(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        # On the training device, and on torch's threads: NumPy's own would spin beside them.
        left, right = (torch.as_tensor(vectors, device=device) for vectors in (queries, gallery))
        return (left @ right.T).cpu().numpy()

    sums = dict.fromkeys(DIRECTIONS, 0.0)
    for name, (source, target) in DIRECTIONS.items() if len(rows) else ():
        queries = embedder.vectors(y[source], source, "query").cpu().numpy()[rows]
        gallery = embedder.vectors(y[target], target, "gallery").cpu().numpy()
        scores = score_queries(queries, gallery, data.val_codes[rows], data.val_codes, product=product)
        sums[name] = scores.average_precision.sum()
    *totals, count = data.group.sum(
        torch.tensor([*sums.values(), len(rows)], dtype=torch.float64, device=device)
    ).tolist()
    return {name: total / count for name, total in zip(DIRECTIONS, totals, strict=True)}
