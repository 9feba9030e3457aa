"""Conflict resolution between a video's records, with the default method."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick.catalogue.edits import Edit, merge_edit, resolve_video
from coclick.events.identity import hash_video_id
from coclick.events.records import DAY_MS, Video
from coclick.messaging import memory
from coclick.messaging.protocol import Message
from coclick.store.tables.videos import read_entries
from coclick_workers.runtime import metrics
from tests.support.pipeline import InMemoryPipeline

NOW = datetime(2026, 3, 10, 12, 30, tzinfo=UTC)
TOMBSTONE = None


def format_time(hours, zone=True):
    """Return the ISO 8601 time `hours` after `NOW`."""
    time = NOW + timedelta(hours=hours)
    return (time if zone else time.replace(tzinfo=None)).isoformat()


@pytest.fixture
def pipeline(monkeypatch):
    seconds = iter(range(10**6))
    monkeypatch.setattr(memory, "get_time_ms", lambda: int(NOW.timestamp() + next(seconds)) * 1000)
    return InMemoryPipeline(method="blend")


def send_records(pipeline, *records):
    """Send `records` a few seconds apart, and return the stored video."""
    for record in records:
        if record is TOMBSTONE:
            pipeline.log.send([Message(pipeline.topics.videos, None, b"v")])
            pipeline.drain_worker(pipeline.ingest)
        else:
            pipeline.send_videos(record if "event" in record else {"video": "v", **record})
    return read_entries(pipeline.store, [hash_video_id("v")])[0].video


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (format_time(5, zone=False), None),
        (format_time(5, zone=False), format_time(0)),
        (format_time(5, zone=False), format_time(5.1, zone=False)),
        ("2072-03-10", None),
        ("2072-03-10", "2026-01-02"),
        ("2072-03-10T10:00:00Z", format_time(-30)),
        (None, "2026-03-10"),
        (None, format_time(-8, zone=False)),
        (format_time(-2), "2026-03-10"),
        ("2026-03-10", "2026-03-10"),
        ("2026-03-11", None),
    ],
)
def test_later_edit_wins(pipeline, first, second):
    send_records(
        pipeline, {"title": "old", "updated": "2026-01-01"}, {"title": "first", "updated": first}
    )
    video = send_records(pipeline, {"title": "second", "visible": False, "updated": second})
    assert (video.title, video.visible, pipeline.read_totals().outdated) == ("second", False, 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (format_time(-1), format_time(-2)),
        (format_time(5.1, zone=False), format_time(5, zone=False)),
        ("2026-03-10", "2026-03-09"),
        (format_time(-1), "2026-03-09"),
        (None, format_time(-1)),
        (None, "2026-03-01"),
    ],
)
def test_older_record_is_ignored_and_counted_as_outdated(pipeline, first, second):
    counter = metrics.EVENTS.labels("video", "outdated", "")._value
    initial_count = counter.get()
    video = send_records(
        pipeline, {"title": "first", "updated": first}, {"title": "late", "updated": second}
    )
    assert (video.title, pipeline.read_totals().outdated, counter.get() - initial_count) == (
        "first",
        1,
        1,
    )


@pytest.mark.parametrize("updated", [format_time(9, zone=False), "2072-03-10", "2026-03-10", None])
def test_tombstone_deletes_regardless_of_timestamp_and_erases_text(pipeline, updated):
    send_records(pipeline, {"title": "a secret", "tags": ["secret too"], "updated": updated})
    assert "v" in pipeline.converge_and_get_results()
    assert send_records(pipeline, TOMBSTONE).deleted
    assert (pipeline.drain_and_get_results(), pipeline.read_totals().videos) == ({}, 0)
    assert b"secret" not in repr(pipeline.store.shards).encode()
    catalogue = pipeline.retagger.live_tagger.catalogue
    assert (list(catalogue.titles), catalogue.texts.words[0]) == ([""], [])


def test_export_in_local_time_does_not_restore_deleted_video(pipeline):
    record = {"title": "old", "updated": format_time(-1, zone=False)}
    assert send_records(pipeline, record, TOMBSTONE, record).deleted


def make_metarank_item(hours, **fields):
    field_list = [{"name": name, "value": value} for name, value in fields.items()]
    return {
        "event": "item",
        "id": "e",
        "item": "v",
        "timestamp": format_time(hours),
        "fields": field_list,
    }


@pytest.mark.parametrize("order", [1, -1])
def test_metarank_item_is_a_partial_update(pipeline, order):
    items = [
        make_metarank_item(-3, title="old", tags=["halo"]),
        make_metarank_item(-2, title="new"),
        make_metarank_item(-1, popularity=7),
    ]
    video = send_records(pipeline, *items[::order])
    assert (video.title, video.tags) == ("new", ("halo",))


def build_edits_strategy(deletions):
    now = int(NOW.timestamp() * 1000)
    dates = [None, now - DAY_MS, now - 5, now // DAY_MS * DAY_MS, now + 10**7, now + 2 * 10**7]
    video = st.builds(
        Video,
        st.just("v"),
        title=st.sampled_from("abc"),
        tags=st.tuples(st.sampled_from("abc")),
        deleted=st.booleans() if deletions else st.just(False),
        updated=st.sampled_from([*dates, 2 * now]),
        local_time=st.booleans(),
        unchanged=st.sampled_from([(), ("title",), ("tags", "visible")]),
    )
    return st.lists(video, min_size=1, max_size=6).map(
        lambda videos: [Edit(video, (now + n, 0, n, 0)) for n, video in enumerate(videos)]
    )


def merge_and_resolve(edits):
    retained = []
    for edit in edits:
        retained = merge_edit(retained, edit)
    return resolve_video(retained)


@given(build_edits_strategy(deletions=False), st.randoms())
def test_merge_is_order_independent_and_idempotent(edits, random):
    shuffled = random.sample(edits * 2, 2 * len(edits))
    assert merge_and_resolve(shuffled) == merge_and_resolve(edits)


@given(build_edits_strategy(deletions=True), st.randoms())
def test_deletion_is_order_independent(edits, random):
    assert (
        merge_and_resolve(random.sample(edits, len(edits))).deleted
        == merge_and_resolve(edits).deleted
    )
