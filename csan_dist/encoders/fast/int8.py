"""Converts an encoder to an ONNX model whose matrix products are in 8-bit integers.

Weights have a scale for each output. Activations are scaled as the model runs, each token by its own largest value.
A few tokens of a transformer have huge activations, and one scale for all tokens would leave the others few levels.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike, DTypeLike
from onnx_ir.passes import common as passes
from safetensors import safe_open

from csan_dist.encoders.engines import Inputs
from csan_dist.encoders.fast.processor import weight_bits
from csan_dist.encoders.pretrained import PretrainedEncoder
from csan_dist.encoders.quiet_exporter import quiet_exporter

_OPSET = 23
# By a record's `padding`: an image model has none, and its shapes are fixed, which is the quickest to convert.
_FREE_AXES = {None: (), "max_length": (0,), "longest": (0, 1)}
_RUNTIME_DOMAIN = "com.microsoft"
_LARGEST_ACTIVATION = 127
_LEAST_VOCABULARY = 10_000  # Smaller tables, such as those of positions, stay as they are.
_ROWS_AT_ONCE = 4096  # Bounds the memory that rounding a table takes.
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
    with quiet_exporter():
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
    _quantise(program.model, encoder.folder)
    ir.save(program.model, file, external_data=f"{file.name}.data")


class _ByPosition(torch.nn.Module):
    def __init__(self, encoder: PretrainedEncoder, names: list[str]) -> None:
        super().__init__()
        self.encoder, self._names = encoder, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder.unscaled(dict(zip(self._names, inputs, strict=True)))


def _quantise(model: ir.Model, folder: Path) -> None:
    graph = model.graph
    graph.opset_imports[_RUNTIME_DOMAIN] = 1
    for node in list(graph):
        nodes = _Nodes(f"{node.name}_int8")
        if node.op_type == "MatMul" and (weight := _linear_weight(node.inputs[1])) is not None:
            result = _int8_product(nodes, node.inputs[0], weight)
        elif node.op_type == "Gather" and (table := _vocabulary(node)) is not None:
            result = _int8_lookup(nodes, node.inputs[1], _in_blocks(table, folder))
        else:
            continue
        for constant in nodes.initializers:
            graph.register_initializer(constant)
        ir.convenience.replace_nodes_and_values(graph, node, [node], nodes.nodes, node.outputs, [result])
    if not any(node.domain == _RUNTIME_DOMAIN for node in graph):
        raise ValueError("it has no linear layers")
    # The three projections of an attention layer share their input, and so its scales.
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    )(model)


class _Nodes(ir.tape.Tape):
    """Records what takes the place of one node."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def constant(self, role: str, values: ArrayLike, dtype: DTypeLike = np.float32) -> ir.Value:
        return self.initializer(ir.tensor(np.asarray(values, dtype, order="C")), name=f"{self._name}_{role}")


def _stored_matrix(value: ir.Value | None) -> np.ndarray | None:
    stored = value.const_value if value else None
    is_matrix = stored is not None and len(stored.shape) == 2 and stored.dtype == ir.DataType.FLOAT
    return stored.numpy() if stored is not None and is_matrix else None


def _linear_weight(factor: ir.Value | None) -> np.ndarray | None:
    """The weight, of shape (outputs, inputs), if a product's second factor is that of a `torch.nn.Linear`."""
    node = factor.producer() if factor else None
    return _stored_matrix(node.inputs[0]) if node is not None and node.op_type == "Transpose" else None


def _vocabulary(lookup: ir.Node) -> np.ndarray | None:
    """The table of token vectors, if the node reads one. A multilingual one is larger than all other weights."""
    table = _stored_matrix(lookup.inputs[0]) if lookup.attributes.get_int("axis", 0) == 0 else None
    return table if table is not None and len(table) >= _LEAST_VOCABULARY else None


def _rounded(matrix: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix as integers, and the scale of each of its rows."""
    scales = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)).clip(min=_SMALLEST_SCALE) / (2 ** (bits - 1) - 1)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def _in_blocks(table: np.ndarray, folder: Path) -> Iterator[np.ndarray]:
    """A table's rows, a few at a time.

    transformers maps a float32 checkpoint into memory, where every row that is read then stays: 0.8 GB for SigLIP 2.
    So where the checkpoint has this very table, each block comes from a mapping of its own, which ends with it.
    """
    stored = next(_copies_of(table, folder), None)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, len(table)))
        if stored is None:
            yield table[rows]
            continue
        with safe_open(stored[0], "numpy") as weights:
            yield weights.get_slice(stored[1])[rows]


def _copies_of(table: np.ndarray, folder: Path) -> Iterator[tuple[Path, str]]:
    for file in folder.glob("model*.safetensors"):
        with safe_open(file, "numpy") as weights:
            for name in weights.keys():  # noqa: SIM118 (it is no dictionary)
                part = weights.get_slice(name)
                is_alike = (part.get_dtype(), tuple(part.get_shape())) == ("F32", table.shape)
                if is_alike and np.array_equal(part[:_ROWS_AT_ONCE], table[:_ROWS_AT_ONCE]):
                    yield file, name


def _int8_lookup(nodes: _Nodes, token_ids: ir.Value | None, table: Iterator[np.ndarray]) -> ir.Value:
    levels, scales = map(np.concatenate, zip(*(_rounded(block, bits=8) for block in table), strict=True))
    found = nodes.op("Gather", [nodes.constant("levels", levels, np.int8), token_ids])
    their_scales = nodes.op("Gather", [nodes.constant("scales", scales[:, None]), token_ids])
    return nodes.op("Mul", [nodes.op("Cast", [found], {"to": ir.DataType.FLOAT}), their_scales])


def _int8_product(nodes: _Nodes, tokens: ir.Value | None, weight: np.ndarray) -> ir.Value:
    last_axis = nodes.constant("axis", [-1], np.int64)
    highest, lowest = (nodes.op(extreme, [tokens, last_axis]) for extreme in ("ReduceMax", "ReduceMin"))
    token_scales = nodes.op("Max", [highest, nodes.op("Neg", [lowest]), nodes.constant("least", _SMALLEST_SCALE)])
    # Each token now lies between -1 and 1, so one fixed step and zero point serve all, whatever the batch.
    step = nodes.constant("step", 1 / _LARGEST_ACTIVATION)
    zero = nodes.constant("zero", _LARGEST_ACTIVATION + 1, np.uint8)
    token_levels = nodes.op("QuantizeLinear", [nodes.op("Div", [tokens, token_scales]), step, zero])

    levels, scales = _rounded(weight, weight_bits())
    factors = [token_levels, nodes.constant("levels", levels.T, np.int8), step, nodes.constant("scales", scales)]
    product = nodes.op("MatMulIntegerToFloat", [*factors, zero], domain=_RUNTIME_DOMAIN)
    return nodes.op("Mul", [product, token_scales])
