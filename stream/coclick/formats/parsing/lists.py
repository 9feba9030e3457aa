"""Parsers for tags and other names given as a list, a list of objects, or one cell of text."""

import ast
import csv
import html
import re
import warnings
from contextlib import suppress
from html.entities import html5

import msgspec

from coclick.events import limits
from coclick.events.records import InvalidEventError, Reason
from coclick.formats.parsing import envelopes, placeholders, values

_NAME_KEYS = ("name", "tag", "label", "title", "text", "term", "value", "slug")
_HTML_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|\w{2,32};)")
# In priority order, with the full-width and Arabic forms. 、 also occurs inside Japanese names.
_SEPARATOR_GROUPS = ("|", ";；؛", ",，،")
_SEPARATORS = "".join(_SEPARATOR_GROUPS)
_HASHTAGS = re.compile(rf"[#＃][^\s{_SEPARATORS}]++(?:\s++[#＃][^\s{_SEPARATORS}]++)*")
# The final sign of `#c#` does not start a hashtag.
_HASHTAG_BOUNDARY = re.compile(r"\s+|(?<=[^#＃\s])(?=[#＃]\w)|(?<=\w[#＃])(?=[#＃]\w)")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_QUOTED_ITEM = re.compile(
    rf"(?<![^{_SEPARATORS}\n]) ?(?:{_QUOTED.pattern}) ?(?![^{_SEPARATORS}\r\n])"
)


def parse_tags(field: str, value: object) -> tuple[str, ...]:
    """Parse a list, a list literal, or text delimited by |, else ;, else a comma, else newlines.

    >>> parse_tags("tags", 'Earth, Wind &amp; Fire | "funk"')
    ('Earth, Wind & Fire', 'funk')
    """
    if isinstance(value, str):
        cell = values.parse_text(field, value, 2 * limits.MAX_TOTAL_TAG_CHARS).strip()
        value = _parse_list_literal(cell)
        if value is None:
            value = _split_cell(_unescape_html(cell))
    elif type(value) is int:
        value = [value]
    if not isinstance(value, list | tuple):
        raise values.make_value_error(field, value, "a list or delimited text")
    if len(value) > limits.MAX_TAGS_PER_VIDEO:
        raise InvalidEventError(
            Reason.OVER_LIMIT, f"{field} has over {limits.MAX_TAGS_PER_VIDEO:,} entries"
        )
    tags = {_normalize_tag(field, tag): None for tag in value if tag is not None}
    return tuple([tag for tag in tags if tag not in placeholders.NO_TEXT])


def _normalize_tag(field: str, tag: object) -> str:
    if type(tag) is not str or len(tag) > limits.MAX_TAG_CHARS:
        tag = values.parse_text(f"one of {field}", _extract_name(tag), limits.MAX_TAG_CHARS)
    return (_unescape_html(tag) if "&" in tag else tag).strip()


def parse_single_tag(field: str, value: object) -> str:
    return _normalize_tag(field, values.parse_text(field, value, limits.MAX_TAG_CHARS))


def parse_given_tags(field: str, value: object) -> tuple[str, ...]:
    """Like `parse_tags`, but a lone placeholder such as `NA` means no tags."""
    tags = parse_tags(field, value)
    return () if len(tags) == 1 and tags[0] in placeholders.NO_TAGS else tags


def extract_names(value: object) -> list[str]:
    """Return the strings in a scalar, a list, or objects that have a name key.

    >>> extract_names(["a", 26, {"id": 1, "name": "b"}, {"en": []}, True])
    ['a', '26', 'b']
    >>> extract_names("['a', 'b']")
    ['a', 'b']
    """
    if isinstance(value, str) and (literal := _parse_list_literal(value)) is not None:
        value = literal
    names = map(_extract_name, value if isinstance(value, list | tuple) else [value])
    normalized = (
        int(name) if type(name) is float and name.is_integer() else name for name in names
    )
    return [str(name) for name in normalized if type(name) in (str, int) and name != ""]


def _extract_name(value: object) -> object:
    if isinstance(value := envelopes.unwrap_value(value), dict):
        return next((value[key] for key in _NAME_KEYS if value.get(key) is not None), value)
    return value


def _parse_list_literal(cell: str) -> list[object] | None:
    """Parse a JSON, Python, NumPy or PostgreSQL list literal. Return None if `cell` is not one."""
    if cell == "set()":
        return []
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()") or len(cell) > 2 * limits.MAX_TOTAL_TAG_CHARS:
        return None
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell, type=list[object])
    # Python's lists, tuples and sets. NumPy puts no commas between the items.
    is_python = cell[0] != "{" or cell[1] == "'"
    if is_python and re.fullmatch(rf"(?:(?:{_QUOTED.pattern})[,\s]*)+", cell[1:-1]):
        return [tag[1:-1] for tag in _QUOTED.findall(cell)]
    if cell.startswith(("[{", "['")):
        errors = SyntaxError, ValueError, TypeError, MemoryError, RecursionError
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            return list(ast.literal_eval(cell))
    if re.fullmatch(r"\{[^{}\r\n]*\}|\[[^][\r\n]*\]", cell):
        with suppress(csv.Error):
            items = next(csv.reader([cell[1:-1]], escapechar="\\", skipinitialspace=True), [])
            # PostgreSQL quotes the string NULL, but not a null value.
            return [item for item in items if item != "NULL" or '"NULL"' in cell]
    return None


def _split_cell(cell: str) -> list[str]:
    if _HASHTAGS.fullmatch(cell):
        return _HASHTAG_BOUNDARY.split(cell)
    if '"' not in cell and "'" not in cell:
        return re.split(f"[{_detect_separators(cell)}]", cell)
    # The CSV reader may have removed the first and last quotes as the cell's own quoting.
    if '"|"' in cell:
        return [item.strip().strip('"') for item in cell.split("|")]
    # Mask quoted items, so that separators inside them are ignored.
    masked = _QUOTED_ITEM.sub(lambda item: "x" * len(item[0]), cell)
    separators = _detect_separators(masked)
    items = (
        cell[span.start() : span.end()].strip() for span in re.finditer(f"[^{separators}]+", masked)
    )
    return [item[1:-1] if _QUOTED.fullmatch(item) else item for item in items]


def _detect_separators(cell: str) -> str:
    return next((group for group in _SEPARATOR_GROUPS if any(c in cell for c in group)), "\n")


def _unescape_html(text: str) -> str:
    """Undo up to three rounds of HTML escaping. Text with a literal < is not escaped."""
    for _ in range(3):
        if "&" in text and "<" not in text:
            text = _HTML_ENTITY.sub(_decode_entity, text)
    return text


def _decode_entity(entity: re.Match[str]) -> str:
    """Leave unknown entities unchanged, as in `rock&roll;jazz`."""
    is_known = entity[1].startswith("#") or entity[1] in html5
    return html.unescape(entity[0]) if is_known else entity[0]
