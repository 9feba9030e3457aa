"""The page's navigation, history state, live updates and empty states."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from coclick.errors import UnavailableError
from coclick.events.records import Video
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from tests.web import fixture_data
from tests.web.client import build_converged_pipeline, serve_pipeline
from tests.web.test_search import build_unpublished_pipeline, make_result_message

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}
BOTH_SIZES = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
LONG_TAG = "Sport > Football > England > Premier League > Season 2024-25 > Match day {} > Goals"
LONG_ID = "https://videos.example/sport/football/england/premier-league/clip-{}/index.html?src=feed"


@pytest.fixture(scope="module")
def long_list_api():
    """130 untitled videos that share one tag, and each have one unique tag."""
    videos = [Video(LONG_ID.format(n), tags=("all", LONG_TAG.format(n))) for n in range(130)]
    clicks = fixture_data.make_query_clicks("goals", [video.video for video in videos[:4]])
    with serve_pipeline(build_converged_pipeline(videos, clicks, method="coclick+wn")) as api:
        yield api


def locate_heading(page):
    return page.locator("#detail:not([aria-busy]) h1")


@pytest.mark.parametrize(
    ("route", "query", "heading", "expected_hash"),
    [
        ("", "throwing a bo", "Throwing a bowl", "#video=bowl"),
        ("#tags", "blues gui", "blues guitar", "#tag=blues+guitar"),
    ],
)
def test_url_tracks_first_match(api, open_page, route, query, heading, expected_hash):
    page = open_page(api, route)
    expect(locate_heading(page)).to_be_visible()
    history_length = page.evaluate("history.length")
    page.get_by_role("searchbox").fill(query)
    expect(locate_heading(page)).to_have_text(heading)
    expect(page).to_have_url(api.url + expected_hash)
    expect(page.get_by_role("searchbox")).to_be_focused()
    assert page.evaluate("history.length") == history_length
    expect(locate_heading(open_page(api, expected_hash))).to_have_text(heading)


@BOTH_SIZES
def test_back_restores_position_in_tag_videos(long_list_api, open_page, size):
    page = open_page(long_list_api, "#tag=all", viewport=size)
    rows = page.locator(".tagged-videos a")
    page.get_by_role("button", name="Given on 130").click()
    for row_count in (100, 130):
        page.locator("#detail").get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(row_count)
    expect(rows.nth(100)).to_be_focused()
    rows.nth(115).click()
    expect(locate_heading(page)).to_contain_text("https://")
    for restore_page in (page.go_back, page.reload):
        restore_page()
        expect(rows).to_have_count(130)
        expect(rows.nth(115)).to_be_in_viewport()


@BOTH_SIZES
def test_back_restores_tag_list_filter_order_and_position(long_list_api, open_page, size):
    page = open_page(long_list_api, "#tags", viewport=size)
    rows, worst_first_button = (
        page.locator("#list .row"),
        page.get_by_role("button", name="Least reliable"),
    )
    page.get_by_role("searchbox").fill("match day")
    expect(page.locator("#list [role=status]")).to_contain_text("130 tags")
    worst_first_button.click()
    expect(worst_first_button).to_have_attribute("aria-pressed", "true")
    page.locator("#list:not([aria-busy])").get_by_role("button", name="Show more").click()
    rows.nth(80).click()
    page.get_by_role("button", name="Given on 1").click()
    page.locator(".tagged-videos a", has_text="clip").first.click()
    expect(locate_heading(page)).to_contain_text("https://")
    page.go_back()
    if size == PHONE:
        page.get_by_role("link", name="← Tags").click()
    expect(rows.nth(80)).to_be_in_viewport()
    expect(worst_first_button).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("searchbox")).to_have_value("match day")


def test_show_more_loads_past_ten_thousand_rows(open_page):
    ids = [f"v{n}" for n in range(10_080)]
    pipeline = build_unpublished_pipeline(ids)
    pipeline.log.send([make_result_message(pipeline, video) for video in ids])
    with serve_pipeline(pipeline) as api:
        page = open_page(api, "#tag=news")
        expect(locate_heading(page)).to_have_text("news")
        # As if "Show more" had been pressed 200 times.
        page.evaluate("history.replaceState({...history.state, detail: {pageCount: 201}}, '')")
        page.reload()
        # The button appears after 201 requests, which are slow when tests run in parallel.
        page.locator("#detail .show-more").click(timeout=240_000)
        expect(page.locator(".tagged-videos a")).to_have_count(len(ids))
        expect(page.locator("#detail .show-more")).to_have_count(0)


def test_back_restores_selected_tag(api, open_page):
    page = open_page(api, "#video=bowl")
    page.locator(".tag-rows button").last.click()
    selected_heading = page.locator(".evidence h3").text_content()
    page.locator(".node").first.click()
    expect(locate_heading(page)).to_have_text("Wheel pottery, first try")
    page.go_back()
    expect(locate_heading(page)).to_have_text("Throwing a bowl")
    expect(page.locator(".evidence h3")).to_have_text(selected_heading)
    expect(page.locator(".tag-rows button").last).to_have_attribute("aria-pressed", "true")


@BOTH_SIZES
@pytest.mark.parametrize(
    "route", ["#videos", "#tags", f"#{urlencode({'video': LONG_ID.format(0)})}"]
)
def test_long_tags_and_ids_are_distinguishable(long_list_api, open_page, route, size):
    page = open_page(long_list_api, route, viewport=size)
    names = page.locator(".tag-rows .name" if "video=" in route else "#list .row .name")
    expect(names.first).to_be_visible()
    texts = names.all_inner_texts()
    assert len(set(texts)) == len(texts) > 3
    is_truncated = "node => node.scrollWidth > node.clientWidth"
    assert not page.locator(".name, .chip, code, html").evaluate_all(
        f"nodes => nodes.some({is_truncated})"
    )
    if "video=" in route:
        assert all(n.startswith("…-") for n in page.locator(".middle-ellipsis").all_text_contents())


def test_open_view_reflects_blocks_edits_and_deletions(small_pipeline, open_page):
    with serve_pipeline(small_pipeline) as api:
        page = open_page(api, "#video=bare")
        clay = page.locator(".tag-rows button", has_text="clay")
        clay.focus()
        page.keyboard.press("Space")
        expect(page.locator("#detail")).to_contain_text("leaked pottery")
        expect(page.locator(".tag-rows")).to_contain_text("Pottery")
        small_pipeline.deployment.control.append_rules([("tag", "pottery"), ("term", "*leak*")])
        small_pipeline.ingest_events([Video("alone", deleted=True)])
        expect(page.locator("#detail")).not_to_contain_text("leaked pottery")
        expect(page.locator(".tag-rows")).not_to_contain_text("Pottery")
        expect(page.locator("#list .row")).to_have_count(3)
        expect(clay).to_be_focused()
        expect(clay).to_have_attribute("aria-pressed", "true")
        small_pipeline.ingest_events([Video("bare", deleted=True)])
        expect(page.locator("#detail")).to_have_text("there is no such video")


def test_view_is_marked_stale_during_outage(small_pipeline, open_page, monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("cannot reach Redis")

    with serve_pipeline(small_pipeline) as api:
        page = open_page(api, "#video=bowl")
        expect(locate_heading(page)).to_have_text("Throwing a bowl")
        with monkeypatch.context() as outage:
            outage.setattr(
                "coclick_workers.web.query_service.QueryService.explain_video", raise_unavailable
            )
            expect(page.locator("#detail .notice")).to_contain_text("may be out of date")
            expect(locate_heading(page)).to_have_text("Throwing a bowl")
        expect(page.locator(".notice")).to_have_count(0)


def test_empty_views_explain_cause_and_refresh(open_page):
    pipeline = EmbeddedPipeline(Settings(dimensions=16))
    with serve_pipeline(pipeline) as api:
        page = open_page(api)
        list_pane = page.locator("#list")
        expect(list_pane).to_contain_text("No video has arrived yet")
        pipeline.ingest_events([Video("only", "Untagged")])
        expect(list_pane).to_contain_text("1 video arrived, but there is no model yet")
        pipeline.train_and_retag()
        expect(locate_heading(page)).to_have_text("Untagged")
        expect(page.locator("#detail")).to_contain_text("The catalogue gives it no tag")
        page.get_by_role("searchbox").fill("zebra")
        expect(list_pane).to_contain_text("No title has words with these prefixes")
        expect(page).to_have_url(f"{api.url}#videos")
        page.get_by_role("link", name="Tags").click()
        expect(list_pane).to_contain_text("no video has been given one")


def test_given_tag_without_evidence_shows_no_score(long_list_api, open_page):
    page = open_page(long_list_api, f"#{urlencode({'video': LONG_ID.format(99)})}")
    expect(page.locator(".tag-rows button").first).to_have_text(re.compile("no other evidence$"))
    expect(page.locator(".tag-rows .value")).to_have_count(0)


def test_unknown_signals_notes_and_estimates_are_shown(api, open_page):
    video = api.get_json("video", id="bare")
    for tag in video["tags"]:
        tag["voters"] = [{"video": "v", "title": "", "signal": "new_idea", "weight": -0.1}]
        tag["notes"] = [{"signal": "newer_idea", "text": fixture_data.MARKUP_TITLE}]
    video["neighbours"][0]["estimated"] = True
    page = open_page(api, "#pipeline")
    page.route("**/api/video?*", lambda request: request.fulfill(json=video))
    page.goto(f"{api.url}#video=bare")
    expect(page.locator(".voter small")).to_have_text("new idea")
    expect(page.locator(".note")).to_have_text(fixture_data.MARKUP_TITLE)
    expect(page.locator(".node").first).to_contain_text("about 3 in common")
