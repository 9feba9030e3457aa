"""Parsers for scalar values from logs and spreadsheets. They raise only `InvalidEventError`."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from uuid import UUID

from coclick.events import limits
from coclick.events.records import InvalidEventError, Reason

_MAX_EPOCH_MS = 253_402_300_800_000  # the year 10000
# Both are in 1973. A smaller number is a version or a placeholder, and is not scaled.
_MIN_EPOCH_SECONDS, _MIN_EPOCH_MS = 10**8, 10**11
# A date and time without separators, as in 20260105100000.
_MIN_COMPACT_TIME, _MAX_COMPACT_TIME = 1970_01_01_000000, 2099_12_31_235959
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")
# Days since 1900, which is how a spreadsheet saves a date whose cell has lost its format.
_SERIAL_DATE = re.compile(r"[3-5][0-9]{4}(\.[0-9]+)?")
_SAFE_TO_QUOTE = re.compile(r"[-\d.,]{1,6}|\d\d?([./-])\d\d?\1\d{2,4}(?: \d\d?:[\d:]{2,5})?")
_INTEGER = re.compile(r"\+?([0-9]{1,20})(?:[.,]0{1,2})?")
_GROUPED_INTEGER = re.compile(
    r"([1-9][0-9]{0,2}(?:([,'’\s])[0-9]{3})(?:\2[0-9]{3}){0,5})(?:\.0{1,2})?"
)
_DOT_GROUPED_INTEGER = re.compile(r"[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,6}")
_SCIENTIFIC_NOTATION = re.compile(r"[0-9](?:\.[0-9]+)?[eE]\+?[0-9]{1,2}")
# Unambiguous date formats, after punctuation is replaced with spaces.
_DATE_FORMATS = ("%Y %m %d", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y")
# The formats of web server logs, and of HTTP headers and feeds.
_HTTP_TIME_FORMATS = ("%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def make_value_error(field: str, value: object, expected: str) -> InvalidEventError:
    return InvalidEventError(
        Reason.BAD_VALUE, f"{field} is {_describe_value(value)}: it must be {expected}"
    )


def _describe_value(value: object) -> str:
    # A wrong mapping can put a query in any field, so only number-like text is quoted.
    if isinstance(value, str):
        return repr(value) if _SAFE_TO_QUOTE.fullmatch(value) else "text"
    if isinstance(value, int | float) and abs(value) < 10**6:
        return repr(value)
    return f"of type {type(value).__name__}"


def parse_text(field: str, value: object, limit: int) -> str:
    if not isinstance(value, str):
        value = _format_integer(field, value)
    if len(value) > limit:
        raise InvalidEventError(Reason.OVER_LIMIT, f"{field} is longer than {limit:,} characters")
    return value if value.strip() else ""


def _format_integer(field: str, value: object) -> str:
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal) and value == value.to_integral():
        return str(int(value))
    # Data frames turn a column of integers into floats as soon as one is missing.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise make_value_error(field, value, "text or an integer")


def parse_count(field: str, value: object) -> int:
    """Parse a non-negative integer, which may have thousands separators.

    >>> [parse_count("count", value) for value in (3, 3.0, "1,234", "1 234")]
    [3, 3, 1234, 1234]
    """
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).strip()
        if match := _INTEGER.fullmatch(value) or _GROUPED_INTEGER.fullmatch(value):
            value = int(re.sub(r"\D", "", match[1]))
        elif _SCIENTIFIC_NOTATION.fullmatch(value):
            return parse_count(field, float(value))
        elif _DOT_GROUPED_INTEGER.fullmatch(value):
            raise make_value_error(
                field, value, "without dots, which may mark thousands or decimals"
            )
    elif isinstance(value, float | Decimal) and float(value).is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise make_value_error(field, value, "a whole number, 0 or more")
    if value > limits.MAX_CLICK_COUNT:
        raise InvalidEventError(Reason.OVER_LIMIT, f"{field} is above {limits.MAX_CLICK_COUNT:,}")
    return value


def parse_timestamp(field: str, value: object) -> int:
    """Return epoch milliseconds. A time without a zone is UTC.

    >>> values = "2026-01-05", 1767571200, "1767571200000", 20260105
    >>> {parse_timestamp("time", value) for value in values}
    {1767571200000}
    """
    if type(value) is int and _MIN_EPOCH_MS <= value < _MIN_COMPACT_TIME:
        return value
    try:
        if 0 <= (milliseconds := _to_epoch_ms(value)) < _MAX_EPOCH_MS:
            return round(milliseconds)
    except ValueError, OverflowError:
        pass
    raise make_value_error(field, value, "ISO 8601 (2026-01-05T10:00:00Z), or an epoch time")


def is_naive_timestamp(value: object) -> bool:
    """Return True if `value`, which `parse_timestamp` must accept, has no time zone."""
    if isinstance(value, date):
        value = value.isoformat()
    if not isinstance(value, str) or _NUMBER.fullmatch(value.strip()):
        return False
    return _parse_datetime(value.strip()).tzinfo is None


def _to_epoch_ms(value: object) -> float:
    if isinstance(value, str):
        value = value.strip()
        if len(value) > 60:
            raise ValueError
        if not _NUMBER.fullmatch(value):
            return _datetime_to_epoch_ms(_parse_datetime(value))
        if _SERIAL_DATE.fullmatch(value):
            raise ValueError
        value = float(value)
    if type(value) is int or type(value) is float:
        if 1970_01_01 <= value <= 2999_12_31:
            with suppress(ValueError):
                return _datetime_to_epoch_ms(datetime.fromisoformat(str(int(value))))
        if _MIN_COMPACT_TIME <= value <= _MAX_COMPACT_TIME:
            return _datetime_to_epoch_ms(datetime.strptime(str(int(value)), "%Y%m%d%H%M%S"))
        # A value too large for milliseconds is in microseconds or, if still too large, nanoseconds.
        if value >= _MAX_EPOCH_MS:
            return value / (10**3 if value < 10**3 * _MAX_EPOCH_MS else 10**6)
        return value * 1000 if _MIN_EPOCH_SECONDS <= value < _MIN_EPOCH_MS else value
    if isinstance(value, Decimal):
        return _to_epoch_ms(float(value))
    if isinstance(value, date):
        return _to_epoch_ms(value.isoformat())
    raise ValueError


@lru_cache(256)
def _parse_datetime(text: str) -> datetime:
    try:
        return datetime.fromisoformat(re.sub(r"(?: \+0000)? UTC", "+00:00", text.upper()))
    except ValueError:
        # Kibana writes Jan 5, 2026 @ 10:00:00.000.
        words = " ".join(re.split(r"[-/.,@ ]+", re.sub(r"(?<=:\d\d)\.\d+$", "", text)))
    for pattern in _HTTP_TIME_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text.strip("[]").replace("GMT", "+0000"), pattern)
    time_format = ["", " %H:%M", " %H:%M:%S"][min(words.count(":"), 2)]
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(words, pattern + time_format)
    raise ValueError


def _datetime_to_epoch_ms(value: datetime) -> float:
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp() * 1000


def parse_bool(field: str, value: object) -> bool:
    if value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    raise make_value_error(field, value, "true or false")
