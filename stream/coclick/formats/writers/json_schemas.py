"""JSON Schemas of the public topics, generated from the input fields and the output records.

`python -m coclick.formats.writers.json_schemas DIRECTORY` writes them.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from coclick.events.records import Reject, Result
from coclick.formats.parsing.fields import CLICK_FIELDS, VERDICT_FIELDS, VIDEO_FIELDS, Field

Schema = dict[str, Any]


def _build_event_schema(fields: Mapping[str, Field], **keywords: object) -> Schema:
    properties = {name: field.schema for name, field in fields.items()}
    return {"type": "object", "properties": properties, **keywords}


def _require_fields(*names: str) -> Schema:
    """Require non-blank values, because the parser treats null and blank text as missing."""
    non_blank = {"type": ["string", "integer"], "pattern": r"\S"}
    return {"required": list(names), "properties": dict.fromkeys(names, non_blank)}


def _build_input_schema(**events: Schema) -> Schema:
    event = {"anyOf": [{"$ref": f"#/$defs/{name}"} for name in events]}
    return {
        "description": "One event or an array of them, under coclick's own field names.",
        "anyOf": [event, {"type": "array", "items": event}],
        "$defs": events,
    }


def build_schemas() -> dict[str, Schema]:
    """Return the schema of record values by default topic suffix. Tombstones have no value."""
    contexts = [_require_fields(name) for name in ("query", "session", "user", "query_id")]
    search = {name: CLICK_FIELDS[name] for name in ("query_id", "time")}
    search["user_query"] = CLICK_FIELDS["query"]
    bodies = {
        "clicks": _build_input_schema(
            Click=_build_event_schema(
                CLICK_FIELDS, allOf=[_require_fields("video")], anyOf=contexts
            ),
            Search=_build_event_schema(search, allOf=[_require_fields("query_id", "user_query")]),
        ),
        "videos": _build_input_schema(
            Video=_build_event_schema(VIDEO_FIELDS, allOf=[_require_fields("video")])
        ),
        "verdicts": _build_input_schema(
            Verdict=_build_event_schema(
                VERDICT_FIELDS, allOf=[_require_fields("video", "tag", "verdict")]
            )
        ),
        "tags": msgspec.json.schema(Result),
        "rejects": msgspec.json.schema(Reject),
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {
        topic: {"$schema": dialect, "title": f"A record of coclick's {topic} topic", **body}
        for topic, body in bodies.items()
    }


if __name__ == "__main__":
    for topic, schema in build_schemas().items():
        Path(sys.argv[1], f"{topic}.json").write_text(json.dumps(schema, indent=2) + "\n")
