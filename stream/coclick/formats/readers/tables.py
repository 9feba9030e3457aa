"""Header detection and row assembly, shared by the delimited and Excel readers."""

import re
from collections.abc import Iterator

from coclick.errors import CoclickError
from coclick.events.records import InvalidEventError, Reason
from coclick.formats.csv_escaping import unescape_cell
from coclick.formats.readers.row_schema import Rows, RowSchema, normalize_column_name

HEADER_SEARCH_ROWS = 30
# Pairs of a row's location and its cells or an error.
type Cells = Iterator[tuple[str, list[str] | InvalidEventError]]

# How databases export a missing value.
_NULLS = frozenset(["NULL", "\\N"])
_TOTAL_LABELS = frozenset(["Total", "TOTAL", "Totals", "Grand total", "Grand Total"])
_SINGLE_WORD = re.compile(r"\W*+\w\S*")
_SEPARATOR_LINE = re.compile(r"[-=:+\s]*")


def score_header(cells: list[str], schema: RowSchema) -> tuple[int, int]:
    """Return `(known field count, width)`. The row with the highest score is the header."""
    non_empty = [cell for cell in cells if cell]
    # Read with the wrong delimiter, "video,id" would normalize to a known name.
    names = [cell for cell in non_empty if not set(cell) & set(",\t;|")]
    return len(schema.match_columns(names)), len(non_empty)


def parse_table_rows(header: list[str], body: Cells, name: str, schema: RowSchema) -> Rows:
    """Convert `body` to dictionaries, skipping separator lines and repeated headers."""
    _validate_header(header, name, schema)
    width = len(header)
    for location, row in _reject_totals_row(body):
        if isinstance(row, InvalidEventError):
            yield location, row
            continue
        # Concatenated files can have a byte-order mark in the middle.
        cells = ["" if cell in _NULLS else cell.strip().lstrip("\ufeff") for cell in row]
        if _SEPARATOR_LINE.fullmatch(joined := "".join(cells)) or cells[:width] == header:
            continue
        if any(cells[width:]):
            detail = f"more cells than the header's {width}: quote a cell that holds the delimiter"
            yield location, InvalidEventError(Reason.UNDECODABLE, detail)
        elif len(cells) == 1 < width and not _SINGLE_WORD.fullmatch(joined):
            detail = "free text or markup, not a row of the table"
            yield location, InvalidEventError(Reason.UNDECODABLE, detail)
        else:
            cells += [""] * (width - len(cells))
            texts = map(unescape_cell, cells) if "'" in joined else cells
            yield location, dict(zip(header, texts, strict=False))


def _reject_totals_row(body: Cells) -> Cells:
    """Replace a final totals row with an error. In any other row, `Total` may be a query."""
    pending: list[tuple[str, list[str]]] = []
    for location, row in body:
        if pending and (isinstance(row, InvalidEventError) or any(row)):
            yield pending.pop()
        if type(row) is list and row and row[0] in _TOTAL_LABELS:
            pending.append((location, row))
        else:
            yield location, row
    for location, _ in pending:
        yield location, InvalidEventError(Reason.UNDECODABLE, "a row of totals, which is ignored")


def _validate_header(header: list[str], name: str, schema: RowSchema) -> None:
    columns = schema.match_columns(header).values()
    if not columns and any(re.search(r"^\d|\d$|://", cell) for cell in header):
        raise CoclickError(f"{name} has no header: add a first row that names its columns")
    normalized = [normalize_column_name(column) for column in header]
    for column in columns:
        if normalized.count(normalize_column_name(column)) > 1:
            raise CoclickError(f"{name} has two columns named {column!r}: rename or remove one")
