"""Co-click similarity (Yao et al. 2013, equation 1): ω(i, j) = C_ij / √(C_i C_j).

C_ij is the number of contexts in which both videos were clicked, and C_i the number in which
video i was. Both are derived from the edges on read. Reads are truncated to `MAX_EDGES_PER_NODE`
edges, so the C_ij of a high-degree video is an estimate.
"""

from collections.abc import Callable

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.slots import SlotTable
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.similarity.graph import MAX_EDGES_PER_NODE, ClickGraph, Edges

# For each video i, C_j is read for only this many videos, those with the highest C_ij.
MAX_COCLICK_CANDIDATES = 1000


def count_coclicks(
    graph: ClickGraph,
    slots: SlotTable,
    videos: Slots,
    weighted: bool = False,
    edges: Edges | None = None,
) -> Matrix:
    """Return C_ij as a `videos` × slots matrix.

    `weighted` discounts contexts with many videos, and edges far below their context's highest
    weight, which limits the effect of accidental clicks and crawlers. `edges` replaces the videos'
    stored edges.
    """
    keys = slots.keys[videos]
    video_edges = edges or graph.read_video_edges(keys)
    contexts, context_indices = np.unique(video_edges.peers, return_inverse=True)
    context_edges = graph.read_context_edges(contexts)
    left_values = _compute_edge_multiplicities(graph, keys, video_edges)
    right_values: Array | float = 1.0
    if weighted:
        scales = _compute_context_scales(context_edges)
        left_values = left_values * np.log1p(video_edges.weights) * scales[context_indices]
        context_rows = offsets_to_row_indices(context_edges.offsets)
        right_values = np.log1p(context_edges.weights) * scales[context_rows]
    clicked_slots = slots.find(context_edges.peers)
    # (videos × contexts) @ (contexts × slots)
    left = sparse.build_matrix(video_edges.offsets, context_indices, left_values, len(contexts))
    right = sparse.build_matrix(context_edges.offsets, clicked_slots, right_values, len(slots))
    return sparse.multiply(left, sparse.filter_entries(right, right.indices >= 0))


def _compute_edge_multiplicities(graph: ClickGraph, videos: Keys, edges: Edges) -> Array:
    """Return the number of contexts that each edge represents: 1, unless the read was truncated.

    Unread edges have low weights, so their count is spread over the edges up to the median weight.
    """
    multiplicities = np.ones(len(edges.peers))
    if len(truncated := np.flatnonzero(np.diff(edges.offsets) == MAX_EDGES_PER_NODE)):
        indices = edges.offsets[truncated, None] + np.arange(MAX_EDGES_PER_NODE)
        weights = edges.weights[indices]
        is_low = weights <= np.median(weights, axis=1, keepdims=True)
        unread_counts = np.maximum(graph.read_degrees(videos[truncated]) - MAX_EDGES_PER_NODE, 0)
        multiplicities[indices] += is_low * (unread_counts / is_low.sum(axis=1))[:, None]
    return multiplicities


def count_shared_contexts(graph: ClickGraph, slots: SlotTable, video: int, others: Slots) -> Array:
    """Return C_ij between `video` and each of `others`, rounded and capped at C_j."""
    counts = count_coclicks(graph, slots, np.array([video], np.int32))[:, others].toarray()[0]
    return np.asarray(np.minimum(counts.round(), graph.read_degrees(slots.keys[others])), np.int64)


def is_count_estimated(graph: ClickGraph, video: Keys) -> bool:
    """Return whether the edges of one video, or of any of its contexts, are truncated on read."""
    context_edges = graph.read_context_edges(graph.read_video_edges(video).peers)
    return bool(
        graph.read_degrees(video)[0] > MAX_EDGES_PER_NODE
        or MAX_EDGES_PER_NODE in np.diff(context_edges.offsets)
    )


def _compute_context_scales(edges: Edges) -> Array:
    """Return degree^(-1/4) / ln(1 + highest edge weight) for each context."""
    max_weights = np.ones(len(edges.offsets) - 1)
    np.maximum.at(max_weights, offsets_to_row_indices(edges.offsets), edges.weights.astype(float))
    scales: Array = np.maximum(np.diff(edges.offsets), 1) ** -0.25 / np.log1p(max_weights)
    return scales


def compute_coclick_similarity(
    graph: ClickGraph,
    slots: SlotTable,
    videos: Slots,
    is_usable: Callable[[Array], Array],
    weighted: bool = False,
    edges: Edges | None = None,
) -> Matrix:
    """Return ω as a `videos` × slots matrix, for the other slots that `is_usable` selects.

    `edges` replaces the stored edges of `videos`.
    """
    counts = sparse.drop_self_entries(count_coclicks(graph, slots, videos, weighted, edges), videos)
    counts = sparse.filter_entries(counts, is_usable(counts.indices))
    if np.diff(counts.indptr).max(initial=0) > MAX_COCLICK_CANDIDATES:
        counts = sparse.top_k(counts, MAX_COCLICK_CANDIDATES, slots.keys[videos], slots.keys)
    unique_slots = SlotTable()
    inverse = unique_slots.add(np.concatenate([videos, counts.indices]))
    degrees = np.maximum(graph.read_degrees(slots.keys[unique_slots.keys]), 1.0)[inverse]
    if edges:
        degrees[: len(videos)] = np.diff(edges.offsets)
    row_degrees = degrees[offsets_to_row_indices(counts.indptr)]
    column_degrees = degrees[len(videos) :]
    # An estimate of C_ij may exceed its upper bound, min(C_i, C_j).
    shared_counts = np.minimum(counts.data, np.minimum(row_degrees, column_degrees))
    return sparse.with_values(counts, shared_counts / np.sqrt(row_degrees * column_degrees))
