"""Votes of the nearest videos by tf-idf cosine."""

from coclick.arrays.sparse import Matrix
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class TextSimilaritySignal(NeighbourVotes):
    name = "text"
    depends_on = frozenset({Source.TEXT})
    search_spaces = ("cosine",)
    powers = (1, 3)
    half_support = 0.5

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest("cosine")
