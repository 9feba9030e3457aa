"""A transcript, channel or category tags a video with an uninformative title."""

from random import Random

import pytest

from tests.support.cli import run_tag
from tests.support.data import get_added_tags, write_jsonl

SUBJECTS = {
    "baking": "flour dough oven yeast crust knead",
    "astronomy": "telescope planet orbit galaxy comet eclipse",
    "cycling": "saddle pedal gears chain helmet sprint",
}
FILLER = ["so", "we", "really", "just", "think", "today", "people", "right", "going", "know"]


def make_transcript(words, rng, length=300):
    return " ".join(rng.choices(words.split() + FILLER, k=length))


@pytest.mark.parametrize("field", ["transcript", "channel", "category"])
def test_a_single_field_is_enough_to_tag_a_video(field, tmp_path):
    rng, videos, expected = Random(0), [], {}
    for number in range(120):
        subject, words = [*SUBJECTS.items()][number % 3]
        # An hour of speech has about 9,000 words.
        transcript = make_transcript(words, rng, 9000 if number == 119 else 300)
        value = transcript if field == "transcript" else ("North", "Kilo", "Blue")[number % 3]
        tags = [subject] if number < 105 else []
        videos.append({"video": f"v{number}", "title": f"Ep. {number}", field: value, "tags": tags})
        expected[f"v{number}"] = [] if tags else [subject]
    results = run_tag(
        "--videos", write_jsonl(tmp_path / "videos.jsonl", videos), "--dimensions", 16
    )
    assert {video: get_added_tags(result) for video, result in results.items()} == expected
