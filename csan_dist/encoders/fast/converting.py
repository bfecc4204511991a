"""Puts an encoder's int8 model into the cache."""

import gc
import logging
import os
from contextlib import suppress
from pathlib import Path

from PIL import Image

from csan_dist.encoders.engines import Inputs
from csan_dist.encoders.fast import int8
from csan_dist.encoders.fast.cache import Conversion
from csan_dist.encoders.fast.fidelity import is_faithful
from csan_dist.encoders.fast.onnx_runtime import Int8Engine
from csan_dist.encoders.pretrained import PretrainedEncoder, TextEncoder
from csan_dist.encoders.pretrained.standalone_tokenizer import PROBE_TEXTS, standalone_tokenizer
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location

logger = logging.getLogger(__name__)


def convert_into_cache(encoder: PretrainedEncoder) -> None:
    """Converts an encoder, unless another process has. A failure is not an error: the encoder then runs in torch.

    Args:
        encoder: A float32 encoder on the CPU.
    """
    conversion = Conversion.of(encoder.record)
    folder = conversion.folder
    try:
        with conversion.lock:
            if not folder.exists():
                logger.info("Converting the %s encoder to int8, once for this machine", encoder.record["modality"])
                with Location.of(folder).new_folder() as staging:
                    _fill(Conversion(Path(staging.path)), encoder)
    except OSError as error:
        logger.warning("No int8 model can be kept in %s: %s. CSAN_CACHE names another folder.", folder.parent, error)


def _fill(conversion: Conversion, encoder: PretrainedEncoder) -> None:
    try:
        int8.convert(encoder, _example(encoder), conversion.model)
        gc.collect()  # The graph's nodes refer to each other, and hold a copy of all weights.
        is_fit_for_queries = _passes_probes(encoder, Int8Engine(conversion.model, for_queries=True))
    except (OSError, MemoryError):
        raise  # These may pass, so they must not be remembered.
    except Exception as error:  # The exporter's and the runtime's errors have no common type.
        for file in conversion.folder.iterdir():
            file.unlink()
        conversion.refusal.write_text(first_line(error), encoding="utf-8")
        return
    if is_fit_for_queries and isinstance(encoder, TextEncoder):
        with suppress(UserError):  # Its queries then go through transformers' tokenizer.
            conversion.tokenizer.write_text(standalone_tokenizer(encoder).to_str(), encoding="utf-8")
    # Otherwise a power cut could leave a whole folder with a hollow file in it.
    for file in conversion.folder.iterdir():
        with file.open("rb+") as written:
            os.fsync(written.fileno())


def _example(encoder: PretrainedEncoder) -> Inputs:
    if isinstance(encoder, TextEncoder):
        return encoder.prepare(PROBE_TEXTS[:2])
    wide, tall = (encoder.prepare([Image.new("RGB", size)]) for size in [(640, 360), (300, 400)])
    if any(wide[name].shape != tall[name].shape for name in wide):
        raise ValueError("its inputs have no fixed size")
    return wide


def _passes_probes(encoder: PretrainedEncoder, engine: Int8Engine) -> bool:
    """Queries are encoded without the float32 model at hand, so they rely on this check."""
    needs_only_tokens = isinstance(encoder, TextEncoder) and encoder.record.get("pools_prompt", True)
    return needs_only_tokens and is_faithful(encoder.encode(PROBE_TEXTS, engine), encoder.encode(PROBE_TEXTS))
