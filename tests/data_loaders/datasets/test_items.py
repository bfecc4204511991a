"""Whatever items are written, the same come back: through the reader, through pandas, and when split anew."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_loaders.common.storage import Location
from data_loaders.datasets import writer
from data_loaders.datasets.items import MODALITIES, Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.stored import stored_items

FORMAT_1 = Path(__file__).parents[2] / "formats/1/dataset"


def items_with(image_counts, text_counts, dtype=np.float32):
    rng = np.random.default_rng(0)
    counts = {"image": np.array(image_counts), "text": np.array(text_counts)}
    image, text = (rng.uniform(1, 99, (counts[modality].sum(), 3)).astype(dtype) for modality in MODALITIES)
    rows = range(len(image_counts))
    splits = np.array(["database" if row % 4 == 3 else "train" for row in rows])
    return Items(image, text, Labels.from_names([[] for _ in rows]), list(map(str, rows)), splits, counts=counts)


def written(items, path):
    writer.write_dataset(items, Location.of(path), shard_bytes=1)
    return Dataset.open(path)


def expected_pooled(vectors):
    if not len(vectors):
        return np.zeros(3)
    mean = vectors.astype(float).mean(axis=0)
    return mean / np.linalg.norm(mean) * np.mean([np.linalg.norm(vector.astype(float)) for vector in vectors])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    counts=st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3)), min_size=1, max_size=60),
    dtype=st.sampled_from([np.float32, np.float16, np.uint8]),
    read_bytes=st.sampled_from([1, 200, 10_000]),
    stride=st.integers(1, 5),
)
def test_items_come_back_as_they_were_written(counts, dtype, read_bytes, stride):
    items = items_with(*zip(*counts, strict=True), dtype)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "READ_BYTES", read_bytes)
        dataset = written(items, f"{folder}/first")
        dataset.check(content=True)
        assert written(stored_items(dataset), f"{folder}/again").manifest.fingerprint == dataset.manifest.fingerprint
        for split in dataset.manifest.splits:
            members = np.flatnonzero(items.splits == split)
            frame = pd.concat(map(pd.read_parquet, sorted(Path(folder, "first").glob(f"{split}-*"))))
            rows = np.arange(len(members))[::stride]
            for modality in MODALITIES:
                own = np.split(getattr(items, modality), np.cumsum(items.counts[modality])[:-1])
                assert dataset.vector_counts(split, modality).tolist() == [len(own[item]) for item in members]
                vectors = np.concatenate(list(dataset.vectors(split, modality, rows)))
                expected = np.concatenate([own[item] for item in members[rows]])
                np.testing.assert_array_equal(vectors, expected, strict=True)
                pooled = [expected_pooled(own[item]) for item in members]
                np.testing.assert_allclose(np.stack(frame[modality]), pooled, rtol=1e-3)


def test_data_that_uses_nothing_new_keeps_the_fingerprint_and_columns_of_format_1(tmp_path):
    old = Dataset.open(FORMAT_1)
    items = stored_items(old)
    writer.write_dataset(replace(items, counts={"text": items.vector_counts("text")}), Location.of(tmp_path))
    new = Dataset.open(tmp_path)
    assert new.manifest.split_from == [new.manifest.fingerprint] == [old.manifest.fingerprint]
    assert next(new.tables("test")) == next(old.tables("test"))


def test_captions_and_absence_count_in_the_fingerprint_and_the_users_columns_do_not(tmp_path):
    items = items_with([1, 1], [2, 1])
    items.image[1] = 0
    variants = {
        "same": replace(items, extras={"price": pa.array([1.5, None])}),
        "captions swapped": replace(items, text=items.text[[1, 0, 2]]),
        "absent and not zero": replace(
            items, image=items.image[:1], counts={**items.counts, "image": np.array([1, 0])}
        ),
    }
    fingerprint = written(items, tmp_path / "base").manifest.fingerprint
    same = [name for name, one in variants.items() if written(one, tmp_path / name).manifest.fingerprint == fingerprint]
    assert same == ["same"]


def test_the_users_columns_cannot_collide_with_ours(tmp_path):
    extras = {"text_count": pa.array([7]), "user_text_count": ["a"], "Label": ["b"], "path": pa.array([0.5])}
    dataset = written(replace(items_with([1], [1]), extras=extras), tmp_path)
    kept = {name: dataset.column(name) for name in dataset.extra_columns()}
    assert kept == {"user_text_count": [7], "user_user_text_count": ["a"], "user_Label": ["b"], "user_path": [0.5]}
    assert dataset.vector_counts("train", "text").tolist() == [1]
