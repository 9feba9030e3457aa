"""Property tests: any input yields an event or an error, and all decoders agree."""

import csv
import gzip
import io
import json
from contextlib import suppress

import msgpack
import msgspec
import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from coclick.errors import CoclickError
from coclick.events.records import Click, InvalidEventError, Search, Video
from coclick.formats.parsing import fast_path
from coclick.formats.parsing.fields import CLICK_FIELDS, VIDEO_FIELDS
from coclick.formats.parsing.parser import Parser, Skipped
from coclick.formats.parsing.payloads import parse_record
from tests.formats.helpers import read_outcomes, to_comparable
from tests.formats.test_files import FORMATS, to_parquet

PARSERS = [
    Parser("clicks"),
    Parser("videos"),
    Parser("clicks", ["video=item.0.id", "tags=fields.tags.value"], ["count>=0", "type!=a"]),
]
WORDS = ["", " ", "v1", "click", "item", "ranking", "interaction", "1,234", "[1]", "{a,b}", "a|b"]
WORDS += ["(not set)", "undefined", "NA", "#NAME?", "/v?utm_id=1#t", "&amp;amp;", '"a"|"b"']
TIMES = ["2026-01-05T10:00:00.0005Z", "0001-01-01T00:00+23:00", "9999-12-31", "20261399", "1e99"]
DIALECT_KEYS = "event id item timestamp type ranking fields name value action_name user_query page"
DIALECT_KEYS += " op before after schema payload _source snippet entries string __deleted"
NAMES = st.sampled_from([*CLICK_FIELDS | VIDEO_FIELDS, *DIALECT_KEYS.split(), "event_attributes"])
TEXTS = st.sampled_from(WORDS + TIMES) | st.text(max_size=6)
NUMBERS = st.integers(0, 3) | st.integers(-(2**63), 2**64 - 1) | st.floats()
SCALARS = st.none() | st.booleans() | NUMBERS | TEXTS
VALUES = SCALARS | st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=4
)
BASE_ROWS = [
    {},
    {"video": "v1", "query": "halo"},
    {"action_name": "click", "event_attributes": {"object": {"object_id": 1}}, "client_id": "c"},
    {"query_id": "q", "user_query": "halo"},
    *(
        {"event": event, "id": "e", "timestamp": 1, "item": "v1", "type": "click", "user": "u"}
        for event in ("item", "ranking", "interaction")
    ),
]
ROWS = st.builds(
    dict.__or__, st.sampled_from(BASE_ROWS), st.dictionaries(NAMES, VALUES, max_size=3)
)


@st.composite
def corrupt_bytes(draw, originals):
    data = draw(originals)
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=3)) + data[start + draw(st.integers(0, 3)) :]


def to_json(value):
    return json.dumps(value).encode()


def assert_valid_outcomes(outcomes):
    """Each outcome must be skipped, a short error, or an event that round-trips through a topic."""
    for outcome in outcomes:
        if isinstance(outcome, InvalidEventError):
            assert 0 < len(outcome.detail.encode()) < 5000
        elif not isinstance(outcome, Skipped):
            assert isinstance(outcome, Click | Search | Video)
            kind = "videos" if isinstance(outcome, Video) else "clicks"
            [reparsed] = parse_record(Parser(kind), None, msgspec.msgpack.encode(outcome))
            assert reparsed == outcome


ENCODED = ROWS.map(to_json) | ROWS.map(msgpack.packb)


@settings(max_examples=500)
@given(
    ENCODED | corrupt_bytes(ENCODED) | st.binary() | st.none(), st.binary(max_size=3) | st.none()
)
@example(b'{"video": "\\ud800", "user": 1}', None)
@example(msgpack.packb({b"video": 1, "tags": msgpack.ExtType(1, b"")}), None)
@example(b"\x81\xa4time\xc7\x0c\xff" + b"\x00" * 4 + b"\x7f" * 8, None)
def test_any_record_yields_valid_outcomes(payload, key):
    for parser in PARSERS:
        assert_valid_outcomes(parse_record(parser, key, payload))


@given(st.lists(ROWS, min_size=1, max_size=3))
def test_the_encodings_agree(rows):
    # JSON has no NaN, so convert it to null.
    rows = json.loads(msgspec.json.encode(rows))
    expected = to_comparable(outcome for row in rows for outcome in Parser("clicks").parse(row))
    for payload in (to_json(rows), msgpack.packb(rows)):
        outcomes = parse_record(Parser("clicks"), None, payload)
        assert len(outcomes) > len(rows) or to_comparable(outcomes) == expected
    for data in (to_json(rows), b"\n".join(map(to_json, rows))):
        assert to_comparable(read_outcomes(data)) == expected


# A workbook contains its creation time.
DETERMINISTIC_FILES = [data for name, data in FORMATS.items() if name != "a.xlsx"]


@settings(max_examples=600)
@given(
    corrupt_bytes(st.sampled_from([*DETERMINISTIC_FILES, gzip.compress(FORMATS["a.csv"], mtime=0)]))
)
@example(b'[{"video": "\\ud800", "user": "\\udc00"}]')
@example(b'[{"video": ' + b"9" * 5000 + b"}]")
@example(b'[{"video": 1, "user": 1, "count": 1e9999999999999999999}]')
@example(b"[1] 2 {} ]")
def test_a_corrupted_file_yields_valid_outcomes_or_a_coclick_error(data):
    with suppress(CoclickError):
        assert_valid_outcomes(read_outcomes(data))


@given(st.lists(NAMES, min_size=1, max_size=4, unique=True), st.sampled_from(",;\t"), st.data())
def test_any_table_yields_one_outcome_per_row(names, delimiter, data):
    names = ["video", "session", *(name for name in names if name not in ("video", "session"))]
    cells = st.lists(TEXTS, min_size=len(names) - 2, max_size=len(names) - 2)
    rows = [["v1", "s1", *row] for row in data.draw(st.lists(cells, max_size=3))]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([names, *rows])
    table = pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows])
    for outcomes in (read_outcomes(text.getvalue()), read_outcomes(to_parquet(table))):
        assert_valid_outcomes(outcomes)
        assert len(outcomes) == len(rows)


IDS = st.sampled_from(["v1", " v1", 7, 0, "/v?gclid=1", "anonymous"]) | SCALARS
FAST_PATH_CANDIDATES = st.fixed_dictionaries(
    {"video": st.just("v1") | IDS, "query": st.just("halo") | TEXTS},
    optional={
        "user": IDS,
        "session": IDS,
        "query_id": TEXTS,
        "count": st.integers(0, 3) | NUMBERS,
        "time": st.sampled_from(TIMES) | st.integers(0, 10**13) | SCALARS,
    },
)


def test_the_fast_path_agrees_with_the_parser_or_falls_back():
    used_fast_path = []

    @settings(max_examples=700)
    @given(FAST_PATH_CANDIDATES, st.sampled_from([to_json, msgpack.packb]), st.booleans())
    def assert_agreement(row, encode, in_array):
        if clicks := fast_path.decode_clicks(encode([row] if in_array else row)):
            assert clicks == Parser("clicks").parse(row)
        used_fast_path.append(bool(clicks))

    assert_agreement()
    assert 0.1 < sum(used_fast_path) / len(used_fast_path) < 0.9
