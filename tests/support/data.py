"""Read and write test data files, and load the real data sets from `../shared`."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from coclick_workers.files.inputs.sources import open_sources

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def require_shared_path(*parts):
    """Return a path under `../shared`, or skip the test if it does not exist."""
    if not (path := SHARED.joinpath(*parts)).exists():
        pytest.skip(f"needs the real data in ../shared/{'/'.join(parts)}")
    return path


def read_jsonl(path):
    data = path.read_bytes()
    return list(
        map(json.loads, (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines())
    )


def read_sources(settings, videos, clicks):
    with open_sources(settings, videos, clicks) as sources:
        return [list(source) for source in sources]


def read_real_dataset(name):
    """Return `[videos, clicks]` of the real data set `name`."""
    return [
        read_jsonl(require_shared_path("data", name, f"{part}.jsonl.gz"))
        for part in ("videos", "clicks")
    ]


def write_jsonl(path, rows):
    path.write_bytes(msgspec.json.Encoder().encode_lines(rows))
    return path


def parse_results(text):
    """Parse JSON Lines results into a dict keyed by video id."""
    return {row["video"]: row for row in map(json.loads, text.splitlines())}


def get_tags_by_video(results):
    return {video: result["tags"] for video, result in results.items()}


def get_added_tags(result):
    return [tag["tag"] for tag in result["tags"] if not tag["given"]]


class Holdout:
    """A real data set with held-out tags, split and scored by `holdout.py`."""

    def __init__(self, name, directory, *options):
        self._directory = directory
        self._run_holdout_script(
            "split", require_shared_path("data", name), directory, "--fold-variants", *options
        )
        self._judgments = SHARED / "data" / name / "judgments.jsonl.gz"
        self.videos, clicks = directory / "videos.jsonl", SHARED / "data" / name / "clicks.jsonl.gz"
        self.clicks = clicks if clicks.exists() else None
        self.file_arguments = ["--videos", self.videos, "--clicks", self.clicks]

    def get_graded_videos(self):
        return [judgment["video"] for judgment in read_jsonl(self._judgments)]

    def grade_results(self, results):
        """Return `relevance.py`'s metrics of the added tags, for untagged and tagged videos."""
        tags = write_jsonl(self._directory / "tags.jsonl", list(results.values()))
        script = require_shared_path("tools", "relevance.py")
        command = [sys.executable, script, self._judgments, self._directory, tags]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def get_held_out_videos(self):
        truth = json.loads((self._directory / "truth.json").read_text())
        return [video for task in truth.values() for video in task]

    def score_results(self, results, subcommand="score"):
        tags = write_jsonl(self._directory / "tags.jsonl", list(results.values()))
        return json.loads(self._run_holdout_script(subcommand, self._directory, tags))

    def audit_results(self, results):
        """Return the precision and recall of all added tags, for untagged and tagged videos."""
        return self.score_results(results, "audit")

    def _run_holdout_script(self, *arguments):
        command = [sys.executable, require_shared_path("tools", "holdout.py"), *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout
