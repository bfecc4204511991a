"""Writes a torch module as an ONNX file, and checks that the file computes what the module does."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import get_args

import numpy as np
import onnxruntime
import onnxscript  # noqa: F401 (torch's exporter needs it, and a user who lacks it should hear so at once)
import torch
from torch import Tensor, nn

from csan_dist.encoders.quiet_exporter import quiet_exporter
from csan_dist.models.chain import Chain
from data_loaders.common.errors import UserError, first_line
from data_loaders.datasets.items import Modality, Role

Inputs = Mapping[str, Tensor]
ROLES: tuple[Role, ...] = get_args(Role)

OPSET = 18
"""The oldest that torch's exporter writes without converting, so that the most runtimes can load it."""
_TOLERANCE = 1e-3
"""Far above float32's rounding, and far below the error of a graph that was traced wrongly."""
_LEAST_SHARE_CLOSE = 0.98
"""Not all numbers need agree, as rounding may flip a bit of a binary code."""


class BothRoles(nn.Module):
    """From a modality's inputs to its vectors as a query and in a gallery, which share all the costly work.

    Args:
        encoder: Turns the inputs into features.
        chain: The model's.
        modality: That of the inputs.
    """

    def __init__(self, encoder: Callable[[Inputs], Tensor], chain: Chain, modality: Modality) -> None:
        super().__init__()
        self.encoder, self.chain, self.modality = encoder, chain, modality

    def forward(self, inputs: Inputs) -> tuple[Tensor, ...]:
        parts = self.chain.parts(self.chain.scalers[self.modality](self.encoder(inputs)), self.modality)
        return tuple(self.chain.vectors(parts, self.modality, role) for role in ROLES)


def write_graph(module: BothRoles, example: Inputs, free_axes: Mapping[int, str], file: Path) -> None:
    """Traces the module.

    Args:
        module: What to trace.
        example: A batch of several items.
        free_axes: The name of each axis of the inputs whose length may vary.
        file: Where to write. Weights of over 2 GB go into a second file beside it.
    """
    try:
        with quiet_exporter():
            program = torch.onnx.export(
                module.eval(),
                kwargs={"inputs": dict(example)},
                input_names=list(example),
                output_names=ROLES,
                dynamic_shapes={"inputs": {name: dict(free_axes) for name in example}},
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"torch cannot export this model's {module.modality} side as ONNX: {cause}") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Each holds a stack trace, with the paths of this machine.
    program.save(file)


def check_graph(file: Path, inputs: Inputs, expected: Mapping[Role, np.ndarray]) -> None:
    """Refuses a file that gives other vectors. A trace can keep a size or a branch of its example without saying so.

    Args:
        file: The ONNX file.
        inputs: A batch of another shape than the one that was traced.
        expected: The model's own vectors for it.
    """
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for role, vectors in expected.items():
        (computed,) = session.run([role], {name: tensor.numpy() for name, tensor in inputs.items()})
        if np.isclose(computed, vectors, rtol=_TOLERANCE, atol=_TOLERANCE).mean() < _LEAST_SHARE_CLOSE:
            raise UserError(f"This model cannot be exported: {file.name} would give other vectors than it does.")
