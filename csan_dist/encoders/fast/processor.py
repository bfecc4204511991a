"""What kinds of number the hardware computes in."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether a device computes in bfloat16 itself. Imitated, it is slower than float32.

    Args:
        device: A GPU, or the CPU.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has("avx512_bf16", "amx_bf16", "bf16")


def weight_bits() -> int:
    """How many bits an integer weight may have on this CPU.

    Without a dot-product instruction, x86 adds two products in 16 bits, which weights of 8 bits would overflow.
    """
    return 8 if _cpu_has("avx512_vnni", "avx_vnni", "neon") else 7


def _cpu_has(*names: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, names))
