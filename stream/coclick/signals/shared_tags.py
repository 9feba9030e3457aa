"""Votes of the videos that share known tags with this video."""

import numpy as np

from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class SharedTagsSignal(NeighbourVotes):
    name = "tags"
    depends_on = frozenset({Source.GIVEN_TAGS, Source.CHANNEL})
    search_spaces = ("tags",)
    powers = (2,)
    # One shared tag with one video is weak evidence.
    half_support = 2.0

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest("tags")

    def features(self, pairs: Pairs) -> dict[str, Array]:
        log_counts = np.log1p(np.diff(self.batch.known_tags.indptr))
        return {"known": log_counts[pairs.rows], **super().features(pairs)}
