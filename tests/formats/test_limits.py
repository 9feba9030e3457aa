import json
import re

import msgpack
import pytest

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import Click, Reason
from coclick.formats.parsing.parser import Parser
from coclick.formats.parsing.payloads import parse_record
from tests.formats.helpers import read_outcomes
from tests.support.data import ROOT

CLICK = {"video": "v1", "query": "halo"}


def make_nested_list(levels):
    return [make_nested_list(levels - 1)] if levels else 0


def make_tags(total):
    full_tags, remainder = divmod(total, 100)
    return [f"{number:0100}" for number in range(full_tags)] + ["x" * remainder]


# For each limit, a factory for a record that has `size` in the limited dimension.
RECORDS = {
    "MAX_EVENTS_PER_RECORD": lambda size: [CLICK] * size,
    "MAX_NESTING_DEPTH": lambda size: CLICK | {"extra": make_nested_list(size - 1)},
    "MAX_ID_CHARS": lambda size: CLICK | {"user": "é" * size},
    "MAX_QUERY_CHARS": lambda size: CLICK | {"query": "é" * size},
    "MAX_TITLE_CHARS": lambda size: CLICK | {"title": "é" * size},
    "MAX_DESCRIPTION_CHARS": lambda size: CLICK | {"description": "é" * size},
    "MAX_TAG_CHARS": lambda size: CLICK | {"tags": ["é" * size]},
    "MAX_TAGS_PER_VIDEO": lambda size: CLICK | {"tags": list(range(size))},
    "MAX_TOTAL_TAG_CHARS": lambda size: CLICK | {"tags": make_tags(size)},
    "MAX_VIDEOS_PER_CLICK": lambda size: CLICK | {"video": list(range(size))},
    "MAX_CLICK_COUNT": lambda size: CLICK | {"count": size},
}


def parse_clicks(payload):
    return parse_record(Parser("clicks"), None, payload)


@pytest.mark.parametrize("encode", [lambda row: json.dumps(row).encode(), msgpack.packb])
@pytest.mark.parametrize("name", RECORDS)
def test_a_record_is_accepted_at_each_limit_and_rejected_above_it(name, encode):
    limit = getattr(limits, name)
    assert set(map(type, parse_clicks(encode(RECORDS[name](limit))))) == {Click}
    [error] = parse_clicks(encode(RECORDS[name](limit + 1)))
    assert error.reason is Reason.OVER_LIMIT
    assert f"{limit:,}" in error.detail


def test_record_size_limit():
    payload = json.dumps(CLICK).encode().ljust(limits.MAX_RECORD_BYTES)
    assert parse_clicks(payload) == [Click("v1", "halo")]
    assert parse_clicks(payload + b" ")[0].detail == "larger than 4 MiB"


@pytest.mark.parametrize(
    "payload",
    [
        b"[" * 10**6,
        b'{"a":' * 10**5,
        b"\x91" * 10**6,
        b"\xdd\x00\x0f\x00\x00" * 200_000,
        b"[" + b"0," * 10**6 + b"0]",
        b'{"video": ' + b"9" * 10**6 + b', "user": 1}',
    ],
    ids=range(6),
)
def test_a_pathological_record_yields_one_error(payload):
    [error] = parse_clicks(payload)
    assert error.reason in (Reason.OVER_LIMIT, Reason.UNDECODABLE)


def test_the_documented_limits_match_the_code():
    table = (ROOT / "docs" / "inputs.md").read_text("utf-8").partition("## Limits")[2]
    documented = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", table)]
    assert documented == [value for name, value in vars(limits).items() if name.isupper()]


@pytest.mark.parametrize("padding", [0, 2**16 - 2500, 2**16 - 26])
def test_a_long_number_is_rejected_and_long_digits_in_a_string_are_not(padding):
    start, digits = b'[{"video": "v", "user": "' + b"u" * padding + b'\\"\\\\", "x": ', b"9" * 5000
    with pytest.raises(CoclickError, match="number that is too long"):
        read_outcomes(start + digits + b"}]")
    assert len(read_outcomes(start + b'"' + digits + b'"}]')) == 1
