"""Results as a notebook takes them: as data frames, and inline."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image

import csan_dist
from csan_dist.api.search import Results
from csan_dist.searching.index import Hit

INDEX = Path(__file__).parents[1] / "formats" / "1" / "index"
HOSTILE = '"></iframe><script>alert(1)</script> &lt;'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def shown(result):
    """The page that a browser would find in the cell's one frame."""
    [(tag, attributes)] = Parsed(result._repr_html_()).tags
    assert tag == "iframe" and "sandbox" in attributes
    page = Parsed(attributes["srcdoc"])
    assert "script" not in dict(page.tags)
    return page


def test_results_turn_into_a_data_frame():
    results = csan_dist.search(INDEX, id=["id0", "id3"], modality="text", k=2)
    frame = results.to_frame()
    assert frame[["query", "rank"]].to_numpy().tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
    assert list(zip(frame.id, frame.score, strict=True)) == [(hit.id, hit.score) for hit in results.results]
    assert f"2. {frame.id[3]}" in shown(results).text


def test_results_show_their_pictures_and_their_text_as_text(tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    hits = [Hit(query=0, id="a", score=1, caption=HOSTILE, path=str(tmp_path / "a.png"))] * 61
    page = shown(Results(modality="image", results=hits))
    assert HOSTILE in page.text and "The first 60 of 61 results" in page.text
    assert [attributes["src"][:15] for tag, attributes in page.tags if tag == "img"] == ["data:image/jpeg"] * 60


def test_a_dataset_shows_its_facts_and_lists_its_items(tmp_path):
    vectors = np.eye(20)
    arrays = {"image": vectors, "text": vectors, "label": [HOSTILE, "b"] * 10, "price": np.arange(20)}
    summary = csan_dist.import_dataset(arrays, tmp_path / "out")
    assert HOSTILE in shown(summary).text
    frame = summary.to_frame().sort_values("price")
    assert (frame.id.tolist(), frame.label.tolist()) == (list(map(str, range(20))), arrays["label"])
    assert frame.split.value_counts().to_dict() == summary.splits
