"""A synthetic catalogue and click log, deterministic for a given seed."""

import random
import tomllib
from collections import defaultdict
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

from coclick.events.records import Click, Video

DEFAULT_VISIT_COUNT = 9000
_START_MS = 1_767_607_200_000  # 2026-01-05T10:00:00Z


class Sample(NamedTuple):
    videos: list[Video]
    clicks: list[Click]
    # Ground truth: all relevant tags by video id, including those absent from the catalogue.
    truth: dict[str, list[str]]


def make_sample(
    videos_per_subject: int = 16, visit_count: int = DEFAULT_VISIT_COUNT, seed: int = 1
) -> Sample:
    """Generate a sample. About 40% of videos are untagged, and 25% have an uninformative title."""
    templates = tomllib.loads(files(__package__).joinpath("site.toml").read_text())
    rng = random.Random(seed)
    sample = Sample([], [], {})
    subjects = [
        (channel, subject) for channel in templates["channels"] for subject in channel["subjects"]
    ]
    videos_by_subject: dict[str, list[str]] = defaultdict(list)
    video_subjects = subjects * videos_per_subject
    for channel, (name, _, *tags) in rng.sample(video_subjects, len(video_subjects)):
        video, relevant_tags = f"v{len(sample.videos) + 1:04}", [name, *tags, *channel["tags"]]
        title = rng.choice(channel["titles"]).format(name)
        description = rng.choice(channel["descriptions"])
        if rng.random() < 0.25:
            title, description = rng.choice(templates["vague_titles"]), ""
        given_tags = (
            [tag for tag in relevant_tags if rng.random() < 0.7] if rng.random() < 0.6 else []
        )
        sample.videos.append(
            Video(video, title[0].upper() + title[1:], description, tuple(given_tags))
        )
        sample.truth[video] = relevant_tags
        videos_by_subject[name].append(video)
    cumulative_weights = list(accumulate(1 / rank for rank in range(2, videos_per_subject + 2)))

    def choose_video(subject: list[str]) -> str:
        return rng.choices(videos_by_subject[subject[0]], cum_weights=cumulative_weights)[0]

    for visit in range(visit_count):
        channel, subject = rng.choice(subjects)
        user, session = f"u{rng.randrange(visit_count // 3)}", f"s{visit}"
        time = _START_MS + 20_000 * visit
        is_off_topic = rng.random() < 0.04
        first_video = choose_video(rng.choice(subjects)[1] if is_off_topic else subject)
        sample.clicks.append(
            Click(first_video, _choose_query(rng, channel, subject), user, session, time=time)
        )
        # Some sessions continue without a query, mostly on the same subject.
        for step in range(rng.choice((0, 0, 0, 2, 3))):
            next_video = choose_video(
                subject if rng.random() < 0.75 else rng.choice(channel["subjects"])
            )
            sample.clicks.append(
                Click(next_video, "", user, session, time=time + 5000 * (step + 1))
            )
    return sample


def _choose_query(rng: random.Random, channel: dict[str, Any], subject: list[str]) -> str:
    name, synonym, *tags = subject
    phrases = [search.format(name) for search in channel["searches"]]
    queries = [name, name, name.title(), synonym, synonym, *phrases, rng.choice(tags)]
    return rng.choice(queries)
