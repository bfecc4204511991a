"""Raw images and captions -> a dataset."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from csan_dist.api.arguments import checked
from csan_dist.api.inspect_dataset import DatasetSummary, inspect_dataset
from csan_dist.encoders import BAG_OF_WORDS, DEFAULT_ENCODER, Encoder, load_encoder
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.encoders.chunks import Chunk, encode_rows, plan_chunks
from csan_dist.encoders.vectors import CAPTION_POOLING
from csan_dist.runtime.placement import MOST_WORKERS, require_persistent
from csan_dist.runtime.session import ray_session
from data_loaders.common.errors import UserError, needs_extra, whole_number
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import Items, Modality
from data_loaders.datasets.splits import check_classes, complete_splits
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.captions import Collection, read_caption_table
from data_loaders.sources.class_folders import read_class_folders
from data_loaders.sources.matrices import Stacked
from data_loaders.sources.names import read_splits

logger = logging.getLogger(__name__)

PROBLEMS_SHOWN = 5


@checked
def extract(
    source: Address,
    out: Address,
    *,
    image_encoder: str = DEFAULT_ENCODER,
    text_encoder: str = DEFAULT_ENCODER,
    images: Address | None = None,
    texts: Address | None = None,
    splits: Address | None = None,
    seed: int = 0,
    val_from_test: int = 0,
    allow_unseen_classes: bool = False,
    workers: int | None = None,
) -> DatasetSummary:
    """Encode a caption table or class folders into a dataset with a row per image. Run again, it resumes.

    An encoder is a Hugging Face name (`owner/model[@revision]`) or a local folder; for texts also "bag-of-words".
    `images` is the folder that a table's paths are relative to, and `texts` the tree that parallels class folders.
    """
    if workers is not None:
        whole_number("--workers", workers, 1, MOST_WORKERS)
    if image_encoder == BAG_OF_WORDS:
        raise UserError(f"{BAG_OF_WORDS} encodes only texts.")
    target = require_persistent(out)
    target.refuse_if_occupied()
    collection = _read_collection(source, images, texts)
    given = read_splits(splits, collection.ids) if splits else collection.splits
    chosen, notes = complete_splits(given, collection.labels, seed, val_from_test)
    check_classes(chosen, collection.labels, collection.origins.__getitem__, allow_unseen=allow_unseen_classes)
    checksums = _check_images(collection)
    chosen, copies_notes = _keep_copies_together(collection, checksums, given, chosen)

    paths = [str(path) for path in collection.paths]
    encoders: dict[Modality, Encoder] = {
        "image": load_encoder({"name": image_encoder, "modality": "image"}),
        "text": _text_encoder(text_encoder, collection, chosen),
    }
    # A trial gives the widths, and shows an unfit text encoder before the images have taken hours.
    encoders["image"].record.update(dim=encoders["image"].encode(paths[:1]).shape[1])
    encoders["text"].record.update(
        dim=encoders["text"].encode(collection.captions[0][:1]).shape[1], captions=CAPTION_POOLING
    )

    progress_folder = replace(target, path=f"{target.path}.csan-partial")
    image_chunks = plan_chunks(encoders["image"].record, [[path] for path in paths], checksums, progress_folder)
    text_chunks = plan_chunks(encoders["text"].record, collection.captions, collection.captions, progress_folder)
    _encode_missing([*image_chunks, *text_chunks], encoders, progress_folder, workers)
    pairs = Items(
        image=Stacked(image_chunks),
        text=Stacked(text_chunks),
        labels=collection.labels,
        ids=collection.ids,
        splits=chosen,
        extras={"caption": ["\n".join(captions) for captions in collection.captions], "path": paths},
        encoders={modality: encoder.record for modality, encoder in encoders.items()},
        notes=[*collection.notes, *notes, *copies_notes],
        origins=dict.fromkeys(encoders, collection.origins.__getitem__),
    )
    write_dataset(pairs, target)
    progress_folder.delete()
    return inspect_dataset(out)


def _read_collection(source: Address, images: Address | None, texts: Address | None) -> Collection:
    path = Path(source).expanduser()
    if path.is_dir():
        if images:
            raise UserError(f"--images goes with a caption table, and {path} is a folder.")
        return read_class_folders(path, Path(texts).expanduser() if texts else None)
    if texts:
        raise UserError(f"--texts goes with class folders, and {path} is not a folder.")
    return read_caption_table(path, Path(images).expanduser() if images else None)


def _check_images(collection: Collection) -> list[str]:
    """Each image's checksum, once all of them are known to decode."""
    with needs_extra("extract"):
        from csan_dist.encoders.images import check_image

    def examine(path: Path) -> str | UserError:
        try:
            check_image(path)
            str(path).encode()
        except UnicodeEncodeError:
            return UserError(f"The name {str(path)!r} is not UTF-8, so a dataset cannot hold it. Rename the file.")
        except UserError as error:
            return error
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as pool:
        results = pool.map(examine, collection.paths)
        outcomes = list(tqdm(results, "Checking images", total=len(collection.paths), unit=" images", delay=2))
    problems = [
        f"{collection.origins[row]}: {error}" for row, error in enumerate(outcomes) if isinstance(error, UserError)
    ]
    if len(problems) == len(outcomes) > 1:
        raise UserError(
            f"{problems[0]}\nNo image is readable. If a table's paths start elsewhere, pass --images FOLDER."
        )
    if len(problems) > PROBLEMS_SHOWN:
        problems[PROBLEMS_SHOWN:] = [f"{len(problems) - PROBLEMS_SHOWN:,} more images are missing or broken."]
    if problems:
        raise UserError("\n".join(problems))
    return list(map(str, outcomes))


