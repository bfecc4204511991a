"""Reading a million captions, up to the point where the images would be decoded. It makes a million empty files."""

import csv
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness
from data_loaders.sources.raw.collection import by_image
from data_loaders.sources.raw.reader import read_raw

CAPTIONS = 1_000_000
COCO_CAPTIONS_AN_IMAGE = 5
FILES_A_FOLDER = 10_000  # As img2dataset writes them.
MOST_SECONDS, MOST_GIGABYTES, MOST_GROWTH = 20, 2, 12


def image_name(number: int) -> str:
    return f"images/{number // FILES_A_FOLDER:05d}/{number:09d}.jpg"


def caption(number: int) -> str:
    """One caption in four holds a comma, and so is quoted in a table."""
    return f"A person in a red coat{'' if number % 4 else ','} walks dog number {number} along the beach"


def write_images(folder: Path, count: int) -> None:
    for number in range(count):
        if number % FILES_A_FOLDER == 0:
            (folder / image_name(number)).parent.mkdir(parents=True)
        (folder / image_name(number)).touch()


def write_table(folder: Path, captions: int) -> Path:
    """Each row has an image of its own, which is the most work."""
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption", "label", "price"])
        writer.writerows([image_name(n), caption(n), f"class {n % 100}", n % 1000 / 4] for n in range(captions))
    return folder / "captions.csv"


def write_coco(folder: Path, captions: int) -> Path:
    count = captions // COCO_CAPTIONS_AN_IMAGE
    images = [{"id": n, "file_name": image_name(n), "width": 640, "height": 480} for n in range(count)]
    annotations = [{"id": n, "image_id": n % count, "caption": caption(n)} for n in range(captions)]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return folder / "coco.json"


def read(source: Path, captions: int) -> None:
    collection = by_image(read_raw(source))
    if collection.problems or sum(map(len, collection.captions)) != captions:
        raise RuntimeError(f"{source} was misread.")


def main(scratch: Path) -> None:
    harness.print_table(f"Reading {CAPTIONS:,} captions", harness.TARGET_HEADER, _rows(scratch / "raw"))
    shutil.rmtree(scratch / "raw")


def _rows(folder: Path) -> Iterator[list[str]]:
    write_images(folder, CAPTIONS)
    for form, write in (("A CSV table", write_table), ("A COCO file", write_coco)):
        tenth, whole = (_measured(write(folder, count), count) for count in (CAPTIONS // 10, CAPTIONS))
        (seconds, peak), growth = whole, whole[0] / tenth[0]
        yield harness.target_row(f"{form}: seconds", seconds, f"{seconds:.1f}", under=MOST_SECONDS)
        yield harness.target_row(f"{form}: peak GB", peak, f"{peak:.2f}", under=MOST_GIGABYTES)
        yield harness.target_row(f"{form}: against a tenth", growth, f"{growth:.1f}x", under=MOST_GROWTH)


def _measured(source: Path, captions: int) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new process, its start included."""
    return harness.seconds_and_peak("-m", "benchmarks.raw_reading", source, captions)


if __name__ == "__main__":
    read(Path(sys.argv[1]), int(sys.argv[2]))
