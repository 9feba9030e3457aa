"""Giving verdicts on the page, in headless Chromium."""

from threading import Event

import pytest
from playwright.sync_api import expect

from coclick.events.records import Verdict, Video
from coclick_workers.web.review.sink import VerdictSink
from tests.support.cli import wait_until
from tests.web import fixture_data
from tests.web.client import build_converged_pipeline, serve_pipeline

CLIPS = [Video(f"clip{n}", f"Clip {n}", url=f"https://videos.example/{n}") for n in range(15)]


class ReviewHarness:
    """A pipeline that suggests one tag for 15 videos. Writes block unless `writable` is set."""

    def __init__(self):
        videos = [*CLIPS, Video("model", "The model", tags=(fixture_data.MARKUP_TAG,))]
        clicks = fixture_data.make_query_clicks("goals", [video.video for video in videos])
        self.pipeline = build_converged_pipeline(videos, clicks, method="coclick+wn")
        self.saved_verdicts, self.writable = [], Event()
        self.writable.set()

    def write_verdicts(self, verdicts):
        self.writable.wait()
        self.saved_verdicts += verdicts
        self.pipeline.ingest_events(verdicts)

    def get_current_verdicts(self):
        latest = {(item.video, item.tag): item.verdict for item in self.saved_verdicts}
        return {pair: verdict for pair, verdict in latest.items() if verdict != "clear"}


@pytest.fixture
def harness():
    harness = ReviewHarness()
    with serve_pipeline(
        harness.pipeline, verdict_sink=VerdictSink("file", harness.write_verdicts)
    ) as harness.api:
        yield harness
        harness.writable.set()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator(".verdict-log .chip").first).to_have_text("Saved")


def get_current_video_id(page):
    return page.locator(".queue .video code").inner_text(timeout=60_000)


def test_queue_is_operable_by_keyboard(harness, open_page):
    page, tag = open_page(harness.api, "#review"), fixture_data.MARKUP_TAG
    first = get_current_video_id(page)
    expect(page.locator(".suggested-tag")).to_have_text(tag)
    expect(page.locator(".evidence")).to_contain_text("The model")
    link = page.get_by_role("link", name="Open the video")
    expect(link).to_have_attribute("href", f"https://videos.example/{first.removeprefix('clip')}")
    page.get_by_label("Your name").press_sequentially("Sara")
    press_keys(page, "Enter")

    harness.writable.clear()
    press_keys(page, "a")
    second = get_current_video_id(page)
    press_keys(page, "r", "s")
    expect(page.locator(".verdict-log .chip")).to_have_text(["Saving…", "Saving…"])
    harness.writable.set()
    wait_until_saved(page)
    assert harness.get_current_verdicts() == {(first, tag): "accept", (second, tag): "reject"}

    press_keys(page, "u")
    assert get_current_video_id(page) == second
    press_keys(page, "t")
    page.keyboard.type("a star")
    press_keys(page, "Enter")
    wait_until_saved(page)
    assert harness.get_current_verdicts() == {(first, tag): "accept", (second, "a star"): "accept"}
    assert {item.editor for item in harness.saved_verdicts} == {"Sara"}
    expect(page.locator("main i:not(.interval i)")).to_have_count(0)


def test_two_editors_judge_each_suggestion_exactly_once(harness, open_page):
    pages = [open_page(harness.api, "#review") for _ in range(2)]

    def reject_next(page):
        """Reject the current suggestion, if any. Return True if the queue is empty."""
        page.locator(".suggested-tag, .queue :text('Nothing awaits')").wait_for(timeout=60_000)
        if not (is_empty := not page.locator(".suggested-tag").count()):
            press_keys(page, "r")
        return is_empty

    wait_until(lambda: sum(map(reject_next, pages)) == 2)
    for page in pages:
        wait_until_saved(page)
    assert sorted(item.video for item in harness.saved_verdicts) == sorted(
        item.video for item in CLIPS
    )


