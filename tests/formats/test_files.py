import codecs
import gzip
import io
import json
import lzma
import uuid
from datetime import UTC, datetime

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import Click, Reason, Video
from coclick.formats.parsing.files import read_events
from coclick.formats.parsing.parser import Parser, Skipped
from coclick.formats.readers.files import read_columns
from tests.formats.helpers import read_outcomes, read_with_locations

ROWS = [
    {"query": "earth, wind", "video": "007", "count": 1234},
    {"query": "café", "video": "7", "count": 1},
]
CLICKS = [Click("007", "earth, wind", count=1234), Click("7", "café")]
CSV = 'query,video,count\n"earth, wind",007,1234\ncafé,7,1\n'
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def to_parquet(table, **options):
    parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def to_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


FORMATS = {
    "a.jsonl": LINES.encode(),
    "a.json": json.dumps(ROWS).encode(),
    "indented.json": json.dumps(ROWS, indent=2).encode(),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "arrays.jsonl": "\n".join(json.dumps([row]) for row in ROWS).encode(),
    "a.csv": CSV.encode(),
    "a.tsv": "query\tvideo\tcount\nearth, wind\t007\t1234\ncafé\t7\t1\n".encode(),
    "a.xlsx": to_workbook(Clicks=[list(ROWS[0]), *(list(row.values()) for row in ROWS)]),
    "a.parquet": to_parquet(pa.Table.from_pylist(ROWS)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_detected_with_or_without_a_name_or_gzip(name):
    data = FORMATS[name]
    assert read_outcomes(data, name) == read_outcomes(data, "standard input") == CLICKS
    assert (
        read_outcomes(gzip.compress(data), f"{name}.gz")
        == read_outcomes(gzip.compress(data))
        == CLICKS
    )


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"a.parquet", "a.xlsx"}))
def test_bom_and_crlf_are_accepted(name):
    assert read_outcomes(codecs.BOM_UTF8 + FORMATS[name].replace(b"\n", b"\r\n"), name) == CLICKS


@pytest.mark.parametrize(
    "text",
    [
        "query;video;count\nearth, wind;007;1,234\ncafé;7;1",
        "sep=;\nquery;video;count\nearth, wind;007;1\u00a0234\ncafé;7;1",
        "query|video|count\rearth, wind|007|1234\rcafé|7|1\r",
        ' Search Term , Video ID ,CLICKS\n"earth, wind", 007 ,"1,234"\ncafé,7,1.0\n',
        "Video clicks by query,,\nJanuary,,\n,,\n" + CSV + ",,\n\n",
        ',query,video,count,,\n0,"earth, wind",007,1.234E+3,,\n\n1,café,7,\n',
        'query,video,count\n"earth, wind",007,1234\n\ufeffquery,video,count\ncafé,7,1\n',
        'query,video,count,user\n"earth, wind",007,1234,NULL\ncafé,7,1,\\N\n',
    ],
)
def test_spreadsheet_and_database_csv_variants(text):
    assert read_outcomes(text, "a.csv") == CLICKS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("halo,v1,1.234", "thousands or decimals"),
        ("halo,v1,1,234", "more cells than the header's 3"),
        ('"halo" 4,v1,1', "a stray quote"),
        ("```", "free text or markup, not a row"),
        ("Exported on 5 January", "free text or markup, not a row"),
        ("halo,#NAME?,1", "an id corrupted by a spreadsheet"),
        ("halo,1.23457E+11,1", "an id corrupted by a spreadsheet"),
    ],
)
def test_an_invalid_row_is_reported_with_its_line_and_reading_continues(text, cause):
    rows = read_with_locations(f'Title\nquery,video,count\n"two\nlines",v0,1\n{text}\nhalo,v2,1\n')
    assert [location for location, _ in rows] == ["line 3", "line 5", "line 6"]
    assert cause in rows[1][1].detail
    assert rows[2][1] == Click("v2", "halo")


