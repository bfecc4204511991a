"""The layouts that public research code stores its features in. To teach `csan import` another, add a row here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ArrayRole = Literal["image", "text", "labels", "text_labels", "text_row", "ids", "split", "classes"]
REQUIRED_ROLES: tuple[ArrayRole, ...] = ("image", "text", "labels")

_DATABASE_WORDS = "database db retrieval gallery"
LONG_WORDS = {
    "train": "train training",
    "val": "valid val validation dev",
    "test": "test testing query",
    "database": _DATABASE_WORDS,
}
SHORT_WORDS = {"train": "tr", "val": "va val", "test": "te", "database": "db"}


@dataclass(frozen=True)
class Layout:
    """The names under which one family of files stores its arrays."""

    name: str
    """What messages call the layout."""
    arrays: Mapping[ArrayRole, str]
    """Per role, the names that its array may have: best first, separated by spaces, in any case.

    `*` stands for any ending and `{split}` for a word of `split_words`. A cell's first member is `name/0`.
    Where the images are stored by split, a name without `{split}` covers the rows of all splits in order.
    """
    split_words: Mapping[str, str] = field(default_factory=dict)
    """Per split, the words that may stand for `{split}`: best first, separated by spaces."""
    optional_splits: tuple[str, ...] = ("val", "database")
    """The splits that the files need not have."""
    note: str = ""
    """What a user of the layout should be told."""


def _by_split(names: str) -> str:
    return " ".join(f"{{split}}_{name} {name}_{{split}}" for name in names.split())


_IMAGE = "image img images imgs ims image_feat* img_feat* image_emb* img_emb*"
_TEXT = "text txt texts txts caps text_feat* txt_feat* text_emb* txt_emb*"
_LABELS = "label labels"

PLAIN = Layout(
    "plain",
    {
        "image": _IMAGE,
        "text": _TEXT,
        "labels": _LABELS,
        "text_row": "text_row",
        "ids": "id ids",
        "split": "split splits",
    },
)

LAYOUTS = (
    PLAIN,
    Layout(
        "six-file",
        {
            "image": "{split}_img",
            "text": "{split}_txt",
            "labels": "{split}_img_lab {split}_lab",
            "text_labels": "{split}_txt_lab",
        },
        LONG_WORDS,
    ),
    Layout(
        "plain, by split",
        {
            "image": _by_split(_IMAGE),
            "text": _by_split(_TEXT),
            "labels": _by_split(_LABELS),
            "text_row": _by_split("text_row"),
            "ids": _by_split("id ids"),
        },
        LONG_WORDS,
    ),
    Layout(
        "XMediaNet cells",
        {"image": "{split}/0", "text": "{split}/1", "labels": "{split}_labels/0", "text_labels": "{split}_labels/1"},
        LONG_WORDS,
    ),
    Layout(
        "XMediaNet HDF5",
        {
            "image": "{split}_imgs_deep",
            "text": "{split}_text {split}_texts",
            "labels": "{split}_imgs_labels",
            "text_labels": "{split}_texts_labels",
        },
        LONG_WORDS,
    ),
    Layout(
        "XMediaNet text",
        {
            "image": "img_{split}_fea",
            "text": "txt_{split}_fea",
            "labels": "img_{split}_list",
            "text_labels": "txt_{split}_list",
            "ids": "img_{split}_list",
        },
        LONG_WORDS,
    ),
    Layout(
        "XMediaNet one-file",
        {"image": "I_{split}", "text": "T_{split}", "labels": "I_labs", "text_labels": "T_labs"},
        SHORT_WORDS,
    ),
    Layout(
        "XMedia",
        {"image": "I_{split}_CNN", "text": "T_{split}_BOW", "labels": "{split}ImgCat", "text_labels": "{split}TxtCat"},
        SHORT_WORDS,
        note="In XMedia an image and a text share a class, and do not describe each other.",
    ),
    Layout(
        "hashing",
        {"image": "I_{split}", "text": "T_{split}", "labels": "L_{split}"},
        # Files without training arrays are meant to be trained on their database.
        {"train": f"tr train {_DATABASE_WORDS}", "val": "va val", "test": "te test query", "database": _DATABASE_WORDS},
        optional_splits=("val",),
    ),
    Layout(
        "hashing, all rows",
        {"image": "XAll *_XAll FAll *_FAll IAll *_IAll", "text": "YAll *_YAll", "labels": "LAll *_LAll"},
    ),
    Layout(
        "Wikipedia",
        {
            "image": "I_{split}",
            "text": "T_{split}",
            "labels": "L_{split} {split}set_txt_img_cat",
            "ids": "{split}set_txt_img_cat",
            "classes": "categories",
        },
        {"train": "tr train", "test": "te test", "database": _DATABASE_WORDS},
    ),
    Layout(
        "multi-view",
        {"image": "X/0", "text": "X/1", "labels": "y gt gnd truth truelabel/0 label labels"},
        note="For other views, pass --image X/N and --text X/M.",
    ),
)
