"""A stored dataset of format 2 must open, whole, in every later version. Never change `2/dataset`.

It was written from the values below, and has several captions, lone items, a database, columns and a forerunner.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import csan_dist
from data_loaders.datasets.reader import Dataset

STORED = Path(__file__).parent / "2" / "dataset"


def test_it_keeps_its_fingerprint():
    summary = csan_dist.inspect_dataset(STORED, verify=True)
    assert summary.fingerprint == "104dcac3e07a6dc3"
    assert summary.splits == {"train": 3, "val": 1, "test": 1, "database": 2}
    assert (summary.captions, summary.without_image, summary.without_text, summary.unlabelled) == (9, 2, 1, 1)
    assert Dataset.open(STORED).manifest.split_from == ["0123456789abcdef"]


def test_the_reader_gives_its_values():
    dataset = Dataset.open(STORED)
    assert dataset.vector_counts("train", "image").tolist() == [1, 1, 0]
    assert dataset.vector_counts("train", "text").tolist() == [2, 0, 1]
    assert next(dataset.vectors("train", "image")).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert next(dataset.vectors("train", "text")).tolist() == [[3, 4], [3, -4], [1, 0]]
    assert next(dataset.vectors("database", "text", np.array([1]))).tolist() == [[0, 1], [0, 2], [0, 6]]
    assert dataset.labels("train").names() == [["cat", "dog"], [], ["dog"]]
    assert dataset.column("price") == [1.5, None, 3, 4, 5, 6, 7]


def test_pandas_reads_its_documented_columns():
    train = pd.read_parquet(STORED / "train-00000.parquet")
    assert np.stack(train.image).tolist() == [[1, 2, 3], [4, 5, 6], [0, 0, 0]]
    assert np.stack(train.text).tolist() == [[5, 0], [0, 0], [1, 0]]
    assert (train.image_count.tolist(), train.text_count.tolist()) == ([1, 1, 0], [2, 0, 1])
    assert np.stack(train.text_vectors[0]).tolist() == [[3, 4], [3, -4]]
    assert train.caption.tolist() == ["up\ndown", "", "lone"]
