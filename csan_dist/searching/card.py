"""What describes a stored index, and the names of its files.

Only `index.json` is ever replaced. It lists the data files of the current version, and each of those is written once.
A file that an update wrote has a prefix before its plain name, as in `7-1f0c9ab2_items.parquet`.
"""

from typing import Literal

from pydantic import BaseModel

from data_loaders.datasets.items import Modality, Role

FORMAT = 2
CARD = "index.json"
ITEMS = "items.parquet"
FINGERPRINTS = "fingerprints.parquet"
MODEL = "model"
DATA_FILE = (
    r"(\d+-[0-9a-f]{8}_)?"
    r"((items|fingerprints)\.parquet|(image|text)(\.faiss|-(gallery|query)(-added)?\.npy|-(rows|sample)\.npy))"
)
"""Matches the name of any data file of any version. Whatever else the folder holds is never deleted."""


class Source(BaseModel, frozen=True):
    """What an index was made from, and the options that it was read with. See `build_index` for each."""

    address: str | None = None
    """The gallery, without credentials. It is None for a data frame."""
    splits: list[str] = []
    modality: Modality | None = None
    image_column: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    quoting: Literal["auto", "csv", "none"] = "auto"
    images: str | None = None


class Changes(BaseModel, frozen=True):
    """What an update did."""

    added: int
    """The number of items with a new id."""
    changed: int
    """The number of items whose image, captions, features or columns differ."""
    removed: int
    """The number of ids that are gone."""
    encoded: dict[str, int]
    """For each modality, how many vectors had to be computed."""

    @property
    def total(self) -> int:
        """The number of items that were added, changed or removed."""
        return self.added + self.changed + self.removed


class IndexCard(BaseModel, frozen=True):
    """What describes a stored index."""

    kind: Literal["index"] = "index"
    """Tells an index from the other things that are stored."""
    format: int = FORMAT
    """The version of the folder's layout."""
    version: int = 1
    """It is 1 when the index is built, and rises by one with each update that changes an item."""
    model: str
    """The model, as it was named when the index was built. The index holds its own copy."""
    model_fingerprint: str
    """Identifies that model's weights."""
    items: int
    """The number of items."""
    width: int
    """The number of dimensions of a vector."""
    modalities: list[Modality]
    """The modalities whose vectors it holds."""
    cross_modal_dimensions: list[int] = []
    """The dimensions that mean something only between an image and a text. A search within a modality skips them."""
    approximate_recall: dict[Modality, float]
    """Recall@10 against exact search, for each modality that FAISS serves."""
    files: dict[str, int]
    """The name of each data file, and its size in bytes."""
    precisions: dict[Modality, list[str]] = {}
    """For each modality whose raw items were encoded for it, the precisions in which that was done."""
    source: Source | None = None
    """What it was made from. An index of format 1 does not say."""
    left_out: dict[str, str] = {}
    """Each item of the source that could not be indexed, and why."""
    stale: dict[str, str] = {}
    """The id of each item that keeps an earlier vector, because the last update could not read its image, and why."""
    unread: list[str] = []
    """Each folder, file and line of the source that could not be read at all, with the cause."""
    changes: Changes | None = None
    """What the last update did."""
    retired_files: list[str] = []
    """The files that only the version before this one has. They stay until the next update, for its readers."""

    def stored_name(self, name: str) -> str | None:
        """The file that has this plain name in this version, if there is one."""
        return next((stored for stored in self.files if plain_name(stored) == name), None)


def plain_name(stored_name: str) -> str:
    """A data file's name without the prefix that an update gave it."""
    return stored_name.rpartition("_")[2]


def vector_files(modality: Modality, role: Role) -> tuple[str, str]:
    """The files that hold a modality's vectors, whose rows are numbered as if they were one matrix.

    Args:
        modality: "image" or "text".
        role: "gallery" for the vectors that are ranked, or "query" for those with which an item asks.

    Returns:
        The main file, and the small one for the vectors that updates have added since that was written.
    """
    return f"{modality}-{role}.npy", f"{modality}-{role}-added.npy"


def rows_file(modality: Modality) -> str:
    """The file that gives each vector's item, or -1 for a removed one. Without it, vector n is item n's."""
    return f"{modality}-rows.npy"


def sample_file(modality: Modality) -> str:
    """The queries, beside the index's own items, on which the recall among a modality is measured."""
    return f"{modality}-sample.npy"


def approximate_file(modality: Modality) -> str:
    """The FAISS index over the main file of a modality's vectors."""
    return f"{modality}.faiss"
