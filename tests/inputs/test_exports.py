"""Logs and catalogues in the layouts that analytics tools and data warehouses export."""

import gzip
import io
import json
import zipfile
from compression import zstd

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from coclick.errors import CoclickError
from coclick.events.records import Click, Video
from coclick_workers.config.settings import Settings
from coclick_workers.files.inputs import session_searches
from coclick_workers.files.inputs.sources import open_sources
from tests.formats.helpers import parse_row, read_outcomes

LOG = b"query,video\nhalo,v1\n"
TIME = 1_767_607_200


def write_files(directory, contents):
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def read_events(videos=(), clicks=(), **settings):
    with open_sources(Settings(**settings), videos, clicks) as sources:
        return [event for source in sources for event in source]


def read_queries(rows, **settings):
    return [(click.video, click.query) for click in read_events(clicks=[rows], **settings)]


def build_archive(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def test_zstd_frames_are_concatenated():
    data = zstd.compress(LOG) + zstd.compress(b"rye,v2\n")
    assert read_outcomes(data) == [Click("v1", "halo"), Click("v2", "rye")]


def test_archive_members_are_read_in_numeric_order():
    contents = {
        "day10.csv.gz": gzip.compress(LOG),
        "day9.jsonl": b'{"query": "rye", "video": "v2"}',
        "__MACOSX/day9.jsonl": b"\0\5",
        "README.txt": b"Exported in 2026",
    }
    assert read_outcomes(build_archive(contents)) == [Click("v2", "rye"), Click("v1", "halo")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (zstd.compress(LOG)[:-3], "damaged zstd"),
        (build_archive({"a.csv": LOG})[:-9], "damaged zip"),
        (build_archive({"a.zip": build_archive({"a.csv": LOG})}), "within another"),
        (build_archive({"mimetype": "application/vnd.oasis"}), "OpenDocument"),
        (build_archive({"a.parquet": "", "_delta_log/0.json": ""}), "Delta Lake"),
    ],
    ids=range(5),
)
def test_an_unreadable_container_raises_with_the_cause(data, message):
    with pytest.raises(CoclickError, match=message):
        read_outcomes(data)


def test_partition_directories_are_columns(tmp_path):
    parquet.write_table(pa.table({"query": ["halo"], "video": ["v1"]}), buffer := io.BytesIO())
    contents = {
        "event=click/date=2026-01-05/part-0.parquet": buffer.getvalue(),
        "event=click/date=2026-01-06/part-0.jsonl": b'{"query": "rye", "video": "v2"}',
        "event=hover/date=2026-01-05/part-0.parquet": buffer.getvalue(),
        "_temporary/part-1.parquet": b"PAR1",
        ".part-0.parquet.crc": b"crc",
        "_SUCCESS": b"",
    }
    assert read_events(clicks=[write_files(tmp_path, contents)], where=("event=click",)) == [
        Click("v1", "halo", time=1767571200000),
        Click("v2", "rye", time=1767657600000),
    ]


def test_a_directory_with_one_json_file_per_video(tmp_path, caplog):
    contents = {
        "_a.info.json": json.dumps({"id": "_a", "title": "Rye"}, indent=2).encode(),
        "b.info.json": b'{"id": "b", "title": "Oats"}',
        "b.mp4": b"\0\0",
    }
    assert read_events([write_files(tmp_path, contents)]) == [
        Video("_a", "Rye"),
        Video("b", "Oats"),
    ]
    assert "skipped 1 of 3 files, such as 'b.mp4'" in caplog.text


def test_workbook_control_characters_are_unescaped():
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "tags"])
    workbook.active.append(["clip_x1080_", "rye_x000D_\nbread_x000D_"])
    workbook.save(buffer := io.BytesIO())
    expected = Video("clip_x1080_", tags=("rye", "bread"))
    assert read_outcomes(buffer.getvalue(), kind="videos") == [expected]


