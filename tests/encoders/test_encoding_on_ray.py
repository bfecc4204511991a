"""`extract --workers`, on a real Ray."""

from functools import partial

import pandas as pd
import pytest
import ray

from csan_dist import UserError, extract
from csan_dist.encoders import chunks
from csan_dist.encoders.pretrained import base
from csan_dist.runtime.session import ray_session


def rows_of(dataset):
    return pd.concat(map(pd.read_parquet, dataset.glob("*.parquet"))).set_index("id").sort_index()


def test_ray_workers_give_the_same_dataset(tiny_models, caption_table, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", {"image": 8, "text": 8})
    run = partial(
        extract, caption_table, image_encoder=str(tiny_models / "vit"), text_encoder=str(tiny_models / "bert")
    )
    run(tmp_path / "here")
    # Workers import the code afresh, so this takes the towers from the driver alone.
    monkeypatch.delattr(base, "Tower")
    with ray_session():
        cpus = int(ray.cluster_resources()["CPU"])
        with pytest.raises(UserError, match=f"{cpus + 1} workers"):
            run(tmp_path / "spread", workers=cpus + 1)
        run(tmp_path / "spread", workers=min(2, cpus))
    pd.testing.assert_frame_equal(rows_of(tmp_path / "here"), rows_of(tmp_path / "spread"), atol=1e-5)
