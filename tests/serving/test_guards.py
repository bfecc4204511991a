"""Who is let in, what is refused, and what is never revealed."""

import io
import socket
import time
from contextlib import ExitStack, contextmanager

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import csan_dist
from csan_dist import UserError
from csan_dist.serving.access import SESSION_SECONDS, Access
from csan_dist.serving.paths import PathHider
from tests.serving.running import TOKEN, running
from tests.support import wait_for

PRIVATE = ["/", "/info", "/search?text=red", "/thumbnail?id=item1", "/item?id=item1", "/sample", "/openapi.json"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": "::"}, "needs a token"),
        ({"host": ""}, "needs a token"),
        ({"allowed_hosts": ["search.example"]}, "needs a token"),
        ({"token": "short"}, "16 or more"),
        ({"token": ""}, "16 or more"),
        ({"token": TOKEN, "allowed_hosts": ["*"]}, "takes a name"),
        ({"port": 70_000}, "from 0 to 65,535"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_listens(options, cause, monkeypatch, tmp_path):
    monkeypatch.delenv("CSAN_SERVE_TOKEN", raising=False)
    with pytest.raises(UserError, match=cause):
        csan_dist.serve(tmp_path / "no-index", **options)


def test_a_port_in_use_is_named(client, shop):
    with pytest.raises(UserError, match=f"Cannot listen on 127.0.0.1 at port {client.base_url.port}"):
        csan_dist.serve(shop / "index", port=client.base_url.port)


def test_only_loopback_names_are_taken_as_the_host(client):
    for host in ["localhost:1", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000"]:
        assert client.get("/info", headers={"host": host}).status_code == 200
    for host in ["site.example", "localhost.site.example", "127.0.0.1.site.example", "a@localhost", "192.0.2.1"]:
        assert {client.get(path, headers={"host": host}).status_code for path in PRIVATE} == {400}


def test_other_sites_may_only_link_to_the_page(client):
    statuses = [client.get(path, headers={"sec-fetch-site": "cross-site"}).status_code for path in PRIVATE]
    assert statuses[0] == 200 and set(statuses[1:]) == {403}


def test_a_token_guards_everything_but_health(shop):
    with running(shop / "index", TOKEN, ["search.example"]) as client:
        for wrong in [{}, {"authorization": f"Bearer {TOKEN}x"}, {"cookie": f"csan_session=9999999999.{TOKEN}"}]:
            assert {client.get(path, headers=wrong).status_code for path in [*PRIVATE, "/page/main.js"]} == {401}
        assert client.post("/search", content=(shop / "1.jpg").read_bytes()).status_code == 401
        assert client.get("/health", headers={"host": "192.0.2.1:8000"}).status_code == 200  # As a probe asks.
        for host, status in {"search.example": 200, "other.example": 400}.items():
            headers = {"authorization": f"Bearer {TOKEN}", "host": host}
            assert {client.get(path, headers=headers).status_code for path in PRIVATE} == {status}

        signed_in = client.post("/?text=red", data={"token": TOKEN}, headers={"x-forwarded-proto": "https"})
        cookie = signed_in.headers["set-cookie"]
        assert signed_in.headers["location"] == "./?text=red"
        assert "HttpOnly" in cookie and "Secure" in cookie and TOKEN not in cookie


def test_a_session_holds_on_every_replica_until_it_ends_or_the_token_changes(monkeypatch):
    session = Access("localhost", TOKEN).new_session()
    assert Access("localhost", TOKEN).admits("", session)
    assert not Access("localhost", TOKEN + "2").admits("", session)
    assert not Access("localhost", TOKEN).admits("", "9" + session)
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not Access("localhost", TOKEN).admits("", session)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "either `text` or `id`"),
        ({"text": " "}, "empty"),
        ({"text": "red " * 501}, "2,000 characters"),
        ({"text": ["red"] * 17}, "16 queries"),
        ({"text": "red", "k": 0}, "`k`"),
        ({"text": "red", "k": "many"}, "`k`"),
        ({"text": ["red", "blue"], "k": 501}, "1,000 results"),
        ({"text": "red", "where": "size"}, "COLUMN=VALUE"),
        ({"text": "red", "where": ["size=1"] * 101}, "100 filters"),
        ({"text": "red", "wehre": "size=38"}, "no such parameter"),
        ({"image": "1.jpg"}, "no such parameter"),
        ({"id": "item1"}, "from=image"),
    ],
)
def test_a_mistaken_search_is_told_why(client, parameters, cause):
    response = client.get("/search", params=parameters)
    assert response.status_code == 400 and cause in response.json()["detail"]


