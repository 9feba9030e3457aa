"""Votes of the videos in the same category."""

from coclick.arrays.sparse import Matrix
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class SameCategorySignal(NeighbourVotes):
    name = "category"
    depends_on = frozenset({Source.TEXT})
    search_spaces = ("category",)
    half_support = 4.0

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest("category")