def test_quotes_in_a_tab_separated_log_are_text_unless_they_are_well_formed():
    text = 'query\tvideo\n"halo\tv1\n32" tv\tv2\n"a" b\tv3\n"two\nlines"\tv4\n"say ""hi"""\tv5\n'
    queries = ['"halo', '32" tv', '"a" b', "two\nlines", 'say "hi"']
    assert [click.query for click in read_outcomes(text)] == queries


def test_an_invalid_json_line_is_reported_and_reading_continues():
    huge = b'{"video": "' + b"x" * 2 * limits.MAX_RECORD_BYTES + b'"}'
    rows = read_with_locations(
        b"\n".join([b'{"video": ', b"", b'{"video": "\xff"}', huge, LINES.encode()])
    )
    assert [(location, outcome.reason) for location, outcome in rows[:3]] == [
        ("line 1", Reason.UNDECODABLE),
        ("line 3", Reason.UNDECODABLE),
        ("line 4", Reason.OVER_LIMIT),
    ]
    assert rows[3:] == [("line 5", CLICKS[0]), ("line 6", CLICKS[1])]


@pytest.mark.parametrize("depth", [limits.MAX_NESTING_DEPTH, 200_000])
def test_an_item_nested_too_deep_is_rejected_and_reading_continues(depth):
    deep = '{"video": "v", "user": "u", "x": ' + "[" * depth + "]" * depth + "}"
    rejected, following = read_outcomes(f"[{deep}, {json.dumps(ROWS[0])}]")
    assert (rejected.reason, following) == (Reason.OVER_LIMIT, CLICKS[0])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CSV.replace("é", "e").encode("utf-16-le"), "not UTF-8 text: give its --encoding"),
        (CSV.encode("cp1252"), "not UTF-8 text: give its --encoding"),
        ('<?xml version="1.0"?>\n<item>\n<id>1</id>\n</item>', "is XML"),
        ("\ufeff<videos>\n<video>\n", "is XML"),
        ("<!DOCTYPE html><title>Sign in</title>".encode("utf-16"), "is XML or HTML"),
        ('10.0.0.1 - - [05/Jan/2026:10:00:00 +0000] "GET /v1 HTTP/1.1" 200 9', "web server's log"),
        ("#Version: 1.0\n#Fields: date time cs-uri-stem\n", "web server's log"),
        ("--\n-- PostgreSQL database dump\n--\n", "is a database"),
        ("9001\tbread\thttps://example.org/a\n", "has no header"),
        ("bread,v1\nrye,v2\n", "has no header"),
        (b"PK\3\4", "Excel workbook"),
        (lzma.compress(CSV.encode()), "compressed with xz"),
        (gzip.compress(CSV.encode())[:-9], "damaged gzip"),
        (FORMATS["a.parquet"][:-9], "cannot be read as Parquet"),
        (FORMATS["a.json"][:-9], "not valid JSON at item 2"),
        ("video,Video,query\nv1,v2,halo\n", "two columns named"),
        ('query,video\n"halo,v1\nfifa,v2\n', "line 2: a quote there is not closed"),
        ("query,video\n" + "x" * (limits.MAX_RECORD_BYTES + 1), "line 2: longer than 4 MiB"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_an_unreadable_file_raises_with_the_cause(data, cause):
    with pytest.raises(CoclickError, match=cause):
        read_outcomes(data)


def test_parquet_types_from_data_frames_and_warehouses():
    timestamp, user = datetime(2026, 1, 5, 10, tzinfo=UTC), uuid.UUID(int=7)
    columns = {
        "video_id": [7.0, 8.0],
        "query": pa.array(["halo", None]).dictionary_encode(),
        "user_id": pa.array([None, user.bytes], pa.uuid()),
        "clicks": [float("nan"), 2.0],
        "timestamp": pa.array([1767607200 * 10**9 + 1, None], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": [["a", "b"], None],
    }
    assert read_outcomes(to_parquet(pa.table(columns))) == [
        Click("7", "halo", time=int(timestamp.timestamp() * 1000), tags=("a", "b")),
        Click("8", user=str(user), count=2),
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv"])
def test_files_are_streamed(name):
    stream = io.BytesIO(gzip.compress(FORMATS[name] * 30_000, compresslevel=0))
    assert next(read_events(stream, name, Parser("clicks")))[1] == CLICKS[0]
    assert stream.tell() < len(stream.getvalue()) / 4


def test_the_log_format_of_the_paper():
    header = "Query\tClickedURL\tClickCount\tTitle\tDescription\tTags\n"
    assert read_outcomes(header + "halo\thttp://a/1\t25\tGlitches\tTen\txbox, halo\n") == [
        Click("http://a/1", "halo", "", "", 25, None, "", "Glitches", "Ten", ("xbox", "halo"))
    ]


def test_a_search_console_row_without_clicks_is_skipped():
    text = "Date,Page,Query,Clicks,Impressions,CTR,Position\n" + "".join(
        f"2026-01-05,https://a/1,halo,{clicks},90,7.8%,3.1\n" for clicks in (7, 0)
    )
    assert read_outcomes(text) == [
        Click("https://a/1", "halo", count=7, time=1767571200000),
        Skipped.IGNORED,
    ]


def test_a_csv_catalogue():
    text = "ID,URL,Name,Keywords,Visible\n007,https://a/1,Bond,spy; action,FALSE\n"
    assert read_outcomes(text, kind="videos") == [
        Video("007", "Bond", "", ("spy", "action"), visible=False, url="https://a/1")
    ]


def test_header_detection_uses_mappings():
    mappings = ["video=Vídeo", "session=Sessão", "query=Busca"]
    assert read_outcomes("Relatório, Janeiro, 2026\nVídeo;Sessão\nv1;s1\n", mappings=mappings) == [
        Click("v1", session="s1")
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "indented.json"])
def test_text_in_other_encodings(name):
    text = FORMATS[name].decode().replace("\\u00e9", "é")
    for encoding in ("utf-16-le", "utf-16-be"):
        assert read_outcomes(f"\ufeff{text}".encode(encoding), name) == CLICKS
    for encoding in ("cp1252", "utf-16-le"):
        assert read_outcomes(text.encode(encoding), name, encoding=encoding) == CLICKS
    # The setting applies to all input files, so it is ignored for one that is clearly UTF-8.
    assert read_outcomes(text, name, encoding="cp1252") == CLICKS


def test_the_encoding_applies_after_a_long_ascii_prefix():
    text = "query,video\n" + "rye,v1\n" * 20_000 + "café,7\n"
    assert read_outcomes(text.encode("cp1252"), encoding="cp1252")[-1] == CLICKS[1]


@pytest.mark.parametrize(
    "cell",
    ['"a, b"|"c d"', '"""a, b""|""c d"""', '"a, b|""c d"""', '"""a, b"", ""c d"""', '"a, b|c d"'],
)
def test_quoted_tags_with_or_without_outer_quotes(cell):
    text = f'id,title,tags,views\nv1,"Rye, again",{cell},9\n'
    assert read_outcomes(text, kind="videos") == [Video("v1", "Rye, again", tags=("a, b", "c d"))]


def test_only_the_last_row_is_treated_as_totals():
    click, totals = read_outcomes("query,video,count\nTotal,1,2\nTotal,1,2\n,,\n")
    assert (click, totals.reason) == (Click("1", "Total", count=2), Reason.UNDECODABLE)


def test_psql_table_output():
    text = " id | title | visible\n----+-------+--------\n v1 | Rye   | f\n(1 row)\n"
    video, footer = read_outcomes(text, kind="videos")
    assert (video, footer.reason) == (Video("v1", "Rye", visible=False), Reason.UNDECODABLE)


def test_a_workbook_is_read_from_the_sheets_with_the_best_header():
    data = to_workbook(
        Notes=[["Made in January"]],
        Videos=[["Catalogue"], [], ["Video", "Title", "Tags"], [101, 1917, "war"], [None, None]],
        January=[["Query", "Video", "Date"], ["halo", 101.0, datetime(2026, 1, 5)]],
        February=[["Query", "Video", "Date"], [4.5, "007"], ["x", "#NAME?"], ["x", 7.1e18]],
    )
    assert read_outcomes(data, kind="videos") == [Video("101", "1917", tags=("war",))]
    *clicks, (location, error), (_, rounded) = read_with_locations(data)
    assert [click for _, click in clicks] == [
        Click("101", "halo", time=1767571200000),
        Click("007", "4.5"),
    ]
    assert (location, error.reason, rounded.reason) == ("February row 3", *[Reason.BAD_VALUE] * 2)


def test_parquet_with_maps_binary_strings_and_unconvertible_unused_columns():
    nanoseconds = pa.struct([("at", pa.timestamp("ns")), ("id", pa.binary())])
    columns = {
        "doc": pa.array([{"at": 1767607200 * 10**9 + 1, "id": b"v1"}, None], nanoseconds),
        "params": pa.array([[("q", "café")], None], pa.map_(pa.string(), pa.string())),
        "tags": pa.array([[b"a"], []], pa.large_list(pa.binary())),
        "watched": pa.array([1, 2], pa.duration("ns")),
        "clock": pa.array([1, 2], pa.time64("ns")),
    }
    mappings = ["video=doc.id", "time=doc.at", "query=params.q"]
    for options in ({}, {"use_dictionary": False}, {"row_group_size": 1}):
        assert read_outcomes(to_parquet(pa.table(columns), **options), mappings=mappings) == [
            Click("v1", "café", time=1767607200000, tags=("a",)),
            Skipped.IGNORED,
        ]


@pytest.mark.parametrize("column", ["query", "tags", "unused"])
def test_a_huge_dictionary_encoded_parquet_value_is_not_copied_per_row(column):
    rows, huge = 20_000, "x" * 10**7
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * rows), pa.array([huge]))
    table = pa.table({"video": ["v1"] * rows, "user": ["u"] * rows, column: repeated})
    data = to_parquet(
        table, compression="zstd", store_schema=False, dictionary_pagesize_limit=2**30
    )
    assert len(data) < 5000
    expected = None if column == "unused" else Reason.OVER_LIMIT
    assert [getattr(outcome, "reason", None) for outcome in read_outcomes(data)] == [
        expected
    ] * rows


