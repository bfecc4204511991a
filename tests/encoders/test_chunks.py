"""Each distinct entry is encoded once, and every row still gets its own entry's vector."""

import tempfile
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csan_dist.encoders import chunks
from csan_dist.encoders.chunks import Chunk, Plan, PlannedVectors, Report
from csan_dist.encoders.progress import Progress
from data_loaders.common.storage import Location


@given(entries=st.lists(st.integers(0, 25), min_size=1, max_size=60), rows=st.integers(1, 9), step=st.integers(1, 20))
def test_repeats_are_encoded_once_and_come_back_in_their_rows(entries, rows, step):
    with tempfile.TemporaryDirectory() as folder, patch.object(chunks, "CHUNK_ROWS", {"text": rows}):
        plan = Plan({"modality": "text"}, entries, list(map(str, entries)), Location.of(folder))
        assert sorted(entry for chunk in plan.chunks for entry in chunk.entries) == sorted(set(entries))
        for chunk in plan.chunks:
            chunk.save(np.outer(chunk.entries, [1, -1]).astype(np.float32), Report(record={}, precision="float32"))
        matrix = PlannedVectors(plan, 2)
        read = np.concatenate([matrix[start : start + step] for start in range(0, len(entries), step)])
    np.testing.assert_array_equal(read, np.outer(entries, [1, -1]))


@pytest.mark.parametrize(("entries", "rows"), [(4_000, 64), (10_000, 256), (300_000, 1024)])
def test_a_larger_job_has_larger_chunks(tmp_path, entries, rows):
    names = list(map(str, range(entries)))
    assert len(Plan({"modality": "image"}, names, names, Location.of(tmp_path)).chunks[0].entries) == rows


def test_the_progress_bar_weighs_entries_by_their_time():
    seconds = {"text": 1, "image": 9}
    work = [Chunk(modality, range(8), None) for modality in ["text"] * 2 + ["image"] * 2 + ["text", "image"] * 8]
    progress, elapsed = Progress(work), 0
    for number, chunk in enumerate(work):
        is_first = number in (0, 2)
        spent = seconds[chunk.modality] + 20 * is_first  # Loading a model takes long, and must not be extrapolated.
        elapsed += spent
        progress.advance(chunk, spent, is_typical=not is_first)
        assert progress.share_done() == pytest.approx(elapsed / 140 if number >= 3 else 0)
    progress.close()
