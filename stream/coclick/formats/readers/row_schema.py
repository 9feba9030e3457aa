"""The interface through which a file reader learns which columns its caller needs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

# Pairs of a location, such as "line 7", and a row or an `InvalidEventError`.
type Rows = Iterator[tuple[str, object]]


@lru_cache(4096, typed=True)
def normalize_column_name(name: object) -> str:
    """Casefold `name` and remove everything but letters and digits.

    >>> {normalize_column_name(name) for name in ("Video ID", "video_id", " videoId")}
    {'videoid'}
    """
    return "".join(filter(str.isalnum, str(name).casefold()))


class RowSchema(Protocol):
    def match_columns(self, names: Sequence[str]) -> dict[str, str]:
        """Map each field to the column it would be read from, if `names` were the header."""

    def uses_column(self, name: str) -> bool:
        """Return True if a column called `name` could affect the result."""

    def find_nested_records(self, row: dict[str, Any]) -> list[Any] | None:
        """Return the list of records that `row` wraps, or None if it is not a wrapper."""


class ColumnSchema:
    """The schema of a flat table with columns `names`, matched ignoring case and punctuation."""

    def __init__(self, names: Sequence[str]) -> None:
        self._fields = {normalize_column_name(name): name for name in names}

    def match_columns(self, names: Sequence[str]) -> dict[str, str]:
        columns = filter(self.uses_column, names)
        return {self._fields[normalize_column_name(column)]: column for column in columns}

    def uses_column(self, name: str) -> bool:
        return normalize_column_name(name) in self._fields

    def find_nested_records(self, row: dict[str, Any]) -> None:
        return None
