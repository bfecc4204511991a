"""Validation MAP. The workers share both the embedding and the queries, and the figure does not depend on how."""

import numpy as np
import torch

from csan_dist.methods.base import Embedder
from csan_dist.retrieval.metrics import DIRECTIONS
from csan_dist.retrieval.ranking import score_queries
from csan_dist.training.data import WorkerData
from csan_dist.training.descent import Diverged


@torch.no_grad()
def validate(embedder: Embedder, data: WorkerData) -> dict[str, float]:
    """Calibrate the embedder, and return its MAP in each direction."""
    group = data.group
    embedder.eval()
    y = {m: group.gather(embedder.represent(x, m), data.val_counts) for m, x in data.val_features.items()}
    if not all(rows.isfinite().all() for rows in y.values()):
        raise Diverged("The model's outputs on the validation rows are not finite. Lower lr, or use scaling=auto.")
    embedder.calibrate(y, data.val_labels)

    def product(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        # On the training device, and on torch's threads: NumPy's own would spin beside them.
        left, right = (torch.as_tensor(vectors, device=group.device) for vectors in (queries, gallery))
        return (left @ right.T).cpu().numpy()

    start = sum(data.val_counts[: group.rank])
    mine = slice(start, start + data.val_counts[group.rank])
    sums = torch.zeros(len(DIRECTIONS), dtype=torch.float64, device=group.device)
    for place, (source, target) in enumerate(DIRECTIONS.values() if mine.stop > start else ()):
        queries = embedder.vectors(y[source][mine], source, "query").cpu().numpy()
        gallery = embedder.vectors(y[target], target, "gallery").cpu().numpy()
        scores = score_queries(queries, gallery, data.val_codes[mine], data.val_codes, product=product)
        sums[place] = scores.average_precision.sum()
    return dict(zip(DIRECTIONS, (group.sum(sums) / len(data.val_codes)).tolist(), strict=True))
