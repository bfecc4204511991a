"""Turns texts into a model's inputs. It needs only the tokenizer's files, and none of the weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from csan_dist.encoders.engines import Engine, Inputs
from csan_dist.encoders.texts import as_read, batches_of_one_length, cased
from data_loaders.common.errors import UserError

POOLING_MASK = "pooling_mask"
"""The input that says which tokens are pooled, where those are not all that the model attends to."""


class Tokens:
    """A model's tokenizer, used as an encoder's record says.

    Args:
        folder: The model's files.
        record: The encoder's record. It is read at each call, so its choices may be settled later.

    Attributes:
        tokenizer: transformers' tokenizer.
    """

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        self._record = record
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, padding_side="right", trust_remote_code=False
        )
        if len(self.tokenizer) <= len(self.tokenizer.all_special_tokens):
            raise UserError(f"The encoder {record['name']} has no tokenizer files.")
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token

    def prepare(self, texts: Sequence[str]) -> Inputs:
        """See `PretrainedEncoder.prepare`."""
        inputs = self._tokenized(texts)
        if not self._record.get("pools_prompt", True):
            inputs[POOLING_MASK] = inputs["attention_mask"].clone()
            inputs[POOLING_MASK][:, : self._prompt_length()] = 0
        return inputs

    def encode(self, texts: Sequence[str], engine: Engine) -> np.ndarray:
        """See `PretrainedEncoder.encode`."""
        # Unreadable texts would all get much the same vector, which says nothing about any of them.
        readable = np.flatnonzero(np.logical_not(self.unreadable(texts)))
        if not len(readable):
            return np.zeros((len(texts), engine.run([self.prepare(texts[:1])]).shape[1]), np.float32)
        longest = self._record["max_tokens"]
        lengths = [longest] * len(texts) if self._record["padding"] == "max_length" else self._lengths(texts)
        batches = batches_of_one_length(
            {row: min(lengths[row], longest) for row in readable.tolist()}, engine.batch_rows
        )
        encoded = engine.run(self.prepare([texts[row] for row in batch]) for batch in batches)
        vectors = np.zeros((len(texts), encoded.shape[1]), np.float32)
        vectors[np.concatenate(batches)] = encoded
        return vectors

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        words = [cased(text, self._record) for text in texts]
        all_ids = self.tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"]
        return [self._is_unreadable(ids) for ids in all_ids]

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`."""
        return [length > self._record["max_tokens"] for length in self._lengths(texts)]

    def _lengths(self, texts: Sequence[str]) -> list[int]:
        all_ids = self.tokenizer([as_read(text, self._record) for text in texts], verbose=False)["input_ids"]
        return [len(ids) for ids in all_ids]

    def _is_unreadable(self, ids: list[int]) -> bool:
        """Spaces and punctuation between unknown tokens do not make a text readable."""
        unknown = self.tokenizer.unk_token_id
        known = [token for token in ids if token != unknown]
        if ids and len(known) == len(ids):
            return False
        return not any(character.isalnum() for character in self.tokenizer.decode(known))

    def _tokenized(self, texts: Sequence[str]) -> dict[str, Any]:
        tokens = self.tokenizer(
            [as_read(text, self._record) for text in texts],
            padding=self._record["padding"],
            truncation=True,
            max_length=self._record["max_tokens"],
            return_attention_mask=self._record["padding"] == "longest",
            return_tensors="pt",
        )
        return dict(tokens)

    def _prompt_length(self) -> int:
        """The number of tokens before the text itself: any opening special token counts, and a closing one does not."""
        ids = self._tokenized([""])["input_ids"][0].tolist()
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)
