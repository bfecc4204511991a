"""Replays a training step as one CUDA graph. A small model's kernels take a GPU less time to run than to launch."""

import functools
import gc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from data_loaders.batching.batches import Batch

StepFunction = Callable[[Batch, Tensor], Tensor]
"""Takes a batch and the learning rate, updates the weights in place, and returns the loss terms."""

WARM_UP_STEPS = 3
"""torch's advice: libraries allocate their workspaces in the first steps, which a graph must not record."""


class CudaGraphs:
    """Records GPU work. That needs a stream other than the default one, and the warm-up must use the same."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _side_stream(device)
        gc.collect()  # If an earlier run's graph were collected during a recording, that would spoil it.

    def warm_up(self, work: Callable[[], Tensor]) -> Tensor:
        """Does the work, in order with all else on the GPU, and returns its result."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def record(self, work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Records the work without doing it. Returns what replays it, and the tensor that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        # A thread that streams the next rows may allocate meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = work()
        return graph.replay, result


@dataclass(frozen=True)
class _Recording:
    """A graph always reads and writes the same memory, so each step's inputs are copied to these tensors."""

    batch: Batch
    lr: Tensor
    replay: Callable[[], None]
    terms: Tensor


class ReplayedSteps:
    """Keeps a graph for each size of batch. A run has at most two."""

    def __init__(self, graphs: CudaGraphs) -> None:
        self._graphs = graphs
        self._steps_taken: Counter[int] = Counter()
        self._recordings: dict[int, _Recording] = {}

    def run(self, step: StepFunction, batch: Batch, lr: float) -> Tensor:
        """Has the effect and the result of `step`, which must always be the same function.

        Args:
            step: It must never read a tensor's value on the host, and no shape in it may depend on one.
            batch: A whole batch, and not one worker's part.
            lr: The learning rate.
        """
        rows = len(batch.labels)
        self._steps_taken[rows] += 1
        if self._steps_taken[rows] <= WARM_UP_STEPS:
            return self._graphs.warm_up(lambda: step(batch, batch.labels.new_full((), lr)))
        if rows not in self._recordings:
            self._recordings[rows] = self._record(step, batch)
        recording = self._recordings[rows]
        for modality, features in batch.features.items():
            recording.batch.features[modality].copy_(features)
        recording.batch.labels.copy_(batch.labels)
        recording.lr.fill_(lr)
        recording.replay()
        return recording.terms.clone()

    def _record(self, step: StepFunction, example: Batch) -> _Recording:
        batch = Batch({modality: rows.clone() for modality, rows in example.features.items()}, example.labels.clone())
        lr = example.labels.new_zeros(())
        return _Recording(batch, lr, *self._graphs.record(lambda: step(batch, lr)))


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all runs of a process, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
