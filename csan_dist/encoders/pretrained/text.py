"""A pretrained encoder of texts."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from csan_dist.encoders.pretrained.base import BATCH_ROWS, POOLING_MASK, Inputs, PretrainedEncoder
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings
from data_loaders.common.errors import UserError

MAX_TOKENS = 512  # For a model that states no length of its own. It is BERT's, and far above any caption's.


class TextEncoder(PretrainedEncoder):
    """A language model, or the text tower of a dual encoder. Its items are strings."""

    def prepare(self, items: Sequence[str]) -> Inputs:
        """See `PretrainedEncoder.prepare`."""
        prompt = self.record.get("prompt", "")
        inputs = self._tokenized([prompt + text for text in items])
        if not self.record.get("pools_prompt", True):
            inputs[POOLING_MASK] = inputs["attention_mask"].clone()
            inputs[POOLING_MASK][:, : self._length_of(prompt)] = 0
        return inputs

    def encode(self, items: Sequence[str]) -> np.ndarray:
        """See `PretrainedEncoder.encode`."""
        # Texts of like length share a batch, so that little is spent on padding.
        order, rows = np.argsort([len(text) for text in items], kind="stable"), BATCH_ROWS[self.device.type]
        batches = np.split(order, range(rows, len(order), rows))
        vectors = self._encode_batches(self.prepare([items[row] for row in batch]) for batch in batches)
        vectors = vectors[order.argsort()]
        # All such texts would get much the same vector, which says nothing about any of them.
        vectors[self.unreadable(items)] = 0
        return vectors

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        return [self._is_unreadable(ids) for ids in self._all_token_ids(texts, special_tokens=False)]

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`."""
        prompted = [self.record.get("prompt", "") + text for text in texts]
        return [len(ids) > self.record["max_tokens"] for ids in self._all_token_ids(prompted, special_tokens=True)]

    def _all_token_ids(self, texts: Sequence[str], *, special_tokens: bool) -> list[list[int]]:
        cased = [text.lower() if self.record.get("lowercase") else text for text in texts]
        return list(self._tokenizer(cased, add_special_tokens=special_tokens, verbose=False)["input_ids"])

    def _is_unreadable(self, ids: list[int]) -> bool:
        """Spaces and punctuation between unknown tokens do not make a text readable."""
        known = [token for token in ids if token != self._tokenizer.unk_token_id]
        if ids and len(known) == len(ids):
            return False
        return not any(character.isalnum() for character in self._tokenizer.decode(known))

    def _load_preprocessor(self, folder: Path) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, padding_side="right", trust_remote_code=False
        )
        if len(self._tokenizer) <= len(self._tokenizer.all_special_tokens):
            raise UserError(f"The encoder {self.record['name']} has no tokenizer files.")
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token

    def _choices(self, settings: SentenceSettings) -> dict[str, Any]:
        limits = [
            self._tokenizer.model_max_length,
            getattr(self.tower.config.get_text_config(), "max_position_embeddings", MAX_TOKENS),
            settings.max_tokens or MAX_TOKENS,
        ]
        is_siglip = self.tower.config.model_type.startswith("siglip")
        has_own_vector = self.tower.is_dual or is_siglip
        choices = {
            "max_tokens": min(limit for limit in limits if limit > 0),
            # SigLIP reads its vector off the last position, and was trained with unmasked padding up to there.
            "padding": "max_length" if is_siglip else "longest",
            "pooling": "model" if has_own_vector else settings.pooling or "mean",
        }
        if (settings.lowercase or (is_siglip and self._is_siglip_2())) and self._tokenizer_keeps_case():
            choices["lowercase"] = True
        if settings.prompt:
            choices["prompt"] = settings.prompt
            if not settings.pools_prompt:
                choices["pools_prompt"] = False
        return choices

    def _is_siglip_2(self) -> bool:
        """SigLIP 2 was trained on lower-case text, but its checkpoints load a tokenizer that keeps the case.

        Those of a fixed resolution have SigLIP 1's model type. They differ from it in having Gemma's tokenizer.
        """
        has_gemma_tokenizer = isinstance(self._tokenizer, transformers.GemmaTokenizer)
        return self.tower.config.model_type.startswith("siglip2") or has_gemma_tokenizer

    def _tokenizer_keeps_case(self) -> bool:
        letters = " ".join(string.ascii_uppercase)
        return self._tokenizer.tokenize(letters) != self._tokenizer.tokenize(letters.lower())

    def _tokenized(self, texts: list[str]) -> dict[str, Any]:
        tokens = self._tokenizer(
            [text.lower() for text in texts] if self.record.get("lowercase") else texts,
            padding=self.record["padding"],
            truncation=True,
            max_length=self.record["max_tokens"],
            return_attention_mask=self.record["padding"] == "longest",
            return_tensors="pt",
        )
        return dict(tokens)

    def _length_of(self, prompt: str) -> int:
        """The number of tokens before the text itself: any opening special token counts, and a closing one does not."""
        ids = self._tokenized([prompt])["input_ids"][0].tolist()
        return len(ids) - (ids[-1] in self._tokenizer.all_special_ids)
