"""Rows from in-memory tables: iterables of dictionaries, and Arrow, pandas or Polars tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.formats.readers.row_schema import Rows, RowSchema


def read_table(table: Any, name: str, schema: RowSchema) -> Rows:
    # pandas is not read through Arrow, which rejects columns of mixed types.
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        table = _iter_pandas_rows(table)
    elif hasattr(table, "__arrow_c_stream__"):
        from coclick.formats.readers.arrow import read_arrow

        return read_arrow(table, schema)
    elif isinstance(table, Mapping | bytes) or not isinstance(table, Iterable):
        expected = "a path, a list of dictionaries, or an Arrow, pandas or Polars table"
        raise CoclickError(f"{name} must be {expected}, not {type(table).__name__}")
    return (
        (f"row {number}", _to_json_value(row, limits.MAX_NESTING_DEPTH))
        for number, row in enumerate(table, 1)
    )


def _iter_pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    for start in range(0, len(frame), 10_000):
        chunk = frame.iloc[start : start + 10_000]
        yield from chunk.astype(object).where(chunk.notna(), None).to_dict("records")


def _to_json_value(value: Any, remaining_depth: int) -> Any:
    """Convert `value` to JSON types down to `remaining_depth`. The parser rejects deeper values."""
    if isinstance(value, str | int | None) or not remaining_depth:
        return value
    if isinstance(value, Mapping):
        return {
            str(name): _to_json_value(child, remaining_depth - 1) for name, child in value.items()
        }
    if isinstance(value, list | tuple):
        return [_to_json_value(item, remaining_depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    # NumPy scalars and arrays.
    return value.tolist() if hasattr(value, "tolist") else value
