"""Find queries that lead to the same videos.

Only edges that meet the privacy threshold count, so a rare query is neither returned nor has any
effect on the results.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.slots import SlotTable
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys
from coclick.events.identity import QUERY_BIT, hash_query
from coclick.events.text import normalize_text
from coclick.similarity.graph import Edges
from coclick.tagging.selection import round_scores
from coclick.tagging.tagger import TaggerInputs

# The candidates for a query are the top queries of its top videos.
_MAX_VIDEOS_PER_QUERY, _MAX_QUERIES_PER_VIDEO = 20, 100
_VIDEO_BATCH_SIZE = 2000


def iter_public_queries(inputs: TaggerInputs) -> Iterator[str]:
    """Yield each public, unblocked query once."""
    catalogue, seen = inputs.catalogue, SlotTable()
    videos = catalogue.keys[catalogue.get_visible_slots()]
    for start in range(0, len(videos), _VIDEO_BATCH_SIZE):
        previous_count = len(seen)
        seen.add(_read_public_query_edges(inputs, videos[start : start + _VIDEO_BATCH_SIZE]).peers)
        yield from filter(None, _read_allowed_texts(inputs, seen.keys[previous_count:]))


def find_related_queries(
    inputs: TaggerInputs, queries: Sequence[str], limit: int
) -> list[list[tuple[str, float]]]:
    """Return up to `limit` `(query, similarity)` tuples for each of `queries`, best first.

    Similarity is the cosine between the square roots of two queries' clicks per video. A private or
    blocked query gets an empty list, and so is indistinguishable from an unknown one.
    """
    video_keys = inputs.catalogue.keys
    keys = np.array([hash_query(normalize_text(query)) for query in queries], np.int64)
    is_allowed = np.array(list(map(bool, _read_allowed_texts(inputs, keys))))
    vectors = _build_click_vectors(inputs, keys)
    top_videos = sparse.top_k(vectors, _MAX_VIDEOS_PER_QUERY, keys, video_keys)
    videos, video_columns = np.unique(top_videos.indices, return_inverse=True)
    top_videos = sparse.build_matrix(top_videos.indptr, video_columns, 1.0, len(videos))

    edges = _read_public_query_edges(inputs, video_keys[videos])
    candidates, columns = np.unique(edges.peers, return_inverse=True)
    texts = _read_allowed_texts(inputs, candidates)
    top_queries = sparse.build_matrix(edges.offsets, columns, edges.weights, len(candidates))
    top_queries = sparse.filter_entries(
        top_queries, np.array(list(map(bool, texts)), bool)[columns]
    )
    top_queries = sparse.top_k(top_queries, _MAX_QUERIES_PER_VIDEO, video_keys[videos], candidates)

    pairs = sparse.multiply(top_videos, top_queries)
    rows = offsets_to_row_indices(pairs.indptr)
    pairs = sparse.filter_entries(
        pairs, is_allowed[rows] & (candidates[pairs.indices] != keys[rows])
    )
    best = sparse.top_k(
        _compute_cosines(inputs, vectors, candidates, pairs), limit, keys, candidates
    )
    scores = round_scores(best.data).tolist()
    related = [(texts[column], score) for column, score in zip(best.indices, scores, strict=True)]
    return [related[start:end] for start, end in pairwise(best.indptr.tolist())]


def _compute_cosines(
    inputs: TaggerInputs, vectors: Matrix, candidates: Keys, pairs: Matrix
) -> Matrix:
    """Return the cosines at the entries of `pairs`, which is rows of `vectors` × `candidates`."""
    used_candidates, columns = np.unique(pairs.indices, return_inverse=True)
    others = _build_click_vectors(inputs, candidates[used_candidates])
    # Compact the video columns, since a transpose is linear in the number of columns.
    videos, compact = np.unique(
        np.concatenate([vectors.indices, others.indices]), return_inverse=True
    )
    left = sparse.build_matrix(vectors.indptr, compact[: vectors.nnz], vectors.data, len(videos))
    right = sparse.build_matrix(others.indptr, compact[vectors.nnz :], others.data, len(videos))
    pattern = sparse.build_matrix(pairs.indptr, columns, 1.0, len(used_candidates))
    cosines = sparse.multiply(left, right.T.tocsr())
    return sparse.with_values(pairs, sparse.gather_values(cosines, pattern))


def _build_click_vectors(inputs: TaggerInputs, queries: Keys) -> Matrix:
    """Return `queries` × slots: the square roots of the clicks on visible videos, as unit rows."""
    catalogue, edges = inputs.catalogue, inputs.graph.read_context_edges(queries)
    slots: Array = catalogue.slots.find(edges.peers)
    mask = edges.meets_privacy_threshold & (slots >= 0)
    mask[mask] = catalogue.visible[slots[mask]]
    edges = edges.filter(mask)
    roots = sparse.build_matrix(edges.offsets, slots[mask], np.sqrt(edges.weights), len(catalogue))
    return sparse.normalize_rows(roots)


def _read_public_query_edges(inputs: TaggerInputs, videos: Keys) -> Edges:
    edges = inputs.graph.read_video_edges(videos)
    return edges.filter(edges.meets_privacy_threshold & (edges.peers & QUERY_BIT > 0))


def _read_allowed_texts(inputs: TaggerInputs, queries: Keys) -> list[str]:
    """Return each query's text, or "" if it is blocked, was erased or was never stored."""
    is_blocked = inputs.blocks.is_term_blocked
    return ["" if is_blocked(text) else text for text in inputs.graph.read_query_texts(queries)]
