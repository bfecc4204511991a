import torch
from torch import nn
from torch.nn import functional as F

from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.settings import GradientSettings, Positive, Width


class ContrastiveSettings(GradientSettings, frozen=True):
    hidden: Width = 64
    temperature: Positive = 0.2


class Projections(Embedder):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.linear = per_modality(lambda modality: nn.Linear(shape.dims[modality], settings.hidden))

    def represent(self, x, modality):
        return self.linear[modality](x)


class Contrastive(Objective):
    def __init__(self, embedder, settings, shape):
        super().__init__()
        self.embedder, self.temperature = embedder, settings.temperature
        self.weights = {"contrastive": 1.0}

    def forward(self, batch):  # This worker's rows.
        return {modality: F.normalize(self.embedder.represent(x, modality)) for modality, x in batch.features.items()}

    def terms(self, rows):  # All workers' rows.
        logits = rows["image"] @ rows["text"].T / self.temperature
        return {"contrastive": F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))}


METHOD = Method(ContrastiveSettings, Projections, Contrastive, uses_unlabelled=True)
