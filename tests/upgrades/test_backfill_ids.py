"""Encodings that identify a sent file. If one changes, files that were sent before count again."""

from contextlib import closing

import pytest

from coclick.events.records import Click, Search
from coclick.messaging.messages import encode_message
from coclick_workers.admin.backfill.batching import split_into_batches
from coclick_workers.admin.backfill.spool import EventSpool

TIME_MS = 1_700_000_000_000
EVENTS = [
    Click("v1"),
    Click("v2", "café", "u", "s", 3, TIME_MS, "q1", "T", "D", ("a", "b")),
    Search("q1", "halo"),
    Search("q2", "café", TIME_MS),
]
ENCODED_EVENTS = [
    b"\x81\xa5video\xa2v1",
    b"\x8a\xa5video\xa2v2\xa5query\xa5caf\xc3\xa9\xa4user\xa1u\xa7session\xa1s\xa5count\x03"
    b"\xa4time\xcf\x00\x00\x01\x8b\xcf\xe5h\x00\xa8query_id\xa2q1\xa5title\xa1T"
    b"\xabdescription\xa1D\xa4tags\x92\xa1a\xa1b",
    b"\x82\xa8query_id\xa2q1\xaauser_query\xa4halo",
    b"\x83\xa8query_id\xa2q2\xaauser_query\xa5caf\xc3\xa9\xa4time\xcf\x00\x00\x01\x8b\xcf\xe5h\x00",
]


def test_click_and_search_encodings_are_stable():
    assert list(map(encode_message, EVENTS)) == ENCODED_EVENTS


@pytest.mark.parametrize(
    ("seed", "expected_ids"),
    [
        (b"", ["7d41837655a948780cbdb96729f69594", "77ef104148dbd64adc5b0c4fc85e1904"]),
        (b"seed", ["885d9092f80ec582e7aa404adc14ed30", "deed530951ac1481ca42fdbd3fd9a5e3"]),
    ],
)
def test_batch_ids_are_stable(seed, expected_ids):
    batches = split_into_batches(map(encode_message, EVENTS * 300), seed)
    assert [batch.id.hex() for batch in batches] == expected_ids


def test_file_digest_and_row_hashes_are_stable():
    with closing(EventSpool(EVENTS)) as spool:
        assert spool.digest.hex() == "607273e6ff53eb43f23941e80f4045e7"
        assert spool.hashes.tolist() == [
            0xCF6E6A985CE556D0,
            0x5C00DBC29D035815,
            0x6D3D151D50183200,
            0xB8B9C8022625C60F,
        ]
