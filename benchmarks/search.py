"""Search on 100,000 wide items and a million narrow ones against FAISS's flat index, and `csan search --id`."""

import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import csan_dist
from benchmarks import commands, harness
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching import approximate
from csan_dist.searching.filters import Where
from csan_dist.searching.index import Index, Results
from csan_dist.searching.nearest import top_k
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality
from data_loaders.datasets.reader import Dataset

ITEMS = 1_000_000
WIDE_ITEMS = 100_000
_LABELS = np.arange(WIDE_ITEMS) * 37 % 100  # Each label has 1% of the items, spread evenly.
_REPEATS = 15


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


def _wide_index(data: Path, folder: Path) -> np.ndarray:
    """Indexes blends of real features for the untrained model, and returns real texts' features as queries."""
    dataset, rng = Dataset.open(data), np.random.default_rng(0)
    rows = np.concatenate([part["image"] for part in dataset.features("train")]).astype(np.float32)
    images = rows[rng.integers(len(rows), size=WIDE_ITEMS)] * rng.random((WIDE_ITEMS, 1), dtype=np.float32)
    images += rows[rng.integers(len(rows), size=WIDE_ITEMS)]
    RetrievalModel.untrained(dataset.dims, {}).save(Location.of(folder / "model"))
    np.savez(folder / "images.npz", image=images, label=np.char.mod("%d", _LABELS))
    csan_dist.build_index(folder / "model", folder / "images.npz", folder / "index")
    return rng.permutation(np.unique(np.concatenate(list(dataset.vectors("test", "text"))), axis=0))


def _in_turn(search: Callable[[np.ndarray], object], queries: np.ndarray, count: int) -> float:
    """The median time of searches that each have other queries."""
    batches = iter(np.split(queries[: count * (_REPEATS + 1)], _REPEATS + 1))
    time.sleep(0.2)  # The threads of one library keep spinning for a while, and would slow those of the next.
    return harness.median_seconds(lambda: search(next(batches)), _REPEATS)


def wide_rows(data: Path, folder: Path) -> list[list[str]]:
    """Ours is all of `Index.search`, from features to results. FAISS is given vectors, and filters by a bitmap."""
    import faiss

    features = _wide_index(data, folder)
    plain, preloaded = csan_dist.Index(folder / "index"), csan_dist.Index(folder / "index").preload()
    gallery = np.load(folder / "index" / "image-gallery.npy")
    flat, vectors, rows = faiss.IndexFlatIP(gallery.shape[1]), plain.model.embed(features, "text"), []
    flat.add(gallery)
    for count, percent in ((1, 100), (4, 100), (16, 100), (1, 50), (1, 20), (1, 1)):
        where = {"label": list(range(percent))} if percent < 100 else None
        theirs = _in_turn(partial(_flat_search, flat, where), vectors, count)
        expected = _flat_search(flat, where, vectors[:count]).ravel()
        for name, index in (("opened", plain), ("preloaded", preloaded)):
            search = partial(_search, index, where)
            np.testing.assert_allclose([hit.score for hit in search(features[:count]).results], expected, atol=1e-5)
            ours = _in_turn(search, features, count)
            measure = f"{WIDE_ITEMS:,} items, {count} at once, {percent}% pass, {name}: time over FAISS flat"
            shown = f"{ours / theirs:.2f}x ({ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms)"
            rows.append(harness.target_row(measure, ours / theirs, shown, under=1.25))
    return rows


def _flat_search(flat: Any, where: Where | None, vectors: np.ndarray) -> np.ndarray:
    faiss: Any = importlib.import_module("faiss")  # Its type stubs lack the arguments that it takes.
    if where is None:
        return flat.search(vectors, 10)[0]
    bitmap = np.packbits(np.isin(_LABELS, where["label"]), bitorder="little")
    return flat.search(vectors, 10, params=faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap)))[0]


def _search(index: Index, where: Where | None, features: np.ndarray) -> Results:
    return index.search(features=features, modality="text", where=where)


def wide(features: Path, scratch: Path) -> None:
    """On a feature file whose images and texts share a space of the default encoder's width."""
    csan_dist.import_dataset([features], scratch / "wide" / "data")
    rows = harness.in_fresh_process(wide_rows, scratch / "wide" / "data", scratch / "wide")
    harness.print_table("Exact search, with filters", harness.TARGET_HEADER, rows)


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
