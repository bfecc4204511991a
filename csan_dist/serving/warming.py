"""Does before the first request what would otherwise slow that request, or all of them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from csan_dist.searching.index import Index
from data_loaders.common.errors import UserError, needs_extra

_SENTENCE = "a photo of a dog on a sofa"
_UNKNOWN_TOKEN = "\U00013000"  # A hieroglyph. A text with a token like that takes a path that has more to load.


def prepare_text_encoder(index: Index) -> None:
    """Converts the text encoder to its fast form for the CPU, if that is still to do. Call it before `preload`."""
    record = index.model.card.encoders.get("text", {})
    if "revision" in record and index.model.device.type == "cpu":
        with needs_extra("extract"):
            from csan_dist.encoders.fast.queries import prepare_for_queries
            from csan_dist.encoders.model_files import locate_model
        locate_model(record["name"], record["revision"])  # On a new machine, this downloads it.
        prepare_for_queries(record)


def warm_up(index: Index, items: Sequence[dict[str, Any]]) -> None:
    """Has each encoder answer once. It checks its precision on its first query, so that is one of the items.

    Args:
        index: A preloaded index.
        items: Some of its items.
    """
    caption = next((item["caption"].partition("\n")[0] for item in items if item["caption"]), _SENTENCE)
    for text in (caption, f"{caption} {_UNKNOWN_TOKEN}"):
        with suppress(UserError):  # The model may have no such encoder, or know none of these words.
            index.encode([text], "text")
    if picture := index.image_bytes(items[0]["id"]):
        with suppress(UserError):
            index.encode([picture], "image")
