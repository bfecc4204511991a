"""Which training rows make up each step, and which worker holds them.

A split's blocks (Parquet row groups) are dealt at random into a fixed number of lanes, and the lanes in turn to the
workers. Each epoch shuffles every lane and interleaves them evenly. So a step's rows never depend on the worker count,
each step draws on the whole file however it is sorted, and a worker only ever needs its own blocks.
"""

import math
from dataclasses import dataclass

import numpy as np

LANES = 192
"""Divides evenly among 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64 and 96 workers, and is the most there can be."""


@dataclass(frozen=True)
class Step:
    """One worker's part of one batch."""

    rows: np.ndarray
    """This worker's rows, as positions in its shard."""
    places: np.ndarray
    """Where they stand in the whole batch."""
    counts: list[int]
    """How many rows each worker brings."""
    draws: np.ndarray | float = 0.0
    """For each row, a number from 0 up to 1 that picks one of its captions. 0 picks the first."""


class Plan:
    """The steps of every epoch, as one worker sees them.

    Args:
        rows: The ascending positions in the split of the rows to train on.
        block_rows: How many consecutive rows of the split are stored together.
        rank: This worker's number, from 0.
        workers: How many there are.
    """

    def __init__(self, rows: np.ndarray, block_rows: int, rank: int = 0, workers: int = 1) -> None:
        blocks, block_of_row = np.unique(rows // block_rows, return_inverse=True)
        self._lane = (np.random.default_rng(0).permutation(len(blocks)) % LANES).astype(np.int16)[block_of_row]
        self._owner = self._lane % workers
        self._rank, self._workers = rank, workers
        is_mine = self._owner == rank
        self._place_in_shard = is_mine.cumsum() - 1
        self.own_rows = rows[is_mine]
        """The positions in the split of this worker's rows."""

    def __len__(self) -> int:
        return len(self._lane)

    def epoch(self, seed: int, epoch: int, batch_size: int) -> list[Step]:
        """Every row once, in the fewest steps of at most `batch_size` rows, and those of near-equal size."""
        rng = np.random.default_rng([seed, epoch])
        shuffled, draws = rng.permutation(len(self)), rng.random(len(self))
        by_lane = shuffled[np.argsort(self._lane[shuffled], kind="stable")]
        lane = self._lane[by_lane]
        sizes = np.bincount(lane)
        place_in_lane = np.arange(len(self)) - (sizes.cumsum() - sizes)[lane]
        order = by_lane[np.argsort((place_in_lane + lane / len(sizes)) / sizes[lane], kind="stable")]
        return [self._step(batch, draws) for batch in np.array_split(order, math.ceil(len(self) / batch_size))]

    def _step(self, batch: np.ndarray, draws: np.ndarray) -> Step:
        owners = self._owner[batch]
        counts = np.bincount(owners, minlength=self._workers).tolist()
        places = np.flatnonzero(owners == self._rank)
        return Step(self._place_in_shard[batch[places]], places, counts, draws[batch[places]])
