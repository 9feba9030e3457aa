"""Detection of the published results that a change to the blocked tags or terms affects."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from coclick.arrays.types import Array, Keys
from coclick.tagging.tagger import Ranking
from coclick_workers.retag.last_records import LastRecords
from coclick_workers.runtime.state.live_tagger import LiveTagger


class BlockTracker:
    def __init__(self, live_tagger: LiveTagger) -> None:
        self._live_tagger = live_tagger
        # The videos whose result a block filtered. They are retagged when the blocks change.
        self._filtered_videos: set[int] = set()

    def record_rankings(self, video_keys: Keys, rankings: Sequence[Ranking | None]) -> None:
        """Record which of `video_keys` had a tag or search term filtered from their ranking."""
        keys = video_keys.tolist()
        is_filtered = (ranking and ranking.withheld for ranking in rankings)
        self._filtered_videos.difference_update(keys)
        self._filtered_videos.update(compress(keys, is_filtered))

    def iter_affected_videos(self, records: LastRecords) -> Iterator[Iterable[int]]:
        """Yield chunks of keys: videos filtered earlier, then those with a blocked tag or term."""
        yield self._filtered_videos
        blocks = self._live_tagger.inputs.blocks
        canonicalize = self._live_tagger.catalogue.vocabulary.canonicalize
        if blocked_tags := set(map(canonicalize, blocks.tags)):
            yield from records.iter_videos_with_tag(
                lambda tag: canonicalize(tag) in blocked_tags, include_given=False
            )

        def compute_hidden_mask(term_keys: Keys) -> Array:
            # A query without stored text was erased or pruned.
            texts = self._live_tagger.inputs.graph.read_query_texts(term_keys)
            return np.array([not text or blocks.is_term_blocked(text) for text in texts], bool)

        if blocks.has_term_filters:
            yield from records.iter_videos_with_term(compute_hidden_mask)
