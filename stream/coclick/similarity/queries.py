"""Each video's public queries, which meet the privacy threshold, and its search terms."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array, Keys
from coclick.events.identity import QUERY_BIT
from coclick.events.text import strip_separators
from coclick.similarity.graph import ClickGraph, Edges

MAX_SEARCH_TERMS = 10
_MAX_QUERIES_PER_VIDEO, _MAX_SEARCH_TERM_CHARS = 30, 100
# An edge is noise if its weight is below this fraction of the query's total weight, and below
# twice this fraction of the query's highest weight.
_NOISE_FRACTION = 0.1


class PublicQuery(NamedTuple):
    text: str
    weight: int
    # False if the video has so few of the query's clicks that they are noise.
    is_characteristic: bool


def read_public_queries(
    graph: ClickGraph, videos: Keys, limit: int = _MAX_QUERIES_PER_VIDEO
) -> list[list[PublicQuery]]:
    """Return each video's top `limit` public queries by weight. No other query text is read."""
    return resolve_public_queries(graph, graph.read_video_edges(videos), limit)


def select_public_query_edges(edges: Edges, limit: int = _MAX_QUERIES_PER_VIDEO) -> Edges:
    """Return each video's top `limit` edges to public queries, in descending order of weight."""
    edges = edges.filter(edges.meets_privacy_threshold & (edges.peers & QUERY_BIT > 0))
    rows = offsets_to_row_indices(edges.offsets)
    order = np.lexsort((edges.peers, -edges.weights, rows))
    ranked = Edges(
        edges.offsets, edges.peers[order], edges.weights[order], edges.meets_privacy_threshold
    )
    return ranked.filter(np.arange(len(order)) - edges.offsets[rows] < limit)


def resolve_public_queries(
    graph: ClickGraph, edges: Edges, limit: int = _MAX_QUERIES_PER_VIDEO
) -> list[list[PublicQuery]]:
    """Like `read_public_queries`, for videos whose `edges` have already been read."""
    edges = select_public_query_edges(edges, limit)
    contexts, context_indices = np.unique(edges.peers, return_inverse=True)
    texts = graph.read_query_texts(contexts)
    thresholds = _compute_noise_thresholds(graph.read_context_edges(contexts))
    columns = (
        offsets_to_row_indices(edges.offsets).tolist(),
        context_indices.tolist(),
        edges.weights.tolist(),
        (edges.weights >= thresholds[context_indices]).tolist(),
    )
    queries: list[list[PublicQuery]] = [[] for _ in edges.offsets[1:]]
    for row, context_index, weight, is_characteristic in zip(*columns, strict=True):
        if text := texts[context_index]:
            queries[row].append(PublicQuery(text, weight, is_characteristic))
    return queries


def _compute_noise_thresholds(context_edges: Edges) -> Array:
    """Return, for each context, the edge weight below which an edge is noise."""
    rows, weights = offsets_to_row_indices(context_edges.offsets), context_edges.weights
    max_weights = np.zeros(len(context_edges.offsets) - 1, np.int64)
    np.maximum.at(max_weights, rows, weights)
    total_weights = np.bincount(rows, weights, len(max_weights))
    thresholds: Array = _NOISE_FRACTION * np.minimum(total_weights, 2 * max_weights)
    return thresholds


def select_search_terms(queries: list[PublicQuery]) -> list[str]:
    """Return the top characteristic queries. `queries` must be in descending order of weight.

    Queries that differ only in spacing and punctuation are merged into the most frequent one.

    >>> weights = {"bf 3": 9, "x": 8, "bf3": 5}
    >>> select_search_terms([PublicQuery(text, weight, True) for text, weight in weights.items()])
    ['bf 3', 'x']
    """
    weights: Counter[str] = Counter()
    representatives: dict[str, PublicQuery] = {}
    for query in queries:
        if len(query.text) <= _MAX_SEARCH_TERM_CHARS and (key := strip_separators(query.text)):
            representatives.setdefault(key, query)
            weights[key] += query.weight
    ranked = (representatives[key] for key, _ in weights.most_common())
    return [query.text for query in ranked if query.is_characteristic][:MAX_SEARCH_TERMS]