def _keep_copies_together(
    collection: Collection, checksums: Sequence[str], given: np.ndarray | None, chosen: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Our own cuts must not part one picture saved under two names. The user's splits stand as they are."""
    first_row: dict[str, int] = {}
    original = np.array([first_row.setdefault(checksum, row) for row, checksum in enumerate(checksums)])
    chosen = np.where(True if given is None else given == given[original], chosen[original], chosen)
    parted = np.flatnonzero(chosen != chosen[original])
    if not len(parted):
        return chosen, []
    example = f"{collection.ids[original[parted[0]]]} and {collection.ids[parted[0]]}"
    return chosen, [f"The given splits part {len(parted):,} images from an identical file, such as {example}."]


def _text_encoder(name: str, collection: Collection, splits: np.ndarray) -> Encoder:
    if name != BAG_OF_WORDS:
        return load_encoder({"name": name, "modality": "text"})
    return BagOfWords.fit(" ".join(collection.captions[row]) for row in np.flatnonzero(splits == "train"))


def _encode_missing(
    chunks: Sequence[Chunk], encoders: Mapping[Modality, Encoder], folder: Location, workers: int | None
) -> None:
    saved = set(folder.names())
    missing = [chunk for chunk in chunks if chunk.file.name not in saved]
    if len(missing) < len(chunks):
        logger.info("Resuming from %s: %d of %d chunks are done", folder, len(chunks) - len(missing), len(chunks))
    with ExitStack() as stack:
        results: Iterator[tuple[Chunk, np.ndarray]]
        if workers and missing:
            from csan_dist.encoders.on_ray import encode_on_ray

            stack.enter_context(ray_session())
            records = {modality: encoder.record for modality, encoder in encoders.items()}
            results = stack.enter_context(closing(encode_on_ray(missing, records, workers)))
        else:
            results = ((chunk, encode_rows(encoders[chunk.modality], chunk.items)) for chunk in missing)
        total, left = (sum(len(chunk.items) for chunk in some) for some in (chunks, missing))
        bar = stack.enter_context(
            tqdm(desc="Encoding images, then texts", total=total, initial=total - left, unit=" rows")
        )
        for chunk, features in results:
            chunk.save(features)
            bar.update(len(features))
