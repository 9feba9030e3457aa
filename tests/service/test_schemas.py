"""The published JSON Schemas match what the code reads and writes."""

import json

import msgspec
import pytest
from jsonschema import Draft202012Validator

from coclick.events.records import InvalidEventError
from coclick.formats.parsing.parser import Parser
from coclick.formats.parsing.payloads import parse_record
from coclick.formats.writers.json_schemas import build_schemas
from tests.support.data import ROOT

VALIDATORS = {topic: Draft202012Validator(schema) for topic, schema in build_schemas().items()}


def test_the_published_schemas_are_current_and_well_formed():
    files = (ROOT / "docs" / "schemas").iterdir()
    published = {path.stem: json.loads(path.read_text()) for path in files}
    assert published == build_schemas(), "run `make generated`"
    for schema in published.values():
        Draft202012Validator.check_schema(schema)


def test_the_sample_is_valid(sample):
    VALIDATORS["videos"].validate(msgspec.json.decode(msgspec.json.encode(sample.videos)))
    VALIDATORS["clicks"].validate(msgspec.json.decode(msgspec.json.encode(sample.clicks[:300])))


@pytest.mark.parametrize(
    ("topic", "record", "valid"),
    [
        ("clicks", {"video": 7, "session": 9, "time": 1767571200, "other": {}}, True),
        ("clicks", [{"video": "v", "query": "q", "user": None, "count": 2}], True),
        ("clicks", {"video": "v", "query_id": "a"}, True),
        ("clicks", {"query_id": "a", "user_query": "q"}, True),
        ("clicks", {"video": "v"}, False),
        ("clicks", {"query": "q"}, False),
        ("clicks", {"video": "v", "query": "q", "count": -1}, False),
        ("clicks", {"video": "v", "query": "q" * 5000}, False),
        ("clicks", [[]], False),
        ("videos", {"video": "v", "tags": ["a", 1], "updated": "2026-01-05T10:00:00Z"}, True),
        ("videos", {"video": "v", "deleted": True}, True),
        ("videos", {"video": "", "title": "t"}, False),
        ("videos", {"video": "v", "tags": [{}]}, False),
        ("videos", {"video": "v", "deleted": "perhaps"}, False),
    ],
)
def test_the_input_schemas_agree_with_the_parser(topic, record, valid):
    outcomes = parse_record(Parser(topic), None, json.dumps(record).encode())
    accepted = not any(isinstance(outcome, InvalidEventError) for outcome in outcomes)
    assert (VALIDATORS[topic].is_valid(record), accepted) == (valid, valid)
