import json

import pytest

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import Click, Reason, Search, Video
from coclick.formats.parsing.fields import UPDATABLE_FIELDS
from coclick.formats.parsing.parser import Parser, Skipped
from tests.formats.helpers import parse_row

MORNING_MS = 1767607200000
MIDNIGHT_MS = MORNING_MS - 10 * 3_600_000
CLICK = {"video": "v1", "query": "halo"}


@pytest.mark.parametrize(
    "name", ["video_id", "item_id", "sku", "url", "page", "Video ID", "itemId"]
)
def test_common_aliases_are_recognized(name):
    row = {name: "v1", "search_term": "halo", "clicks": 3, "timestamp": MORNING_MS, "user_id": 7}
    assert parse_row(row) == Click("v1", "halo", "7", count=3, time=MORNING_MS)


def test_an_id_is_preferred_to_a_url_and_a_page_number_is_not_a_video():
    assert parse_row({"url": "/watch", "video_id": "v1", "q": "halo"}).video == "v1"
    assert parse_row({"page": 2, "doc": "v1", "q": "halo"}).reason is Reason.MISSING_FIELD
    assert parse_row({"page": 2, "q": "halo"}, mappings=["video=page"]).video == "2"


@pytest.mark.parametrize(
    ("value", "time"),
    [
        *(
            (value, MORNING_MS)
            for value in (MORNING_MS, MORNING_MS // 1000, MORNING_MS / 1000, str(MORNING_MS))
        ),
        ("2026-01-05T10:00:00Z", MORNING_MS),
        ("2026-01-05t11:00:00.250+01:00", MORNING_MS + 250),
        ("2026-01-05 10:00:00 UTC", MORNING_MS),
        ("2026-01-05 10:00:00 +0000 UTC", MORNING_MS),
        ("Jan 5, 2026 @ 10:00:00.000", MORNING_MS),
        ("2026/01/05 10:00", MORNING_MS),
        *(
            (value, MORNING_MS)
            for value in (MORNING_MS * 10**3, str(MORNING_MS * 10**6), 20260105100000)
        ),
        ("[05/Jan/2026:11:00:00 +0100]", MORNING_MS),
        ("Mon, 05 Jan 2026 10:00:00 GMT", MORNING_MS),
        *((value, MIDNIGHT_MS) for value in ("2026-01-05", 20260105, "5 Jan 2026", "Jan 5, 2026")),
    ],
)
def test_time_formats(value, time):
    assert parse_row(CLICK | {"time": value}).time == time


@pytest.mark.parametrize("value", ["05/01/2026", "05.01.26", "46027", "soon", -1, 1e30, True, []])
def test_an_invalid_or_ambiguous_time_is_rejected_with_a_remedy(value):
    assert "--field time=" in parse_row(CLICK | {"time": value}).detail
    assert parse_row(CLICK | {"time": value}, mappings=["time="]) == Click("v1", "halo")


@pytest.mark.parametrize("value", [-1, 1.5, "many", "1,23", True, "-", [1]])
def test_invalid_counts_are_rejected(value):
    assert parse_row(CLICK | {"count": value}).reason is Reason.BAD_VALUE


@pytest.mark.parametrize(
    "value",
    [
        ["c++", " a b ", None, "", "c++"],
        *("c++|a b", "c++; a b;", "c++, a b", "c++\r\na b"),
        *('["c++", "a b"]', "['c++' 'a b']", '{c++,"a b"}', "[c++, a b]"),
        *('"c++", "a b"', "'c++'; 'a b'", '"c++"|"a b"'),
        *("('c++', 'a b')", "{'c++', 'a b'}", '{c++,NULL,"a b"}'),
        {"list": [{"element": "c++"}, {"element": "a b"}]},
        {"edges": [{"node": {"name": "c++"}}, {"node": {"name": "a b"}}]},
        *(form([{"id": 1, "name": "c++"}, {"tag": "a b"}]) for form in (list, repr, json.dumps)),
    ],
)
def test_tags_as_a_list_or_a_cell(value):
    assert parse_row({"id": 1, "tags": value}, "videos").tags == ("c++", "a b")


@pytest.mark.parametrize(
    "value", [" ", None, "[none]", "NA", "nan", ["N/A"], "(not set)", "#N/A", "set()"]
)
def test_placeholders_mean_no_tags(value):
    assert parse_row({"id": 1, "tags": value}, "videos") == Video("1")


@pytest.mark.parametrize("value", ["[]", "{}", []])
def test_an_empty_list_sets_no_tags(value):
    assert parse_row({"id": 1, "tags": value}, "videos") == Video("1", no_tags=True)


@pytest.mark.parametrize(
    ("value", "tags"),
    [
        ("null|NaN|[none]", ("null", "NaN")),
        ("salt &amp; flour, baker&#039;s &amp;amp; co", ("salt & flour", "baker's & co")),
        (["R&amp;B", "<b>&amp;"], ("R&B", "<b>&amp;")),
        ("rock&roll;R&D;&notation", ("rock&roll", "R&D", "&notation")),
        ("12\" vinyl, '70s, '80s", ('12" vinyl', "'70s", "'80s")),
        ('a"|"b', ("a", "b")),
        ("#rye #sourdough", ("#rye", "#sourdough")),
        ("#1 hit, #rye", ("#1 hit", "#rye")),
        ("(500) Days (film)", ("(500) Days (film)",)),
        ('{"NULL",sql}', ("NULL", "sql")),
    ],
)
def test_tags_that_resemble_placeholders_or_markup_are_preserved(value, tags):
    assert parse_row({"id": 1, "tags": value}, "videos").tags == tags


@pytest.mark.parametrize(
    ("value", "is_local"),
    [("2026-01-05 10:00", True), ("2026-01-05 10:00:00 UTC", False), (str(MORNING_MS), False)],
)
def test_a_time_without_a_zone_sets_local_time(value, is_local):
    video = parse_row({"id": 1, "updated": value}, "videos")
    assert video == Video("1", updated=MORNING_MS, local_time=is_local)


def test_a_missing_field_is_reported_with_the_fields_found():
    assert "video (fields found: 'doc', 'q')" in parse_row({"doc": "v1", "q": "halo"}).detail
    assert "video (fields found: 'clicks')" in parse_row({"clicks": [1]}).detail
    assert "query, session or user (fields found: 'video')" in parse_row({"video": "v1"}).detail


@pytest.mark.parametrize(
    "private", ["ann@example.org", "555-01-0999", "06.12.34 56 78", 5550109999.5]
)
def test_errors_do_not_quote_personal_data(private):
    for row in (CLICK | {"count": private}, CLICK | {"user": [private] * 2}, {str(private): 1}):
        assert str(private) not in parse_row(row).detail


def test_a_mapping_resolves_nested_objects_and_lists():
    row = {"hits": [{"doc": {"id": 7}}], "params": [{"key": "term", "value": "halo"}], "a.b": "u"}
    mappings = ["video=hits.0.doc.id", "query=params.term.value", "user=a.b"]
    assert parse_row(row, mappings=mappings) == Click("7", "halo", "u")


def test_a_row_without_the_mapped_id_is_not_a_click_on_its_url():
    error = parse_row({"url": "/about", "user": "u"}, mappings=["video=doc.id"])
    assert error.reason is Reason.MISSING_FIELD
    assert parse_row({"id": "v1"}, "videos", mappings=["video=doc.id"]) == Video("v1")


def test_a_scoped_mapping_does_not_affect_other_kinds():
    def parse_ids(*mappings):
        row = {"ref": "r", "doc": "d", "sku": "s", "q": "halo"}
        return [parse_row(row, kind, mappings=mappings).video for kind in ("clicks", "videos")]

    assert parse_ids("videos.video=ref") == ["s", "r"]
    assert parse_ids("videos.video=ref", "video=doc") == ["d", "r"]


@pytest.mark.parametrize(
    ("condition", "is_match"),
    [
        *((text, True) for text in ("act=play", "act = click|PLAY", "bot!=true", "absent!=1")),
        *((text, True) for text in ("watch.seconds>=30", "watch.seconds=30", "text<10")),
        *((text, False) for text in ("act=click", "act!=play", "absent=1", "absent<1", "act>0")),
        ("watch.seconds>30", False),
    ],
)
def test_conditions(condition, is_match):
    row = CLICK | {"act": "Play", "bot": False, "watch": {"seconds": 30.0}, "text": "9.5"}
    assert parse_row(row, where=[condition]) == (
        Click("v1", "halo") if is_match else Skipped.IGNORED
    )
    assert parse_row(row, "videos", where=[condition]) == Video("v1")


@pytest.mark.parametrize(
    "settings",
    [
        *({"mappings": [text]} for text in ("video", "vidoe=id", "videos.query=q", "x.video=id")),
        *({"where": [text]} for text in ("play", "seconds>long", "=1")),
    ],
)
def test_an_invalid_mapping_or_condition_raises(settings):
    with pytest.raises(CoclickError, match="cannot read the"):
        Parser("clicks", **settings)


def make_ubi_event(action, **overrides):
    attributes = {"object": {"object_id": "v1"}, "session_id": "s"}
    visitor = {"query_id": "q", "client_id": "c", "user_id": ""}
    return {"action_name": action, "event_attributes": attributes, **visitor, **overrides}


def make_metarank_event(event, **overrides):
    return {"event": event, "id": "e", "timestamp": str(MORNING_MS), **overrides}


def test_ubi_events():
    assert parse_row(make_ubi_event("click")) == Click("v1", "", "c", "s", query_id="q")
    assert parse_row(make_ubi_event("item_click", user_query="halo", url="/results")).video == "v1"
    assert parse_row(make_ubi_event("impression", url="/results")) is Skipped.IGNORED
    assert parse_row({"query_id": "q", "user_query": "halo", "query": "{}"}) == Search("q", "halo")
    assert parse_row({"index": {"_index": "ubi_events"}}) is Skipped.FRAMING


def test_metarank_events():
    fields = [{"name": "query", "value": "halo"}, {"name": "genres", "value": ["war"]}]
    click = make_metarank_event("interaction", type="click", item="v1", ranking="r", user="u")
    assert parse_row(click) == Click("v1", user="u", time=MORNING_MS, query_id="r")
    assert parse_row(click | {"type": "cart"}) is Skipped.IGNORED
    assert (
        parse_row(click, "videos")
        is parse_row(make_metarank_event("user", user="u"))
        is Skipped.IGNORED
    )
    assert parse_row(make_metarank_event("ranking", fields=fields)) == Search(
        "e", "halo", MORNING_MS
    )
    item = parse_row(
        make_metarank_event("item", item="v1", fields=fields), mappings=["tags=fields.genres.value"]
    )
    others = tuple(name for name in UPDATABLE_FIELDS if name != "tags")
    assert item == Video("v1", tags=("war",), updated=MORNING_MS, unchanged=others)


def test_the_tags_column_is_not_also_read_as_the_category():
    row = {"id": 1, "genres": [{"name": "war"}, {"name": "name"}]}
    assert parse_row(row, "videos", mappings=["tags=genres.name"]) == Video(
        "1", tags=("war", "name")
    )


def test_an_unavailable_debezium_value_is_marked_unchanged():
    unavailable = "__debezium_unavailable_value"
    video = parse_row(
        {"id": 1, "title": "New", "summary": unavailable, "tags": [unavailable]}, "videos"
    )
    assert video == Video("1", "New", unchanged=("description", "tags"))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"channel_title": "Crumb", "category_id": 26}, {"channel": "Crumb", "category": "26"}),
        ({"channel": {"id": 1, "name": "Crumb"}}, {"channel": "Crumb"}),
        ({"categories": ["Food", {"name": "Howto"}]}, {"category": "Food, Howto"}),
        ({"captions": [{"start": 0, "text": "Feed"}, {"text": "it"}]}, {"transcript": "Feed it"}),
        ({"subtitles": {"en": [{"ext": "vtt"}]}, "channel": True}, {}),
        ({"link": "https://example.org/1"}, {"url": "https://example.org/1"}),
        ({"url": "javascript:alert(1)"}, {}),
    ],
)
def test_optional_video_fields(row, expected):
    assert parse_row({"id": 1} | row, "videos") == Video("1", **expected)


