"""Writing results back to the catalogue must not create a feedback loop."""

from collections import Counter

import pytest

from tests.support.data import get_added_tags, read_real_dataset
from tests.support.pipeline import InMemoryPipeline


@pytest.fixture
def pipeline():
    """A chain: source, middle, far. Only the middle is suggested the source's tag."""
    pipeline = InMemoryPipeline()
    pipeline.send_videos(
        {"video": "source", "tags": ["Halo"]}, {"video": "middle"}, {"video": "far"}
    )
    pipeline.send_session("one", "source", "middle")
    pipeline.send_session("two", "middle", "far")
    results = pipeline.drain_and_get_results()
    assert [get_added_tags(results[video]) for video in ("middle", "far")] == [["Halo"], []]
    return pipeline


def test_written_back_tag_is_listed_as_given_and_does_not_vote(pipeline):
    for _ in range(2):
        pipeline.send_videos({"video": "middle", "tags": ["halo"]})
        results = pipeline.converge_and_get_results()
        assert [(tag["tag"], tag["given"]) for tag in results["middle"]["tags"]] == [
            ("halo", True),
        ]
        assert get_added_tags(results["far"]) == []


def test_with_auto_tags_only_the_tags_field_is_trusted(pipeline):
    pipeline.send_videos({"video": "middle", "tags": ["Halo"], "auto_tags": ["machine"]})
    assert get_added_tags(pipeline.converge_and_get_results()["far"]) == ["Halo"]


def test_written_back_tag_is_not_used_for_training(pipeline):
    pipeline.send_videos({"video": "middle", "tags": ["Halo"]})
    pipeline.train_model()
    catalogue = pipeline.learner.replica.catalogue
    slots = catalogue.sample_slots(9, trainable_only=True)
    assert [catalogue.ids[slot] for slot in slots] == ["source"]


def test_write_back_is_detected_after_the_store_loses_its_history(pipeline):
    for tables in pipeline.store.shards:
        tables["suggested"].clear()
    pipeline.send_videos({"video": "middle", "tags": ["Halo"]})
    pipeline.drain_and_get_results()
    assert get_added_tags(pipeline.converge_and_get_results()["far"]) == []


def test_writing_back_the_top_three_converges_on_movies():
    videos, clicks = read_real_dataset("movies")
    pipeline, tag_counts = InMemoryPipeline(top=3), []
    pipeline.send_videos(*videos)
    pipeline.send_clicks(*clicks)
    for _ in range(4):
        results = pipeline.converge_and_get_results()
        pipeline.send_videos(
            *(video | {"tags": select_cms_tags(results[video["video"]])} for video in videos)
        )
        tag_counts.append(
            Counter(tag for result in results.values() for tag in select_cms_tags(result))
        )
    assert tag_counts[0] == tag_counts[-1]


def select_cms_tags(result):
    """Return what a CMS would store: the given tags and the top three."""
    tags = result["tags"]
    return [tag["tag"] for rank, tag in enumerate(tags) if tag["given"] or rank < 3]


def test_no_written_back_tag_votes_while_histories_are_restored():
    pipeline, chains = InMemoryPipeline(), range(400)
    pipeline.send_videos(*({"video": f"source{n}", "tags": [f"tag{n}"]} for n in chains))
    links = [("source", "middle"), ("middle", "far")]
    pipeline.send_clicks(
        *(
            {"session": f"{link}{n}", "video": f"{v}{n}"}
            for n in chains
            for link in links
            for v in link
        )
    )
    pipeline.converge_and_get_results()
    for tables in pipeline.store.shards:
        tables["suggested"].clear()
    pipeline.retagger.consumer.rewind()
    pipeline.send_videos(*({"video": f"middle{n}", "tags": [f"tag{n}"]} for n in chains))
    pipeline.drain_and_get_results()
    far_values = [
        record.value
        for record in pipeline.read_published_records()
        if record.key.startswith(b"far")
    ]
    assert len(far_values) == len(chains)
    assert not any(b'"tag":' in value for value in far_values)
