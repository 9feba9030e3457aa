"""Excel reader. It reads every visible sheet that has the best-scoring header."""

import re
import warnings
from collections.abc import Iterator
from datetime import date
from itertools import islice
from typing import IO, Any

import openpyxl

from coclick.errors import CoclickError
from coclick.formats.readers import tables
from coclick.formats.readers.row_schema import Rows, RowSchema

# openpyxl warns about unsupported styles and extensions, which do not affect cell values.
warnings.filterwarnings("ignore", module="openpyxl")
# OOXML's escape for a control character. Other code points may be literal, as in `clip_x1080_`.
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read_workbook(file: IO[bytes], name: str, schema: RowSchema) -> Rows:
    try:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        heads = [
            list(islice(_iter_sheet_rows(sheet), tables.HEADER_SEARCH_ROWS)) for sheet in sheets
        ]
        rows = (row for head in heads for row in head)
        header = max(rows, key=lambda row: tables.score_header(row, schema), default=[])
        for sheet, head in zip(sheets, heads, strict=True):
            if header in head:
                body = islice(enumerate(_iter_sheet_rows(sheet), 1), head.index(header) + 1, None)
                located_rows = (
                    (f"{sheet.title} row {row_number}", cells) for row_number, cells in body
                )
                yield from tables.parse_table_rows(header, located_rows, name, schema)
    except CoclickError:
        raise
    # openpyxl propagates any exception from its zip and XML readers.
    except Exception:
        problem = "is a damaged zip archive or Excel workbook: copy it again, or save it as CSV"
        raise CoclickError(f"{name} {problem}") from None


def _iter_sheet_rows(sheet: Any) -> Iterator[list[str]]:
    # Some programs write incorrect sheet dimensions.
    sheet.reset_dimensions()
    for row in sheet.iter_rows(values_only=True):
        cells = list(map(_format_cell, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _format_cell(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    # Excel keeps 15 digits, so a longer id was rounded. The id parser rejects this notation.
    if isinstance(value, int | float) and abs(value) >= 10**15 and not value % 10:
        return f"{value:.14E}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = "" if value is None else str(value)
    return _CONTROL_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text).strip()
