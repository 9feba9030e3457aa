"""Nearest neighbours by dot product, at a cost that does not grow with the catalogue."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import sort_unique
from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots

# A term's posting list is truncated to the videos in which it has the highest weights.
MAX_POSTINGS_PER_TERM = 2000
# Larger segments of dense vectors use approximate search.
MAX_EXACT_SEARCH_VECTORS = 25_000
_PROBED_VECTORS = 6000
_MAX_MERGED_SEGMENT_SIZE = 10_000
_EMBEDDING_BATCH_SIZE = 20_000
_TRAINING_VECTORS_PER_CLUSTER = 64
# Returns the sparse or dense vectors of the videos in the given slots.
VectorGetter = Callable[[Slots], Any]


class _InvertedIndex(Remappable):
    """An inverted index of sparse vectors."""

    def __init__(self, vectors: Matrix, keys: Keys) -> None:
        postings = vectors.T.tocsr()
        limit = MAX_POSTINGS_PER_TERM
        if len(keys) > limit and np.diff(postings.indptr).max(initial=0) > limit:
            postings = sparse.top_k(postings, limit, np.arange(postings.shape[0]), keys)
        self._postings = postings

    def remap_arrays(self, remap: Remap) -> None:
        postings = self._postings
        postings.indptr, postings.indices = remap(postings.indptr), remap(postings.indices)
        postings.data = remap(postings.data)

    def compute_scores(self, queries: Matrix, k: int) -> Matrix:
        # Ignore terms that were added after this index was built.
        known = sparse.filter_entries(queries, queries.indices < self._postings.shape[0])
        return sparse.multiply(known, self._postings)


def _round_to_grid(vectors: Array) -> Array:
    """Round each row to 11 bits of its norm, so that float32 dot products are exact.

    Otherwise BLAS rounds by a row's position in the matrix, and that would break ties.
    """
    _, exponents = np.frexp(0.75 * np.linalg.norm(vectors, axis=1, keepdims=True))
    return np.asarray(np.ldexp(np.rint(np.ldexp(vectors, 11 - exponents)), exponents - 11))


class _FlatIndex(Remappable):
    """Exact search over dense vectors."""

    def __init__(self, vectors: Array) -> None:
        self._vectors = _round_to_grid(vectors)

    def remap_arrays(self, remap: Remap) -> None:
        self._vectors = remap(self._vectors)

    def compute_scores(self, queries: Array, k: int) -> Array:
        return np.asarray(_round_to_grid(queries) @ self._vectors.T)


class _IvfIndex(Remappable):
    """A Faiss IVF index, serialized to an array that can be memory-mapped and read zero-copy."""

    def __init__(self, slots: Slots, get_vectors: VectorGetter) -> None:
        import faiss

        count, cluster_count = len(slots), int(np.sqrt(len(slots)))
        sample = get_vectors(
            slots[:: max(count // (_TRAINING_VECTORS_PER_CLUSTER * cluster_count), 1)]
        )
        # 8-bit quantization: with a million vectors, search is bound by memory bandwidth.
        index_type = f"IVF{cluster_count},SQ8"
        index: Any = faiss.index_factory(sample.shape[1], index_type, faiss.METRIC_INNER_PRODUCT)
        index.cp.niter, index.cp.spherical = 8, True
        index.train(sample)
        # Add in batches, since the float32 vectors take four times the memory of the index.
        for start in range(0, count, _EMBEDDING_BATCH_SIZE):
            index.add(get_vectors(slots[start : start + _EMBEDDING_BATCH_SIZE]))
        index.nprobe = max(8, _PROBED_VECTORS * cluster_count // count)
        self._serialized: Array = faiss.serialize_index(index)

    def remap_arrays(self, remap: Remap) -> None:
        self._serialized = remap(self._serialized)

    def compute_scores(self, queries: Array, k: int) -> Matrix:
        import faiss

        serialized = self._serialized
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(serialized), serialized.size)  # type: ignore[attr-defined]
        index = faiss.read_index(reader)
        values, columns = index.search(queries, k)
        is_valid = columns >= 0
        offsets = lengths_to_offsets(is_valid.sum(axis=1))
        return sparse.build_matrix(offsets, columns[is_valid], values[is_valid], index.ntotal)


class _Segment(Remappable):
    """An immutable index of some videos. A changed video is marked deleted, not updated."""

    def __init__(self, slots: Slots, keys: Keys, get_vectors: VectorGetter) -> None:
        self.slots, self.keys = slots, keys[slots]
        self.is_live = np.ones(len(slots), bool)
        self._index: _InvertedIndex | _IvfIndex | _FlatIndex
        if not isinstance(get_vectors(slots[:1]), np.ndarray):
            self._index = _InvertedIndex(get_vectors(slots), self.keys)
        elif len(slots) > MAX_EXACT_SEARCH_VECTORS:
            self._index = _IvfIndex(slots, get_vectors)
        else:
            self._index = _FlatIndex(get_vectors(slots))

    def remap_arrays(self, remap: Remap) -> None:
        self.slots, self.keys = remap(self.slots), remap(self.keys)
        self.is_live = remap(self.is_live)

    def mark_deleted(self, slots: Slots) -> None:
        indices = np.minimum(np.searchsorted(self.slots, slots), len(self.slots) - 1)
        self.is_live[indices[self.slots[indices] == slots]] = False

    def compute_scores(self, queries: Matrix | Array, k: int) -> Matrix | Array:
        """Return queries × `self.slots`, including at least each query's top `k` scores."""
        scores = self._index.compute_scores(queries, k + 10)
        if isinstance(scores, np.ndarray):
            scores[:, ~self.is_live] = 0
        else:
            scores.data *= self.is_live.take(scores.indices)
        return scores


