"""Reading verdicts from files and tables."""

import csv
import json

import pytest

import coclick
from coclick.errors import CoclickError
from coclick.events.records import Verdict
from coclick_workers.config.settings import Settings
from coclick_workers.evaluate import experiment
from coclick_workers.files.inputs.sources import open_sources
from tests.support import cli
from tests.support.data import get_added_tags, parse_results, write_jsonl

VERDICTS = [Verdict("v1", "Sci-Fi", "accept"), Verdict("007", "a, b", "reject")]
ROWS = [{"video": event.video, "tag": event.tag, "verdict": event.verdict} for event in VERDICTS]
VIDEOS = [{"video": "a", "tags": ["=1+1", "space", "1/2"]}, {"video": "007", "title": "Bond"}]
CLICKS = [{"session": "s", "video": row["video"]} for row in VIDEOS]


def read_verdicts(tmp_path, text, name="verdicts.csv", **settings):
    (path := tmp_path / name).write_text(text, "utf-8")
    with open_sources(Settings(**settings), (), (), [path]) as [source]:
        return list(source)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.csv", 'video,tag,verdict\nv1,Sci-Fi,accept\nv2,x,\nv3,y\n007,"a, b",reject\n'),
        ("v.csv", "\ufeffVideo ID;Tag;Decision\r\nv1; Sci-Fi ;Yes\r\n007;a, b; REJECTED\r\n;;\r\n"),
        ("v.jsonl", "\n".join(map(json.dumps, [*ROWS, {**ROWS[0], "verdict": None}]))),
        ("v.json", json.dumps(ROWS, indent=1)),
        ("v.json", json.dumps({"verdicts": ROWS}, indent=1)),
    ],
)
def test_any_layout_gives_the_same_verdicts(tmp_path, name, text):
    assert read_verdicts(tmp_path, text, name) == VERDICTS


def test_field_mappings_apply_and_those_of_other_inputs_are_ignored(tmp_path):
    text = 'asset,tag,ok,when\nv1,Sci-Fi,y,noon\n007,"a, b",n,dusk\n'
    field = ("video=asset", "verdict=ok", "tags=tag", "time=when")
    assert read_verdicts(tmp_path, text, field=field) == VERDICTS


@pytest.mark.parametrize("text", ["", "video,tag,verdict\n", "video,tag,verdict\nv1,x,\n"])
def test_a_file_may_have_no_verdicts_yet(tmp_path, text):
    assert read_verdicts(tmp_path, text) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,tag,ok\nv1,x,accept\n", "no value for verdict .fields found: 'video', 'tag', 'ok'"),
        ("video,tag,verdict\nv1,x,FALSE\n", "line 2: verdict is text: it must be accept, reject"),
        ("video,tag,verdict\nv1,,accept\n", "no value for tag"),
        (f"video,tag,verdict\nv1,{'x' * 201},accept\n", "tag is longer than 200"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(CoclickError, match=message):
        read_verdicts(tmp_path, text)


def test_output_table_with_a_partial_verdict_column_is_read_as_verdicts(tmp_path):
    files = ["--method", "coclick+wn", "--videos", write_jsonl(tmp_path / "v.jsonl", VIDEOS)]
    files += ["--clicks", write_jsonl(tmp_path / "c.jsonl", CLICKS)]
    cli.run_coclick("tag", *files, "--output", table_path := tmp_path / "tags.csv")
    header, *rows = csv.reader(table_path.read_text("utf-8-sig").splitlines())
    decisions = {("'007", "'=1+1"): "accept", ("'007", "'1/2"): "reject"}
    reviewed_rows = [[*row, decisions.get((row[0], row[2]), "")] for row in rows]
    with table_path.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "verdict"], *reviewed_rows])
    extra_path = write_jsonl(tmp_path / "more.jsonl", ROWS[:1])
    process = cli.run_coclick("tag", *files, "--verdicts", table_path, "--verdicts", extra_path)
    result = parse_results(process.stdout)["007"]
    assert set(get_added_tags(result)) == {"=1+1", "space"}
    assert [tag["tag"] for tag in result["tags"] if tag.get("accepted")] == ["=1+1"]
    assert "3 verdicts" in process.stderr
    assert "lacks the video of 1 verdict, such as 'v1'" in process.stderr
    explained = cli.run_coclick("explain", "007", *files, "--verdicts", table_path).stdout
    assert "1.00  =1+1  (added, accepted by an editor)" in explained


def test_python_api_accepts_verdict_rows():
    verdicts = [{"video": "007", "tag": "Space", "verdict": "reject"}]
    table = coclick.tag(VIDEOS, CLICKS, verdicts=verdicts, method="coclick+wn").to_pylist()
    assert {row["tag"] for row in table if row["video"] == "007"} == {"=1+1", "1/2"}


def test_evaluate_ignores_verdicts_on_held_out_videos(sample, monkeypatch):
    class CapturedEvents(Exception):
        pass

    def capture_events(_, events):
        raise CapturedEvents(events)

    monkeypatch.setattr(experiment, "MethodRunner", capture_events)
    tagged = [video for video in sample.videos if video.tags]
    verdicts = [Verdict(video.video, video.tags[0], "accept") for video in tagged]
    with pytest.raises(CapturedEvents) as captured:
        experiment.run_evaluation(Settings(), [sample.videos, verdicts], 0.5, 1)
    [events] = captured.value.args
    training_videos = {event.video for event in events if getattr(event, "tags", ())}
    assert {event.video for event in events if isinstance(event, Verdict)} == training_videos
    assert len(training_videos) < len(tagged)
