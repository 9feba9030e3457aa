"""The influence that a verdict on one video would have on its neighbours' scores."""

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Slots
from coclick.catalogue.video_tags import Role
from coclick.tagging.tagger import Tagger

# Votes are weighted by `similarity ** power`, so the nearest neighbours dominate as in the blend.
_CLICKS_POWER, _TEXT_POWER = 2, 3


def compute_influence(tagger: Tagger, slots: Slots) -> Matrix:
    """Return `slots` × all slots: the vote share that a verdict on each neighbour would have.

    The share is large where a video has few tagged neighbours, or only more distant ones.
    """
    empty = sparse.build_empty_matrix(len(slots), len(tagger.catalogue))
    text_neighbours = sparse.concatenate_row_entries(empty, *tagger.find_text_neighbours(slots))
    return sparse.weighted_sum(
        (1, _compute_vote_shares(tagger, tagger.neighbours.load_rows(slots), _CLICKS_POWER)),
        (1, _compute_vote_shares(tagger, text_neighbours, _TEXT_POWER)),
    )


def _compute_vote_shares(tagger: Tagger, similarities: Matrix, power: int) -> Matrix:
    """Return the share that each untagged neighbour would have if it joined the tagged voters."""
    votes = sparse.with_values(similarities, similarities.data**power)
    is_tagged = tagger.catalogue.get_roles(votes.indices) == Role.TAGGED
    tagged_weights = sparse.sum_rows(sparse.filter_entries(votes, is_tagged))
    totals = tagged_weights[offsets_to_row_indices(votes.indptr)] + votes.data
    shares = sparse.with_values(votes, votes.data / np.maximum(totals, 1e-30))
    return sparse.filter_entries(shares, ~is_tagged)
