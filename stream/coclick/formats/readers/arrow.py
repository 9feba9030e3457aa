"""Readers for Parquet files and Arrow tables. They read only the columns that the schema uses."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import IO, Any

import pyarrow as pa
from pyarrow import compute, parquet, types

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.formats.readers.row_schema import Rows, RowSchema

# Arrow is fastest with large batches; they are converted to Python objects in smaller slices.
_BATCH_ROWS, _BATCH_BYTES, _SLICE_ROWS = 200_000, 2**26, 10_000


def read_parquet(file: IO[bytes], name: str, schema: RowSchema) -> Rows:
    try:
        reader = parquet.ParquetFile(file)
        all_columns = reader.schema_arrow.names
        columns = _select_columns(all_columns, schema)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        chunks = [
            (group.num_rows, chunk)
            for group in groups
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{column}.") for column in columns)
        ]
        cell_sizes = (chunk.total_uncompressed_size // max(rows, 1) for rows, chunk in chunks)
        if (max_cell_bytes := max(cell_sizes, default=0)) > limits.MAX_RECORD_BYTES:
            raise CoclickError(f"{name} has rows that are larger than 4 MiB: shorten them")
        # Keep dictionary-encoded columns encoded, so that a repeated value is not copied per row.
        dictionary_columns = {chunk.path_in_schema for _, chunk in chunks} - {
            chunk.path_in_schema for _, chunk in chunks if not _can_read_as_dictionary(chunk)
        }
        batch_size = min(_BATCH_ROWS, _BATCH_BYTES // max(max_cell_bytes, 1))
        reader = parquet.ParquetFile(file, read_dictionary=list(dictionary_columns))
        batches = (
            batch
            for index in range(len(groups))
            for batch in reader.iter_batches(batch_size, [index], columns)
        )
        yield from _iter_rows(batches, all_columns, columns)
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0] or "it is too large for memory"
        raise CoclickError(f"{name} cannot be read as Parquet: {cause}") from None


def read_arrow(table: object, schema: RowSchema) -> Rows:
    """Read the rows of any object that implements `__arrow_c_stream__`."""
    reader = pa.RecordBatchReader.from_stream(table)
    return _iter_rows(reader, reader.schema.names, _select_columns(reader.schema.names, schema))


def _select_columns(names: Sequence[str], schema: RowSchema) -> list[str]:
    """Return the used columns, or else the first, so that there are still rows to reject."""
    return [name for name in names if schema.uses_column(name)] or list(names[:1])


def _can_read_as_dictionary(chunk: Any) -> bool:
    has_delta_encoding = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
    return chunk.has_dictionary_page and not has_delta_encoding


def _iter_rows(batches: Iterable[Any], all_columns: Sequence[str], columns: Sequence[str]) -> Rows:
    row_number = 0
    slices = (
        batch.slice(start, _SLICE_ROWS)
        for batch in batches
        for start in range(0, len(batch), _SLICE_ROWS)
    )
    for batch in slices:
        for cells in zip(*(_to_json_values(batch.column(name)) for name in columns), strict=True):
            row, row_number = dict(zip(columns, cells, strict=True)), row_number + 1
            # The first row includes the unused columns, so that error messages can list them.
            yield f"row {row_number}", dict.fromkeys(all_columns) | row if row_number == 1 else row


def _to_json_values(array: Any) -> list[Any]:
    """Like `array.to_pylist()`, but with the types that a JSON decoder would produce."""
    data_type, values = array.type, list[Any]()
    if types.is_dictionary(data_type):
        indices = compute.unique(array.indices).drop_null()
        entries = _to_json_values(_take_dictionary_values(array, indices))
        dictionary = dict(zip(indices.to_pylist(), entries, strict=True))
        return list(map(dictionary.get, array.indices.to_pylist()))
    if types.is_timestamp(data_type):
        # Python's datetime cannot represent nanoseconds.
        array = array.cast(pa.timestamp("ms", data_type.tz), safe=False)
        return list((array.cast(pa.int64()) if data_type.tz else array).to_pylist())
    if types.is_struct(data_type):
        names = [field.name for field in data_type]
        rows = zip(*map(_to_json_values, array.flatten()), strict=True)
        values = [dict(zip(names, row, strict=True)) for row in rows] or [{}] * len(array)
    elif types.is_map(data_type):
        pair_lists = array.cast(pa.list_(pa.struct([data_type.key_field, data_type.item_field])))
        values = [_to_dict(pairs or ()) for pairs in _to_json_values(pair_lists)]
    elif types.is_list(data_type) or types.is_large_list(data_type):
        items = _to_json_values(array.flatten())
        offsets = accumulate(array.value_lengths().fill_null(0).to_pylist(), initial=0)
        values = [items[start:end] for start, end in pairwise(offsets)]
    else:
        values = array.to_pylist()
        return list(map(_decode_binary, values)) if "binary" in str(data_type) else values
    validity = array.is_valid().to_pylist()
    return [value if is_valid else None for value, is_valid in zip(values, validity, strict=True)]


def _take_dictionary_values(array: Any, indices: Any) -> Any:
    dictionary = array.dictionary
    # Arrow's `take` does not support string views, which Polars uses.
    if types.is_string_view(dictionary.type):
        dictionary = dictionary.cast(pa.large_string())
    return dictionary.take(indices)


def _to_dict(pairs: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return {str(key): value for key, value in map(dict.values, pairs)}


def _decode_binary(value: bytes | None) -> object:
    """Decode `value` if it is UTF-8: Hive and Impala store strings as unannotated binary."""
    try:
        return None if value is None else value.decode()
    except UnicodeError:
        return value