def test_a_path_descends_into_json_text():
    data = 'id\tproperties\n1\t{"doc": {"id": 7}, "terms": ["halo", 4]}\n'
    mappings = ["video=properties.doc.id", "query=properties.terms"]
    assert read_outcomes(data, mappings=mappings) == [Click("7", "halo 4")]


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("美食，烘焙,面包", ("美食", "烘焙", "面包")),
        ("你好，李焕英；电影", ("你好，李焕英", "电影")),
        ("رياضة، سفر", ("رياضة", "سفر")),
        ("رياضة؛سفر", ("رياضة", "سفر")),
        ('"a，b"，c', ("a，b", "c")),
        ("君の名は、", ("君の名は、",)),
        ("#料理\u3000＃パン\u00a0#rye", ("#料理", "＃パン", "#rye")),
        ("#料理#パン", ("#料理", "#パン")),
        ("#c##dotnet #f#", ("#c#", "#dotnet", "#f#")),
        ("#1 fan", ("#1 fan",)),
    ],
)
def test_tag_cells_are_split_in_any_script(cell, tags):
    assert parse_row({"id": "v1", "tags": cell}, "videos").tags == tags


@pytest.mark.parametrize(
    ("clicked", "expected"),
    [
        ("/%E3%83%91%e3%83%b3", "/パン"),
        ("/café/", "/caf%C3%A9"),
        ("/café#t=3", "/caf%C3%A9"),
        ("/watch?v=7", "/watch/?v=7"),
        *((url, url) for url in ("/both", "/both/", "/unlisted%20page/")),
    ],
)
def test_a_clicked_url_takes_the_form_of_the_catalogue(clicked, expected):
    urls = ["/パン", "/caf%C3%A9", "/watch/?v=7", "/both", "/both/"]
    *videos, click = read_events([[{"url": url} for url in urls]], [[{"url": clicked, "q": "a"}]])
    assert [video.video for video in videos] == urls
    assert click.video == expected


SESSION_ROWS = [
    {"session": "a", "time": TIME, "video": "before"},
    {"session": "a", "time": TIME + 1, "query": "halo"},
    {"session": "b", "time": TIME + 2, "video": "other session"},
    {"session": "a", "time": TIME + 3, "video": "first"},
    {"session": "a", "time": TIME + 4, "query": "rye", "video": None},
    {"session": "a", "time": TIME + 5, "query": "oats", "video": "own query"},
    {"session": "a", "time": TIME + 1804, "video": "second"},
    {"session": "a", "time": TIME + 1805, "video": "late"},
]
SESSION_QUERIES = [
    *(("before", ""), ("other session", ""), ("first", "halo")),
    *(("own query", "oats"), ("second", "rye"), ("late", "")),
]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("batch_rows", [4, 100])
def test_a_click_is_attributed_to_the_preceding_search(step, batch_rows, monkeypatch, caplog):
    monkeypatch.setattr(session_searches, "_BATCH_ROWS", batch_rows)
    assert read_queries(SESSION_ROWS[::step]) == SESSION_QUERIES[::step]
    assert "rejected" not in caplog.text


@pytest.mark.parametrize(("visitor", "query"), [("session", "halo"), ("user", "")])
def test_without_times_only_a_session_is_attributed_by_row_order(visitor, query):
    rows = [{"video": "v0"}, {"query": "halo"}, {"video": "v1"}, {"query": "rye"}]
    assert read_queries([row | {visitor: "a"} for row in rows]) == [("v0", ""), ("v1", query)]


def test_a_search_row_need_not_match_the_click_condition():
    rows = [
        {"event": "search", "user": "u", "ts": TIME, "url": "/search", "q": "halo"},
        {"event": "click", "user": "u", "ts": TIME + 9, "url": "/v1"},
    ]
    assert read_queries(rows, where=("event=click",)) == [("/v1", "halo")]


def test_a_log_with_an_unknown_video_column_is_not_read_as_searches():
    with pytest.raises(CoclickError, match=r"no value for video .*'clip'"):
        read_queries([{"query": "halo", "session": "a", "clip": "v1"}])
