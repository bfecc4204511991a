"""From raw files to results for raw queries."""

import html
from pathlib import Path

import pytest

import csan_dist
from data_loaders.common.storage import Location
from data_loaders.datasets.reader import Dataset
from tests.support import trained


@pytest.fixture
def model(tiny_models, caption_table, tmp_path):
    encoder = str(tiny_models / "siglip")
    csan_dist.extract(caption_table, tmp_path / "data", image_encoder=encoder, text_encoder="bag-of-words")
    trained(Dataset.open(tmp_path / "data"), "csan", epochs=2)[1].save(Location.of(tmp_path / "model"))
    return tmp_path / "model"


def test_raw_queries_and_galleries_go_through_the_models_encoders(model, tmp_path):
    csan_dist.build_index(model, tmp_path / "data", tmp_path / "index")
    index = csan_dist.Index(tmp_path / "index")
    by_text = index.search(text="red", k=3)
    first = by_text.results[0]
    by_file, by_id = index.search(image=first.path).results, index.search(id=first.id, modality="image").results
    assert [hit.score for hit in by_file] == pytest.approx([hit.score for hit in by_id], abs=1e-4)
    with pytest.raises(csan_dist.UserError, match="None of the words"):
        index.search(text="xylophone")
    with pytest.raises(csan_dist.UserError, match="None of the words in 'xylophone'"):
        index.search(text=["red", "xylophone"])
    for kind, queries in (("text", ["red", "blue shape"]), ("image", [hit.path for hit in by_text.results])):
        together = index.search(**{kind: queries}, k=1).results
        alone = [index.search(**{kind: query}, k=1).results[0] for query in queries]
        assert [hit.query for hit in together] == list(range(len(queries)))
        assert [hit.score for hit in together] == pytest.approx([hit.score for hit in alone], abs=1e-4)

    csan_dist.build_index(model, Path(first.path).parent, tmp_path / "folder")
    in_folder = csan_dist.search(tmp_path / "folder", text="red", k=3).results
    assert [hit.score for hit in in_folder] == pytest.approx([hit.score for hit in by_text.results], abs=1e-4)

    caption = "<img src=x onerror=alert(1)> a dog"
    (tmp_path / "texts.csv").write_text(f"My texts\n\nID;Caption\nonly;{caption}\n")
    csan_dist.build_index(model, tmp_path / "texts.csv", tmp_path / "texts")
    found = csan_dist.search(tmp_path / "texts", image=first.path)
    assert [(hit.id, hit.caption) for hit in found.results] == [("only", caption)]
    for name, results in (("texts.html", found), ("images.html", by_text)):
        csan_dist.contact_sheet(results, tmp_path / name)
    assert html.escape(caption) in (tmp_path / "texts.html").read_text()
    assert (tmp_path / "images.html").read_text().count("data:image/jpeg") == 3
