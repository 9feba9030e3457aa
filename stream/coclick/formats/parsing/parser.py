"""The parser, which converts a decoded row with any field names to events or errors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from coclick.events import limits
from coclick.events.records import Click, InvalidEventError, Reason
from coclick.formats.parsing import dialects, envelopes, event_builders, ids
from coclick.formats.parsing.envelopes import Row
from coclick.formats.parsing.event_builders import CONTEXT_FIELDS, Outcome, SearchRowError, Skipped
from coclick.formats.parsing.mapping import FieldMap, InputKind
from coclick.formats.parsing.selectors import Condition
from coclick.formats.readers.payloads import make_depth_error
from coclick.formats.readers.row_schema import normalize_column_name

__all__ = ["InputKind", "Outcome", "Parser", "Skipped"]

# Keys under which a playlist, which has its own id, lists its videos.
_PLAYLIST_KEYS = frozenset(["entries", "items", "videos", "playlist"])
# Fields whose value may itself be a list of objects.
_LIST_FIELDS = frozenset(["tags", "category", "transcript"])
# Top-level keys that dialects and envelopes read.
_STRUCTURAL_KEYS = (*dialects.TOP_LEVEL_KEYS, *envelopes.ENVELOPE_KEYS, "schema", "before", "after")
# Thumbnails and search results have ids too, so a nested record must also have one of these fields.
_CONTENT_FIELDS = {
    "clicks": CONTEXT_FIELDS,
    "videos": frozenset(["title", "description", "tags"]),
    "verdicts": frozenset(["verdict"]),
}


class Parser:
    """Parses rows of one `kind`. Implements `RowSchema`.

    `mappings` and `where` are the values of `--field` and `--where`. `decode_framed` decodes a
    record in the schema registry's wire format.
    """

    def __init__(
        self,
        kind: InputKind,
        mappings: Sequence[str] = (),
        where: Sequence[str] = (),
        decode_framed: Callable[[bytes], Any] | None = None,
    ) -> None:
        self.kind, self.decode_framed = kind, decode_framed
        self.field_map, self._video_map = FieldMap(kind, mappings), FieldMap("videos", mappings)
        self._conditions = [Condition(text) for text in where if kind == "clicks"]
        self._filtered_columns = {normalize_column_name(c.path) for c in self._conditions}
        self.can_use_fast_path = kind == "clicks" and not (self.field_map.paths or self._conditions)
        # A caller that knows the catalogue's ids can replace this with a more accurate function.
        self.strip_fragment: Callable[[str], str] = ids.strip_fragment
        # Called with each row, after its envelope is unwrapped.
        self.on_row: Callable[[Row], None] | None = None
        # Called with each row that has a query and a visitor but is not a click.
        self.on_search: Callable[[Click], None] | None = None

    def match_columns(self, names: Sequence[str]) -> dict[str, str]:
        columns = self.field_map.match_columns(names)
        # For clicks, a catalogue's header must not score higher than a click log's.
        if self.kind == "clicks" and CONTEXT_FIELDS.isdisjoint(columns):
            return {field: columns[field] for field in columns.keys() & {"video"}}
        return columns

    def uses_column(self, name: str) -> bool:
        if self.field_map.match_columns([name]):
            return True
        paths = [*self.field_map.paths.values(), *(c.path for c in self._conditions)]
        keys = [*paths, *(path.partition(".")[0] for path in paths), *_STRUCTURAL_KEYS]
        return normalize_column_name(name) in map(normalize_column_name, keys)

    def parse(self, row: object) -> list[Outcome]:
        """Return the outcomes of `row`: several for a multi-video click, a page or a playlist."""
        try:
            if not isinstance(row, dict):
                type_name = "null" if row is None else type(row).__name__
                detail = f"an event must be an object, not {type_name}"
                raise InvalidEventError(Reason.UNDECODABLE, detail)
            _validate_depth(row.values(), limits.MAX_NESTING_DEPTH - 1)
            if not envelopes.ENVELOPE_KEYS.isdisjoint(row):
                row = envelopes.unwrap_envelope(row, self.kind == "videos")
            return [Skipped.IGNORED] if row is None else self._parse_unwrapped(row)
        except InvalidEventError as error:
            return [error.with_traceback(None)]

    def find_nested_records(self, row: Row) -> list[Any] | None:
        """Return the records in `row` if it is an API response page or a playlist."""
        fields = self._extract_fields(row)
        if "video" in fields and self.kind == "clicks":
            return None
        is_named = "video" in fields or "title" in fields
        for key, items in envelopes.find_object_lists(row, depth=1 if is_named else 3):
            if is_named:
                is_candidate = key in _PLAYLIST_KEYS
            else:
                is_candidate = _LIST_FIELDS.isdisjoint(self._extract_fields({key: items}))
            if is_candidate and any(map(self._is_record, items[:5])):
                return items
        return None

    def _is_record(self, item: object) -> bool:
        if not isinstance(item, dict):
            return False
        row = envelopes.unwrap_envelope(item, self.kind == "videos") or {}
        fields = self._extract_fields(row)
        is_record = "video" in fields and not _CONTENT_FIELDS[self.kind].isdisjoint(fields)
        return is_record or dialects.translate_row(row, "video" in fields) is not None

    def _extract_fields(self, row: Row) -> dict[str, Any]:
        return self.field_map.apply_mappings(self.field_map.extract_by_alias(row), row)

    def _parse_unwrapped(self, row: Row) -> list[Outcome]:
        if dialects.is_bulk_header(row):
            return [Skipped.FRAMING]
        fields, partial = self._extract_fields(row), False
        if self.kind == "verdicts" and ("video" in fields or not self.find_nested_records(row)):
            return [event_builders.build_verdict(fields, row)]
        kind: str = "click" if self.kind == "clicks" else "video"
        if translation := dialects.translate_row(row, "video" in fields):
            kind, partial = translation.kind, translation.partial
            # A video's fields have site-specific names, so they still need alias matching.
            extract = self._video_map.extract_by_alias if kind == "video" else dict
            fields = self.field_map.apply_mappings(extract(translation.fields), row)
            # A condition on the action field overrides the dialect's definition of a click.
            if (
                kind == "action"
                and normalize_column_name(translation.action_field) in self._filtered_columns
            ):
                kind = "click"
        elif (
            "video" not in fields or (kind == "video" and not _PLAYLIST_KEYS.isdisjoint(row))
        ) and (records := self.find_nested_records(row)):
            records = [record for record in records if record is not None]
            return [outcome for record in records for outcome in self.parse(record)]
        if self.on_row:
            self.on_row(row)
        if kind == "video":
            if self.field_map.lacks_primary_id(row) and row.get("__deleted") in (True, "true"):
                detail = "a deletion without the video id: set the table's REPLICA IDENTITY FULL"
                raise InvalidEventError(Reason.MISSING_FIELD, detail)
            return [event_builders.build_video(fields, row, partial)]
        if self.kind == "clicks" and kind == "search":
            return [event_builders.build_search(fields)]
        if self.kind != "clicks" or kind != "click":
            return [Skipped.IGNORED]
        if self._matches_conditions(row):
            return self._build_clicks(fields, row)
        # In an analytics export, a search row also has a page URL. One with an id is an impression.
        if not fields.get("video") or self.field_map.is_video_field_url(row):
            self._report_search(fields)
        return [Skipped.IGNORED]

    def _report_search(self, fields: Row) -> bool:
        """Call `on_search` if it is set and `fields` describe a search. Return whether it was."""
        if self.on_search and (search := event_builders.build_session_search(fields)):
            self.on_search(search)
            return True
        return False

    def _build_clicks(self, fields: Row, row: Row) -> list[Outcome]:
        try:
            clicks = event_builders.build_clicks(fields, row)
        except InvalidEventError as error:
            if "video" not in fields and self._report_search(fields):
                raise SearchRowError(error.reason, error.detail) from None
            raise
        if clicks[0] is Skipped.IGNORED:
            self._report_search(fields)
        for click in clicks:
            if (
                type(click) is Click
                and "#" in click.video
                and self.field_map.is_video_field_url(row)
            ):
                click.video = self.strip_fragment(click.video)
        return clicks

    def _matches_conditions(self, row: Row) -> bool:
        return not self._conditions or all(condition.matches(row) for condition in self._conditions)


def _validate_depth(values: Iterable[object], remaining_depth: int) -> None:
    for value in values:
        if isinstance(value, (dict, list)):
            if not remaining_depth:
                raise make_depth_error()
            children = value.values() if isinstance(value, dict) else value
            _validate_depth(children, remaining_depth - 1)
