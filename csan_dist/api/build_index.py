"""Embeds a gallery and stores it as an index together with the model, or brings an index in line with its gallery."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from csan_dist.api.arguments import checked
from csan_dist.api.load_model import names_an_encoder, open_model
from csan_dist.encoders import Precision
from csan_dist.runtime.devices import Device, announce_local_device
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.searching.card import CARD, MODEL, IndexCard, Source
from csan_dist.searching.gallery import dataset_at, read_gallery
from csan_dist.searching.gallery_items import Gallery, Indexer
from csan_dist.searching.updating import source_of, updating
from csan_dist.searching.writing import VersionWriter, check_gallery
from data_loaders.common.errors import redact
from data_loaders.common.storage import Address
from data_loaders.datasets.items import Modality
from data_loaders.sources.quoting import Quoting
from data_loaders.sources.raw.listing import printable
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import RawSource

logger = logging.getLogger(__name__)


@checked
def build_index(
    model: Address,
    gallery: RawSource,
    out: Address,
    *,
    update: bool = False,
    force: bool = False,
    splits: Sequence[str] = (),
    modality: Modality | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    quoting: Quoting = "auto",
    images: Address | None = None,
    approximate: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
    storage: Address | None = None,
) -> IndexCard:
    """Embeds a gallery, and stores it as an index together with the model.

    Args:
        model: As for `load_model`. An encoder's name gives a search that needs no training.
        gallery: A dataset, a feature file as `FILE[:KEY]`, or raw data as `extract` takes it, which may
            lack images or texts. Bad rows and files of raw data are left out.
        out: A new folder or URI for the index.
        update: If `out` holds an index of this model, add, change and remove its items to match the gallery. Only
            what has changed is encoded. Options that are not given stay as they were.
        force: Let an update remove items that may be missing only because the gallery cannot be read whole.
        splits: The splits of a dataset to index. By default all.
        modality: Index only this one.
        image_column: The column of images, or a template such as `images/{id}.jpg`. By default the header decides.
        text_column: The column of captions, or a template.
        label_column: The column of classes, a template, or "none".
        id_column: The column of ids, a template, or "none".
        quoting: Whether a text table's quotation marks follow the rules of CSV ("csv"), are plain characters
            ("none"), or are judged row by row ("auto").
        images: The folder where a table's image paths start. By default it is the table's own, and for a data frame
            the working directory.
        approximate: Whether FAISS is to answer queries, at a recall that is measured here.
        device: Where to encode and embed. "auto" takes a GPU if torch can use one.
        precision: "auto" encodes in int8 or bfloat16 where that is quicker and keeps the vectors. "float32" never does.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.

    Returns:
        What describes the index. Its `left_out` lists all that was left out, and why. After an update, its `changes`
        counts what that did.
    """
    target, dataset, name = require_persistent(out), dataset_at(gallery), redact(str(model))
    source = Source(
        address=None if isinstance(gallery, pd.DataFrame) else _as_recorded(gallery),
        splits=list(splits),
        modality=modality,
        image_column=image_column,
        text_column=text_column,
        label_column=label_column,
        id_column=id_column,
        quoting=quoting,
        images=_as_recorded(images) if images else None,
    )
    if update and (target / CARD).is_file():
        with updating(target) as current:
            old = current.old
            # Opening an encoder by its name would load both of its towers, only to learn what the index records.
            is_own = name == old.card.model and names_an_encoder(name, storage)
            loaded = old.load_model() if is_own else open_model(model, storage, dataset)
            old.check_built_by(loaded)
            if old.card.format == 1:
                logger.info("This index does not record what it has encoded, so its first update encodes all again.")
            loaded.to(announce_local_device(device))
            indexer = Indexer(loaded, partial(loaded.encoder, precision=precision), old, keeps_stale=not force)
            source = _with_earlier_options(source, source_of(old), is_dataset=dataset is not None)
            items = _read(gallery, indexer, source, images)
            return current.commit(indexer, items, source, approximate=approximate, force=force)

    target.refuse_if_occupied()
    loaded = open_model(model, storage, dataset).to(announce_local_device(device))
    indexer = Indexer(loaded, partial(loaded.encoder, precision=precision))
    items = _read(gallery, indexer, source, images)
    check_gallery(items, loaded)
    writer = VersionWriter(indexer, items)
    with target.new_folder() as folder:
        card = writer.write(folder, name, source, is_approximate=approximate)
        loaded.save(folder / MODEL)
        (folder / CARD).write_json(card.model_dump(), durable=True)
    return card


def _read(gallery: RawSource, indexer: Indexer, source: Source, images: Address | None) -> Gallery:
    """`images` is as the user gave it, with any credentials, which the source's record lacks."""
    columns = (source.image_column, source.text_column, source.label_column, source.id_column)
    options = RawOptions(*columns, images or source.images, quoting=source.quoting, is_gallery=True)
    return read_gallery(gallery, indexer, source.modality, source.splits, options)


def _as_recorded(address: Address) -> str:
    """An address without credentials, that means the same from any working directory."""
    text = printable(os.fspath(address))
    if "://" not in text:
        return str(Path(text).expanduser().absolute())
    return text if text.startswith("gs://anonymous@") else redact(text)


def _with_earlier_options(given: Source, earlier: Source, *, is_dataset: bool) -> Source:
    """Fills in the options that were not given, as far as they suit this kind of gallery."""
    suited = {"splits", "modality"} if is_dataset else set(Source.model_fields) - {"address", "splits"}
    return Source(**earlier.model_dump(include=suited) | given.model_dump(exclude_defaults=True))
