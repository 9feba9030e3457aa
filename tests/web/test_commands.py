"""`explain`, `demo` and `tag --serve`, as a user runs them."""

import json
import re
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from coclick.errors import CoclickError
from coclick.events.records import Video
from coclick_workers.cli import coclick
from coclick_workers.demo.sample import make_sample
from tests.support.cli import COMMAND, build_environment, wait_until
from tests.support.cluster import Process
from tests.support.data import get_added_tags, parse_results, write_jsonl
from tests.web import fixture_data
from tests.web.client import ApiClient


@pytest.fixture
def input_options(tmp_path):
    videos = [*fixture_data.VIDEOS, Video("loud", "Clears\x1b[2J the\nscreen")]
    return [
        *("--videos", write_jsonl(tmp_path / "videos.jsonl", videos)),
        *("--clicks", write_jsonl(tmp_path / "clicks.jsonl", fixture_data.CLICKS)),
        *("--dimensions", 16),
    ]


@pytest.fixture
def run_command(monkeypatch):
    """Runs a command in-process without reconfiguring logging, and returns its stdout."""
    monkeypatch.setattr("coclick_workers.cli.options.configure_logging", lambda *_: None)

    def invoke(*arguments):
        result = CliRunner().invoke(coclick, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


@contextmanager
def run_with_server(directory, *arguments):
    command = [*COMMAND, *map(str, arguments), "--serve"]
    env = build_environment(COCLICK_LISTEN="127.0.0.1:0")
    process = Process("serve", command, env, directory / "log")
    try:
        yield process, ApiClient(process.wait_for_log(r"serving on (\S+)\n")[1])
        assert process.stop() == 0
        assert "Traceback" not in process.output
    finally:
        process.kill()


def test_explain_shows_evidence_for_each_tag(run_command, input_options):
    output = run_command("explain", "bare", *input_options)
    pottery = re.search(r"Pottery  \(added\)\n((?:      .*\n)+)", output)[1]
    assert re.search(r"in its text +pottery\n", pottery)
    assert re.search(r"in its queries .*pottery wheel", pottery)
    assert re.search(r"co-clicked +bowl Throwing a bowl", pottery)
    assert re.search(r"0.65 alike, 3 shared +bowl  Throwing a bowl", output)
    assert fixture_data.find_leaked_secrets(output) == []


@pytest.mark.parametrize("method", ["blend", "coclick+wn", "coclick+tp"])
def test_explain_agrees_with_tag(run_command, input_options, method):
    options = [*input_options, "--method", method]
    explanation = json.loads(run_command("explain", "bare", "--json", *options))
    tagged = parse_results(run_command("tag", *options))["bare"]
    assert [(t["tag"], t["score"]) for t in explanation["tags"]] == [
        (t["tag"], t["score"]) for t in tagged["tags"]
    ]
    assert explanation["tags"] and all(tag["voters"] for tag in explanation["tags"])
    assert (
        fixture_data.summarize_neighbours(explanation["neighbours"])
        == fixture_data.EXPECTED_NEIGHBOURS
    )
    assert fixture_data.find_leaked_secrets(explanation) == []


def test_explain_strips_terminal_control_characters(run_command, input_options):
    output = run_command("explain", "loud", *input_options, "--method", "coclick+wn")
    assert output.splitlines()[0] == "loud  Clears [2J the screen"


@pytest.mark.parametrize(
    ("video", "expected_message"), [("nothing", "is not known"), ("gone", "was deleted")]
)
def test_explain_rejects_unknown_or_deleted_video(
    run_command, input_options, video, expected_message
):
    with pytest.raises(CoclickError, match=expected_message):
        run_command("explain", video, *input_options, "--method", "coclick+wn")


def test_tag_writes_results_then_serves_them(tmp_path, input_options):
    output = tmp_path / "tags.jsonl"
    with run_with_server(
        tmp_path, "tag", *input_options, "--method", "coclick+wn", "--output", output
    ) as (_, api):
        written = parse_results(output.read_text())["bare"]
        assert get_added_tags(api.get_json("video", id="bare")) == get_added_tags(written) != []
        assert api.get_json("status")["synthetic"] is False


def test_demo_is_labelled_synthetic_and_keeps_ingesting(tmp_path):
    with run_with_server(tmp_path, "demo") as (process, api):
        assert process.output.startswith("A synthetic video site")
        relevant_counts = list(map(int, re.findall(r"the first tag fits (\d+)", process.output)))
        assert len(relevant_counts) == 3 and relevant_counts[0] < relevant_counts[-1]
        assert api.get_json("status")["synthetic"] is True
        [suggestion] = api.request_suggestions("ann", limit=1)["suggestions"]
        api.submit_verdict(suggestion["video"], suggestion["tag"], "accept")
        wait_until(lambda: api.get_json("review/findings")["verdicts"] == 1)
        initial_click_count = len(make_sample().clicks)
        wait_until(
            lambda: (api.get_json("status")["report"] or {}).get("clicks", 0) > initial_click_count
        )


def test_demo_write_does_not_overwrite_other_data(run_command, tmp_path):
    for _ in range(2):
        run_command("demo", "--write", tmp_path)
    assert len((tmp_path / "videos.jsonl").read_text().splitlines()) == len(make_sample().videos)
    (tmp_path / "videos.jsonl").write_text("mine")
    with pytest.raises(CoclickError, match="holds other data"):
        run_command("demo", "--write", tmp_path)
    assert (tmp_path / "videos.jsonl").read_text() == "mine"


def test_tag_serve_saves_verdicts_for_next_run(tmp_path, run_command, input_options):
    options = [*input_options, "--method", "coclick+wn", "--verdicts", tmp_path / "new.csv"]
    with run_with_server(tmp_path, "tag", *options) as (_, api):
        assert api.get_json("status")["review"] == "file"
        assert "bare" in api.search_video_ids("clay")
        api.submit_verdict("bare", "clay", "reject")
        api.submit_verdict("bare", "kiln", "accept")
        wait_until(
            lambda: (
                "bare" in api.search_video_ids("kiln")
                and "bare" not in api.search_video_ids("clay")
            )
        )
    tags = get_added_tags(parse_results(run_command("tag", *options))["bare"])
    assert ("kiln" in tags, "clay" in tags) == (True, False)
