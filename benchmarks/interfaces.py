"""Every command and its function, on a small and a large generated input, beside the least that the work could cost."""

import csv
import itertools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.manifold import TSNE

import csan_dist
from benchmarks import floors, harness
from csan_dist.encoders import load_encoder
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location

IMAGE_ENCODER, TEXT_ENCODER = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L12-v2"
WORDS = ["dog", "cat", "boat", "train", "tree", "house", "river", "child", "horse", "road", "cloud", "table"]
_ARROW = "import numpy, pyarrow.parquet"
_TORCH = f"{_ARROW}, torch"
_MLFLOW = "import mlflow.store.tracking.sqlalchemy_store"
_TRANSFORMERS = "from transformers import AutoModel, AutoTokenizer, BertModel"


@dataclass(frozen=True)
class Size:
    name: str
    pairs: int
    dims: tuple[int, int]
    classes: int
    pictures: int


SIZES = [Size("small", 1_500, (512, 384), 12, 24), Size("large", 50_000, (768, 512), 60, 240)]


@dataclass(frozen=True)
class Case:
    title: str
    command: Callable[[Path], list[object]]
    """Like `function`, it is given a new place to write to."""
    function: Callable[[Path], object]
    libraries: str
    least: Callable[[], float]


def main(scratch: Path) -> None:
    header = [
        "Command",
        "Input",
        "Process, s",
        "Its libraries' import",
        "Peak GB",
        "Function, s",
        "Least",
        "Over least",
    ]
    harness.print_table("Every command", header, _rows(scratch))


def _rows(scratch: Path) -> Iterator[list[str]]:
    places = (scratch / f"out-{number}" for number in itertools.count())
    for size in SIZES:
        folder = scratch / size.name
        folder.mkdir()
        for case in itertools.chain(_on_features(size, folder), _on_raw_files(size, folder)):
            if size is SIZES[0]:
                case.function(next(places))  # Imports, compiles, and creates the MLflow store.
            whole, peak = harness.seconds_and_peak("-m", "csan_dist", *case.command(next(places)))
            called, least = harness.median_seconds(partial(case.function, next(places)), 1, warm_up=0), case.least()
            figures = [whole, floors.importing(case.libraries), peak, called, least]
            yield [f"`{case.title}`", size.name, *(f"{figure:.3g}" for figure in figures), f"{called / least:.1f}x"]