def test_batch_verdicts_are_submitted_and_undone_together(harness, open_page):
    page = open_page(harness.api, "#video=clip0")
    page.locator(".evidence h3 a").click()
    page.get_by_role("link", name="Review this tag").click()
    rows = page.locator(".batch li code")
    expect(rows).to_have_count(12)
    rejected_pair = rows.nth(1).inner_text(), fixture_data.MARKUP_TAG
    press_keys(page, "ArrowDown", "r", "Shift+A")
    expect(page.locator(".verdict-log li").first).to_contain_text("for 11 videos")
    wait_until_saved(page)
    assert (len(harness.get_current_verdicts()), harness.get_current_verdicts()[rejected_pair]) == (
        12,
        "reject",
    )
    press_keys(page, "n")
    expect(rows).to_have_count(3)
    press_keys(page, "u")
    expect(rows).to_have_count(14)
    wait_until_saved(page)
    assert harness.get_current_verdicts() == {rejected_pair: "reject"}


def test_video_view_accepts_verdicts_and_shows_editor(harness, open_page):
    harness.api.get_json("review/findings")
    harness.api.submit_verdict("clip0", fixture_data.MARKUP_TAG, "accept", "Ann")
    page = open_page(harness.api, "#video=clip0")
    rows = page.locator(".tag-rows button")
    expect(rows).to_have_text([f"{fixture_data.MARKUP_TAG}acceptedby Ann"])
    press_keys(page, "r")
    expect(rows).to_have_text([f"{fixture_data.MARKUP_TAG}rejectedby an editor"])
    press_keys(page, "u")
    expect(rows).to_contain_text(["accepted"])
    press_keys(page, "t")
    page.keyboard.type("goal")
    press_keys(page, "Enter")
    expect(rows).to_have_count(2)
    rows.filter(has_text="goal").click()
    press_keys(page, "c")
    expect(rows).to_have_count(1)
    assert harness.get_current_verdicts() == {("clip0", fixture_data.MARKUP_TAG): "accept"}


def test_conflict_with_other_editor_is_reported(harness, open_page):
    page = open_page(harness.api, "#review")
    harness.api.submit_verdict(
        video := get_current_video_id(page), fixture_data.MARKUP_TAG, "accept", "Ann"
    )
    press_keys(page, "r", "r", "r", "r")
    expect(page.locator(".verdict-log .has-error")).to_contain_text("Ann has just accepted it")
    expect(page.locator(".verdict-log .has-error .chip")).to_have_text("Not saved")
    assert harness.get_current_verdicts()[video, fixture_data.MARKUP_TAG] == "accept"


def test_read_only_server_shows_precision_and_no_buttons(small_pipeline, open_page):
    decisions = ["accept"] * 15 + ["reject"] * 5
    small_pipeline.ingest_events(
        [Verdict("alone", f"tag {n}", item, sampled=True) for n, item in enumerate(decisions)]
    )
    with serve_pipeline(small_pipeline) as api:
        page = open_page(api, "#review")
        expect(page.locator(".findings")).to_contain_text("75% of published suggestions are right")
        expect(page.locator(".findings")).to_contain_text("53–89%")
        expect(page.locator("#detail")).to_contain_text("coclick serve --review")
        page.goto(f"{api.url}#video=bare")
        expect(page.locator(".evidence")).to_be_visible()
        expect(page.locator(".action")).to_have_count(0)


def test_review_layout_fits_phone(harness, open_page):
    page = open_page(harness.api, "#review", viewport={"width": 320, "height": 640}, has_touch=True)
    for selector in (
        ".queue .accept",
        "a.action",
        ".batch .reject",
        ".verdict-log a",
        ".evidence .accept",
    ):
        page.locator(selector).first.tap(timeout=60_000)
        wait_until_saved(page)
        for container in ("html", "#detail"):
            assert page.locator(container).evaluate("node => node.scrollWidth") <= 320
