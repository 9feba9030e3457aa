"""Known input for the fault suite: endless streams of (topic, row)."""

import random
from itertools import count, cycle
from typing import get_args

import msgspec
from msgspec.structs import replace

from coclick.events.records import Decision
from coclick_workers.demo.sample import make_sample


def _make_sample(seed):
    return make_sample(videos_per_subject=8, visit_count=4000, seed=seed)


def get_missing_tags(seed):
    """Return the relevant tags of each video that `generate_rows` never tags."""
    sample = _make_sample(seed)
    return {video.video: sample.truth[video.video] for video in sample.videos if not video.tags}


def generate_rows(seed):
    """Yield a synthetic site's rows, with edits, deletions, verdicts, unknown ids and bad records.

    Half of the clicks are anonymous, because only those reveal double counting.
    """
    sample, rng = _make_sample(seed), random.Random(seed)
    # With `auto_tags`, no tag is classified as written back, which would depend on timing.
    videos = [msgspec.to_builtins(video) | {"auto_tags": []} for video in sample.videos]
    yield from (("videos", video | {"updated": 1_700_000_000}) for video in videos)
    # Without their times the clicks are all of today, so none is pruned.
    clicks = [msgspec.to_builtins(replace(click, time=None)) for click in sample.clicks]
    for number, click in zip(count(1), cycle(clicks)):
        roll = rng.random()
        if roll < 0.005:
            video = rng.choice(videos)
            relevant_tags = sample.truth[video["video"]] if "tags" in video else []
            tags = [tag for tag in relevant_tags if rng.random() < 0.7]
            change = {"deleted": True} if rng.random() < 0.2 else {"tags": tags}
            yield "videos", video | change | {"updated": 1_700_000_000 + number}
        elif roll < 0.006:
            video = rng.choice([candidate["video"] for candidate in videos if "tags" in candidate])
            tag, verdict = rng.choice(sample.truth[video]), rng.choice(get_args(Decision))
            yield "verdicts", {"video": video, "tag": tag, "verdict": verdict}
        elif roll < 0.009:
            yield "clicks", {"query": "no video"}
        elif roll < 0.013:
            yield "clicks", click | {"video": f"unlisted{rng.randrange(20)}"}
        elif roll < 0.5:
            query = click.get("query", "browse")
            yield "clicks", {"video": click["video"], "query": query, "count": rng.randint(1, 3)}
        else:
            cycle_index = number // len(clicks)
            yield "clicks", click | {"session": f"{click['session']}.{cycle_index}"}


def make_rows_with_hidden_tags(seed):
    """Return a catalogue followed by shuffled clicks, and the tags hidden from a third of it."""
    sample, rng = (
        make_sample(videos_per_subject=20, visit_count=12_000, seed=seed),
        random.Random(seed),
    )
    hidden = {
        event.video: event.tags for event in sample.videos if event.tags and rng.random() < 1 / 3
    }
    videos = [
        replace(event, tags=()) if event.video in hidden else event for event in sample.videos
    ]
    clicks = [replace(click, time=None) for click in rng.sample(sample.clicks, len(sample.clicks))]
    rows = [*(("videos", event) for event in videos), *(("clicks", event) for event in clicks)]
    return [(topic, msgspec.to_builtins(event)) for topic, event in rows], hidden
