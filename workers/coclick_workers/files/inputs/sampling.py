"""Sampling of an input's first rows by column, to suggest a `--field` mapping."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from coclick.events.records import InvalidEventError
from coclick.formats.parsing import ids
from coclick.formats.parsing.parser import Parser

_MAX_ROWS, _MAX_COLUMNS = 2000, 200
_TAG_COLUMN_PATTERNS = ("tag", "keyword", "topic|subject|theme|label", "genre|categor")


class ColumnSampler:
    def __init__(self, parser: Parser) -> None:
        self._parser, self._row_count = parser, 0
        # The distinct values that are valid ids, by column path.
        self._columns: defaultdict[str, set[str]] = defaultdict(set)
        parser.on_row = self._add_row

    def _add_row(self, row: dict[str, Any]) -> None:
        for path, value in _iter_leaves(row, ""):
            if path in self._columns or len(self._columns) < _MAX_COLUMNS:
                self._columns[path].update(_parse_ids(value))
        self._row_count += 1
        if self._row_count == _MAX_ROWS:
            self._parser.on_row = None

    def find_id_column(self, count_matches: Callable[[set[str]], int]) -> tuple[int, str]:
        """Return `(match count, path)` of the column that maximizes `count_matches(values)`."""
        matches = ((count_matches(values), path) for path, values in self._columns.items())
        return max(matches, key=lambda match: match[0], default=(0, ""))

    def find_tag_column(self) -> str | None:
        non_empty = [path for path, values in self._columns.items() if values]
        candidates = (
            path
            for pattern in _TAG_COLUMN_PATTERNS
            for path in non_empty
            if re.search(pattern, path.lower())
        )
        return next((path for path in candidates if not re.search("auto|reject", path)), None)


def _iter_leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _iter_leaves(child, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list):
        for item in value[:3]:
            yield from _iter_leaves(item, path)
    else:
        yield path, value


def _parse_ids(value: object) -> list[str]:
    """Return `value` as a list of one id, or an empty list if it is not a valid id."""
    try:
        return [video] if (video := ids.parse_video_id("video", value)) else []
    except InvalidEventError:
        return []
