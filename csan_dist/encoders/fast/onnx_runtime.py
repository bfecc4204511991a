"""Runs a converted model with ONNX Runtime."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from csan_dist.encoders.threads import map_ahead
from csan_dist.encoders.vectors import unit_rows

# ONNX Runtime reports to its makers unless this is set when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

_ERRORS_ONLY = 3
# With these few, reading the weights no longer takes most of the time, and the activations still fit in a core's cache.
_TEXTS_IN_A_BATCH = 8
# A batch's matrix products are too small to gain from more threads.
_MOST_THREADS_FOR_A_BATCH = 4


class Int8Engine:
    """An `Engine` for the CPU.

    Args:
        file: What `convert` wrote.
        for_queries: Whether the cores work together on a batch, which answers a query soonest. Otherwise each has its
            own batch, which encodes the most in a second.
    """

    precision = "int8"

    def __init__(self, file: Path, *, for_queries: bool) -> None:
        cores = torch.get_num_threads()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.intra_op_num_threads = min(cores, _MOST_THREADS_FOR_A_BATCH) if for_queries else 1
        # Between two runs, its threads leave the cores to the ranking.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self._input_names = [given.name for given in self._session.get_inputs()]
        self.batch_rows = _TEXTS_IN_A_BATCH if "input_ids" in self._input_names else 1
        self._side_by_side = cores // options.intra_op_num_threads

    def run(self, batches: Iterable[Mapping[str, Any]]) -> np.ndarray:
        """See `Engine.run`. The inputs may also be NumPy arrays."""
        if self._side_by_side == 1:
            return unit_rows(np.concatenate(list(map(self._run_one, batches))))
        with ThreadPoolExecutor(self._side_by_side) as threads:
            vectors = list(map_ahead(threads, self._run_one, batches, 2 * self._side_by_side))
        return unit_rows(np.concatenate(vectors))

    def _run_one(self, inputs: Mapping[str, Any]) -> np.ndarray:
        return self._session.run(None, {name: np.asarray(inputs[name]) for name in self._input_names})[0]
