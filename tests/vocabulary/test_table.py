"""`coclick vocabulary`, on synthetic data."""

import csv
from random import Random
from statistics import median

import pytest
from msgspec.structs import replace

from coclick_workers.config.concepts import read_concepts
from tests.support.cli import run_coclick
from tests.support.data import write_jsonl
from tests.support.taggers import make_query_clicks

RANDOM_TAG, FORMULA_TAG = "seen more than once", "=1+1"


@pytest.fixture(scope="module")
def table_path(sample, tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("vocabulary"), Random(0)
    videos = [
        replace(video, tags=(*video.tags, RANDOM_TAG))
        if video.tags and rng.random() < 0.15
        else video
        for video in sample.videos
    ]
    videos[0] = replace(videos[0], tags=("Noodle", FORMULA_TAG))
    pizza_videos = [video.video for video in videos if "pizza" in sample.truth[video.video]][:3]
    clicks = [*sample.clicks]
    for video in pizza_videos:
        clicks += make_query_clicks("calzone", video, user_count=20)
        clicks += make_query_clicks("my secret", video, user_count=1)
    (directory / "concepts.txt").write_text("food > baking|patisserie\n")
    run_coclick(
        *("vocabulary", "--dimensions", 16, "--concepts", directory / "concepts.txt"),
        *("--videos", write_jsonl(directory / "videos.jsonl", videos)),
        *("--clicks", write_jsonl(directory / "clicks.jsonl", clicks)),
        *("--output", directory / "vocabulary.csv"),
    )
    return directory / "vocabulary.csv"


@pytest.fixture(scope="module")
def rows(table_path):
    return {
        row["tag"]: row for row in csv.DictReader(table_path.read_text("utf-8-sig").splitlines())
    }


def test_rows_have_video_counts_and_variants(sample, rows):
    video_count = 1 + sum("noodles" in video.tags for video in sample.videos[1:])
    assert (rows["noodles"]["videos"], rows["noodles"]["variants"]) == (str(video_count), "Noodle")


def test_randomly_assigned_tag_has_low_reliability(rows):
    reliabilities = [float(row["reliability"]) for row in rows.values() if row["reliability"]]
    assert float(rows[RANDOM_TAG]["reliability"]) < median(reliabilities) / 2


def test_only_public_queries_are_proposed(rows):
    assert (rows["calzone"]["source"], rows["calzone"]["videos"]) == ("queries", "3")
    assert "my secret" not in rows


def test_table_can_be_read_as_concepts(table_path, rows):
    concepts = {concept.tag: concept for concept in read_concepts(table_path, None)}
    assert len(concepts) == len(rows)
    assert (concepts["baking"].synonyms, concepts["baking"].parents) == (("patisserie",), ("food",))
    assert FORMULA_TAG in concepts.keys() - rows.keys()
