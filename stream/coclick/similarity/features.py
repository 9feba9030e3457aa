"""Tf-idf vectors over hashed words, so that a new word needs no retraining."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.jit import compiled
from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array

FEATURE_COUNT = 2**20

# A batch of texts: offsets, and the concatenated word hashes.
Texts = tuple[Array, Array]


def texts_of(word_lists: Sequence[Sequence[int]]) -> Texts:
    """Pack lists of word hashes into `(offsets, words)`."""
    words = np.fromiter(chain.from_iterable(word_lists), np.uint32)
    return lengths_to_offsets(list(map(len, word_lists))), words


def inverse_frequencies(texts: Texts) -> Array:
    """Return each feature's idf: 1 + ln((1 + text count) / (1 + document frequency))."""
    features = tf_idf(texts, np.ones(FEATURE_COUNT, np.float32)).indices
    document_frequencies = np.bincount(features, minlength=FEATURE_COUNT)
    return (np.log(len(texts[0]) / (1 + document_frequencies)) + 1).astype(np.float32)


def tf_idf(texts: Texts, idf: Array) -> Matrix:
    """Return unit rows of (1 + ln tf) × idf with sorted columns, so dot products are cosines."""
    offsets, features = np.asarray(texts[0], np.int64), (texts[1] % FEATURE_COUNT).astype(np.int32)
    return sparse.build_matrix(
        *_compute_tf_idf(offsets, features, np.asarray(idf, np.float32)), FEATURE_COUNT
    )


@compiled
def _compute_tf_idf(offsets: Array, features: Array, idf: Array) -> tuple[Array, Array, Array]:
    row_offsets, distinct, values = _count_features(offsets, features)
    for index in range(len(values)):
        if values[index] > 1:
            values[index] = 1 + np.log(values[index])
    for index in range(len(values)):
        values[index] *= idf[distinct[index]]
    for row in range(len(row_offsets) - 1):
        squared_norm = 1e-30
        for index in range(row_offsets[row], row_offsets[row + 1]):
            squared_norm += values[index] ** 2
        for index in range(row_offsets[row], row_offsets[row + 1]):
            values[index] /= np.sqrt(squared_norm)
    return row_offsets, distinct, values


@compiled
def _count_features(offsets: Array, features: Array) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of term frequencies: offsets, sorted distinct features and counts."""
    row_offsets = np.zeros(len(offsets), np.int64)
    distinct, counts = np.empty_like(features), np.zeros(len(features), np.float32)
    for row in range(len(offsets) - 1):
        first, last, end = offsets[row], offsets[row + 1], row_offsets[row]
        # Rank sort: a feature's index is the count of smaller ones. It is quadratic but
        # branch-free, and both video texts and queries have length limits.
        for source in range(first, last):
            target = first
            for other in range(np.uint64(first), np.uint64(last)):
                target += features[other] < features[source]
            distinct[target] = features[source]
            counts[target] += 1
        # Duplicates share an index, which leaves gaps to compact.
        for index in range(first, last):
            distinct[end], counts[end] = distinct[index], counts[index]
            end += counts[index] > 0
        row_offsets[row + 1] = end
    return row_offsets, distinct[: row_offsets[-1]], counts[: row_offsets[-1]]
