"""Output rows for pairs of related videos and related queries."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
from msgspec import Struct

from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Slots
from coclick.tagging.related_queries import find_related_queries, iter_public_queries
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger, TaggerInputs


class VideoPair(Struct, gc=False):
    video: str
    title: str
    related: str
    related_title: str
    score: float


class QueryPair(Struct, gc=False):
    query: str
    related: str
    score: float


def iter_video_pairs(tagger: Tagger, slots: Slots, limit: int) -> Iterator[VideoPair]:
    """Yield up to `limit` related videos for each of `slots`."""
    ids, titles = tagger.catalogue.ids, tagger.catalogue.titles
    related = tagger.find_related_videos(slots, limit)
    source_slots = slots[offsets_to_row_indices(related.indptr)]
    columns = source_slots, related.indices, related.data.astype(float).round(4)
    for slot, other, score in zip(*(column.tolist() for column in columns), strict=True):
        yield VideoPair(ids[slot], titles[slot], ids[other], titles[other], score)


def iter_all_video_pairs(tagger: Tagger, limit: int) -> Iterator[VideoPair]:
    """Yield the pairs of every visible video, ordered by id and then by descending score."""
    slots = np.array(
        sorted(tagger.catalogue.get_visible_slots(), key=tagger.catalogue.ids.__getitem__)
    )
    for start in range(0, len(slots), TAGGING_BATCH_SIZE):
        yield from iter_video_pairs(tagger, slots[start : start + TAGGING_BATCH_SIZE], limit)


def iter_all_query_pairs(inputs: TaggerInputs, limit: int) -> Iterator[QueryPair]:
    """Yield the pairs of every public query, ordered by text and then by descending score."""
    for batch in map(list, batched(sorted(iter_public_queries(inputs)), TAGGING_BATCH_SIZE)):
        for query, related in zip(batch, find_related_queries(inputs, batch, limit), strict=True):
            yield from (QueryPair(query, other, score) for other, score in related)
