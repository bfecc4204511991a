"""A model -> ONNX files, or an index -> a Parquet file."""

import os

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.searching.card import CARD
from csan_dist.searching.export import IndexExport, export_index
from csan_dist.searching.index import Index
from csan_dist.tracking.registry import MODEL_SCHEMES
from data_loaders.common.errors import needs_extra
from data_loaders.common.storage import Address, Location


class ModelExport(BaseModel, frozen=True):
    """What `export` wrote for a model."""

    path: str
    """The folder, whose `export.json` describes its other files."""
    width: int
    """How many numbers a vector has."""
    inputs: dict[str, list[str]]
    """For each modality, the names of its graph's inputs."""


@checked
def export(source: Address, out: Address, *, storage: Address | None = None) -> ModelExport | IndexExport:
    """Writes a model as ONNX, or an index as Parquet, for use without this project. docs/export.md describes both.

    Args:
        source: An index, or a model as `load_model` takes it.
        out: A new folder for a model, or a new file for an index. It may be an s3:// or gs:// URI.
        storage: The folder or URI that holds the runs and their MLflow store. By default `$CSAN_STORAGE`, or `./runs`.

    Returns:
        What was written.
    """
    if not os.fspath(source).startswith(MODEL_SCHEMES) and (Location.of(source) / CARD).is_file():
        return export_index(Index(source), Location.of(out))
    return _export_model(source, Location.of(out), storage)


def _export_model(source: Address, out: Location, storage: Address | None) -> ModelExport:
    out.refuse_if_occupied()
    from csan_dist.api.load_model import load_model  # An index's export does without torch.

    with needs_extra("extract"):
        from csan_dist.exporting.folder import export_model
    card = export_model(load_model(source, storage=storage), out)
    inputs = {str(modality): graph.inputs for modality, graph in card.graphs.items()}
    return ModelExport(path=str(out), width=card.width, inputs=inputs)
