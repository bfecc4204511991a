"""Image-text retrieval, from your own files to a registered model. Every `csan` command is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csan_dist.clustering.run import cluster_images as cluster_images
    from csan_dist.datasets import inspect_dataset as inspect_dataset
    from csan_dist.extracting import extract as extract
    from csan_dist.importing import import_dataset as import_dataset
    from csan_dist.reports.contact_sheet import contact_sheet as contact_sheet
    from csan_dist.reports.report import report as report
    from csan_dist.retrieval.metrics import mean_average_precision as mean_average_precision
    from csan_dist.saved_models import evaluate as evaluate
    from csan_dist.saved_models import load_model as load_model
    from csan_dist.searching.building import build_index as build_index
    from csan_dist.searching.index import Index as Index
    from csan_dist.searching.index import search as search
    from csan_dist.tracking.promotion import promote as promote
    from csan_dist.tracking.syncing import sync as sync
    from csan_dist.training.run import train as train
    from csan_dist.tuning.comparison import compare as compare
    from csan_dist.tuning.tuner import tune as tune
    from data_loaders.errors import UserError as UserError

# Imported on first use: torch, Ray and MLflow take seconds, and most commands need only some of them.
_HOMES = {
    "UserError": "data_loaders.errors",
    "cluster_images": "csan_dist.clustering.run",
    "evaluate": "csan_dist.saved_models",
    "extract": "csan_dist.extracting",
    "import_dataset": "csan_dist.importing",
    "inspect_dataset": "csan_dist.datasets",
    "load_model": "csan_dist.saved_models",
    "mean_average_precision": "csan_dist.retrieval.metrics",
    "sync": "csan_dist.tracking.syncing",
    "tune": "csan_dist.tuning.tuner",
    "compare": "csan_dist.tuning.comparison",
    "report": "csan_dist.reports.report",
    "promote": "csan_dist.tracking.promotion",
    "build_index": "csan_dist.searching.building",
    "search": "csan_dist.searching.index",
    "Index": "csan_dist.searching.index",
    "contact_sheet": "csan_dist.reports.contact_sheet",
    "train": "csan_dist.training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
