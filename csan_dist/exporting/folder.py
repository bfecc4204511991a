"""Writes an exported model's folder, whole or not at all."""

import logging
import tempfile
from pathlib import Path

from csan_dist.exporting.card import CARD, ExportCard, Graph
from csan_dist.exporting.graphs import ROLES, BothRoles, check_graph, write_graph
from csan_dist.exporting.sides import side_of
from csan_dist.models.saved import RetrievalModel
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Modality

logger = logging.getLogger(__name__)


def export_model(model: RetrievalModel, out: Location) -> ExportCard:
    """Writes a graph for each modality, each checked against the model.

    Args:
        model: The model, on the CPU.
        out: A new folder.

    Returns:
        What describes the export.
    """
    with tempfile.TemporaryDirectory(prefix="csan-export-") as scratch:
        graphs = {modality: export_side(model, modality, Path(scratch)) for modality in MODALITIES}
        card = ExportCard(
            method=model.card.method, model_fingerprint=model.card.fingerprint, width=model.width, graphs=graphs
        )
        with out.new_folder() as staging:
            for file in Path(scratch).iterdir():
                (staging / file.name).write(file.read_bytes(), durable=True)
            (staging / CARD).write_json(card.model_dump(exclude_none=True), durable=True)
    return card


def export_side(model: RetrievalModel, modality: Modality, folder: Path) -> Graph:
    """Writes one modality's files into a local folder, and returns what describes them."""
    logger.info("Exporting the %s side", modality)
    side, file = side_of(model.card, modality), folder / f"{modality}.onnx"
    write_graph(BothRoles(side.encoder, model.chain, modality), side.example, side.free_axes, file)
    check_graph(file, side.probe, {role: model.embed(side.probe_features, modality, role) for role in ROLES})
    for name, text in side.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return Graph(file=file.name, inputs=list(side.example), **side.description)
