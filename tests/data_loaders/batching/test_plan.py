import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_loaders.batching.batches import WorkerShard
from data_loaders.batching.plan import Plan, Step
from tests.support import make_captioned, make_dataset, make_items


def global_batches(rows, block_rows, workers, batch_size, epoch=1):
    plans = [Plan(rows, block_rows, rank, workers) for rank in range(workers)]
    epochs = [plan.epoch(0, epoch, batch_size) for plan in plans]
    batches = []
    for steps in zip(*epochs, strict=True):
        assert all(step.counts == [len(other.rows) for other in steps] for step in steps)
        batches.append(
            sorted(np.concatenate([plan.own_rows[step.rows] for plan, step in zip(plans, steps, strict=True)]))
        )
    return batches


@given(st.sets(st.integers(0, 700), min_size=1), st.integers(1, 40), st.integers(1, 7), st.integers(1, 90))
def test_each_row_comes_once_and_in_the_same_step_for_any_worker_count(rows, block_rows, workers, batch_size):
    rows = np.array(sorted(rows))
    batches = global_batches(rows, block_rows, workers, batch_size)
    assert batches == global_batches(rows, block_rows, 1, batch_size)
    assert sorted(row for batch in batches for row in batch) == rows.tolist()
    assert len(batches) == -(-len(rows) // batch_size)
    assert max(map(len, batches)) <= batch_size


def test_a_file_sorted_by_class_is_as_mixed_as_a_shuffle_and_evenly_shared():
    rows = np.arange(32_000)
    batches = global_batches(rows, 128, 1, 100)
    shuffled = np.random.default_rng(0).permutation(rows).reshape(-1, 100)
    ours, random = (np.mean([len(set(np.array(batch) // 160)) for batch in kind]) for kind in (batches, shuffled))
    assert ours > 0.97 * random
    assert batches != global_batches(rows, 128, 1, 100, epoch=2)
    assert np.mean([max(step.counts) for step in Plan(rows, 128, 0, 8).epoch(0, 1, 1000)]) < 1.05 * 1000 / 8


def test_a_worker_reads_only_its_own_blocks(dataset, monkeypatch):
    read, original = [], pq.ParquetFile.read_row_groups
    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", lambda *a, **k: read.append(original(*a, **k)) or read[-1])
    plan = Plan(np.arange(150), dataset.split("train").block_rows, rank=1, workers=3)
    labels = make_items().labels[plan.own_rows]
    WorkerShard(dataset, plan.own_rows, labels, torch.device("cpu"))
    assert 0 < sum(map(len, read)) == len(plan.own_rows) < 75


@pytest.mark.parametrize("resident_bytes", [None, 100])
def test_batches_hold_the_source_rows(tmp_path, resident_bytes):
    pairs = make_items(multi_label=True)
    dataset = make_dataset(tmp_path / "data", pairs=pairs)
    plan = Plan(np.arange(5, 150), dataset.split("train").block_rows, rank=1, workers=2)
    share = WorkerShard(
        dataset,
        plan.own_rows,
        dataset.labels("train")[plan.own_rows],
        torch.device("cpu"),
        resident_bytes=resident_bytes,
    )
    assert share.is_resident == (resident_bytes is None)
    share.matrices["image"].preprocess(lambda features: 2 * features)
    steps = [*plan.epoch(0, 1, 16), Step(np.arange(0), np.arange(0), [5, 0])]
    for rows, batch in zip([step.rows for step in steps], share.batches(steps), strict=True):
        np.testing.assert_array_equal(batch.features["image"], 2 * pairs.image[plan.own_rows[rows]])
        np.testing.assert_array_equal(batch.features["text"], pairs.text[plan.own_rows[rows]])
        names = [[f"class {code}" for code in row.nonzero().flatten().tolist()] for row in batch.labels]
        assert names == pairs.labels[plan.own_rows[rows]].names()


@pytest.mark.parametrize("resident_bytes", [None, 100])
def test_every_caption_is_drawn_and_the_draw_does_not_depend_on_the_worker_count(tmp_path, resident_bytes):
    items = make_captioned(rows=(40, 4, 4))
    dataset = make_dataset(tmp_path / "data", pairs=items)

    def drawn(workers):
        found = {}
        for rank in range(workers):
            plan = Plan(np.arange(40), dataset.split("train").block_rows, rank, workers)
            labels = items.labels[plan.own_rows]
            shard = WorkerShard(dataset, plan.own_rows, labels, torch.device("cpu"), resident_bytes=resident_bytes)
            for epoch in range(50):
                for batch in shard.batches(plan.epoch(0, epoch, 16)):
                    for item, text in zip(plan.own_rows[batch.step.rows], batch.features["text"], strict=True):
                        found[epoch, item] = (items.text == text.numpy()).all(axis=1).argmax()
        return found

    alone, owners = drawn(1), np.arange(48).repeat(items.counts["text"])
    assert drawn(3) == alone
    assert all(owners[caption] == item for (_, item), caption in alone.items())
    assert set(alone.values()) == set(np.flatnonzero(owners < 40))
