"""Propose new tags: queries that are characteristic of several videos and are not yet tags."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from coclick.tagging.query_filter import filter_informative_queries
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger

MAX_PROPOSALS = 500
_SAMPLE_SIZE = 100_000
_MIN_VIDEOS = 2
_MAX_WORDS = 4


class Proposal(NamedTuple):
    query: str
    # The number of videos that it is characteristic of, and its clicks on them.
    videos: int
    clicks: int


def propose_tags(tagger: Tagger) -> list[Proposal]:
    """Return proposals, most clicked first. Reads only queries that qualify as search terms."""
    catalogue, vocabulary = tagger.catalogue, tagger.catalogue.vocabulary
    videos, spellings = _group_queries(tagger)
    blocked = set(map(vocabulary.canonicalize, tagger.inputs.blocks.tags))
    proposals, names_by_stem = list[Proposal](), defaultdict[int, list[str]](list)
    stem_sets = dict[str, set[int]]()
    names = sorted(videos, key=lambda name: (-len(videos[name]), -spellings[name].total(), name))
    for name in names:
        text = max(sorted(spellings[name]), key=spellings[name].__getitem__)
        stems = catalogue.analyzer.stems(text)
        if len(videos[name]) < _MIN_VIDEOS or not 0 < len(stems) <= _MAX_WORDS or name in blocked:
            continue
        # Skip a query that extends a broader one, or shares a stem and leads only to its videos.
        if any(
            videos[name] <= videos[broader] or stem_sets[broader] < set(stems)
            for stem in stems
            for broader in names_by_stem[stem]
        ):
            continue
        stem_sets[name] = set(stems)
        for stem in stems:
            names_by_stem[stem].append(name)
        tag = vocabulary.find(text)
        if tag is None or not (vocabulary.video_counts[tag] or tag in vocabulary.concepts):
            proposals.append(Proposal(text, len(videos[name]), spellings[name].total()))
    return sorted(proposals, key=lambda proposal: (-proposal.clicks, proposal.query))[
        :MAX_PROPOSALS
    ]


def _group_queries(tagger: Tagger) -> tuple[dict[str, set[int]], dict[str, Counter[str]]]:
    """Return the video slots, and the clicks per spelling, of each canonical query."""
    catalogue, blocklist = tagger.catalogue, tagger.inputs.blocks
    sample = catalogue.sample_slots(_SAMPLE_SIZE)
    videos, spellings = defaultdict[str, set[int]](set), defaultdict[str, Counter[str]](Counter)
    for slots in np.array_split(sample, len(sample) // TAGGING_BATCH_SIZE + 1):
        queries_by_video = filter_informative_queries(tagger.build_batch(slots))
        for slot, queries in zip(slots.tolist(), queries_by_video, strict=True):
            for query in queries:
                if query.is_characteristic and not blocklist.is_term_blocked(query.text):
                    name = catalogue.vocabulary.canonicalize(query.text)
                    videos[name].add(slot)
                    spellings[name][query.text] += query.weight
    return videos, spellings
