"""The page, in headless Chromium."""

import re

from playwright.sync_api import expect

from coclick.errors import UnavailableError
from coclick_workers.web.signal_labels import SIGNAL_LABELS
from tests.web import fixture_data
from tests.web.client import serve_pipeline


def test_video_and_evidence_are_reachable_by_keyboard(api, open_page):
    page = open_page(api)
    expect(page.locator("h1")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("wheel pott")
    expect(page.locator("#list .row")).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(f"{api.url}#video=bare")
    expect(page.locator("#detail:not([aria-busy]) h1")).to_have_text("Wheel pottery, first try")

    tags = api.get_json("video", id="bare")["tags"]
    tag_index = [tag["tag"] for tag in tags].index("Pottery")
    for key in ("ArrowRight", *["Tab"] * (tag_index + 1), "Space"):
        page.keyboard.press(key)
    pressed = page.locator(".tag-rows [aria-pressed=true]")
    expect(pressed).to_be_focused()
    expect(pressed).to_have_text(f"Potteryadded{tags[tag_index]['confidence']:.0%}")
    expect(page.locator(".evidence mark")).to_have_text("pottery")
    expect(page.locator(".evidence")).to_contain_text("pottery wheel")
    expect(page.locator(".evidence")).to_contain_text(SIGNAL_LABELS["clicks"])
    expect(page.locator(".node.has-tag")).to_have_count(2)
    expect(page.locator(".node").first).to_contain_text("similarity 0.65 · 3 in common")
    assert fixture_data.find_leaked_secrets(page.locator("#detail").inner_text()) == []


def test_markup_in_titles_tags_queries_and_ids_is_escaped(api, open_page):
    page = open_page(api, "#video=bare")
    page.locator(".node", has_text=fixture_data.MARKUP_TITLE).click()
    expect(page.locator("h1")).to_have_text(fixture_data.MARKUP_TITLE)
    expect(page.locator(".metadata code")).to_have_text(fixture_data.URL_ID)
    expect(page.locator(".metadata q")).to_have_text(fixture_data.MARKUP_QUERY)
    expect(page.locator("main img, main script, h1 b, .tag-rows i")).to_have_count(0)
    page.locator(".tag-rows button", has_text=fixture_data.MARKUP_TAG).click()
    page.locator(".evidence h3 a").click()
    expect(page.locator("h1")).to_have_text(fixture_data.MARKUP_TAG)
    page.get_by_role("button", name="Given on 1").click()
    expect(page.locator(".tagged-videos a")).to_contain_text(fixture_data.MARKUP_TITLE)
    page.go_back()
    expect(page).to_have_title(f"{fixture_data.MARKUP_TITLE} · coclick")


def test_tag_list_shows_reliability_counts(api, open_page):
    page, tags = open_page(api, "#tags"), api.get_json("tags", limit=100)["tags"]
    rows, reliability = page.locator("#list .row"), tags[0]["reliability"]
    expect(rows.first).to_contain_text(f"{reliability['confirmed']} of {reliability['suggested']}")
    expect(page.locator("h1")).to_have_text(tags[0]["tag"])
    page.locator("#list").get_by_role("button", name="Show more").click()
    expect(rows.locator(".name")).to_have_text([tag["tag"] for tag in tags])
    page.get_by_role("button", name="Least reliable").click()
    expect(page.locator("h1")).to_have_text(api.get_json("tags", order="worst")["tags"][0]["tag"])


def test_layout_fits_phone_in_light_and_dark_themes(api, open_page):
    page = open_page(api, viewport={"width": 320, "height": 640})
    page.get_by_role("searchbox").fill(fixture_data.URL_ID)
    page.keyboard.press("Enter")
    expect(page.locator("#sidebar")).to_be_hidden()
    for route, selector in (
        (None, ".node"),
        ("#tag=cooking", ".tagged-videos"),
        ("#pipeline", ".workers"),
    ):
        if route:
            page.goto(api.url + route)
        expect(page.locator(selector).first).to_be_visible()
        for container in ("html", "#detail"):
            assert page.locator(container).evaluate("node => node.scrollWidth") <= 320
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) > 128) == is_light


def test_pipeline_view_updates_and_reports_outage(small_pipeline, open_page, monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("cannot reach Redis")

    with serve_pipeline(small_pipeline) as api:
        page = open_page(api, "#pipeline")
        clicks = page.locator(".tile strong").first
        expect(clicks).to_have_text(str(len(fixture_data.CLICKS)))
        with monkeypatch.context() as outage:
            outage.setattr(small_pipeline.store, "get_all", raise_unavailable)
            expected_notices = ["cannot reach Redis", re.compile(r"These figures are \d+ s old")]
            expect(page.locator(".notice")).to_have_text(expected_notices)
            expect(page.locator(".workers .chip")).to_have_text(["unknown"] * 3)
        small_pipeline.ingest_events(
            fixture_data.make_query_clicks("glaze", ["alone"], user_count=5)
        )
        expect(clicks).to_have_text(str(len(fixture_data.CLICKS) + 5))
        expect(page.locator(".notice")).to_have_count(0)


def test_missing_worker_is_reported(small_pipeline, open_page, monkeypatch):
    with serve_pipeline(small_pipeline) as api:
        page = open_page(api, "#pipeline")
        expect(page.locator("#status-indicator")).to_have_class("live")
        monkeypatch.setattr(
            small_pipeline.log, "get_group_members", lambda group: ["it"] * ("learn" not in group)
        )
        expect(page.locator(".notice")).to_contain_text("learn is not running")
        expect(page.locator("#status-indicator")).to_have_class("down")
        expect(page.locator("#status-indicator")).to_have_text("1 problem")
        expect(page.locator(".workers .chip").nth(1)).to_have_text("has a problem")


def test_token_is_prompted_for_and_never_in_url(small_pipeline, open_page):
    with serve_pipeline(small_pipeline, "correct-horse") as api:
        page, requested_urls = open_page(api, "#video=bowl"), []
        page.on("request", lambda request: requested_urls.append(request.url))
        for prompt, token in (("COCLICK_TOKEN", "wrong-horse"), ("rejected", "correct-horse")):
            expect(page.get_by_role("dialog")).to_contain_text(prompt)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Throwing a bowl")
        page.reload()
        expect(page.locator("h1")).to_have_text("Throwing a bowl")
        assert requested_urls and "horse" not in str([page.url, *requested_urls])
