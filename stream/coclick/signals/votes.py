"""Base class of the nearest-neighbour signals, in which similar videos vote for their tags."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.video_tags import Role
from coclick.catalogue.videos import Catalogue
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Signal, Voter
from coclick.signals.vote_tally import VoteTally
from coclick.similarity.indexes import NEIGHBOUR_COUNT

_MAX_EXPLAINED_VOTERS = 3
_MAX_SUPPORT = 0.35


class NeighbourVotes(Signal):
    """Subclasses implement `find_neighbours`. Features are each tag's vote share and the total."""

    # Votes are tallied once per power, weighted by `similarity ** power`. A high power favours the
    # nearest neighbours.
    powers: ClassVar[tuple[int, ...]] = (1,)
    # The total vote weight at which `support` is half its maximum. None disables `support`.
    half_support: ClassVar[float | None] = None

    @abstractmethod
    def find_neighbours(self) -> Matrix:
        """Return videos × slots: the similarities of other videos that have tags."""

    @cached_property
    def neighbours(self) -> Matrix:
        return self.find_neighbours()

    @cached_property
    def _reviewed_neighbours(self) -> Matrix | None:
        """The neighbours that have only verdicts and are as near as the last tagged neighbour."""
        batch, tagged = self.batch, self.neighbours
        if not (batch.include_reviewed and batch.catalogue.reviews):
            return None
        reviewed = type(self)(batch.with_reviewed_neighbours()).neighbours
        reviewed = batch.co_clicked.filter_by_role(reviewed, Role.REVIEWED)
        min_similarities = np.zeros(len(batch.slots))
        is_full = np.diff(tagged.indptr) >= NEIGHBOUR_COUNT
        min_similarities[is_full] = tagged.data[tagged.indptr[1:][is_full] - 1]
        is_near = reviewed.data >= min_similarities[offsets_to_row_indices(reviewed.indptr)]
        reviewed = sparse.filter_entries(reviewed, is_near)
        return reviewed if reviewed.nnz else None

    @cached_property
    def _tallies(self) -> list[VoteTally]:
        blocs = self.batch.find_voting_blocs(self.neighbours)
        bloc_sizes = np.bincount(blocs)[blocs]
        return [
            VoteTally(
                self.batch.catalogue, self.neighbours, bloc_sizes, self._reviewed_neighbours, power
            )
            for power in self.powers
        ]

    def candidates(self) -> list[Matrix]:
        return [tally.shares for tally in self._tallies]

    def features(self, pairs: Pairs) -> dict[str, Array]:
        features = {}
        for power, tally in zip(self.powers, self._tallies, strict=True):
            total_weight = tally.get_total_weight(pairs)
            features[f"share^{power}"] = np.sqrt(pairs.get_values(tally.shares))
            features[f"strength^{power}"] = np.log1p(total_weight ** np.float32(1 / power))
        return features

    def support(self, pairs: Pairs) -> Array | float:
        if self.half_support is None:
            return 0.0
        tally = self._tallies[-1]
        # A single distant neighbour has a share of 1, but must give little support.
        total_weight = tally.get_total_weight(pairs)
        strength = total_weight / (total_weight + self.half_support)
        return np.asarray(_MAX_SUPPORT * pairs.get_values(tally.shares) * strength)

    def explain(self, tag: int) -> Iterator[Voter]:
        matrices = self.neighbours, self._reviewed_neighbours
        voters = sparse.concatenate_row_entries(*(rows for rows in matrices if rows is not None))
        return find_top_voters(tag, voters, self.batch.catalogue, self.name)


def find_top_voters(
    tag: int, neighbours: Matrix, catalogue: Catalogue, signal: str
) -> Iterator[Voter]:
    """Yield the highest-weighted videos that have `tag` in the single row `neighbours`."""
    entries = catalogue.build_tag_matrix(neighbours.indices)[:, [tag]].nonzero()[0]
    entries = entries[neighbours.data[entries] > 0]
    order = np.argsort(-neighbours.data[entries], kind="stable")
    for entry in entries[order[:_MAX_EXPLAINED_VOTERS]]:
        slot, weight = neighbours.indices[entry], round(float(neighbours.data[entry]), 4)
        yield Voter(catalogue.ids[slot], catalogue.titles[slot], signal, weight)
