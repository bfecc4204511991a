"""Converts an encoder to an ONNX model whose matrix products are in 8-bit integers.

Weights have a scale for each output. Activations are scaled as the model runs, each token by its own largest value.
A few tokens of a transformer have huge activations, and one scale for all tokens would leave the others few levels.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike, DTypeLike
from onnx_ir.passes import common as passes

from csan_dist.encoders.engines import Inputs
from csan_dist.encoders.fast.processor import weight_bits
from csan_dist.encoders.pretrained import PretrainedEncoder

_OPSET = 23
# By a record's `padding`: an image model has none, and its shapes are fixed, which is the quickest to convert.
_FREE_AXES = {None: (), "max_length": (0,), "longest": (0, 1)}
_RUNTIME_DOMAIN = "com.microsoft"
_LARGEST_ACTIVATION = 127
_SMALLEST_SCALE = 1e-12  # Keeps a row of zeros from being divided by zero.


def convert(encoder: PretrainedEncoder, example: Inputs, file: Path) -> None:
    """Writes the model, and its weights beside it.

    Args:
        encoder: A float32 encoder on the CPU.
        example: The inputs of one image, or of two texts. Only a text model takes batches of another shape.
        file: The model's file.
    """
    free_axes = _FREE_AXES[encoder.record.get("padding")]
    shapes = tuple(dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC) for _ in example)
    with _quiet_exporter():
        program = torch.onnx.export(
            _ByPosition(encoder, list(example)).eval(),
            # The exporter would take two inputs that are the same tensor for one.
            tuple(value.clone() for value in example.values()),
            input_names=list(example),
            dynamic_shapes=(shapes,),
            opset_version=_OPSET,
            optimize=False,  # It would copy every weight to transpose it. ONNX Runtime optimises as it loads.
            verbose=False,
        )
    assert program is not None
    _quantise(program.model)
    ir.save(program.model, file, external_data=f"{file.name}.data")


class _ByPosition(torch.nn.Module):
    def __init__(self, encoder: PretrainedEncoder, names: list[str]) -> None:
        super().__init__()
        self.encoder, self._names = encoder, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder.unscaled(dict(zip(self._names, inputs, strict=True)))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns of things that do not concern us, such as a missing torchvision."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _quantise(model: ir.Model) -> None:
    graph = model.graph
    graph.opset_imports[_RUNTIME_DOMAIN] = 1
    for node in list(graph):
        if node.op_type == "MatMul" and (weight := _linear_weight(node.inputs[1])) is not None:
            tape = ir.tape.Tape()
            product = _int8_product(tape, cast(ir.Value, node.inputs[0]), weight, f"{node.name}_int8")
            for constant in tape.initializers:
                graph.register_initializer(constant)
            ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, [product])
    if not any(node.domain == _RUNTIME_DOMAIN for node in graph):
        raise ValueError("it has no linear layers")
    # The three projections of an attention layer share their input, and so its scales.
    ir.passes.Sequential(
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
    )(model)


def _linear_weight(factor: ir.Value | None) -> np.ndarray | None:
    """The weight, of shape (outputs, inputs), if a product's second factor is that of a `torch.nn.Linear`."""
    transposition = factor.producer() if factor else None
    if transposition is None or transposition.op_type != "Transpose":
        return None
    stored = cast(ir.Value, transposition.inputs[0]).const_value
    return stored.numpy() if stored is not None and len(stored.shape) == 2 else None


def _int8_product(tape: ir.tape.Tape, tokens: ir.Value, weight: np.ndarray, name: str) -> ir.Value:
    def constant(role: str, values: ArrayLike, dtype: DTypeLike = np.float32) -> ir.Value:
        return tape.initializer(ir.tensor(np.array(values, dtype, order="C")), name=f"{name}_{role}")

    weight_scales = np.abs(weight).max(axis=1).clip(min=_SMALLEST_SCALE) / (2 ** (weight_bits() - 1) - 1)
    weight_levels = np.rint(weight / weight_scales[:, None]).astype(np.int8)

    last_axis = constant("axis", [-1], np.int64)
    highest, lowest = (tape.op(extreme, [tokens, last_axis]) for extreme in ("ReduceMax", "ReduceMin"))
    token_scales = tape.op("Max", [highest, tape.op("Neg", [lowest]), constant("least", _SMALLEST_SCALE)])
    # Each token now lies between -1 and 1, so one fixed step and zero point serve all, whatever the batch.
    step, zero = constant("step", 1 / _LARGEST_ACTIVATION), constant("zero", _LARGEST_ACTIVATION + 1, np.uint8)
    token_levels = tape.op("QuantizeLinear", [tape.op("Div", [tokens, token_scales]), step, zero])
    factors = [token_levels, constant("levels", weight_levels.T, np.int8), step, constant("scales", weight_scales)]
    product = tape.op("MatMulIntegerToFloat", [*factors, zero], domain=_RUNTIME_DOMAIN)
    return tape.op("Mul", [product, token_scales])
