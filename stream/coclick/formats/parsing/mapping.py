"""Lookup of each field in a row: at the path given with `--field`, or under a known alias."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from coclick.errors import CoclickError
from coclick.formats.parsing.fields import CLICK_FIELDS, URL_ALIASES, VERDICT_FIELDS, VIDEO_FIELDS
from coclick.formats.parsing.selectors import ABSENT, resolve_path
from coclick.formats.readers.row_schema import normalize_column_name

InputKind = Literal["clicks", "videos", "verdicts"]
_FIELDS_BY_KIND = {"clicks": CLICK_FIELDS, "videos": VIDEO_FIELDS, "verdicts": VERDICT_FIELDS}
_CATEGORY_ALIASES = {"category", *VIDEO_FIELDS["category"].aliases.split()}


class _FieldMapping(NamedTuple):
    # An input kind, or empty for all kinds.
    scope: str
    field: str
    # Empty disables the field.
    path: str
    setting: str


class FieldMap:
    """Extracts one input kind's fields. `mappings` are settings such as `video=payload.item.id`."""

    def __init__(self, kind: InputKind, mappings: Sequence[str]) -> None:
        self._kind = kind
        self.fields = _FIELDS_BY_KIND[kind]
        # An unscoped `time` mapping refers to the time of a click, not of a verdict.
        unscoped_fields = self.fields.keys() - ({"time"} if kind == "verdicts" else set())
        # Scoped mappings sort last, so that they override unscoped ones.
        applicable = [
            mapping
            for mapping in sorted(map(_parse_mapping, mappings), key=lambda mapping: mapping.scope)
            if mapping.scope == kind or (not mapping.scope and mapping.field in unscoped_fields)
        ]
        self.paths = {mapping.field: mapping.path for mapping in applicable}
        self.settings = {mapping.field: mapping.setting for mapping in applicable}
        # The fields whose mapped path has had a value in at least one row.
        self.matched_fields: set[str] = set()
        # Normalized id aliases that rows had next to the video id, such as `id` and `video_id`.
        self.surrogate_keys: set[str] = set()
        self._get_source_columns = lru_cache(256)(self._find_source_columns)

    def match_columns(self, names: Sequence[str]) -> dict[str, str]:
        """Map each field to the column it would be read from, if `names` were the header."""
        header, sources = {name: name for name in names}, self._find_source_columns(tuple(names))
        by_alias = {field: columns[0] for field, columns in sources.items()}
        # A path may continue into the JSON text of a column.
        by_path = {
            field: resolve_path(header, path) or resolve_path(header, path.partition(".")[0])
            for field, path in self.paths.items()
            if path
        }
        return by_alias | {field: column for field, column in by_path.items() if column}

    def is_video_field_url(self, row: Mapping[str, Any]) -> bool:
        """Return True if the name of the video id's column suggests that it holds a page URL."""
        name = self.paths.get("video") or self._get_source_columns(tuple(row)).get("video", [""])[0]
        return bool(re.search("ur[il]|page|link|href|location|path", str(name).lower()))

    def lacks_primary_id(self, row: Mapping[str, Any]) -> bool:
        """Return True if `row` has several id columns, and the preferred one has no value."""
        columns = self._get_source_columns(tuple(row)).get("video", [])
        ids = [row[name] for name in columns]
        # A deletion has no `after`, so look the mapped column up in the unwrapped row.
        path = self.paths.get("video", "")
        if (column := path.rpartition(".")[2]) in row:
            ids.insert(0, row[column])
        if len(ids) < 2:
            return False
        if not path:
            preferred = normalize_column_name(columns[0])
            self.surrogate_keys |= set(map(normalize_column_name, columns)) - {preferred}
        # Debezium writes '' or 0 for a NOT NULL column that is outside the replica identity.
        return ids[0] in (None, "", 0)

    def extract_by_alias(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return each field's raw value, from the first of its aliases that is not blank."""
        sources = self._get_source_columns(tuple(row))
        values = {field: row[columns[0]] for field, columns in sources.items()}
        for field, columns in sources.items():
            if len(columns) > 1 and (is_blank := self.fields[field].is_blank)(values[field]):
                non_blank = (row[column] for column in columns if not is_blank(row[column]))
                values[field] = next(non_blank, values[field])
        # Search logs also use `page` for the result page number.
        is_page_column = sources.get("video") in (["page"], ["Page"], ["PAGE"])
        if is_page_column and str(values["video"]).isdigit():
            del values["video"]
        return values

    def apply_mappings(self, values: dict[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
        """Update `values` in place from the mapped paths in `row`, and return it."""
        for field, path in self.paths.items():
            if not path:
                values.pop(field, None)
            elif (value := resolve_path(row, path, ABSENT)) is None:
                values.setdefault(field, None)
            elif value is not ABSENT:
                values[field] = value
                self.matched_fields.add(field)
        return values

    def _find_source_columns(self, names: tuple[str, ...]) -> dict[str, list[str]]:
        """Return, for each field, those of `names` that are its aliases, in priority order."""
        # A column that is mapped to one field is not matched as an alias of another.
        reserved = {normalize_column_name(path) for path in self.paths.values()}
        # Reading the tags as the category too would leak the tags that `evaluate` holds out.
        tag_path = self.paths.get("tags", "").split(".")
        reserved |= set(map(normalize_column_name, tag_path)) & _CATEGORY_ALIASES
        available: dict[str, list[str]] = {}
        for name in names:
            if (normalized := normalize_column_name(name)) not in reserved:
                available.setdefault(normalized, []).append(name)
        sources = {}
        for field, spec in self.fields.items():
            aliases = [normalize_column_name(field), *spec.aliases.split()]
            # A page view without the mapped video id must not be read as a click on its URL.
            if field in self.paths and self._kind == "clicks":
                del aliases[1:]
            aliases = [alias for alias in aliases if alias in available]
            if field == "video":
                id_aliases = [alias for alias in aliases if alias not in URL_ALIASES.split()]
                aliases = id_aliases or aliases[:1]
            columns = [name for alias in aliases for name in available[alias]]
            if columns and self.paths.get(field) != "":
                sources[field] = sorted(columns, key=lambda name: name != field)
        return sources


def _parse_mapping(setting: str) -> _FieldMapping:
    """Parse `[KIND.]FIELD=[PATH]`."""
    target, separator, path = (part.strip() for part in setting.partition("="))
    scope, _, field = target.rpartition(".")
    fields_by_scope = {"": CLICK_FIELDS | VIDEO_FIELDS | VERDICT_FIELDS, **_FIELDS_BY_KIND}
    if not separator or field not in fields_by_scope.get(scope, ()):
        fields = ", ".join(fields_by_scope.get(scope, fields_by_scope[""]))
        raise CoclickError(f"cannot read the mapping {setting!r}: write FIELD=PATH, for {fields}")
    return _FieldMapping(scope, field, path, setting)
