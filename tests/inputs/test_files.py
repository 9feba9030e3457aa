"""Input files through the whole embedded pipeline."""

import gzip

import pytest

from coclick.errors import CoclickError
from tests.inputs.ingestion import read_query_weights
from tests.support.cli import run_coclick
from tests.support.data import get_added_tags, parse_results, read_sources
from tests.support.pipeline import InMemoryPipeline


def ingest_files(tmp_path, videos=(), clicks=(), **settings):
    def write_files(texts, kind):
        paths = [tmp_path / f"{kind}{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, "utf-8")
        return paths

    pipeline = InMemoryPipeline(**settings)
    pipeline.ingest_events(
        *read_sources(
            pipeline.settings, write_files(videos, "videos"), write_files(clicks, "clicks")
        )
    )
    return pipeline


def test_multiple_files_and_stdin_report_rejects_by_line(tmp_path):
    first, second = tmp_path / "monday.csv.gz", tmp_path / "tuesday.json"
    first.write_bytes(gzip.compress(b"query,sku,clicks\nhalo,007,4\n" + b"halo,007,many\n" * 12))
    second.write_text('[{"query": "Halo", "video": "007", "count": 3}, {"query": "x", "video": 7}]')
    stdin_text = '{"query": "halo", "video": "007", "count": 3}\n{"query": "halo"}\n'
    files = ["--clicks", first, "--clicks", second, "--clicks", "-"]
    process = run_coclick("tag", "--method", "coclick+wn", *files, input=stdin_text)
    terms = {video: row["search_terms"] for video, row in parse_results(process.stdout).items()}
    assert terms == {"007": ["halo"], "7": []}
    assert f"{first}, line 3: count is text" in process.stderr
    assert "1 used, 12 rejected" in process.stderr
    assert "standard input, line 2: no value for video (fields found: 'query')" in process.stderr


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "it is empty"),
        ("query,video\n", "it is empty"),
        ("Top queries,Clicks\nhalo,4\n", "line 2: no value for video .*'Top queries', 'Clicks'"),
        ("query,video,clicks\nhalo,v1,0\n", "all skipped"),
    ],
)
def test_a_file_with_no_usable_row_is_an_error(tmp_path, text, expected_error):
    with pytest.raises(CoclickError, match=f"has no usable row: .*{expected_error}"):
        ingest_files(tmp_path, clicks=[text])


def test_the_papers_log_only_fills_gaps_in_the_catalogue(tmp_path):
    log = "Query,ClickedURL,ClickCount,Title,Description,Tags\n" + "".join(
        f"q{video},{video},1,Log title,,logged\n" for video in ("tagged", "bare", "unlisted")
    )
    results = ingest_files(
        tmp_path, ["id,title,tags\ntagged,Own,own\nbare,Own,\n"], [log]
    ).converge_and_get_results()
    given = {v: [t["tag"] for t in row["tags"] if t["given"]] for v, row in results.items()}
    assert given == {"tagged": ["own"], "bare": ["logged"], "unlisted": ["logged"]}


@pytest.mark.parametrize("language", ["english", "japanese", "chinese"])
def test_text_without_spaces_still_matches(tmp_path, language):
    videos = "id,title,tags\na,東京タワーの夜景,東京\nb,红烧肉的做法,美食\n"
    videos += "c,雨の東京タワー,\nd,家常红烧肉,\n"
    results = ingest_files(
        tmp_path, [videos], method="cosine+wn", language=language
    ).converge_and_get_results()
    assert [get_added_tags(results[video])[0] for video in "cd"] == ["東京", "美食"]


def test_c_cpp_and_csharp_are_distinct_tags_and_queries(tmp_path):
    names = ["C", "C++", "C#"]
    videos = "id,tags\n" + "".join(f"{name} old,{name}\n" for name in names)
    clicks = "query,video,count\n" + "".join(
        f"{name.lower()},{name} {age},10\n" for name in names for age in ("old", "new")
    )
    pipeline = ingest_files(tmp_path, [videos], [clicks])
    results = pipeline.converge_and_get_results()
    assert [get_added_tags(results[f"{name} new"]) for name in names] == [[name] for name in names]
    assert read_query_weights(pipeline.store, "C# new") == {"c#": 10}
