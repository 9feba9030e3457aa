"""Weighted neighbour voting (WN) and tag propagation (TP), from Yao et al. 2013, section 4.

Both give each other video a weight. A tag's relevance is the total weight of the videos with it.
"""

import math
from collections.abc import Callable

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots

# Returns one sparse row for each of the given slots.
type RowLoader = Callable[[Array], Matrix]

_MAX_STEPS = 100


def compute_neighbour_votes(neighbours: Matrix, load_tags: RowLoader) -> Matrix:
    """Return videos × tags by equation 6: rel(t, i) = Σ_j ω(i, j) I(t, j).

    >>> weights = np.array([0.5, 0.25])
    >>> neighbours = sparse.build_matrix(np.array([0, 2]), np.array([0, 1]), weights, 2)
    >>> tags = sparse.build_matrix(np.array([0, 2, 3]), np.array([0, 1, 1]), 1.0, 2)
    >>> compute_neighbour_votes(neighbours, lambda videos: tags[videos]).toarray().tolist()
    [[0.5, 0.75]]
    """
    return sparse.multiply_by_fetched_rows(neighbours, load_tags)


def compute_propagation_weights(
    videos: Slots,
    load_rows: RowLoader,
    keys: Keys,
    damping: float,
    tolerance: float = 0.07,
    beam_width: int = 60,
    max_neighbours: int = 400,
) -> Matrix:
    """Return the weights under which equation 6 gives tag propagation's TR (equations 7 and 8).

    For symmetric ω with degrees d, TR(t, v) = d_v Σ_u PPR_v(u) I(t, u) / d_u, where PPR_v is the
    random walk that restarts at v with probability 1 − `damping`. The walk is bounded: it stops
    once all but `tolerance` of its mass has restarted, each step expands the `beam_width` videos
    with the largest residual, and each result row is truncated to `max_neighbours`.
    """
    degrees = np.zeros(len(keys), np.float32)

    def load_transitions(slots: Slots) -> Matrix:
        rows = load_rows(slots)
        degrees[slots] = sparse.sum_rows(rows)
        return sparse.divide_rows(rows, degrees[slots])

    residual = sparse.build_matrix(np.arange(len(videos) + 1), videos, 1.0, len(keys))
    expanded = sparse.build_empty_matrix(*residual.shape)
    for _ in range(min(math.ceil(math.log(tolerance, damping)), _MAX_STEPS)):
        frontier = sparse.top_k(residual, beam_width, keys[videos], keys)
        expanded = sparse.weighted_sum((1, expanded), (1, frontier))
        pushed = sparse.multiply_by_fetched_rows(frontier, load_transitions)
        residual = sparse.weighted_sum((1, residual), (-1, frontier), (damping, pushed))
    visits = sparse.weighted_sum((1 - damping, expanded), (1 - damping, residual))
    visits = sparse.top_k(visits, max_neighbours, keys[videos], keys)
    source_degrees = degrees[videos][offsets_to_row_indices(visits.indptr)]
    target_degrees = degrees[visits.indices] * (sparse.gather_values(expanded, visits) > 0)
    # Loading the rows of unexpanded videos would triple the cost. They, and videos without a stored
    # row, are assumed to have the source's degree.
    ratios = np.divide(
        source_degrees, target_degrees, out=np.ones_like(source_degrees), where=target_degrees > 0
    )
    return sparse.with_values(visits, visits.data * ratios)
