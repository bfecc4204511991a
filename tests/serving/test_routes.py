"""What the service answers, against the same searches in Python and on the command line."""

import io
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import csan_dist
from tests.serving.running import MARKUP, ODD_ID, running
from tests.support import CSAN, csan

INDEX_OF_0_2_0 = Path(__file__).parents[1] / "formats" / "1" / "index"


@pytest.fixture(scope="module")
def index(shop):
    return csan_dist.Index(shop / "index")


def assert_same(response, expected):
    assert response.status_code == 200, response.text
    expected = json.loads(expected.model_dump_json())
    for hit in expected["results"]:
        hit.update(path=None, score=pytest.approx(hit["score"], abs=1e-5))
    assert response.json() == expected and expected["results"]


SEARCHES = [
    ({"text": "a red shape"}, {"text": "a red shape"}),
    ({"text": ["blue", "a small number"], "k": 3}, {"text": ["blue", "a small number"], "k": 3}),
    ({"text": "green", "among": "text", "exact": True}, {"text": "green", "among": "text"}),
    (
        {"text": "large", "where": ["brand=B=B", f"brand={MARKUP}", "size=39"]},
        {"text": "large", "where": {"brand": ["B=B", MARKUP], "size": 39}},
    ),
    ({"id": ODD_ID, "from": "image", "among": "image"}, {"id": ODD_ID, "modality": "image", "among": "image"}),
    ({"id": ["item3", "item4"], "from": "text", "k": 2}, {"id": ["item3", "item4"], "modality": "text", "k": 2}),
]


@pytest.mark.parametrize(("parameters", "arguments"), SEARCHES)
def test_a_search_gives_what_python_gives(client, index, parameters, arguments):
    assert_same(client.get("/search", params=parameters), index.search(**arguments))


def test_an_uploaded_image_is_searched_like_its_file(client, index, shop):
    response = client.post("/search?k=4&among=image&where=size=39", content=(shop / "5.jpg").read_bytes())
    assert_same(response, index.search(image=shop / "5.jpg", k=4, among="image", where={"size": 39}))
    assert response.json()["results"][0]["id"] == "item5"


def test_concurrent_requests_get_their_own_answers_and_a_bad_one_fails_alone(client, index, shop):
    picture = (shop / "5.jpg").read_bytes()
    asks = [lambda asked=asked: client.get("/search", params=asked) for asked, _ in SEARCHES]
    asks += [
        lambda: client.post("/search", content=picture),
        lambda: client.post("/search", content=picture[:-40]),
        lambda: client.get("/search?text=unheard"),
        lambda: client.get("/search?text=red&where=price=1"),
    ]
    with ThreadPoolExecutor(30) as threads:
        responses = list(threads.map(lambda ask: ask(), asks * 3))
    expected = [*(index.search(**arguments) for _, arguments in SEARCHES), index.search(image=picture)]
    for response, right in zip(
        responses, [*expected, "cannot be read", "None of the words", "column"] * 3, strict=True
    ):
        if isinstance(right, str):
            assert response.status_code == 400 and right in response.json()["detail"]
        else:
            assert_same(response, right)


def test_filters_and_samples_agree_with_the_table(client, shop):
    table, info = pd.read_parquet(shop / "shop.parquet"), client.get("/info").json()
    assert set(info["filters"]) == {"label", "brand", "size"}
    for column, values in info["filters"].items():
        for offered in values:
            sample = client.get("/sample", params={"where": f"{column}={offered['value']}", "k": 100}).json()
            expected = table.id[table[column].astype(str) == offered["value"]]
            assert sorted(item["id"] for item in sample["items"]) == sorted(expected)
            assert sample["matching"] == offered["count"] == len(expected)


def test_a_thumbnail_is_the_items_picture_without_its_metadata(client, shop):
    response = client.get("/thumbnail", params={"id": ODD_ID})
    seen, original = (np.asarray(Image.open(one), float) for one in (io.BytesIO(response.content), shop / "0.jpg"))
    assert np.abs(seen - original).mean() < 5
    assert b"at home" in (shop / "0.jpg").read_bytes() and b"at home" not in response.content
    again = client.get("/thumbnail", params={"id": ODD_ID}, headers={"if-none-match": response.headers["etag"]})
    assert again.status_code == 304


def test_a_large_turned_photo_gives_an_upright_thumbnail_and_a_lost_one_gives_404(encoder, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    (tmp_path / "photos").mkdir()
    for name in ("kept", "lost"):
        Image.new("RGB", (2000, 1000), "red").save(tmp_path / "photos" / f"{name}.jpg", exif=turned)
    csan_dist.build_index(encoder, tmp_path / "photos", tmp_path / "index")
    (tmp_path / "photos" / "lost.jpg").unlink()
    with running(tmp_path / "index") as client:
        for size, pixels in {"small": (240, 480), "large": (640, 1280)}.items():
            assert Image.open(io.BytesIO(client.get(f"/thumbnail?id=kept&size={size}").content)).size == pixels
        assert client.get("/thumbnail?id=lost").status_code == 404


def test_the_openapi_description_has_every_route_and_no_page_that_loads_from_elsewhere(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/search", "/health", "/info", "/item", "/sample", "/thumbnail"}
    parameters = {one["name"]: one["description"] for one in paths["/search"]["get"]["parameters"]}
    assert set(parameters) == {"text", "id", "from", "k", "where", "among", "exact"}
    assert "image/*" in paths["/search"]["post"]["requestBody"]["content"]
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_the_command_serves_an_index_of_0_2_0_and_stops_cleanly():
    first = pd.read_parquet(INDEX_OF_0_2_0 / "items.parquet").id[0]
    command = [*CSAN, "serve", INDEX_OF_0_2_0, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            printed = csan("search", INDEX_OF_0_2_0, "--id", first, "--from", "text", "--json").stdout
            address = re.search(r"http://127\.0\.0\.1:\d+", service.stderr.readline() + service.stderr.readline())[0]
            with httpx2.Client(base_url=address, trust_env=False) as client:
                assert client.get("/search", params={"id": first, "from": "text"}).json() == json.loads(printed)
                assert "no text encoder" in client.get("/search?text=dog").json()["detail"]
                assert client.get("/health").json()["status"] == "ok"
        finally:
            service.send_signal(signal.SIGTERM)
        assert service.stderr.read() == "" and service.wait() == 0
