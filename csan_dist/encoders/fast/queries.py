"""Encodes text queries from the cache alone. Importing transformers would be most of a search's time."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from csan_dist.encoders.fast.cache import Conversion
from csan_dist.encoders.texts import batches_of_one_length

if TYPE_CHECKING:
    from tokenizers import Encoding

    from csan_dist.encoders.pretrained.tokens import Tokens

LEAST_WEIGHT_BYTES = 4_000_000
"""A model of under a million weights is quick as it is, and is not converted for queries."""


class QueryEncoder:
    """A `TextReader` that runs a cached int8 model. transformers is loaded only for a text with unknown tokens.

    Args:
        record: A stored record, whose conversion has a tokenizer.

    Attributes:
        record: The same record.
    """

    precision = "int8"

    def __init__(self, record: Mapping[str, Any]) -> None:
        from tokenizers import Tokenizer

        from csan_dist.encoders.fast.onnx_runtime import Int8Engine

        conversion = Conversion.of(record)
        self.record = dict(record)
        self._engine = Int8Engine(conversion.model, for_queries=True)
        self._tokenizer = Tokenizer.from_file(str(conversion.tokenizer))
        added = self._tokenizer.get_added_tokens_decoder()
        self._special_ids = {code for code, token in added.items() if token.special}

    def encode(self, items: Iterable[str]) -> np.ndarray:
        """See `Encoder.encode`."""
        texts = list(items)
        if not all(map(self._is_ordinary, texts)):
            return self._tokens.encode(texts, self._engine)
        tokens = [self._tokenizer.encode(self.record.get("prompt", "") + text) for text in texts]
        batches = batches_of_one_length(dict(enumerate(map(len, tokens))), self._engine.batch_rows)
        vectors = self._engine.run(self._inputs([tokens[row] for row in batch]) for batch in batches)
        return vectors[np.concatenate(batches).argsort()]

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        return [not self._is_ordinary(text) and self._tokens.unreadable([text])[0] for text in texts]

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`."""
        return self._tokens.too_long(texts)

    def _inputs(self, batch: list["Encoding"]) -> dict[str, np.ndarray]:
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(text, field) for text in batch], np.int64) for name, field in fields.items()}

    def _is_ordinary(self, text: str) -> bool:
        """Whether it has tokens, and none of them is the unknown token or another special one."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        ids = tokens.ids[: sum(tokens.attention_mask)]
        return bool(ids) and self._special_ids.isdisjoint(ids)

    @cached_property
    def _tokens(self) -> "Tokens":
        from csan_dist.encoders.model_files import locate_model
        from csan_dist.encoders.pretrained.tokens import Tokens
        from csan_dist.encoders.pretrained.tower import loading

        folder, name, _ = locate_model(self.record["name"], self.record["revision"])
        with loading(name):
            return Tokens(folder, self.record)


def cached_query_encoder(record: Mapping[str, Any]) -> QueryEncoder | None:
    """Loads a text encoder from the cache alone.

    Args:
        record: Any encoder's record.

    Returns:
        None unless the cache has a conversion that is fit for queries.
    """
    conversion = Conversion.of(record)
    if not conversion.tokenizer.exists():
        return None
    try:
        return QueryEncoder(record)
    except Exception as error:  # The tokenizers library raises a plain Exception for a damaged file.
        conversion.discard(error)
        return None


def prepare_for_queries(record: Mapping[str, Any] | None, *, in_background: bool = False) -> None:
    """Converts a text encoder whose files are on this machine, so that later queries can use `QueryEncoder`.

    Args:
        record: A model's record of its text encoder, if it has one.
        in_background: Whether a process of its own does it, at low priority, so that the caller need not wait.
    """
    if not record or "revision" not in record or Conversion.of(record).folder.exists():
        return
    if not all(map(importlib.util.find_spec, ("transformers", "onnxruntime"))):
        return
    from csan_dist.encoders.model_files import local_files

    folder = local_files(record["name"], record["revision"])
    if not folder or sum(file.stat().st_size for file in folder.glob("*.safetensors")) < LEAST_WEIGHT_BYTES:
        return
    if in_background:
        _start_converting(record)
        return
    import torch

    from csan_dist.encoders.fast.converting import convert_into_cache
    from csan_dist.encoders.pretrained import TextEncoder

    convert_into_cache(TextEncoder(record, torch.device("cpu")))


def _start_converting(record: Mapping[str, Any]) -> None:
    conversion = Conversion.of(record)
    try:
        with conversion.lock.acquire(blocking=False):
            pass
    except OSError:
        return  # Another process is converting it, or the cache cannot be written.
    # -P keeps the user's working directory, which may hold any Python files, off the import path.
    subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, json.dumps(record)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


if __name__ == "__main__":
    os.nice(10)
    prepare_for_queries(json.loads(sys.argv[1]))
