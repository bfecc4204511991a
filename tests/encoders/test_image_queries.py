"""An image in memory asks as its file does."""

from pathlib import Path

import pytest
from PIL import Image

import csan_dist
from data_loaders.common.storage import Location
from data_loaders.datasets.reader import Dataset
from tests.support import trained


def test_a_pil_image_and_bytes_find_what_their_file_finds(tiny_models, caption_table, tmp_path):
    encoders = {"image_encoder": str(tiny_models / "siglip"), "text_encoder": "bag-of-words"}
    path = Path(csan_dist.extract(caption_table, tmp_path / "data", **encoders).to_frame().path[0])
    trained(Dataset.open(tmp_path / "data"), "csan", epochs=1)[1].save(Location.of(tmp_path / "model"))
    csan_dist.build_index(tmp_path / "model", tmp_path / "data", tmp_path / "index")
    index = csan_dist.Index(tmp_path / "index")
    expected = index.search(image=path)
    with Image.open(path) as image:
        assert index.search(image=image) == index.search(image=path.read_bytes()) == expected
        assert index.search(image=[image, path.read_bytes(), path], k=1).to_frame().id.nunique() == 1
    with pytest.raises(csan_dist.UserError, match="a PIL image or a file's bytes, not int"):
        index.search(image=3)
