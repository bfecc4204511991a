"""`csan extract` against a plain transformers loop, and `csan search --text` as a process."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

import csan_dist
from benchmarks import commands, harness, plain_loop
from csan_dist.encoders import DEFAULT_ENCODER
from csan_dist.encoders.fast.queries import prepare_for_queries

SMALL_ENCODERS = ("facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2")
PASCAL_IMAGES = 150
PHOTOS = 100
PHOTO_SIZE = (4000, 3000)
GALLERY_IMAGES = 20
QUERY = "a dog on a sofa"


@contextmanager
def empty_cache() -> Iterator[None]:
    """As on a machine that has downloaded the models, but has converted none."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, CSAN_CACHE=cache):
        yield


def captions_of(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "captions.csv")
    return table.assign(image=[str(folder.resolve() / name) for name in table["image"]])


def every_nth_image(table: pd.DataFrame, count: int) -> pd.DataFrame:
    images = table["image"].unique()
    return table[table["image"].isin(images[:: len(images) // count][:count])]


def as_photos(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Enlarges each image to 12 megapixels. Grain gives the file the 3 MB or so that a phone's has."""
    folder.mkdir()
    grain = np.random.default_rng(0).integers(-6, 7, (*PHOTO_SIZE[::-1], 1), dtype=np.int16)
    photos = {path: str(folder / f"{number}.jpg") for number, path in enumerate(table["image"].unique())}
    for path, photo in photos.items():
        large = np.asarray(Image.open(path).convert("RGB").resize(PHOTO_SIZE))
        Image.fromarray((large + grain).clip(0, 255).astype(np.uint8)).save(photo, quality=90)
    return table.assign(image=table["image"].map(photos))


def race(name: str, table: pd.DataFrame, encoders: tuple[str, str], scratch: Path) -> list[list[str]]:
    """Both sides are whole processes. Ours runs twice: on an empty cache, and again."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    table[["image", "text"]].to_csv(folder / "captions.csv", index=False)
    plain_seconds, _ = harness.seconds_and_peak(
        plain_loop.__file__, folder / "captions.csv", *encoders, folder / "plain"
    )
    plain = np.load(folder / "plain.npz")
    options = ["--image-encoder", encoders[0], "--text-encoder", encoders[1]]
    rows = []
    with empty_cache():
        for run in ("first", "again"):
            out = folder / run
            seconds, peak = harness.seconds_and_peak(
                "-m", "csan_dist", "extract", folder / "captions.csv", "--out", out, *options
            )
            stored = pd.concat(map(pd.read_parquet, out.glob("*.parquet"))).set_index("path").loc[plain["path"]]
            ours = {"image": np.stack(stored["image"]), "text": np.stack(stored["text_vectors"].explode())}
            cosines = " / ".join(f"{(ours[key] * plain[key]).sum(axis=1).mean():.4f}" for key in ours)
            precisions = " / ".join(csan_dist.inspect_dataset(out).precisions.values())
            times = [
                f"{seconds:.1f}",
                f"{plain_seconds:.1f} ({plain['seconds']:.1f})",
                f"{plain_seconds / seconds:.1f}x",
            ]
            rows.append([name, run, precisions, *times, cosines, f"{peak:.2f}"])
    return rows


def main(data: Path, scratch: Path) -> None:
    pascal, ucm, default = captions_of(data / "pascal"), captions_of(data / "ucm"), (DEFAULT_ENCODER, DEFAULT_ENCODER)
    photos = as_photos(every_nth_image(pascal, PHOTOS), scratch / "photos")
    cases = {
        f"{PASCAL_IMAGES} of Pascal": (every_nth_image(pascal, PASCAL_IMAGES), default),
        "UCM's test split": (ucm[ucm["split"] == "test"], default),
        f"{PHOTOS} photos of 12 megapixels": (photos, SMALL_ENCODERS),
    }
    harness.print_table(
        "Extraction",
        ["Data", "Run", "Image / text in", "Seconds", "Plain (its loop alone)", "Speed", "Cosine", "Peak GB"],
        (row for name, (table, encoders) in cases.items() for row in race(name, table, encoders, scratch)),
    )


def text_search(data: Path, scratch: Path) -> None:
    """`csan search --text` as a process, before and after the text encoder is in the cache."""
    table, index = scratch / "gallery.csv", scratch / "gallery-index"
    every_nth_image(captions_of(data / "pascal"), GALLERY_IMAGES).to_csv(table, index=False)
    with empty_cache():
        csan_dist.build_index(DEFAULT_ENCODER, table, index, modality="image", precision="float32")
        # The function, in a process of its own, since the command would start the conversion.
        script = f"import csan_dist; csan_dist.search({str(index)!r}, text={QUERY!r})"
        before = harness.median_seconds(lambda: harness.seconds_and_peak("-c", script), 5)
        prepare_for_queries(csan_dist.Index(index).model.card.encoders["text"])
        after = harness.median_seconds(lambda: commands.csan("search", index, "--text", QUERY), 5)
    shown = f"{after / before:.2f}x ({after:.1f} s against {before:.1f} s)"
    row = harness.target_row("`csan search --text`, over the same in transformers", after / before, shown, under=0.5)
    harness.print_table("A text search as a process", harness.TARGET_HEADER, [row])
