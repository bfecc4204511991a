"""Clustering a dataset whose items may lack an image or a text."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import csan_dist
from data_loaders.common.storage import Location
from data_loaders.datasets.writer import write_dataset
from tests.support import make_items


@pytest.mark.parametrize("tags", [None, "none"])
def test_texts_without_an_image_change_nothing(tmp_path, storage, tags):
    items = make_items()
    rows = np.arange(len(items.ids))
    has_image, has_text = rows % 5 != 0, rows % 5 != 1
    captions = np.where(has_text, np.char.add("word", items.labels.codes[:, 0].astype(str)), "")

    def clustered(name, kept):
        part = replace(
            items,
            image=items.image[kept & has_image],
            text=items.text[kept & has_text],
            labels=items.labels[kept],
            ids=np.array(items.ids)[kept].tolist(),
            splits=items.splits[kept],
            extras={"caption": captions[kept].tolist()},
            counts={"image": has_image[kept].astype(int), "text": has_text[kept].astype(int)},
        )
        write_dataset(part, Location.of(tmp_path / name))
        options = {"tags": tags, "expansion": "none", "restarts": 1, "storage": storage}
        result = csan_dist.cluster_images(tmp_path / name, 4, tmp_path / f"{name}.csv", **options)
        return result, pd.read_csv(result.out)

    (whole, table), (expected, expected_table) = clustered("all", rows >= 0), clustered("images", has_image)
    pd.testing.assert_frame_equal(table, expected_table)
    assert (whole.images, whole.acc, whole.clusters) == (184, expected.acc, expected.clusters)
    assert whole.notes == ["47 items have no image, and are left out.", *expected.notes]
