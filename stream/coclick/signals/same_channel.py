"""Votes of the videos in the same channel: of any of them, and of the most similar ones."""

from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class SameChannelSignal(NeighbourVotes):
    name = "channel"
    depends_on = frozenset({Source.TEXT, Source.CHANNEL})
    search_spaces = ("channel",)
    half_support = 4.0

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest("channel")

    @cached_property
    def _heading_counts(self) -> tuple[Matrix, Matrix]:
        """Videos × tags: the neighbours whose titles name the tag, and those that list it too."""

        def find_listed(slots: Slots) -> Matrix:
            named, tags = self.batch.find_heading_tags(slots), self.batch.catalogue.build_tag_matrix
            return sparse.with_values(named, sparse.gather_values(tags(slots), named))

        return (
            sparse.multiply_by_fetched_rows(self.neighbours, self.batch.find_heading_tags),
            sparse.multiply_by_fetched_rows(self.neighbours, find_listed),
        )

    @cached_property
    def _uniformity(self) -> Array:
        """Per video, the fraction of one neighbour's tags that another neighbour also has."""
        shares = self._tallies[0].shares
        rows, count = offsets_to_row_indices(shares.indptr), len(self.batch.slots)
        total, squares = (np.bincount(rows, shares.data**power, count) for power in (1, 2))
        return np.asarray(squares / np.maximum(total, 1e-9))

    def features(self, pairs: Pairs) -> dict[str, Array]:
        named, listed = map(pairs.get_values, self._heading_counts)
        return {
            **super().features(pairs),
            "uniformity": self._uniformity[pairs.rows],
            "named": np.log1p(named),
            "named precision": listed / (named + 0.5),
            "videos": np.log1p(pairs.other_video_counts) * self.batch.is_grouped[pairs.rows],
        }


class ChannelTextSignal(NeighbourVotes):
    name = "channel_text"
    depends_on = frozenset({Source.TEXT, Source.CHANNEL})
    search_spaces = ("cosine",)
    powers = (2, 6)

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest_in_channel("cosine")


class ChannelClickSignal(NeighbourVotes):
    name = "channel_clicks"
    depends_on = frozenset({Source.CLICKS, Source.CHANNEL})
    half_support = 0.4

    def find_neighbours(self) -> Matrix:
        return self.batch.co_clicked_voters_in_channel