def test_an_oversized_item_is_rejected_and_a_much_larger_one_aborts_reading():
    def make_array(size):
        return json.dumps([ROWS[0], ROWS[0] | {"unused": ["x" * 1000] * (size // 1000)}, ROWS[1]])

    first, rejected, last = read_outcomes(make_array(limits.MAX_RECORD_BYTES + 200_000))
    assert ([first, last], rejected.detail) == (CLICKS, "larger than 4 MiB")
    stream = io.BytesIO(make_array(10 * limits.MAX_RECORD_BYTES).encode())
    with pytest.raises(CoclickError, match="item 2: larger than 4 MiB"):
        list(read_events(stream, "a.json", Parser("clicks")))
    assert stream.tell() < 4 * limits.MAX_RECORD_BYTES


@pytest.mark.parametrize("indent", [None, 1])
def test_a_playlist_over_the_record_limit_is_streamed_by_video(indent):
    def make_playlist(name, entries):
        return {"id": name, "title": name, "entries": entries}

    videos = [{"id": f"v{n}", "title": "Rye", "formats": "x" * 300_000} for n in range(40)]
    channel = make_playlist(
        "channel", [make_playlist("long", videos[:35]), make_playlist("short", videos[35:])]
    )
    outcomes = read_outcomes(json.dumps(channel, indent=indent), "channel.json", "videos")
    assert outcomes == [Video(video["id"], "Rye") for video in videos]


def test_read_columns_selects_the_requested_columns_in_every_format(tmp_path):
    for name, data in FORMATS.items():
        (tmp_path / name).write_bytes(data)
        rows = [row for _, row in read_columns(tmp_path / name, ["Video", "query", "absent"])]
        assert rows == [{"Video": row["video"], "query": row["query"]} for row in ROWS]
    (tmp_path / "bad").write_text("query,video\na,b,c\n")
    with pytest.raises(CoclickError, match="line 2: more cells"):
        list(read_columns(tmp_path / "bad", ["video"]))
