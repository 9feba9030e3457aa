"""Appending of verdicts to a file, in the file's existing format."""

import codecs
import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from coclick.errors import CoclickError
from coclick.events.records import Verdict
from coclick.formats.parsing.files import read_events
from coclick.formats.parsing.parser import Parser
from coclick.formats.writers import exports
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output

# No time column: an undated row is dated when it is read, and would override a later, dated one.
_COLUMNS = ("video", "tag", "verdict", "editor", "confidence", "sampled")
_PROBE = Verdict("probe", "=probé", "reject", "someone", confidence=0.5, sampled=True)


class VerdictFile:
    """A verdict file. The constructor creates it and checks that appended rows can be read back."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._is_table = path.suffix.lower() in (".csv", ".tsv")
        if path == Path("-") or (path.exists() and not path.is_file()):
            raise self._make_format_error()
        if not self._is_table and (exports.is_table(path.name) or path.suffix.lower() == ".gz"):
            raise self._make_format_error()
        exports.validate_output_name(path.name)
        try:
            with path.open("ab+") as file:
                file.seek(0)
                contents = file.read()
        except OSError as error:
            raise self._make_write_error(error) from None
        # coclick could read a line appended to a JSON array, but other programs could not.
        if contents.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            raise self._make_format_error()
        existing = self._parse_verdicts(contents)
        try:
            if self._parse_verdicts(b"".join(self._prepare_append(contents, [_PROBE]))) != [
                *existing,
                _PROBE,
            ]:
                raise self._make_format_error()
        except CoclickError, csv.Error, UnicodeError:
            raise self._make_format_error() from None

    def add(self, verdicts: Sequence[Verdict]) -> None:
        """Append `verdicts`, and return once they are synced to disk."""
        try:
            contents = self._path.read_bytes() if self._path.exists() else b""
            updated, lines = self._prepare_append(contents, verdicts)
            if updated != contents:
                with open_atomic_output(self._path) as file:
                    file.write(updated)
                    file.flush()
                    os.fsync(file.fileno())
            self._append(lines)
        except OSError as error:
            raise self._make_write_error(error) from None
        except UnicodeError:
            raise CoclickError(
                f"{self._path} has an encoding that cannot represent the verdict"
            ) from None

    def _append(self, lines: bytes) -> None:
        with self._path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while lines:
                    lines = lines[file.write(lines) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def _prepare_append(self, contents: bytes, verdicts: Sequence[Verdict]) -> tuple[bytes, bytes]:
        """Return `contents` with any missing header columns added, and the lines to append."""
        if self._is_table:
            contents, lines = self._prepare_table_append(contents, verdicts)
        else:
            lines = msgspec.json.Encoder().encode_lines(verdicts)
        return contents, (lines if not contents or contents.endswith(b"\n") else b"\n" + lines)

    def _prepare_table_append(
        self, contents: bytes, verdicts: Sequence[Verdict]
    ) -> tuple[bytes, bytes]:
        encoding = self._settings.encoding or "utf-8"
        if not contents.removeprefix(codecs.BOM_UTF8).strip():
            # Without a byte-order mark, Excel does not detect UTF-8.
            bom = b"" if self._settings.encoding else codecs.BOM_UTF8
            is_tsv = self._path.suffix.lower() == ".tsv"
            contents = bom + (b"video\ttag\r\n" if is_tsv else b"video,tag\r\n")
        header_bytes = contents.splitlines()[0]
        line = header_bytes.removeprefix(codecs.BOM_UTF8).decode(encoding)
        delimiter = max(",;\t|", key=line.count)
        header = [name.strip() for name in next(csv.reader([line], delimiter=delimiter))]
        fields = {name: field for field, name in self._build_parser().match_columns(header).items()}
        missing = [field for field in _COLUMNS if field not in fields.values()]
        columns = [*(fields.get(name, "") for name in header), *missing]
        rows = (
            [getattr(verdict, name) if name in _COLUMNS else None for name in columns]
            for verdict in verdicts
        )
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(
            map(exports.format_cell, row) for row in rows
        )
        new_header = header_bytes + "".join(delimiter + field for field in missing).encode(encoding)
        return new_header + contents[len(header_bytes) :], text.getvalue().encode(encoding)

    def _build_parser(self) -> Parser:
        return Parser("verdicts", self._settings.field, self._settings.where)

    def _parse_verdicts(self, data: bytes) -> list[Verdict]:
        if not data.strip():
            return []
        outcomes = read_events(
            io.BytesIO(data), str(self._path), self._build_parser(), self._settings.encoding
        )
        return [event for _, event in outcomes if isinstance(event, Verdict)]

    def _make_format_error(self) -> CoclickError:
        return CoclickError(
            f"cannot add verdicts to {self._path}, only to JSON Lines, CSV or TSV in UTF-8:"
            " give another --verdicts after it, such as new.jsonl, and they are written there"
        )

    def _make_write_error(self, error: OSError) -> CoclickError:
        return CoclickError(f"cannot write {self._path} ({error.strerror}): check the path")
