"""Votes of the videos that were clicked in the same queries and sessions."""

import numpy as np

from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class CoClickSignal(NeighbourVotes):
    name = "clicks"
    depends_on = frozenset({Source.CLICKS})
    powers = (1, 3)
    half_support = 0.05

    def find_neighbours(self) -> Matrix:
        return self.batch.co_clicked_voters

    def features(self, pairs: Pairs) -> dict[str, Array]:
        # Few votes mean little for a new upload, and a lot for a popular video.
        degrees = np.log1p(np.diff(self.batch.contexts.offsets))[pairs.rows]
        return {"contexts": degrees, "clicked": degrees > 0, **super().features(pairs)}
