"""Rows in envelopes, rows that contain several events, and tombstone keys."""

import json

import pytest

from coclick.events.records import Click, InvalidEventError, Reason, Video
from coclick.formats.parsing.parser import Parser, Skipped
from coclick.formats.parsing.payloads import parse_record
from tests.formats.helpers import parse_row

ROW = {"id": "v1", "title": "Rye", "tags": ["bread"]}
RYE = Video("v1", "Rye", tags=("bread",))
DETAILS = {"title": "Rye", "tags": ["bread"]}
CLICK = {"video": "v1", "query": "halo"}


def make_change_event(op, before=None, after=None):
    return {"before": before, "after": after, "op": op, "source": {"table": "videos"}, "ts_ms": 1}


def wrap_in_connect_envelope(payload):
    return {"schema": {"type": "struct", "fields": [{"field": "id"}]}, "payload": payload}


@pytest.mark.parametrize(
    "row",
    [
        wrap_in_connect_envelope(ROW),
        *(make_change_event(op, after=ROW) for op in "cru"),
        wrap_in_connect_envelope(make_change_event("u", ROW | {"title": "Old"}, ROW)),
        make_change_event("c", after=json.dumps({"_id": {"$oid": "v1"}} | DETAILS)),
        ROW | {"__deleted": "false"},
        {"_index": "videos", "_id": "v1", "_source": DETAILS},
        {"_id": "generated", "_source": ROW},
        {"id": "v1", "snippet": DETAILS},
        {"id": {"kind": "youtube#video", "videoId": "v1"}, "snippet": DETAILS},
        {"id": "v1", "type": "videos", "attributes": DETAILS},
        {"id": "v1", "title": {"rendered": "Rye"}, "tags": {"array": ["bread"]}},
        {"id": "v1", "title": ["Rye"], "tags": ["bread"]},
    ],
)
def test_a_video_is_unwrapped_from_its_envelope(row):
    assert parse_row(row, "videos") == RYE


@pytest.mark.parametrize("mappings", [[], ["video=after.id"], ["video=payload.after.id"]])
def test_a_deletion_is_a_tombstone_regardless_of_other_fields(mappings):
    before = {"id": "v1", "title": "", "updated_at": 0, "deleted": False}
    tombstone = Video("v1", deleted=True)
    row = make_change_event("d", before)
    assert (
        parse_row(
            wrap_in_connect_envelope(row) if "payload" in str(mappings) else row,
            "videos",
            mappings=mappings,
        )
        == tombstone
    )
    assert parse_row(before | {"__deleted": "true"}, "videos") == tombstone


def test_only_inserts_into_a_click_table_are_clicks():
    assert parse_row(wrap_in_connect_envelope(make_change_event("c", after=CLICK))) == Click(
        "v1", "halo"
    )
    assert parse_row(CLICK | {"op": "seek", "before": 1, "after": 9}) == Click("v1", "halo")
    for event in (
        make_change_event("u", CLICK, CLICK),
        make_change_event("d", CLICK),
        make_change_event("t"),
    ):
        assert parse_row(event) is Skipped.IGNORED


SECOND_ROW = {"id": "v2", "title": "Oats"}


@pytest.mark.parametrize(
    "page",
    [
        {"kind": "list", "items": [ROW, SECOND_ROW], "pageInfo": {"total": 2}},
        {"page": 1, "paging": {}, "data": [ROW, SECOND_ROW]},
        {"id": "list", "title": "Course", "entries": [None, ROW, {"entries": [SECOND_ROW]}]},
        {"took": 1, "hits": {"hits": [{"_source": ROW}, {"_source": SECOND_ROW}]}},
        {"data": {"videos": {"edges": [{"node": ROW}, {"node": SECOND_ROW}]}}},
    ],
)
def test_a_page_or_playlist_yields_its_records(page):
    assert Parser("videos").parse(page) == [RYE, Video("v2", "Oats")]


def test_a_list_inside_a_record_is_not_a_page():
    others = {
        "chapters": [SECOND_ROW],
        "related": [SECOND_ROW],
        "videos": [{"id": "hd", "url": "/hd"}],
    }
    assert parse_row(ROW | others, "videos") == RYE
    for without_id in ({"uri": 1, "tags": [{"id": 7, "name": "a"}]}, {"name": "Rye"} | others):
        assert parse_row(without_id, "videos").reason is Reason.MISSING_FIELD
    search_results = {"query": "halo", "results": [{"video": "v1"}]}
    assert parse_row(search_results).reason is Reason.MISSING_FIELD


def test_a_click_on_several_videos_counts_for_each():
    expected = [Click("v1", "halo"), Click("2", "halo")]
    assert Parser("clicks").parse({"objectIDs": ["v1", 2], "q": "halo"}) == expected
    row = {"items": [{"item_id": "v1", "kind": "a"}, {"item_id": 2}], "q": "halo"}
    assert Parser("clicks", ["video=items.item_id"], ["items.kind=a"]).parse(row) == expected
    assert parse_row({"items": [], "q": "a"}, mappings=["video=items.item_id"]) is Skipped.IGNORED


def test_an_error_has_the_index_of_its_row():
    batch = {"events": [CLICK, {"video": "v1"}, CLICK, {}]}
    rows = [CLICK | {"video": ["a", "b"]}, {}, batch]
    outcomes = parse_record(Parser("clicks"), None, json.dumps(rows).encode())
    assert list(map(type, outcomes)) == [
        Click,
        InvalidEventError,
        InvalidEventError,
        Click,
        Click,
        Click,
    ]


@pytest.mark.parametrize(
    ("key", "video"),
    [
        *((key, "v3") for key in ("v3", '"v3"', '{"id": "v3"}', '{"pk": "v3"}', "Struct{id=v3}")),
        *((json.dumps(wrap_in_connect_envelope(key)), "3") for key in (3, {"id": 3})),
        ('{"site": 1, "video_id": 3}', "3"),
        ("Struct{site=1,id=a,b}", "a,b"),
        ("{0-1-2}", "{0-1-2}"),
        ("/a?utm_source=x", "/a"),
    ],
)
def test_tombstone_key_formats(key, video):
    assert parse_record(Parser("videos"), key.encode(), None) == [Video(video, deleted=True)]


@pytest.mark.parametrize("key", [b'{"a": 1, "b": 2}', b"{}", (3).to_bytes(8), b"\xff"])
def test_a_tombstone_key_without_a_video_id_is_rejected(key):
    [error] = parse_record(Parser("videos"), key, None)
    assert error.reason is Reason.UNDECODABLE


def test_a_tombstone_key_must_contain_the_mapped_id():
    def parse_tombstone(path):
        return parse_record(Parser("videos", [f"video={path}"]), b'{"id": 3}', None)[0]

    assert parse_tombstone("after.id") == Video("3", deleted=True)
    assert isinstance(parse_tombstone("slug"), InvalidEventError)
