"""Dotted paths into a row (`--field`), and conditions on their values (`--where`)."""

import operator
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from coclick.errors import CoclickError
from coclick.events.text import normalize_text
from coclick.formats.readers.row_schema import normalize_column_name

# Distinguishes a missing path from a null value.
ABSENT = object()
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def resolve_path(row: Any, path: str, default: Any = None) -> Any:
    """Return the value at a dotted `path`, or `default`. Keys may themselves contain dots.

    A list item is selected by its index, or by its "name" or "key" value. Any other path is
    resolved in every item. Text that holds a JSON object or array is decoded.

    >>> resolve_path({"Hits": [{"doc.id": 7}]}, "hits.0.doc.id")
    7
    >>> resolve_path({"fields": [{"name": "genre", "value": "noir"}]}, "fields.genre.value")
    'noir'
    >>> resolve_path({"tags": [{"name": "noir"}, {"name": "name"}]}, "tags.name")
    ['noir', 'name']
    """
    if isinstance(row, str):
        row = _decode_json_text(row)
    if isinstance(row, list):
        return _resolve_in_list(row, path, default)
    if not isinstance(row, Mapping):
        return None if row is None else default
    if path in row:
        return row[path]
    head, _, rest = path.partition(".")
    if head in row:
        return resolve_path(row[head], rest, default) if rest else default
    normalized = {normalize_column_name(name): value for name, value in row.items()}
    if normalize_column_name(path) in normalized:
        return normalized[normalize_column_name(path)]
    return (
        resolve_path(normalized.get(normalize_column_name(head), ABSENT), rest, default)
        if rest
        else default
    )


def _decode_json_text(text: str) -> Any:
    """Return the container that `text` encodes, None for an empty cell, or else `text`."""
    if not text.lstrip().startswith(("{", "[")):
        return text or None
    try:
        return msgspec.json.decode(text)
    except ValueError, msgspec.DecodeError, RecursionError:
        return text


def _resolve_in_list(items: list[Any], path: str, default: Any) -> Any:
    objects = [item for item in items if isinstance(item, dict)]
    by_name = {
        label: item
        for item in objects
        if isinstance(label := item.get("name", item.get("key")), str)
    }
    by_key = by_name | {str(index): item for index, item in enumerate(items)}
    selected = resolve_path(by_key, path, ABSENT)
    if selected is not ABSENT and not isinstance(selected, dict):
        return selected
    matches = [
        value for item in objects if (value := resolve_path(item, path, ABSENT)) is not ABSENT
    ]
    if matches:
        return [
            item for value in matches for item in (value if isinstance(value, list) else [value])
        ]
    return selected if selected is not ABSENT else default if items else None


class Condition:
    """A `--where` filter, such as `action=click|play`, `bot!=true` or `watch.seconds>=30`."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"\s*([^=!<>]+?)\s*(==?|!=|>=|<=|>|<)\s*(.+?)\s*", text)
        if not match or (match[2] in _COMPARISONS and _to_float(match[3]) is None):
            raise CoclickError(f"cannot read the condition {text!r}: write it as a=b or a>=30")
        self.path, self._operator, operand = match.groups()
        self._choices = {normalize_text(choice) for choice in operand.split("|")}
        self._bound = _to_float(operand) or 0.0

    def matches(self, row: Mapping[str, Any]) -> bool:
        """Evaluate the condition on `row`. A list matches if any of its items does."""
        value = resolve_path(row, self.path)
        matches = any(map(self._matches_value, value if isinstance(value, list) else [value]))
        return matches != (self._operator == "!=")

    def _matches_value(self, value: object) -> bool:
        if self._operator in _COMPARISONS:
            number = _to_float(value)
            return number is not None and bool(_COMPARISONS[self._operator](number, self._bound))
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return (
            not isinstance(value, dict | list | None)
            and normalize_text(str(value)) in self._choices
        )


def _to_float(value: Any) -> float | None:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return None
