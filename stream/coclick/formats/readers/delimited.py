"""CSV and TSV reader. It detects the delimiter and skips any lines above the header."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import InvalidEventError, Reason
from coclick.formats.readers import tables
from coclick.formats.readers.row_schema import Rows, RowSchema

_DELIMITERS = ",\t;|"
_MAX_TSV_LINES_PER_ROW = 200
# Pairs of the number of lines read so far and the row that ends on the last of them.
type _NumberedRows = Iterator[tuple[int, list[str] | csv.Error]]

csv.field_size_limit(limits.MAX_RECORD_BYTES)


def read_delimited(text: IO[str], name: str, schema: RowSchema) -> Rows:
    lines = _read_lines(text, name)
    if not (head := list(islice(lines, tables.HEADER_SEARCH_ROWS))):
        return
    candidates = [
        (line_number, delimiter, [cell.strip() for cell in cells])
        for line_number, line in enumerate(head, 1)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    header_line, delimiter, header = max(
        candidates, key=lambda candidate: tables.score_header(candidate[2], schema)
    )
    body: Iterator[str] = chain(head[header_line:], lines)
    if delimiter in ",;":
        body = (_quote_list_cells(line, delimiter) if '"|"' in line else line for line in body)
    # Tab-separated logs are often unquoted, so a stray quote must not consume the following rows.
    rows = _read_tsv_rows(body) if delimiter == "\t" else _read_csv_rows(body, delimiter)
    yield from tables.parse_table_rows(
        header, _add_locations(rows, header_line, name), name, schema
    )


def _add_locations(rows: _NumberedRows, header_line: int, name: str) -> tables.Cells:
    first_line = header_line + 1
    for lines_read, cells in rows:
        last_line = header_line + lines_read
        if not isinstance(cells, csv.Error):
            yield f"line {first_line}", cells
        elif first_line == last_line:
            detail = 'a stray quote: write " as "" in quotes'
            yield f"line {first_line}", InvalidEventError(Reason.UNDECODABLE, detail)
        else:
            raise CoclickError(
                f"{name}, line {first_line}: a quote there is not closed; close or escape it"
            )
        first_line = last_line + 1


def _quote_list_cells(line: str, delimiter: str) -> str:
    """Add outer quotes to cells such as "a"|"b", which are otherwise invalid CSV."""
    item = f'"[^"]+"|[^"|{delimiter}\\r\\n]+'
    cell = f'(?<![^{delimiter}])(?:{item})(?:\\|"[^"]+")++(?![^{delimiter}\\r\\n])'
    return re.sub(cell, lambda match: '"{}"'.format(match[0].replace('"', '""')), line)


def _read_lines(text: IO[str], name: str) -> Iterator[str]:
    for line_number, line in enumerate(
        iter(lambda: text.readline(limits.MAX_RECORD_BYTES + 1), ""), 1
    ):
        if len(line) > limits.MAX_RECORD_BYTES:
            raise CoclickError(
                f"{name}, line {line_number}: longer than 4 MiB; check that this is CSV"
            )
        yield line


def _read_csv_rows(lines: Iterator[str], delimiter: str) -> _NumberedRows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        try:
            for cells in reader:
                yield reader.line_num, cells
            return
        except csv.Error as error:
            yield reader.line_num, error


def _read_tsv_rows(lines: Iterator[str]) -> _NumberedRows:
    """Parse each row as quoted CSV if its quoting is valid; otherwise treat quotes as text."""
    lookahead: list[str] = []
    lines_read = 0
    while lookahead := lookahead or list(islice(lines, 1)):
        if '"' in lookahead[0]:
            lookahead += islice(lines, _MAX_TSV_LINES_PER_ROW - len(lookahead))
        line_count, cells = next(_read_csv_rows(iter(lookahead), "\t"))
        if isinstance(cells, csv.Error) or (line_count > 1 and any("\t" in cell for cell in cells)):
            line_count, cells = 1, lookahead[0].rstrip("\r\n").split("\t")
        del lookahead[:line_count]
        lines_read += line_count
        yield lines_read, cells
