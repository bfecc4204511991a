"""Loads the part of a transformers model that encodes one modality."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from data_loaders.common.errors import UserError, first_line

# A checkpoint may lack these parts, which are then never used.
_OPTIONAL_WEIGHTS = ("pooler.", "decoder.", "mask_token")
_MAIN_INPUT = {"image": "pixel_values", "text": "input_ids"}
# What transformers' dual encoders call the parts that a modality does not use.
_UNUSED_PARTS = {
    "image": ("text_model", "text_projection", "logit_scale", "logit_bias"),
    "text": ("vision_model", "visual_projection", "image_model", "image_projection", "logit_scale", "logit_bias"),
}


class Tower(torch.nn.Module):
    """A float32 transformers model, without its decoder or its other modality's weights.

    Args:
        folder: The model's files.
        name: The model's name, for messages.
        modality: "image" or "text".

    Attributes:
        config: The whole model's configuration.
        is_dual: Whether the model encodes both modalities into one space, as CLIP and SigLIP do.
        has_trained_pooler: False if the model's pooled output would come from random weights.
    """

    def __init__(self, folder: Path, name: str, modality: str) -> None:
        super().__init__()
        with loading(name):
            model, report = transformers.AutoModel.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        # transformers fills missing weights with random numbers, and the features would be noise.
        missing = sorted(report["missing_keys"])
        if needed := [key for key in missing if not any(part in key for part in _OPTIONAL_WEIGHTS)]:
            raise UserError(f"The encoder {name} lacks {len(needed)} weights that it needs, such as {needed[0]}.")
        self._modality = modality
        self.config = model.config
        self.is_dual = hasattr(model, "get_image_features") and hasattr(model, "get_text_features")
        self.has_trained_pooler = not any("pooler." in key for key in missing)
        if self.is_dual:
            for part in _UNUSED_PARTS[modality]:
                if hasattr(model, part):
                    delattr(model, part)
        elif model.main_input_name != _MAIN_INPUT[modality]:
            raise UserError(
                f"{name} ({model.config.model_type}) does not encode {modality}. Choose another --{modality}-encoder."
            )
        elif hasattr(model, "decoder"):
            model = model.get_encoder()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        """Runs the model.

        Args:
            **inputs: What its tokenizer or image processor made.

        Returns:
            transformers' output, with `last_hidden_state` and perhaps `pooler_output`.
        """
        run = getattr(self.model, f"get_{self._modality}_features") if self.is_dual else self.model
        return run(**inputs)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wraps a block that reads a model's files: keeps transformers quiet, and turns its errors into a `UserError`.

    Args:
        name: The model's name, for the message.
    """
    # transformers warns of unused weights, such as a classifier's head, but those are expected.
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"Cannot load the encoder {name}: {first_line(error)}\n"
            "It must be a model that transformers knows, with safetensors weights."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()
