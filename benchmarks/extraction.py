"""The rate of `csan extract`, as a share of the bare encoder's.

The bare encoder is a dual encoder's two forward passes on tensors that are ready in memory. `extract` is timed whole:
reading the table, checking and decoding images, loading the model, tokenising and writing the dataset.
"""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image

from benchmarks import harness
from csan_dist.api.extract import extract
from csan_dist.encoders import DEFAULT_ENCODER
from csan_dist.encoders.model_files import locate_model
from csan_dist.encoders.pretrained import BATCH_ROWS
from data_loaders.sources.raw.collection import by_image
from data_loaders.sources.raw.reader import read_raw

IMAGES = 32


def bare_encoder(name: str, paths: Sequence[Path], captions: Sequence[str]) -> Callable[[], None]:
    folder, _, _ = locate_model(name, None)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(device)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    padding = "max_length" if model.config.model_type.startswith("siglip") else "longest"
    size = BATCH_ROWS[device]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    images = [processor(images=pictures[at : at + size], return_tensors="pt") for at in range(0, len(paths), size)]
    texts = [
        processor(text=captions[at : at + size], padding=padding, truncation=True, return_tensors="pt")
        for at in range(0, len(captions), size)
    ]

    @torch.inference_mode()
    def run(batches: slice = slice(None)) -> None:
        for forward, inputs in ((model.get_image_features, images), (model.get_text_features, texts)):
            for batch in inputs[batches]:
                forward(**batch.to(device)).pooler_output.cpu()

    run(slice(1))  # Warm: the weights are paged in.
    return run


def main(captions: Path, scratch: Path) -> None:
    collection = by_image(read_raw(captions))
    paths, table = [Path(image.path) for image in collection.images[:IMAGES]], scratch / "captions.csv"
    rows = [(path, caption) for path, captions in zip(paths, collection.captions, strict=False) for caption in captions]
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "text"), *rows])
    bare = harness.median_seconds(bare_encoder(DEFAULT_ENCODER, paths, [caption for _, caption in rows]), 1, warm_up=0)
    ours = harness.median_seconds(lambda: extract(table, scratch / "extracted"), 1, warm_up=0)
    row = [IMAGES, len(rows), f"{ours:.1f} s", f"{bare:.1f} s", f"{bare / ours:.0%}"]
    harness.print_table("Extraction", ["Images", "Captions", "`extract`", "Bare encoder", "Share of its rate"], [row])
