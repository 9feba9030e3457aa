"""The summary and warnings that commands log after reading input files."""

import pytest

from coclick_workers.config.settings import Settings
from tests.support.cli import run_coclick
from tests.support.data import read_sources

VIDEOS = "id,url,title,tags\n1,https://a/1,Starter,rye\n2,https://a/2,Loaf,\n"
CLICKS = "query,video,count\nbread,1,5\nbread,2,4\nbread,3,1\n"


@pytest.fixture
def read_files(tmp_path, caplog):
    """Return a function that reads file contents and returns `(events, log_messages)`."""

    def read_files(videos=VIDEOS, clicks=CLICKS, **settings):
        def write_files(texts, kind):
            texts = [texts] if isinstance(texts, str) else texts
            for number, text in enumerate(texts):
                (path := tmp_path / f"{kind}{number}").write_text(text)
                yield path

        caplog.clear()
        files = list(write_files(videos, "videos")), list(write_files(clicks, "clicks"))
        sources = read_sources(Settings(**settings), *files)
        return [event for source in sources for event in source], caplog.messages

    return read_files


def test_valid_files_log_one_summary_line(read_files):
    assert read_files()[1] == [
        "read 2 videos, 1 with tags; 10 clicks, 90% on videos of the catalogue"
    ]
    assert read_files(videos=[], field=("title=snippet.title",))[1] == ["read 10 clicks"]
    assert read_files([], "query,video,tags\na,1,rye\na,2,\n")[1] == [
        "read 1 video, 1 with tags; 2 clicks"
    ]


@pytest.mark.parametrize(
    ("files", "problem", "field_mapping"),
    [
        ({"clicks": "query,page\na,https://a/1?gclid=7\n"}, "no click is on", "videos.video=url"),
        ({"clicks": '{"q": "a", "url": "/x", "doc": {"n": 2}}'}, "no click", "clicks.video=doc.n"),
        ({"videos": "id,Topics\n1,rye\n2,\n"}, "no video of the catalogue has tags", "tags=Topics"),
        ({"videos": "id,tag\n1,rye\n1,oats\n2,\n"}, "1 of 3 catalogue rows replace", "tags=tag"),
    ],
)
def test_suggested_field_mapping_fixes_the_problem(read_files, files, problem, field_mapping):
    assert any(
        problem in line and line.endswith(f"--field {field_mapping}")
        for line in read_files(**files)[1]
    )
    assert len(read_files(**files, field=(field_mapping,))[1]) == 1


def test_unmatched_ids_are_reported(read_files):
    assert (
        "a click names 'x7' and the catalogue '1'" in read_files(clicks="query,video\na,x7\n")[1][1]
    )


@pytest.mark.parametrize("setting", ["tags=snipet.tags", "clicks.user=who", "videos.title=a"])
def test_a_mapping_that_matches_no_row_is_reported(read_files, setting):
    assert f"no row has what --field {setting} names" in read_files(field=(setting,))[1][1]


def test_a_mapping_only_needs_to_match_in_one_file(read_files):
    assert len(read_files(clicks=[CLICKS, "query,video,who\na,1,u\n"], field=("user=who",))[1]) == 1


def test_unjoined_query_ids_are_reported(read_files):
    clicks = '{"video": 1, "query_id": "a"}\n'
    for search in ("", '{"query_id": "b", "user_query": "rye"}'):
        assert "none has found its query" in read_files(clicks=clicks + search)[1][1]
    assert len(read_files(clicks=clicks + '{"query_id": "a", "user_query": "rye"}')[1]) == 1


def test_a_table_with_a_row_per_tag_adds_to_the_catalogue(read_files):
    links = "video_id,tag\n1,rye\n2,oats\n1,spelt\n"
    events, messages = read_files(["id,title\n1,Starter\n", links], [], field=("tags=tag",))
    assert [(event.video, event.tags) for event in events[1:]] == [
        ("1", ("rye", "spelt")),
        ("2", ("oats",)),
    ]
    assert "title" in events[1].unchanged
    assert events[0].unchanged == ("tags",)
    assert messages == ["read 2 videos, 2 with tags"]


@pytest.mark.parametrize("column", ["video", "url"])
@pytest.mark.parametrize(
    ("catalogue_ids", "clicked_ids", "expected_ids"),
    [
        ("101", "101.0", "101"),
        ("101.0", "101", "101"),
        ("101", "１０１", "101"),
        ("/talk", "/talk#t=30", "/talk"),
        ("1.0 1.1",) * 3,
        ("/talk#t=0 /talk#t=600",) * 3,
    ],
)
def test_ids_are_normalized_unless_the_catalogue_distinguishes_them(
    read_files, catalogue_ids, clicked_ids, expected_ids, column
):
    videos = "id,tags\n" + "".join(f"{video},a\n" for video in catalogue_ids.split())
    clicks = f"{column},query\n" + "".join(f"{video},a\n" for video in clicked_ids.split())
    assert [event.video for event in read_files(videos, clicks)[0]] == expected_ids.split() * 2


def test_float_formatted_visitor_ids_are_normalized(read_files):
    *_, click = read_files(VIDEOS, "video,user,session\nv1,12.0,a.0\n")[0]
    assert (click.user, click.session) == ("12", "a.0")


def test_tag_logs_the_added_tag_count_last(tmp_path):
    (videos := tmp_path / "videos.csv").write_text(VIDEOS)
    process = run_coclick(
        "tag", "--videos", videos, "--clicks", "-", "--method", "coclick+wn", input=CLICKS
    )
    read_line, added_line = process.stderr.splitlines()
    assert "read 2 videos" in read_line
    assert added_line.endswith("added 2 tags to 2 videos")
