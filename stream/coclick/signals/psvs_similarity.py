"""Votes of the nearest videos by PSVS, a text similarity that is trained on clicks."""

from coclick.arrays.sparse import Matrix
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes


class PsvsSimilaritySignal(NeighbourVotes):
    name = "psvs"
    depends_on = frozenset({Source.TEXT, Source.MODEL})
    search_spaces = ("psvs",)
    powers = (4,)

    def find_neighbours(self) -> Matrix:
        return self.batch.find_nearest("psvs")
