"""Hold out some tagged videos, and build the three tasks of Yao et al. 2013 from them.

All tasks use the same videos, so one model, trained with their tags masked, serves all three.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from coclick.catalogue.texts import hash_name
from coclick.errors import CoclickError
from coclick.events.records import Video
from coclick.signals.sample import find_dominant_channels

Task = Literal["assignment", "enrichment", "ranking"]
# Maps all spellings of a tag to its canonical name.
type TagNormalizer = Callable[[str], str]

MIN_TAGGED_VIDEOS, MIN_CASES = 100, 10
# One in `_HOLDOUT_DIVISOR` tagged videos is held out.
_HOLDOUT_DIVISOR, _MAX_HOLDOUT_SIZE = 5, 2500
_DRAWS_PER_DISTRACTOR = 10


class Case(NamedTuple):
    # The video with the tags that the method is given.
    video: Video
    # The canonical names of the tags that should be ranked first.
    relevant_tags: frozenset[str]


def filter_tagged_videos(videos: Sequence[Video]) -> list[Video]:
    return [video for video in videos if video.tags and video.visible and not video.deleted]


def build_holdout_cases(
    videos: Sequence[Video], normalize_tag: TagNormalizer, seed: int
) -> dict[Task, list[Case]]:
    """Return each task's cases, or raise `CoclickError` if too few videos are tagged.

    Assignment masks all of a video's tags, enrichment masks half, and ranking adds distractors.
    """
    eligible, rng = (
        sorted(filter_tagged_videos(videos), key=lambda video: video.video),
        Random(seed),
    )
    if len(eligible) < MIN_TAGGED_VIDEOS:
        raise CoclickError(
            f"evaluating needs at least {MIN_TAGGED_VIDEOS} tagged videos, and there are"
            f" {len(eligible)}: tag more, or check that the tags are read (--field tags=NAME)"
        )
    rng.shuffle(eligible)
    holdout_size = min(len(eligible) // _HOLDOUT_DIVISOR, _MAX_HOLDOUT_SIZE)
    eligible, holdout_size = _hold_out_whole_channels(eligible, holdout_size, rng)
    # Distractors are sampled by frequency, or their rarity would identify them.
    tag_occurrences = [tag for video in eligible[holdout_size:] for tag in video.tags]
    cases: dict[Task, list[Case]] = {"assignment": [], "enrichment": [], "ranking": []}
    for video in eligible[:holdout_size]:
        spellings = {normalize_tag(tag): tag for tag in video.tags}
        relevant = frozenset(spellings)
        cases["assignment"].append(Case(replace(video, tags=()), relevant))
        if known := rng.sample(list(spellings), len(spellings) // 2):
            half_masked = replace(video, tags=tuple(spellings[name] for name in known))
            cases["enrichment"].append(Case(half_masked, relevant.difference(known)))
        draws = rng.choices(tag_occurrences, k=_DRAWS_PER_DISTRACTOR * len(spellings))
        unique_draws = {normalize_tag(tag): tag for tag in draws}
        if distractors := [tag for name, tag in unique_draws.items() if name not in relevant]:
            mixed_tags = list(spellings.values())
            for tag in distractors[: len(spellings)]:
                mixed_tags.insert(rng.randint(0, len(mixed_tags)), tag)
            cases["ranking"].append(Case(replace(video, tags=tuple(mixed_tags)), relevant))
    return cases


def _hold_out_whole_channels(
    videos: list[Video], size: int, rng: Random
) -> tuple[list[Video], int]:
    """Reorder `videos` so that they begin with whole channels. Return them and how many those are.

    Otherwise a held-out video's channel would give its tags away.
    """
    channels = np.array([hash_name(video.channel) for video in videos])
    channels[np.isin(channels, find_dominant_channels(channels))] = 0
    if not channels.any():
        return videos, size
    by_group = defaultdict[int, list[Video]](list)
    for index, (video, channel) in enumerate(zip(videos, channels.tolist(), strict=True)):
        by_group[channel or ~index].append(video)
    held_out, retained = list[Video](), list[Video]()
    for group in rng.sample(list(by_group.values()), len(by_group)):
        (held_out if len(held_out) + len(group) <= size else retained).extend(group)
    return held_out + retained, len(held_out)


def assign_popularity_groups(clicks: Sequence[int]) -> list[str]:
    """Return each video's group by click count. "head" is the top fifth of the clicked videos.

    >>> assign_popularity_groups([0, 1, 1, 2, 3, 90])
    ['unclicked', 'tail', 'tail', 'tail', 'tail', 'head']
    """
    ranked = sorted(filter(None, clicks), reverse=True)
    tail_max = ranked[len(ranked) // 5] if ranked else 0
    return ["head" if count > tail_max else "tail" if count else "unclicked" for count in clicks]