def _on_features(size: Size, folder: Path) -> Iterator[Case]:
    rng, runs = np.random.default_rng(size.pairs), folder.parent / "runs"
    labels = rng.integers(size.classes, size=size.pairs)
    image, text = (
        rng.random((size.classes, dim), np.float32)[labels] + 5 * rng.random((size.pairs, dim), np.float32)
        for dim in size.dims
    )
    source, queries, data, index = (folder / name for name in ("features.npz", "queries.npy", size.name, "index"))
    np.savez(source, image=image, text=text, label=labels)
    np.save(queries, text[:1000])
    csan_dist.import_dataset(source, data)
    run = csan_dist.train(data, storage=runs, settings={"epochs": 2})
    width, uri = csan_dist.build_index(run.model, data, index).width, str(run.model_uri)
    model, client = csan_dist.load_model(run.model), Store.existing(Location.of(runs)).client()

    def training(epochs: int) -> float:
        return floors.products_of(lambda: csan_dist.train(data, storage=runs, settings={"epochs": epochs}))

    def embedding(rows: int) -> float:
        both = floors.products_of(lambda: [model.embed(image[:100], "image"), model.embed(text[:100], "text")])
        return both * rows / 100

    def unsent(out: Path) -> Path:
        shutil.copytree(runs / run.name, out / run.name)
        return out

    def sending() -> float:
        new = Store.of(Location.of(folder / "new-store"))
        assert new
        return harness.median_seconds(lambda: new.client().search_experiments(), 1, warm_up=0)

    one_epoch, two_epochs = training(1), training(2)
    in_runs: dict[str, Any] = {"storage": runs}
    yield Case(
        "import",
        lambda out: ["import", source, "--out", out],
        lambda out: csan_dist.import_dataset(source, out),
        _ARROW,
        lambda: floors.copying(source) + floors.hashing(data),
    )
    yield Case(
        "inspect --verify",
        lambda _: ["inspect", data, "--verify"],
        lambda _: csan_dist.inspect_dataset(data, verify=True),
        _ARROW,
        lambda: floors.hashing(data),
    )
    yield Case(
        "train, 2 epochs",
        lambda _: ["train", data, "--storage", runs, "--set", "epochs=2"],
        lambda _: csan_dist.train(data, settings={"epochs": 2}, **in_runs),
        f"{_TORCH}; {_MLFLOW}",
        lambda: two_epochs,
    )
    yield Case(
        "train --workers 2, 2 epochs",
        lambda _: ["train", data, "--storage", runs, "--workers", 2, "--set", "epochs=2"],
        lambda _: csan_dist.train(data, workers=2, settings={"epochs": 2}, **in_runs),
        f"{_TORCH}, ray.train.torch; {_MLFLOW}",
        lambda: two_epochs,
    )
    yield Case(
        "evaluate",
        lambda _: ["evaluate", run.model, data],
        lambda _: csan_dist.evaluate(run.model, data),
        _TORCH,
        lambda: embedding(size.pairs // 10) + floors.ranking(size.pairs // 10, width),
    )
    yield Case(
        "tune, 4 trials of 1 epoch",
        lambda _: ["tune", data, "--storage", runs, "--trials", 4, "--set", "epochs=1"],
        lambda _: csan_dist.tune(data, trials=4, settings={"epochs": 1}, **in_runs),
        f"{_TORCH}, optuna, ray.tune; {_MLFLOW}",
        lambda: one_epoch + 3 * (two_epochs - one_epoch),
    )
    yield Case(
        "compare, 2 runs of 2 epochs",
        lambda _: ["compare", data, "--storage", runs, "--methods", "csan", "--seeds", 2, "--set", "epochs=2"],
        lambda _: csan_dist.compare([data], methods=["csan"], seeds=2, settings={"epochs": 2}, **in_runs),
        f"{_TORCH}, ray; {_MLFLOW}",
        lambda: 2 * two_epochs,
    )
    points = model.embed(image[: 2 * min(600, size.pairs // 10)], "image")
    yield Case(
        "report",
        lambda _: ["report", run.name, "--storage", runs],
        lambda _: csan_dist.report(run.name, **in_runs),
        f"{_TORCH}, matplotlib.figure, sklearn.manifold; {_MLFLOW}",
        lambda: harness.median_seconds(lambda: TSNE(init="random", max_iter=500).fit(points), 1, warm_up=0),
    )
    yield Case(
        "promote",
        lambda _: ["promote", uri, "--storage", runs],
        lambda _: csan_dist.promote(uri, **in_runs),
        f"{_TORCH}; {_MLFLOW}",
        lambda: harness.median_seconds(
            lambda: (client.search_model_versions(max_results=1), csan_dist.load_model(run.model)), 3
        ),
    )
    yield Case(
        "sync, into a new store",
        lambda out: ["sync", "--storage", unsent(out)],
        lambda out: csan_dist.sync(unsent(out)),
        f"{_TORCH}; {_MLFLOW}",
        sending,
    )
    yield Case(
        "index",
        lambda out: ["index", run.model, data, "--out", out],
        lambda out: csan_dist.build_index(run.model, data, out),
        _TORCH,
        lambda: floors.reading(data) + embedding(size.pairs),
    )
    yield Case(
        "search --id",
        lambda _: ["search", index, "--id", "7", "--from", "text"],
        lambda _: csan_dist.search(index, id="7", modality="text"),
        _ARROW,
        lambda: floors.reading(index) / 2,
    )
    yield Case(
        "search --features, 1,000 rows",
        lambda _: ["search", index, "--features", queries, "--from", "text"],
        lambda _: csan_dist.search(index, features=text[:1000], modality="text"),
        _TORCH,
        lambda: embedding(500) + floors.products(2 * 1000 * size.pairs * width),
    )
    yield Case(
        "cluster-images, 2 starts",
        lambda out: [
            "cluster-images",
            data,
            "-k",
            size.classes,
            "--restarts",
            2,
            "--out",
            out / "k.csv",
            "--storage",
            runs,
        ],
        lambda out: csan_dist.cluster_images(data, size.classes, out / "k.csv", restarts=2, **in_runs),
        f"{_ARROW}, numba, scipy.stats; {_MLFLOW}",
        # A start sweeps each modality ten times or more, and a sweep scores each image against each cluster.
        lambda: floors.products(2 * 10 * 2 * size.pairs * size.classes * sum(size.dims)),
    )


def _on_raw_files(size: Size, folder: Path) -> Iterator[Case]:
    rng, table, data, index = np.random.default_rng(0), folder / "captions.csv", folder / "raw", folder / "raw-index"
    rows = [(folder / f"{n}.jpg", " ".join(rng.choice(WORDS, 12)), WORDS[n % 2]) for n in range(size.pictures)]
    for path, _, _ in rows:
        Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((1280, 960)).save(path)
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("image", "text", "label"), *rows])
    encoders: dict[str, Any] = {"image_encoder": IMAGE_ENCODER, "text_encoder": TEXT_ENCODER}
    records = csan_dist.extract(table, data, **encoders).encoders
    csan_dist.build_index(csan_dist.train(data, storage=folder.parent / "runs").model, data, index)
    image, text = (load_encoder(records[modality]) for modality in ("image", "text"))
    yield Case(
        "extract",
        lambda out: ["extract", table, "--out", out, "--image-encoder", IMAGE_ENCODER, "--text-encoder", TEXT_ENCODER],
        lambda out: csan_dist.extract(table, out, **encoders),
        _TRANSFORMERS,
        lambda: size.pictures * floors.products_of(lambda: (image.encode(rows[0][:1]), text.encode(rows[0][1:2]))),
    )
    yield Case(
        "search --text",
        lambda _: ["search", index, "--text", "a dog by the river"],
        lambda _: csan_dist.search(index, text="a dog by the river"),
        _TRANSFORMERS,
        lambda: harness.median_seconds(lambda: text.encode(["a dog by the river"]), 5),
    )
