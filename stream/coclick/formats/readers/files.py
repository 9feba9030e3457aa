"""Reading rows from a file or a directory. Formats and encodings are detected from content."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import InvalidEventError
from coclick.formats.readers import members
from coclick.formats.readers.delimited import read_delimited
from coclick.formats.readers.json_documents import read_json_document
from coclick.formats.readers.payloads import decode_payload
from coclick.formats.readers.row_schema import ColumnSchema, Rows, RowSchema
from coclick.formats.readers.streams import HEAD_BYTES, peek, transcode_to_utf8

# Error messages by file signature.
_UNSUPPORTED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "is an old or locked Excel workbook: save it as xlsx or CSV",
    rb"(?s)PK\x03\x04.{26}mimetype": "is an OpenDocument file: save it as xlsx or CSV",
    rb"\xfd7zXZ": "is compressed with xz: unpack it, or use gzip",
    rb"BZh\d1AY": "is compressed with bzip2: unpack it, or use gzip",
    rb"Obj\x01": "is an Avro file: export it as Parquet, CSV or JSON Lines",
    rb"ARROW1|ORC[\x00-\x1f]": "is an Arrow or ORC file: export it as Parquet",
    rb"SQLite format|PGDMP|(--\s+)+\w+ (database )?dump": "is a database: export a table as CSV",
    rb"\s*<([?!]|[\w:]+[\s>]\s*(<|\w+[:=]))": "is XML or HTML: export it as CSV or JSON Lines",
    rb"(\S+ ){3,4}\[\d\d/\w+/\d{4}:|(#(Software|Version|Date):.*\n)*#Fields:": (
        "is a web server's log: have the server log JSON, with the video and the query as fields"
    ),
}
# A frame, or the skippable frame that pzstd writes first.
_ZSTD_SIGNATURE = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_JSON_LINES_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson"), (".csv", ".tsv")
# Matches JSON whose first line is not a complete record.
_MULTILINE_JSON = re.compile(rb"\s*(?:[\[{]|\{[^\n]*[\[{]) *[\r\n]")


def read_columns(
    path: Path, columns: Sequence[str], encoding: str | None = None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's location and its values for `columns`. An invalid row raises an error."""
    schema = ColumnSchema(columns)
    try:
        with path.open("rb") as stream:
            for location, row in read_rows(stream, str(path), schema, encoding):
                if isinstance(row, InvalidEventError):
                    raise row
                decoded = decode_payload(row) if isinstance(row, bytes) else row
                for record in decoded if isinstance(decoded, list) else [decoded]:
                    if not isinstance(record, dict):
                        raise CoclickError(f"{path}, {location}: a row must be an object")
                    matched = schema.match_columns(list(record))
                    yield location, {column: record[name] for column, name in matched.items()}
    except InvalidEventError as error:
        raise CoclickError(f"{path}, {location}: {error.detail}") from None
    except OSError as error:
        raise CoclickError(f"cannot read {path} ({error.strerror}): check the path") from None


def read_directory(directory: Path, schema: RowSchema, encoding: str | None) -> Rows:
    """Yield the rows of the data files in `directory` and its subdirectories."""

    def raise_error(error: OSError) -> None:
        raise error

    paths = (
        (parent / file_name).relative_to(directory).as_posix()
        for parent, _, file_names in directory.walk(on_error=raise_error, follow_symlinks=True)
        for file_name in file_names
    )
    for path in members.select_members(paths, str(directory)):
        with (directory / path).open("rb") as stream:
            rows = read_rows(stream, str(directory / path), schema, encoding)
            yield from members.annotate_rows(rows, path, schema)