class VectorIndex:
    """A nearest-neighbour index of sparse or dense vectors that supports incremental updates.

    Changes go into small segments, which merge as they grow, so no update rebuilds the index.
    """

    def __init__(self, slots: Slots, keys: Keys, get_vectors: VectorGetter) -> None:
        """`slots` must be sorted. In all methods, `keys` maps every slot to its video key."""
        self._segments = [_Segment(slots, keys, get_vectors)] if len(slots) else []

    def __bool__(self) -> bool:
        return bool(self._segments)

    def replace(
        self, changed: Slots, members: Slots, keys: Keys, get_vectors: VectorGetter
    ) -> None:
        """Remove the `changed` slots, then index `members`, which is a subset of them."""
        for segment in self._segments:
            segment.mark_deleted(changed)
        while self._segments and len(self._segments[-1].slots) <= min(
            2 * len(members), _MAX_MERGED_SEGMENT_SIZE
        ):
            last = self._segments.pop()
            members = sort_unique(members, last.slots[last.is_live])
        if len(members):
            self._segments.append(_Segment(members, keys, get_vectors))

    def search(self, queries: Matrix | Array, k: int, query_slots: Array, keys: Keys) -> Matrix:
        """Return queries × slots with the top `k` scores of each query, excluding its own slot."""
        no_channels = np.zeros(len(query_slots), np.int64)
        return self.search_by_channel(queries, k, query_slots, keys, keys, no_channels)[0]

    def search_by_channel(
        self,
        queries: Matrix | Array,
        k: int,
        query_slots: Array,
        keys: Keys,
        channels: Keys,
        query_channels: Keys,
    ) -> tuple[Matrix, Matrix]:
        """Return the top `k` outside each query's channel, and the top `k` inside it.

        `channels` maps every slot to its channel key. Nothing is inside a query channel of 0.
        """
        query_keys, width = keys[query_slots], len(keys)
        sides = tuple([sparse.build_empty_matrix(len(query_slots), width)] for _ in range(2))
        for segment in self._segments:
            parts = [segment.compute_scores(queries, k + 1)]
            if query_channels.any():
                parts = _split_by_channel(parts[0], channels[segment.slots], query_channels)
            for side, scores in zip(sides, parts, strict=False):
                best = sparse.top_k(scores, k + 1, query_keys, segment.keys)
                slots = segment.slots[best.indices]
                side.append(sparse.build_matrix(best.indptr, slots, best.data, width))
        outside, inside = (
            sparse.drop_self_entries(sparse.concatenate_row_entries(*side), query_slots)
            for side in sides
        )
        return sparse.top_k(outside, k, query_keys, keys), sparse.top_k(inside, k, query_keys, keys)


def _split_by_channel(
    scores: Matrix | Array, channels: Keys, query_channels: Keys
) -> list[Matrix | Array]:
    """Return the scores outside and inside each query's channel. `scores` is overwritten."""
    query_channels = np.where(query_channels == 0, -1, query_channels)
    if isinstance(scores, np.ndarray):
        rows, columns = np.nonzero(query_channels[:, None] == channels)
        offsets = np.searchsorted(rows, np.arange(len(scores) + 1))
        inside = sparse.build_matrix(offsets, columns, scores[rows, columns], len(channels))
        scores[rows, columns] = 0
    else:
        is_inside = channels.take(scores.indices) == query_channels.repeat(np.diff(scores.indptr))
        inside = sparse.filter_entries(scores, is_inside)
        scores.data[is_inside] = 0
    return [scores, inside]
