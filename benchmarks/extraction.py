"""The rate of `csan extract`, as a share of the bare encoder's.

    python -m benchmarks.extraction CAPTIONS.csv [--images 32] [--encoder MODEL]

The bare encoder is a dual encoder's two forward passes on tensors that are ready in memory. `extract` is timed whole:
reading the table, checking and decoding images, loading the model, tokenising and writing the dataset.
"""

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image

from csan_dist.encoders import DEFAULT_ENCODER
from csan_dist.encoders.model_files import locate_model
from csan_dist.encoders.pretrained import BATCH_ROWS
from csan_dist.extracting import extract
from data_loaders.sources.captions import read_caption_table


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


def timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    arguments = parser.parse_args()
    collection = read_caption_table(arguments.table)
    paths = collection.paths[: arguments.images]
    rows = [(path, caption) for path, captions in zip(paths, collection.captions, strict=False) for caption in captions]

    bare = timed(bare_encoder(arguments.encoder, paths, [caption for _, caption in rows]))
    with tempfile.TemporaryDirectory() as folder:
        table, name = Path(folder, "captions.csv"), arguments.encoder
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("image", "text"), *rows])
        ours = timed(lambda: extract(table, Path(folder, "out"), image_encoder=name, text_encoder=name))
    shares = {f"share_by_{name}": bare[name] / ours[name] for name in bare}
    print(json.dumps({"images": len(paths), "captions": len(rows), "extract": ours, "bare": bare, **shares}))


if __name__ == "__main__":
    main()