def read_rows(
    stream: IO[bytes], name: str, schema: RowSchema, encoding: str | None, in_archive: bool = False
) -> Rows:
    """Yield the rows of `stream`. JSON Lines rows stay bytes, for the parser's fast path."""
    codec = "gzip"
    try:
        head, stream = peek(stream)
        if head.startswith(b"\x1f\x8b"):
            head, stream = peek(gzip.GzipFile(fileobj=stream))
        elif _ZSTD_SIGNATURE.match(head):
            codec = "zstd"
            head, stream = peek(zstd.ZstdFile(stream))
        _reject_unsupported_format(head, name)
        if head.startswith((b"PAR1", b"PK\3\4")):
            # These formats have their index at the end, and the stream may be a pipe.
            with tempfile.TemporaryFile() as file:
                shutil.copyfileobj(stream, file)
                if head.startswith(b"PAR1") or not _is_archive(file):
                    yield from _read_binary(head, file, name, schema)
                elif in_archive:
                    raise CoclickError(f"{name} is a zip archive within another: unpack it")
                else:
                    yield from _read_archive(file, name, schema, encoding)
            return
        if (encoding := _detect_encoding(head, encoding)) != "utf-8":
            head, stream = peek(transcode_to_utf8(stream, encoding))
        yield from _read_text(head, stream, name, schema)
    except UnicodeError:
        remedy = "give its --encoding, such as cp1252 for a CSV from Excel, or utf-16-le"
        raise CoclickError(
            f"{name} is not {(encoding or 'utf-8').upper()} text: {remedy}"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise CoclickError(f"{name} is a damaged {codec} file ({error}): copy it again") from None


def _reject_unsupported_format(head: bytes, name: str) -> None:
    for signature, problem in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, head):
            raise CoclickError(f"{name} {problem}")


def _detect_encoding(head: bytes, configured: str | None) -> str:
    """Use `configured` only if `head` is ambiguous, because it applies to all input files."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return configured or "utf-8"
    # The head may end in the middle of a character.
    is_utf8 = "\ufffd" not in codecs.utf_8_decode(head, "replace", len(head) < HEAD_BYTES)[0]
    is_ambiguous = not is_utf8 or (head.isascii() and head.lstrip()[:1] not in b"[{")
    return configured if configured and is_ambiguous else "utf-8"


def _is_archive(file: IO[bytes]) -> bool:
    """Return True if `file` is a valid zip archive other than an Office document."""
    try:
        with zipfile.ZipFile(file) as archive:
            return "[Content_Types].xml" not in archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return False


def _read_archive(file: IO[bytes], name: str, schema: RowSchema, encoding: str | None) -> Rows:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
            for path in members.select_members(entries, name):
                if entries[path].flag_bits & 1:
                    raise CoclickError(f"{name} is an encrypted zip archive: unpack it")
                with archive.open(path) as stream:
                    rows = read_rows(stream, f"{name}/{path}", schema, encoding, in_archive=True)
                    yield from members.annotate_rows(rows, path, schema)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise CoclickError(f"{name} cannot be read as a zip archive ({error}): unpack it") from None


def _read_binary(head: bytes, file: IO[bytes], name: str, schema: RowSchema) -> Rows:
    # pyarrow and openpyxl are slow to import.
    if head.startswith(b"PAR1"):
        from coclick.formats.readers.arrow import read_parquet as read
    else:
        from coclick.formats.readers.excel import read_workbook as read
    return read(file, name, schema)


def _read_text(head: bytes, stream: IO[bytes], name: str, schema: RowSchema) -> Rows:
    if b"\0" in head[:2]:
        raise UnicodeError
    is_one_long_line = len(head) == HEAD_BYTES and b"\n" not in head
    if head.startswith(codecs.BOM_UTF8):
        head = head.removeprefix(stream.read(len(codecs.BOM_UTF8)))
    _reject_unsupported_format(head, name)
    start, suffix = head.lstrip()[:1], PurePath(re.sub(r"\.(gz|zstd?)$", "", name.lower())).suffix
    may_be_document = start == b"[" or (start == b"{" and is_one_long_line)
    if _MULTILINE_JSON.match(head) or (
        may_be_document and suffix not in (*_JSON_LINES_SUFFIXES, *_TABLE_SUFFIXES)
    ):
        return read_json_document(stream, name, schema)
    if start == b"{" or suffix in (*_JSON_LINES_SUFFIXES, ".json"):
        return _read_json_lines(stream)
    return read_delimited(io.TextIOWrapper(stream, "utf-8", newline=""), name, schema)


def _read_json_lines(stream: IO[bytes]) -> Rows:
    lines = iter(partial(stream.readline, limits.MAX_RECORD_BYTES + 1), b"")
    for line_number, line in enumerate(lines, 1):
        remainder = line
        # Discard the rest of an oversized line. The decoder rejects its first part.
        while len(remainder) > limits.MAX_RECORD_BYTES and not remainder.endswith(b"\n"):
            remainder = next(lines, b"")
        if not line.isspace():
            yield f"line {line_number}", line
