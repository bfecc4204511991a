"""The GPU path. These tests are skipped on a machine without one."""

import numpy as np
import pytest
import torch

from csan_dist.encoders import load_encoder
from csan_dist.encoders.fast.processor import has_bfloat16

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("modality", ["image", "text"])
def test_a_gpu_encodes_in_bfloat16_and_agrees_with_the_cpu(tiny_models, caption_table, modality):
    record, gpu = {"name": str(tiny_models / "siglip"), "modality": modality}, torch.device("cuda")
    items = sorted(caption_table.parent.glob("*.jpg")) if modality == "image" else ["a red shape", "blue", "number"]
    encoder = load_encoder(record, gpu, precision="auto", job_size=10**12)
    cosines = np.sum(encoder.encode(items) * load_encoder(record, torch.device("cpu")).encode(items), axis=1)
    assert encoder.precision == ("bfloat16" if has_bfloat16(gpu) else "float32")
    assert cosines.min() > 0.999