def test_an_hour_of_subtitles_is_accepted_and_reduced_to_keywords():
    cue = "{}\n00:10:01,000 --> 00:10:03,000\nknead the dough until it is smooth\n\n"
    video = parse_row({"id": 1, "subtitles": "".join(map(cue.format, range(1800)))}, "videos")
    assert video.transcript == "knead the dough until it is smooth"
    too_long = {"id": 1, "transcript": "x" * (limits.MAX_TRANSCRIPT_CHARS + 1)}
    assert parse_row(too_long, "videos").reason is Reason.OVER_LIMIT


def test_only_a_condition_on_the_action_changes_which_actions_are_clicks():
    def get_click_actions(condition):
        actions = ("click", "watch", "impression")
        return [
            action
            for action in actions
            if isinstance(parse_row(make_ubi_event(action), where=[condition]), Click)
        ]

    assert get_click_actions("client_id!=bot") == ["click"]
    assert get_click_actions("action_name=watch") == ["watch"]


def test_a_flat_log_with_an_action_name_is_not_parsed_as_ubi():
    row = {"action_name": "play", "doc": "v1", "query": "halo", "user": "u"}
    assert parse_row(row, mappings=["video=doc"], where=["action_name=play"]) == Click(
        "v1", "halo", "u"
    )


def test_google_analytics_parameters_of_any_type_are_read():
    params = [
        {"key": "doc", "value": {"string_value": None, "int_value": "12"}},
        {"key": "term", "value": {"string_value": "halo", "int_value": None}},
    ]
    mappings = ["video=event_params.doc.value", "query=event_params.term.value"]
    row = {"event_params": params, "Event count": 3}
    assert parse_row(row, mappings=mappings) == Click("12", "halo", count=3)
