"""Round trip: export tags as CSV, add a verdict column in a spreadsheet, and read it back."""

import csv
import json

import openpyxl
import pytest

import coclick
from coclick_workers.cli import coclick as command

# A spreadsheet would evaluate each of these as a formula, or convert it to a number or a date.
VIDEOS = ["-5xQ", "=A1", "007", "123456789012345678", "12e3", "3-4", "café; «x»"]
TAGS = ["+1", "@halo", "9/11", "0800", "'70s", "1.50", 'say "hi", bye']
SETTINGS = {"method": "coclick+wn", "min_score": 0}


@pytest.fixture(scope="module")
def exported_tags(tmp_path_factory):
    """Return the two input paths and the CSV's rows, which suggest every tag for every video."""
    directory = tmp_path_factory.mktemp("round-trip")
    videos, clicks, table = (directory / name for name in ("videos", "clicks", "tags.csv"))
    videos.write_text(json.dumps([{"id": "z", "tags": TAGS}, *({"id": v} for v in VIDEOS)]))
    clicks.write_text(json.dumps([{"video": v, "query": "q"} for v in ("z", *VIDEOS)]))
    files = ["--videos", videos, "--clicks", clicks, "--output", table]
    arguments = ["tag", *files, "--method", "coclick+wn", "--min-score", 0]
    command.main(list(map(str, arguments)), standalone_mode=False)
    with table.open(encoding="utf-8-sig", newline="") as file:
        return videos, clicks, list(csv.reader(file))


def make_csv_saver(encoding, delimiter):
    def save_rows(rows, path):
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([*rows, [""] * len(rows[0])])

    return save_rows


def save_workbook(rows, path):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell or None for cell in row])
        # A cell that starts with = is still text, if it was typed after an apostrophe.
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s" if cell.value else "n"
    book.save(path)


@pytest.mark.parametrize(
    ("save_rows", "encoding", "keeps_apostrophes"),
    [
        (make_csv_saver("utf-8-sig", ","), None, True),
        (make_csv_saver("utf-8-sig", ","), None, False),
        (make_csv_saver("cp1252", ";"), "cp1252", True),
        (make_csv_saver("utf-16", "\t"), None, True),
        (save_workbook, None, True),
        (save_workbook, None, False),
    ],
)
def test_each_verdict_matches_its_video_and_tag(
    exported_tags, tmp_path, save_rows, encoding, keeps_apostrophes
):
    videos, clicks, (header, *rows) = exported_tags
    rejected = set(zip(VIDEOS, TAGS, strict=True))
    edited_rows = [[*header, "Verdict"]]
    for *cells, given in rows:
        unescaped = [cell if cell == "'70s" else cell.removeprefix("'") for cell in cells]
        verdict = "Reject " if (unescaped[0], unescaped[2]) in rejected else ""
        edited_rows.append([*(cells if keeps_apostrophes else unescaped), given.upper(), verdict])
    save_rows(edited_rows, path := tmp_path / "judged")
    if encoding:
        # The other files are ASCII, so one encoding reads all three.
        assert path.read_bytes().count("é".encode(encoding))
    table = coclick.tag(videos, clicks, verdicts=path, encoding=encoding, **SETTINGS)
    added = {(row["video"], row["tag"]) for row in table.to_pylist() if not row["given"]}
    assert added == {(video, tag) for video in VIDEOS for tag in TAGS} - rejected
