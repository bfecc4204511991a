"""From JPEG files and captions to vectors, by SigLIP-base's towers with random weights, for the GPU benchmark."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch.nn import functional as F

from benchmarks import harness
from benchmarks.gpu_results import Result
from csan_dist.encoders import load_encoder

_CPU = torch.device("cpu")
_ITEMS = {"cuda": {"image": 2048, "text": 10_240}, "cpu": {"image": 32, "text": 160}}
"""Five captions to an image, as in the usual data sets. All are distinct."""
_SMALL_TOWER = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
_PHOTO_SIZE = (500, 375)
"""That of Pascal VOC, and near COCO's."""
_WORDS = [f"word{number}" for number in range(1000)]
_PLAIN_BATCH = 64
_COMPARED_ITEMS = 16
_LEAST_COSINE = 0.985


def measure(device: torch.device, scratch: Path) -> Iterator[Result]:
    """Loading is not timed. Reading, decoding, tokenising and the copies to and from the device are."""
    folder, counts = scratch / "gpu-towers", _ITEMS[device.type]
    _save_random_siglip(folder, {} if device.type == "cuda" else _SMALL_TOWER)
    photos, captions = _photos(scratch / "gpu-photos", counts["image"]), _captions(counts["text"])
    inputs: dict[str, Sequence[Any]] = {"image": photos, "text": captions}
    for modality, items in inputs.items():
        encoder = load_encoder(
            {"name": str(folder), "modality": modality}, device, precision="auto", job_size=len(items)
        )
        plain = plain_encoder(folder, modality, device)
        plain_seconds, seconds = (harness.median_seconds(partial(run, items), 3) for run in (plain, encoder.encode))

        expected = plain_encoder(folder, modality, _CPU)(items[:_COMPARED_ITEMS])
        cosines = encoder.encode(items)[:_COMPARED_ITEMS] @ expected.T
        # Random towers give all items much the same vector, so a high cosine alone would say little.
        is_in_order = (cosines.argmax(axis=1) == np.arange(len(cosines))).all()
        cosine = cosines.diagonal().mean()
        difference = f"mean cosine {cosine:.4f}{'' if is_in_order else ', but some are nearer to another item'}"
        name = f"Extraction of {len(items):,} {modality}s, in {encoder.precision}"
        yield Result(name, plain_seconds, seconds, difference, bool(is_in_order and cosine >= _LEAST_COSINE))


def plain_encoder(folder: Path, modality: str, device: torch.device) -> Callable[[Sequence[Any]], np.ndarray]:
    """The loop of transformers' own examples, in batches."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def features(batch: Sequence[Any]) -> torch.Tensor:
        if modality == "image":
            pixels = processor(images=[Image.open(path).convert("RGB") for path in batch], return_tensors="pt")
            return model.get_image_features(**pixels.to(device)).pooler_output
        tokens = tokenizer(list(batch), padding="max_length", truncation=True, return_tensors="pt")
        return model.get_text_features(input_ids=tokens["input_ids"].to(device)).pooler_output

    @torch.inference_mode()
    def encode(items: Sequence[Any]) -> np.ndarray:
        batches = (items[start : start + _PLAIN_BATCH] for start in range(0, len(items), _PLAIN_BATCH))
        return np.concatenate([F.normalize(features(batch)).cpu().numpy() for batch in batches])

    return encode


def _save_random_siglip(folder: Path, tower: dict[str, int]) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=tower, vision_config=tower)
    tokenizer = transformers.BertTokenizer(
        vocab={word: code for code, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS])},
        model_max_length=config.text_config.max_position_embeddings,
        model_input_names=["input_ids"],
    )
    for part in (transformers.SiglipModel(config), tokenizer, transformers.SiglipImageProcessorPil()):
        part.save_pretrained(folder)


def _photos(folder: Path, count: int) -> list[Path]:
    """Smooth patches of colour, which take about as many bytes as a photograph."""
    folder.mkdir()
    rng, paths = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        colours = rng.integers(0, 128, 3) + rng.integers(0, 128, (48, 64, 3))
        Image.fromarray(colours.astype(np.uint8)).resize(_PHOTO_SIZE).save(path, quality=90)
    return paths


def _captions(count: int) -> list[str]:
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(_WORDS, rng.integers(6, 18))) for _ in range(count)]
