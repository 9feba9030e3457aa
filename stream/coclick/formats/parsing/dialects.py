"""Detection of UBI and Metarank events, and their translation to coclick's field names."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from coclick.formats.parsing.selectors import resolve_path

Row = Mapping[str, Any]


class Translation(NamedTuple):
    # An action is an interaction with a video other than a click.
    kind: Literal["click", "action", "search", "video", "other"]
    fields: Row
    # The key that holds the action type.
    action_field: str = ""
    # Whether the video's other fields keep their values.
    partial: bool = False


# The top-level keys that the dialects read.
TOP_LEVEL_KEYS = (
    *("event", "id", "timestamp", "time", "fields", "item", "ranking", "type", "user", "session"),
    *("action_name", "event_attributes", "query_id", "user_query", "user_id", "client_id"),
)
_UBI_CLICK_ACTIONS = ("click", "item_click", "click_through")


def is_bulk_header(row: Row) -> bool:
    """Detect the action line that precedes each record in OpenSearch's `_bulk` format."""
    return len(row) == 1 and isinstance(row.get("index", row.get("create")), dict)


def translate_row(row: Row, has_video_id: bool) -> Translation | None:
    """Return the translation of `row`, or None if it is in no known dialect."""
    if (
        "event" in row
        and "id" in row
        and "timestamp" in row
        and (translation := _translate_metarank(row))
    ):
        return translation
    # A custom flat log may also have a column called action_name.
    return None if has_video_id and "event_attributes" not in row else _translate_ubi(row)


def _translate_ubi(row: Row) -> Translation | None:
    search = {
        "query_id": row.get("query_id"),
        "query": row.get("user_query"),
        "time": row.get("timestamp", row.get("time")),
    }
    if "action_name" in row:
        fields = {
            "video": resolve_path(row, "event_attributes.object.object_id"),
            "user": row.get("user_id") or row.get("client_id"),
            "session": row.get("session_id") or resolve_path(row, "event_attributes.session_id"),
        }
        is_click = str(row["action_name"]).lower() in _UBI_CLICK_ACTIONS
        return Translation("click" if is_click else "action", search | fields, "action_name")
    if "query_id" in row and "user_query" in row:
        return Translation("search", search)
    return None


def _translate_metarank(row: Row) -> Translation | None:
    field_list = row.get("fields")
    values = {
        field["name"]: field.get("value")
        for field in (field_list if isinstance(field_list, list) else ())
        if isinstance(field, dict) and isinstance(field.get("name"), str)
    }
    video, time = row.get("item"), row["timestamp"]
    match row["event"]:
        case "item" if "item" in row:
            return Translation("video", values | {"video": video, "updated": time}, partial=True)
        case "ranking":
            fields = {"query_id": row["id"], "query": values.get("query"), "time": time}
            return Translation("search", fields)
        case "interaction" if "item" in row:
            visitor = {"user": row.get("user"), "session": row.get("session")}
            fields = {"video": video, "query_id": row.get("ranking"), "time": time, **visitor}
            return Translation("click" if row.get("type") == "click" else "action", fields, "type")
        case "user":
            return Translation("other", {})
    return None
