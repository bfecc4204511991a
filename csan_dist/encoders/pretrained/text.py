"""A pretrained encoder of texts."""

import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from csan_dist.encoders.engines import Engine, Inputs
from csan_dist.encoders.pretrained.base import PretrainedEncoder
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings
from csan_dist.encoders.pretrained.tokens import Tokens

MAX_TOKENS = 512  # For a model that states no length of its own. It is BERT's, and far above any caption's.


class TextEncoder(PretrainedEncoder):
    """A language model, or the text tower of a dual encoder. Its items are strings.

    Attributes:
        tokens: What turns texts into its inputs.
    """

    def prepare(self, items: Sequence[str]) -> Inputs:
        """See `PretrainedEncoder.prepare`."""
        return self.tokens.prepare(items)

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        return self.tokens.unreadable(texts)

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`."""
        return self.tokens.too_long(texts)

    def _encode(self, items: Iterable[str], engine: Engine) -> np.ndarray:
        return self.tokens.encode(list(items), engine)

    def _load_preprocessor(self, folder: Path) -> None:
        self.tokens = Tokens(folder, self.record)

    def _choices(self, settings: SentenceSettings) -> dict[str, Any]:
        limits = [
            self.tokens.tokenizer.model_max_length,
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
        has_gemma_tokenizer = isinstance(self.tokens.tokenizer, transformers.GemmaTokenizer)
        return self.tower.config.model_type.startswith("siglip2") or has_gemma_tokenizer

    def _tokenizer_keeps_case(self) -> bool:
        letters = " ".join(string.ascii_uppercase)
        return self.tokens.tokenizer.tokenize(letters) != self.tokens.tokenizer.tokenize(letters.lower())
