"""Votes of the videos two co-click hops away, which reach past untagged neighbours."""

from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.signals.protocol import Source
from coclick.signals.votes import NeighbourVotes

_MAX_NEIGHBOURS = 100


class TwoHopSignal(NeighbourVotes):
    name = "two_hops"
    depends_on = frozenset({Source.CLICKS})

    def find_neighbours(self) -> Matrix:
        batch, keys = self.batch, self.batch.catalogue.keys
        neighbours = sparse.drop_self_entries(batch.two_hop_voters, batch.slots)
        return sparse.top_k(neighbours, _MAX_NEIGHBOURS, keys[batch.slots], keys)
