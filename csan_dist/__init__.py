"""Image-text retrieval, from your own files to a registered model. Every `csan` command is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csan_dist.api.build_index import build_index as build_index
    from csan_dist.api.cluster_images import cluster_images as cluster_images
    from csan_dist.api.compare import compare as compare
    from csan_dist.api.contact_sheet import contact_sheet as contact_sheet
    from csan_dist.api.evaluate import evaluate as evaluate
    from csan_dist.api.export import export as export
    from csan_dist.api.extract import extract as extract
    from csan_dist.api.import_dataset import import_dataset as import_dataset
    from csan_dist.api.inspect_dataset import inspect_dataset as inspect_dataset
    from csan_dist.api.load_model import load_model as load_model
    from csan_dist.api.mean_average_precision import mean_average_precision as mean_average_precision
    from csan_dist.api.promote import promote as promote
    from csan_dist.api.report import report as report
    from csan_dist.api.search import Index as Index
    from csan_dist.api.search import search as search
    from csan_dist.api.serve import serve as serve
    from csan_dist.api.sync import sync as sync
    from csan_dist.api.train import train as train
    from csan_dist.api.tune import tune as tune
    from data_loaders.common.errors import UserError as UserError

# Imported on first use: torch, Ray and MLflow take seconds, and most commands need only some of them.
_HOMES = {
    "UserError": "data_loaders.common.errors",
    "cluster_images": "csan_dist.api.cluster_images",
    "evaluate": "csan_dist.api.evaluate",
    "export": "csan_dist.api.export",
    "extract": "csan_dist.api.extract",
    "import_dataset": "csan_dist.api.import_dataset",
    "inspect_dataset": "csan_dist.api.inspect_dataset",
    "load_model": "csan_dist.api.load_model",
    "mean_average_precision": "csan_dist.api.mean_average_precision",
    "sync": "csan_dist.api.sync",
    "tune": "csan_dist.api.tune",
    "compare": "csan_dist.api.compare",
    "report": "csan_dist.api.report",
    "promote": "csan_dist.api.promote",
    "build_index": "csan_dist.api.build_index",
    "search": "csan_dist.api.search",
    "serve": "csan_dist.api.serve",
    "Index": "csan_dist.api.search",
    "contact_sheet": "csan_dist.api.contact_sheet",
    "train": "csan_dist.api.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
