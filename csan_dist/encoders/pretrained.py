"""Vision, text and dual encoders from Hugging Face transformers."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError

from csan_dist.encoders.images import read_image
from csan_dist.encoders.model_files import locate_model
from csan_dist.encoders.vectors import unit_rows
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Address

Inputs = Mapping[str, torch.Tensor]

BATCH_ROWS = {"cpu": 16, "cuda": 64}
MAX_TOKENS = 512
# Parts that a checkpoint may lack: they are then never used.
_OPTIONAL_WEIGHTS = ("pooler.", "decoder.", "mask_token")


class _Pretrained:
    """A model in float32 on the best device. Subclasses complete `record` with the choices that they settle."""

    def __init__(self, record: Mapping[str, Any], device: torch.device) -> None:
        self._folder, name, revision = locate_model(record["name"], record.get("revision"))
        self.record: dict[str, Any] = {**record, "name": name, "revision": revision}
        modality = record["modality"]
        with self._loading():
            model, report = transformers.AutoModel.from_pretrained(
                self._folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        # transformers fills missing weights with random numbers, and the features would be noise.
        self._untrained = sorted(report["missing_keys"])
        if needed := [key for key in self._untrained if not any(part in key for part in _OPTIONAL_WEIGHTS)]:
            raise UserError(f"The encoder {name} lacks {len(needed)} weights that it needs, such as {needed[0]}.")
        self._device = device
        self._batch_rows = BATCH_ROWS[self._device.type]
        self._config = model.config
        self._is_dual = hasattr(model, "get_image_features") and hasattr(model, "get_text_features")
        if self._is_dual:
            self._forward = getattr(model.to(self._device), f"get_{modality}_features")
            return
        if model.main_input_name != {"image": "pixel_values", "text": "input_ids"}[modality]:
            raise UserError(
                f"{name} ({model.config.model_type}) does not encode {modality}. Choose another --{modality}-encoder."
            )
        self._forward = (model.get_encoder() if hasattr(model, "decoder") else model).to(self._device)

    @torch.inference_mode()
    def _embed(self, inputs: Inputs) -> np.ndarray:
        inputs = {name: value.to(self._device) for name, value in inputs.items()}
        vectors = _pool(self._forward(**inputs), inputs.get("attention_mask"), self.record["pooling"])
        return unit_rows(vectors.cpu().numpy())

    @contextmanager
    def _loading(self) -> Iterator[None]:
        # Unused weights, such as a classifier's head, are expected; missing ones are checked here.
        verbosity = transformers.logging.get_verbosity()
        shows_progress = transformers.logging.is_progress_bar_enabled()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"Cannot load the encoder {self.record['name']}: {first_line(error)}\n"
                "It must be a model that transformers knows, with safetensors weights."
            ) from None
        finally:
            transformers.logging.set_verbosity(verbosity)
            if shows_progress:
                transformers.logging.enable_progress_bar()


class ImageEncoder(_Pretrained):
    def __init__(self, record: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(record, device)
        with self._loading():
            # Pillow even where torchvision is installed: the two resize differently.
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                self._folder, backend="pil", trust_remote_code=False
            )
        if hasattr(self._config, "mask_ratio"):
            self._config.mask_ratio = 0.0  # A masked autoencoder would hide random patches.
        has_pooler = not any("pooler." in key for key in self._untrained)
        self.record.setdefault("pooling", "model" if has_pooler else "first")

    def encode(self, items: Sequence[Address]) -> np.ndarray:
        vectors = []
        # Later images are decoded while the model works on earlier ones.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for _, alike in itertools.groupby(
                pool.map(self._prepare, items), key=lambda one: one["pixel_values"].shape
            ):
                while batch := list(itertools.islice(alike, self._batch_rows)):
                    vectors.append(self._embed({name: torch.cat([one[name] for one in batch]) for name in batch[0]}))
        return np.concatenate(vectors)

    def _prepare(self, path: Address) -> Inputs:
        return self._processor(images=read_image(path), return_tensors="pt")


class TextEncoder(_Pretrained):
    def __init__(self, record: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(record, device)
        with self._loading():
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._folder, padding_side="right", trust_remote_code=False
            )
        if len(self._tokenizer) <= len(self._tokenizer.all_special_tokens):
            raise UserError(f"The encoder {self.record['name']} has no tokenizer files.")
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        limits = [
            self._tokenizer.model_max_length,
            getattr(self._config.get_text_config(), "max_position_embeddings", MAX_TOKENS),
            self._sentence_settings("sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS,
        ]
        self.record.setdefault("max_tokens", min(limit for limit in limits if limit > 0))
        # SigLIP reads its vector off the last position, and was trained with unmasked padding up to there.
        self.record.setdefault("padding", "max_length" if self._config.model_type.startswith("siglip") else "longest")
        self.record.setdefault("pooling", self._own_pooling())

    def encode(self, items: Sequence[str]) -> np.ndarray:
        # Texts of like length share a batch, so that little is spent on padding.
        order = np.argsort([len(text) for text in items], kind="stable")
        batches = np.split(order, range(self._batch_rows, len(order), self._batch_rows))
        vectors = np.concatenate([self._embed(self._prepare([items[row] for row in batch])) for batch in batches])
        return vectors[order.argsort()]

    def _prepare(self, texts: list[str]) -> Inputs:
        return self._tokenizer(
            texts,
            padding=self.record["padding"],
            truncation=True,
            max_length=self.record["max_tokens"],
            return_attention_mask=self.record["padding"] == "longest",
            return_tensors="pt",
        )

    def _own_pooling(self) -> str:
        if self._is_dual or self.record["padding"] == "max_length":
            return "model"
        settings = self._sentence_settings("1_Pooling/config.json")
        for mode, flag, pooling in (("cls", "cls_token", "first"), ("lasttoken", "lasttoken", "last")):
            if settings.get("pooling_mode") == mode or settings.get(f"pooling_mode_{flag}"):
                return pooling
        return "mean"

    def _sentence_settings(self, file: str) -> dict[str, Any]:
        """What a sentence-transformers model says about how it was trained."""
        path = self._folder / file
        with self._loading():
            return json.loads(path.read_bytes()) if path.is_file() else {}


def _pool(output: Any, mask: torch.Tensor | None, pooling: str) -> torch.Tensor:
    """A vector per item. "model" is its own: a dual encoder's embedding, or a vision model's pooled output."""
    if pooling == "model" and getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    states = output.last_hidden_state
    if states.ndim == 4:
        return states.mean(dim=(2, 3))
    if pooling in ("model", "first") or mask is None:
        return states[:, 0]
    if pooling == "last":
        return states[torch.arange(len(states)), mask.sum(dim=1) - 1]
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
