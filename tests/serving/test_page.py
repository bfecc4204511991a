"""The page, in real Chromium."""

import base64
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serving.running import MARKUP, ODD_ID, TOKEN, running

# Without these, Chromium itself contacts Google.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
GIVE_FILE = """([kind, content]) => {
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "photo.jpg"));
  const event = kind === "paste" ? new ClipboardEvent(kind, {clipboardData: data}) : new DragEvent(kind, {dataTransfer: data});
  document.dispatchEvent(event);
}"""  # noqa: E501
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("These tests need Chromium on PATH. .ci/run installs it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, "--no-first-run", "--disable-gpu"])


@pytest.fixture
def page(browser, client):
    """A tab that must run without a script error, a breach of the content policy, or a request to another host."""
    page, faults = browser.new_page(base_url=str(client.base_url)), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
    page.on("request", lambda request: "http://127.0.0.1:" in request.url[:22] or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def assert_shows(page, response):
    """Waits until the cards are those of the API's answer, in its order."""
    hits = response.json()["results"]
    expect(page.locator("#results[aria-busy=false] .title")).to_have_text([hit["caption"] for hit in hits])
    assert page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.id)") == [h["id"] for h in hits]
    return hits


def test_search_filter_more_like_this_share_and_back(page, client):
    page.goto("/")
    expect(page.locator(".card img.is-loaded").first).to_be_visible()
    page.get_by_role("searchbox", name="Search").fill("a blue shape")
    page.keyboard.press("Enter")
    plain = client.get("/search?text=a blue shape&k=30")
    assert_shows(page, plain)

    page.locator("summary", has_text="brand").click()
    page.get_by_label("B=B").check()
    filtered = client.get("/search?text=a blue shape&k=30&where=brand=B=B")
    first = assert_shows(page, filtered)[0]["id"]
    page.keyboard.press("Escape")
    page.get_by_role("link", name="More like this").first.click()
    alike = client.get(f"/search?id={first}&from=image&among=image&k=30&where=brand=B=B")
    assert_shows(page, alike)

    page.reload()
    assert_shows(page, alike)
    page.go_back()
    assert_shows(page, filtered)
    page.go_back()
    assert_shows(page, plain)
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("a blue shape")
    expect(page.get_by_label("B=B")).not_to_be_checked()
    page.get_by_role("button", name="Show more").click()
    assert_shows(page, client.get("/search?text=a blue shape&k=60"))
    page.get_by_role("button", name="Captions").click()
    assert_shows(page, client.get("/search?text=a blue shape&k=30&among=text"))


def test_a_photo_can_be_chosen_dropped_or_pasted(page, client, shop):
    def answer_for(name):
        return client.post("/search?k=30&among=image", content=(shop / name).read_bytes())

    page.goto("/")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search with a photo").click()
    chooser.value.set_files(shop / "1.jpg")
    assert_shows(page, answer_for("1.jpg"))
    for kind, name in {"drop": "2.jpg", "paste": "3.jpg"}.items():
        page.evaluate(GIVE_FILE, [kind, base64.b64encode((shop / name).read_bytes()).decode()])
        assert_shows(page, answer_for(name))
    page.go_back()
    assert_shows(page, answer_for("2.jpg"))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("not part of the address")
    page.evaluate(GIVE_FILE, ["drop", base64.b64encode(b"no photo").decode()])
    expect(page.get_by_role("alert")).to_contain_text("is none of JPEG")


def test_the_keyboard_alone_is_enough(page, client):
    page.goto("/?text=red")
    assert_shows(page, client.get("/search?text=red&k=30"))
    page.keyboard.type("/green\n")
    hits = assert_shows(page, client.get("/search?text=green&k=30"))
    for _ in range(12):
        page.keyboard.press("Tab")
        if page.locator(".open:focus").count():
            break
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").locator("h2")).to_have_text(hits[1]["caption"])
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("dialog").locator("h2")).to_have_text(hits[2]["caption"])
    page.keyboard.press("Escape")
    expect(page.locator(".open").nth(2)).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert_shows(page, client.get("/search", params={"id": hits[2]["id"], "from": "image", "among": "image", "k": 30}))


def test_loading_empty_and_error_states(page, client):
    held = []
    page.route("**/search?*", lambda route: held.append(route))
    with page.expect_request("**/search?*"):
        page.goto("/?text=red&where=brand=none")
    expect(page.get_by_role("status")).to_have_text("Searching…")
    expect(page.locator(".placeholder").first).to_be_visible()
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.unroute("**/search?*")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing found")
    page.get_by_role("alert").get_by_role("button", name="Clear filters").click()
    assert_shows(page, client.get("/search?text=red&k=30"))


def test_markup_in_captions_ids_and_filters_stays_text_and_fits_a_phone(page, client):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto("/")
    page.locator("summary", has_text="brand").click()
    page.get_by_role("checkbox", name=MARKUP).check()
    expect(page.locator("summary", has_text="brand")).to_have_text(f"brand: {MARKUP}")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.keyboard.press("Escape")
    page.locator(".open", has_text=MARKUP).click()
    expect(page.locator("dd").first).to_have_text(ODD_ID)
    page.get_by_role("dialog").get_by_role("link", name="More like this").click()
    parameters = {"id": ODD_ID, "from": "image", "among": "image", "k": 30, "where": f"brand={MARKUP}"}
    assert_shows(page, client.get("/search", params=parameters))
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator("#example")).to_have_js_property("naturalWidth", 24)
    assert page.locator("img[src=x]").count() == 0


def test_signing_in_leads_on_to_the_shared_search(page, client, shop):
    with running(shop / "index", TOKEN) as guarded:
        page.goto(f"{guarded.base_url}?text=red")
        page.get_by_label("Access token").fill("a wrong one")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the token")
        page.get_by_label("Access token").fill(TOKEN)
        page.keyboard.press("Enter")
        assert_shows(page, client.get("/search?text=red&k=30"))
        expect(page.locator(".card img.is-loaded").first).to_be_visible()


def test_an_index_of_0_2_0_without_encoders_or_pictures_is_searched_by_id(page):
    with running(Path(__file__).parents[1] / "formats" / "1" / "index") as old:
        page.goto(str(old.base_url))
        id = page.locator(".card .title").first.inner_text()
        page.get_by_placeholder("An item's id").fill(id)
        page.keyboard.press("Enter")
        hits = old.get("/search", params={"id": id, "from": "image", "among": "image", "k": 30}).json()["results"]
        expect(page.locator(".card .title")).to_have_text([hit["id"] for hit in hits])
