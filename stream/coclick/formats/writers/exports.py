"""Writing of rows as CSV, TSV, Parquet or JSON Lines, chosen by the file name's suffix."""

import csv
import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import batched
from pathlib import PurePath
from typing import IO, Any, cast

import msgspec
from msgspec import Struct, structs

from coclick.errors import CoclickError
from coclick.formats.csv_escaping import escape_cell

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_UNSUPPORTED_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".xml",
    ".html",
    ".avro",
    ".arrow",
    ".feather",
    ".zip",
)


def _get_suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def is_table(name: str) -> bool:
    """Return True if `name` selects a flat table format instead of JSON Lines."""
    return _get_suffix(name) in (*_DELIMITERS, ".parquet")


def validate_output_name(name: str) -> None:
    if _get_suffix(name) in _UNSUPPORTED_SUFFIXES:
        raise CoclickError(f"cannot write {name}: end its name in .csv, .tsv, .parquet or .jsonl")


def write_rows(rows: Iterable[Struct], row_type: type[Struct], file: IO[bytes], name: str) -> None:
    """Write `rows` to `file`. For a table format, the fields of `row_type` must be scalars."""
    is_gzip = name.lower().endswith(".gz")
    with gzip.GzipFile("", "wb", 6, file, 0) if is_gzip else nullcontext(file) as stream:
        output = cast(IO[bytes], stream)
        if _get_suffix(name) == ".parquet":
            _write_parquet(rows, row_type, output)
        elif delimiter := _DELIMITERS.get(_get_suffix(name)):
            _write_delimited(rows, row_type, output, delimiter)
        else:
            output.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def _write_delimited(
    rows: Iterable[Struct], row_type: type[Struct], file: IO[bytes], delimiter: str
) -> None:
    # Without a byte-order mark, Excel does not detect UTF-8.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(row_type.__struct_fields__)
    writer.writerows(map(format_cell, structs.astuple(row)) for row in rows)
    text.detach()


def format_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return escape_cell(value) if isinstance(value, str) else value


def _write_parquet(rows: Iterable[Struct], row_type: type[Struct], file: IO[bytes]) -> None:
    from pyarrow import parquet

    batches = to_arrow(rows, row_type)
    with parquet.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def to_arrow(rows: Iterable[Struct], row_type: type[Struct]) -> Any:
    """Return a `pyarrow.RecordBatchReader` that consumes `rows` lazily."""
    import pyarrow as pa

    arrow_types = {
        str: "string",
        int: "int64",
        bool: "bool",
        float: "double",
        float | None: "double",
    }
    schema = pa.schema((field.name, arrow_types[field.type]) for field in structs.fields(row_type))

    def iter_batches() -> Iterator[Any]:
        for batch in batched(map(structs.astuple, rows), 100_000):
            yield pa.record_batch(list(map(list, zip(*batch, strict=True))), schema)

    return pa.RecordBatchReader.from_batches(schema, iter_batches())
