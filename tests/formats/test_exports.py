"""Exported tables round-trip through the readers, and are safe to open in a spreadsheet."""

import csv
import io
import re

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from coclick.formats.csv_escaping import escape_cell, unescape_cell
from coclick.formats.readers.files import read_columns
from coclick.formats.writers.exports import write_rows
from coclick_workers.files.outputs.tags import TagRow

TEXTS = ["=1+1", "+1", "-dQw4", "@home", "'=1", "'70s", "\t=1", " a", "a;=1", "a\n-b", "007"]
TEXTS += ["7123456789012345678", "9/11", "NULL", 'é, "東京"']
ROWS = [TagRow(text, text, text, 0.5, False) for text in TEXTS]


def write_to_bytes(rows, name):
    write_rows(rows, TagRow, file := io.BytesIO(), name)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.CSV.gz", "a.parquet", "a.jsonl"])
def test_every_format_round_trips(name, tmp_path):
    (path := tmp_path / name).write_bytes(write_to_bytes(ROWS, name))
    read_back = [row for _, row in read_columns(path, ["video", "title", "tag"])]
    assert read_back == [dict.fromkeys(["video", "title", "tag"], text) for text in TEXTS]


def test_a_csv_round_trips_after_a_verdict_column_is_added(tmp_path):
    header, *rows = csv.reader(
        io.StringIO(write_to_bytes(ROWS, "a.csv").decode("utf-8-sig"), newline="")
    )
    with (path := tmp_path / "reviewed.csv").open("w", encoding="utf-16", newline="") as file:
        reviewed = [[*header, "Verdict"], *([*row, "reject"] for row in rows)]
        csv.writer(file, delimiter=";").writerows(reviewed)
    read_back = [row for _, row in read_columns(path, ["video", "tag", "verdict"])]
    assert read_back == [{"video": text, "tag": text, "verdict": "reject"} for text in TEXTS]


@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_can_run_as_a_formula_under_either_list_separator(delimiter):
    text = write_to_bytes(ROWS, "a.csv").decode()
    cells = [
        c for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for c in row
    ]
    assert [cell for cell in cells if re.match(r"\s*[=+\-@]|[\t\r]", cell)] == []


def test_a_csv_has_a_bom_and_a_header_even_if_empty():
    header = b"\xef\xbb\xbfvideo,title,tag,confidence,given\r\n"
    assert write_to_bytes([], "a.csv") == header
    assert write_to_bytes([TagRow("1", "", "a", None, True)], "a.csv") == header + b"1,,a,,true\r\n"
    assert msgspec.json.decode(write_to_bytes(ROWS[:1], "a.txt"))["tag"] == "=1+1"


@given(st.text("'=-; \"\n\t07a/"))
@example("'007")
def test_unescape_inverts_escape(text):
    assert unescape_cell(escape_cell(text)) == text