def test_only_indexed_images_are_served_and_an_upload_is_never_taken_for_a_path(client, shop):
    for id in [str(shop / "1.jpg"), "1.jpg", "../1.jpg"]:
        assert client.get("/thumbnail", params={"id": id}).status_code == 404
    assert client.get("/page/%2e%2e/app.py").status_code == 404
    assert "is none of JPEG" in client.post("/search", content=str(shop / "1.jpg")).json()["detail"]


@contextmanager
def stalled_upload(client, length):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as connection:
        connection.sendall(f"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode())
        yield connection


def test_uploads_have_limits(shop):
    large = io.BytesIO()
    Image.new("1", (1001, 1000)).save(large, "PNG")
    picture = (shop / "1.jpg").read_bytes()
    with running(shop / "index", upload_bytes=5000, upload_pixels=10**6, uploads=2, upload_seconds=1) as client:
        assert "1,000,000 pixels" in client.post("/search", content=large.getvalue()).json()["detail"]
        assert client.post("/search", content=iter([b"x" * 3000] * 2)).status_code == 413  # With no stated length.
        assert client.post("/search", files={"image": picture}).status_code == 415
        with stalled_upload(client, 5001) as connection:
            assert b" 413 " in connection.recv(100)
        with ExitStack() as stack:
            stalled = [stack.enter_context(stalled_upload(client, 10)) for _ in range(2)]
            wait_for(lambda: client.post("/search", content=b"").status_code == 503, seconds=5)
            assert all(b" 408 " in connection.recv(100) for connection in stalled)
        assert client.post("/search", content=picture).status_code == 200


def test_a_full_queue_refuses_and_then_serves_again(shop):
    with running(shop / "index", waiting_queries=2) as client:
        refused = client.get("/search", params={"text": ["red"] * 3})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert [client.get("/search", params={"text": ["red"] * 2}).status_code for _ in range(2)] == [200, 200]


def test_no_answer_holds_a_path_of_the_server(encoder, shop, tmp_path, tmp_path_factory):
    paths = [str(shop / f"{number}.jpg") for number in range(4)]
    table = pd.DataFrame({"id": paths, "image": paths, "caption": [f"a red shape from {path}" for path in paths]})
    table = table.assign(label=str(shop / "red"), folder=[str(shop / "a b" / name) for name in "ccdd"], link="/shop/1")
    csan_dist.build_index(encoder, table, tmp_path / "index")
    with running(tmp_path / "index") as client:
        hits = client.get("/search?text=red").json()["results"]
        id = hits[0]["id"]
        assert len({hit["id"] for hit in hits}) == 4 and hits[0]["columns"]["link"] == "/shop/1"
        works = [
            client.get("/search", params={"id": id, "from": "image", "where": f"id={id}"}),
            *(client.get(route, params={"id": id}) for route in ("/item", "/thumbnail")),
            *map(client.get, ["/search?text=red", "/sample", "/info", "/health", "/openapi.json"]),
        ]
        fails = [
            client.get("/search?id=nothing&from=text"),
            client.get("/item", params={"id": paths[0]}),
            *(client.get("/sample", params={"where": f"{column}={paths[0]}"}) for column in ("PATH", "id", "folder")),
        ]
    assert all(one.is_success for one in works) and all(one.is_client_error for one in fails)
    assert works[0].json()["results"][0]["id"] == id
    for response in (*works, *fails):
        for folder in (tmp_path_factory.getbasetemp(), shop, tmp_path):
            assert folder.name.encode() not in response.content


names = st.text("abc .-'é", min_size=1, max_size=6)


@given(st.sampled_from(["/home/", "/nas/", "s3://", "file:///", "~/", "C:\\"]), st.lists(names, max_size=3), names)
def test_a_path_keeps_only_its_files_name(start, folders, name):
    hider = PathHider(["/nas/photos/1.jpg"])
    path, other = ("/".join([start + top, *folders, name]) for top in ("top", "other"))
    assert hider.value({"note": [f"It is at {path}", 1]}) == {"note": [f"It is at …/{name}", 1]}
    assert hider.id(path) != hider.id(other) and "top" not in hider.id(path)


@pytest.mark.parametrize("text", ["https://shop.example/home/1.jpg", "/m/01yrx", "images/data/1.jpg", "and/or 1/2"])
def test_what_is_no_server_path_stays(text):
    assert PathHider().id(text) == text
