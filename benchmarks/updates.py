"""`csan index --update` as a whole process, on a catalog of 100,000 image files of which 100 have changed.

Encoding 100,000 photos with the default encoder takes hours on a CPU. So the encoder here is a dual encoder of the same
width, with one layer and random weights. The rest of an update does not depend on the encoder.
"""

import csv
import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import csan_dist
from benchmarks import commands, harness
from benchmarks.raw_reading import FILES_A_FOLDER, caption, image_name

ITEMS, CHANGED, REPEATS = 100_000, 100, 3
WIDTH = 768
MOST_SECONDS = 5
_PIXELS = 16
_SETTLING_SECONDS = 2.5  # An index reads a file again next time if it was written within the last two seconds.


def write_encoder(folder: Path) -> None:
    import transformers

    layers = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *caption(1).lower().split()]
    pieces = list(dict.fromkeys([*words, *(f"{start}{digit}" for start in ("", "##") for digit in range(10))]))
    config = transformers.CLIPConfig(
        text_config=layers | {"vocab_size": len(pieces), "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0},
        vision_config=layers | {"image_size": _PIXELS, "patch_size": _PIXELS // 2},
        projection_dim=WIDTH,
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={piece: code for code, piece in enumerate(pieces)}).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": _PIXELS, "width": _PIXELS}).save_pretrained(folder)


def write_image(folder: Path, number: int, seed: int) -> None:
    pixels = np.random.default_rng([number, seed]).integers(0, 256, (_PIXELS, _PIXELS, 3), np.uint8)
    Image.fromarray(pixels).save(folder / image_name(number))


def write_table(folder: Path, captions: dict[int, str]) -> Path:
    with (folder / "catalog.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "image", "caption", "label", "price"])
        writer.writerows([n, image_name(n), text, f"class {n % 100}", n % 1000 / 4] for n, text in captions.items())
    return folder / "catalog.csv"


def prepare(folder: Path) -> None:
    write_encoder(folder / "encoder")
    for number in range(ITEMS):
        if number % FILES_A_FOLDER == 0:
            (folder / image_name(number)).parent.mkdir(parents=True)
        write_image(folder, number, 0)
    table = write_table(folder, {number: caption(number) for number in range(ITEMS)})
    time.sleep(_SETTLING_SECONDS)
    csan_dist.build_index(folder / "encoder", table, folder / "index")


def _copied(folder: Path, captions: dict[int, str], target: Path) -> Path:
    """A catalog of some items, in a folder that holds no other images."""
    for number in captions:
        (target / image_name(number)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / image_name(number), target / image_name(number))
    return write_table(target, captions)


def _encoding_seconds(index: Path, images: list[Path], texts: list[str]) -> float:
    """With the encoders already loaded."""
    model = csan_dist.Index(index).model
    image, text = model.encoder("image"), model.encoder("text")
    return harness.median_seconds(lambda: (image.encode(images), text.encode(texts)), 1, warm_up=0)


def rows(folder: Path) -> Iterator[list[str]]:
    index, captions = folder / "index", {number: caption(number) for number in range(ITEMS)}
    update = partial(commands.csan, "index", folder / "encoder", folder / "catalog.csv", "--out", index, "--update")
    seconds, alone, version = [], [], csan_dist.Index(index).card.version
    for repeat in range(version, version + REPEATS):
        changed = range(0, ITEMS, ITEMS // CHANGED)
        for number in changed:
            write_image(folder, number, repeat)
            captions[number] = caption(repeat * ITEMS + number)
        write_table(folder, captions)
        time.sleep(_SETTLING_SECONDS)
        seconds.append(harness.median_seconds(update, 1, warm_up=0))
        changes = csan_dist.Index(index).card.changes
        if not changes or (changes.total, changes.encoded) != (CHANGED, {"image": CHANGED, "text": CHANGED}):
            raise RuntimeError(f"The update did other work than was meant: {changes}.")
        few = _copied(folder, {number: captions[number] for number in changed}, folder / f"alone-{repeat}")
        build = partial(commands.csan, "index", folder / "encoder", few, "--out", few.parent / "index")
        alone.append(harness.median_seconds(build, 1, warm_up=0))
    images, texts = [folder / image_name(number) for number in changed], [captions[number] for number in changed]
    beyond = statistics.median(seconds) - statistics.median(alone)
    shown = f"{beyond:.1f} ({statistics.median(seconds):.1f} against {statistics.median(alone):.1f})"
    measure = "100 items changed: seconds beyond a command that indexes those 100 alone"
    yield harness.target_row(measure, beyond, shown, under=MOST_SECONDS)
    beyond = statistics.median(seconds) - harness.in_fresh_process(_encoding_seconds, index, images, texts)
    measure = "The same, beyond loaded encoders' work, so with the start of Python, torch and transformers"
    yield harness.target_row(measure, beyond, f"{beyond:.1f}", under=MOST_SECONDS)
    idle = harness.median_seconds(update, REPEATS, warm_up=0)
    yield harness.target_row("Nothing changed: seconds", idle, f"{idle:.1f}", under=MOST_SECONDS)
    opened = csan_dist.Index(index)
    numbers = iter(range(1, ITEMS))
    removing = harness.median_seconds(lambda: opened.remove(str(next(numbers))), REPEATS)
    yield harness.target_row("`Index.remove` of one: seconds", removing, f"{removing:.2f}", under=MOST_SECONDS)


def main(scratch: Path) -> None:
    harness.in_fresh_process(prepare, scratch / "updates")
    harness.print_table(f"Updating an index of {ITEMS:,} files", harness.TARGET_HEADER, rows(scratch / "updates"))
