"""Search on a million items against FAISS's flat index, and `csan search --id` as a whole process."""

import time
from functools import partial
from pathlib import Path

import numpy as np

import csan_dist
from benchmarks import commands, harness
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching import approximate
from csan_dist.searching.nearest import top_k
from data_loaders.datasets.items import Modality
from data_loaders.datasets.reader import Dataset

ITEMS = 1_000_000


def _blends(model: RetrievalModel, dataset: Dataset, modality: Modality, count: int) -> np.ndarray:
    """The model's vectors for many distinct items: random blends of the features of two real ones."""
    rows = np.concatenate([part[modality] for part in dataset.features("train")]).astype(np.float32)
    rng, parts = np.random.default_rng(0), []
    for _ in range(count // 2000):
        blend = rows[rng.integers(len(rows), size=2000)]
        blend *= rng.random((2000, 1), dtype=np.float32)
        blend += rows[rng.integers(len(rows), size=2000)]
        parts.append(model.embed(blend, modality))
    return np.concatenate(parts)


def _million(model_folder: str, data: Path) -> list[list[str]]:
    import faiss

    model, dataset = csan_dist.load_model(model_folder), Dataset.open(data)
    gallery, asking = _blends(model, dataset, "image", ITEMS), _blends(model, dataset, "text", 2000)
    queries, flat = asking[:1000], faiss.IndexFlatIP(gallery.shape[1])
    flat.add(gallery)
    began = time.perf_counter()
    quick = approximate.load(np.frombuffer(approximate.build(gallery, [asking[1000:1500]])[0], np.uint8))
    building, rows = time.perf_counter() - began, []
    for count, repeats in ((1, 15), (1000, 1)):
        some = queries[:count]
        theirs, ours, fast = (
            harness.median_seconds(partial(search, some, k=10), repeats)
            for search in (flat.search, partial(top_k, gallery=gallery), quick.search)
        )
        shown = f"{ours / theirs:.2f}x ({ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms)"
        rows.append(
            harness.target_row(f"Exact, {count:,} at once, time over FAISS flat", ours / theirs, shown, under=1.25)
        )
        shown = f"{ours / fast:.1f}x ({fast * 1e3:.1f} ms)"
        rows.append(
            harness.target_row(f"Approximate, {count:,} at once, against exact", ours / fast, shown, at_least=10)
        )
    found, exact = quick.search(queries, 10)[1], top_k(queries, gallery, 10)[1]
    recall = float((found[:, :, None] == exact[:, None, :]).any(axis=2).mean())
    return [
        *rows,
        harness.target_row(f"Its recall@10 (built in {building:.0f} s)", recall, f"{recall:.3f}", at_least=0.95),
    ]


def main(large: Path, small: Path, scratch: Path) -> None:
    models = [csan_dist.train(data, storage=scratch / "runs").model for data in (large, small)]
    rows = harness.in_fresh_process(_million, models[0], large)
    csan_dist.build_index(models[1], small, scratch / "index")
    first = next(Dataset.open(small).tables("test", ["id"]))["id"][0].as_py()
    seconds = harness.median_seconds(
        lambda: commands.csan("search", scratch / "index", "--id", first, "--from", "text"), 5
    )
    rows.append(harness.target_row("`csan search --id` on Pascal, seconds", seconds, f"{seconds:.2f}", under=1.5))
    harness.print_table("Search", harness.TARGET_HEADER, rows)
