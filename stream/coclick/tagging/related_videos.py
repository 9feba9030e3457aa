"""Video similarity over all the evidence, for related videos and for the query filter."""

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.signals.batch import Batch

# The co-click similarity that contributes half of the maximum co-click score.
_CO_CLICK_HALF_SATURATION = 0.2
_PAIR_BATCH_SIZE = 10_000


def compute_content_similarities(batch: Batch, left_slots: Slots, right_slots: Slots) -> Array:
    """Return 3 × pairs: the cosines of two videos' words, embeddings and tags.

    `batch` only provides the indexes and embeddings: the videos need not be in it.
    """
    slots, rows = np.unique(np.concatenate([left_slots, right_slots]), return_inverse=True)
    words = batch.indexes.compute_vectors("cosine", slots)
    tags = batch.indexes.compute_vectors("tags", slots)
    embeddings, chunks = batch.get_video_embeddings(slots), []
    chunk_count = len(left_slots) // _PAIR_BATCH_SIZE + 1
    for left, right in np.array_split(rows.reshape(2, -1), chunk_count, axis=1):
        embedding_cosines = np.einsum("ij,ij->i", embeddings[left], embeddings[right])
        word_cosines = _compute_sparse_dots(words[left], words[right])
        tag_cosines = _compute_sparse_dots(tags[left], tags[right])
        chunks.append([word_cosines, embedding_cosines, tag_cosines])
    return np.concatenate(chunks, axis=1)


def _compute_sparse_dots(left: Matrix, right: Matrix) -> Array:
    """Return the dot product of each row of `left` with the same row of `right`."""
    return sparse.sum_rows(sparse.with_values(left, left.data * sparse.gather_values(right, left)))


def find_related_videos(batch: Batch, limit: int) -> Matrix:
    """Return videos × slots: up to `limit` related videos each, best first, scored in [0, 1].

    Co-clicks contribute at most 0.4. On their own they would relate every video to the few most
    popular ones, and give nothing for a video without clicks.
    """
    slots, keys, indexes = batch.slots, batch.catalogue.keys, batch.indexes
    co_clicked = batch.co_clicked.load_rows(slots)
    sources = [co_clicked, *(indexes.search(key, slots) for key in sorted(indexes.index_keys))]
    pairs = sparse.weighted_sum(*((1, neighbours) for neighbours in sources))
    clicks = sparse.gather_values(co_clicked, pairs)
    left_slots = slots[offsets_to_row_indices(pairs.indptr)]
    content = compute_content_similarities(batch, left_slots, pairs.indices).clip(0, 1)
    scores = 0.2 * content.sum(axis=0) + 0.4 * clicks / (clicks + _CO_CLICK_HALF_SATURATION)
    return sparse.top_k(sparse.with_values(pairs, scores), limit, keys[slots], keys)
