"""Unigram language models of videos, and the likelihood of a tag's words under them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.jit import compiled
from coclick.arrays.keys import lookup_sorted
from coclick.arrays.ragged import RaggedArray, lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array

# The weight of the background model in Jelinek-Mercer smoothing.
SMOOTHING = 0.8
_FILTER_SIZE = 4096


def build_tag_matrix(rows: Sequence[Mapping[int, float]], tag_count: int) -> Matrix:
    """Convert one `{tag: value}` mapping per row to a sparse matrix."""
    tags = np.fromiter(chain.from_iterable(rows), np.int64)
    values = np.fromiter(chain.from_iterable(row.values() for row in rows), np.float32)
    return sparse.build_matrix(lengths_to_offsets(list(map(len, rows))), tags, values, tag_count)


class BackgroundModel(NamedTuple):
    """P_mle(word | collection) over all videos' queries. `words` is sorted."""

    words: Array
    probabilities: Array


class BagsOfWords:
    """P_mle(word | video) for a batch of videos, from one (video, word) item per occurrence."""

    def __init__(self, videos: Array, words: Array, weights: Array | None = None) -> None:
        self._keys, key_indices = np.unique(videos << 32 | words, return_inverse=True)
        totals = np.bincount(videos, weights)
        self._probabilities = np.bincount(key_indices, weights) / totals[self._keys >> 32]

    def build_background_model(self) -> BackgroundModel:
        """Estimate the collection model from document frequencies."""
        words, frequencies = np.unique(self._keys & 0xFFFFFFFF, return_counts=True)
        return BackgroundModel(words, frequencies / max(int(frequencies.sum()), 1))

    def compute_coverage(self, pairs: Matrix, tag_words: RaggedArray) -> Array:
        """Return, for each (video, tag) pair, the fraction of the tag's words in the video."""
        offsets, _, _, match_counts = self._match_words(pairs, tag_words)
        coverage: Array = match_counts / np.maximum(np.diff(offsets), 1)
        return coverage

    def compute_likelihood(
        self, pairs: Matrix, tag_words: RaggedArray, background: BackgroundModel | None = None
    ) -> Array:
        """Return each pair's likelihood, as a geometric mean over the tag's words.

        This is Tsikrika's equation 1, or equation 2 if `background` is given. As in retrieval, a
        video that has none of the words scores zero.
        """
        offsets, words, probabilities, match_counts = self._match_words(pairs, tag_words)
        pair_indices = offsets_to_row_indices(offsets)
        matched = np.flatnonzero(match_counts[pair_indices])
        words, probabilities = words[matched], probabilities[matched]
        if background:
            # The floor keeps a word that is in no query from zeroing every video's likelihood.
            prior = lookup_sorted(background.words, background.probabilities, words)
            probabilities = (1 - SMOOTHING) * probabilities + SMOOTHING * np.maximum(prior, 1e-6)
        with np.errstate(divide="ignore"):
            log_sums = np.bincount(pair_indices[matched], np.log(probabilities), pairs.nnz)
        return np.where(match_counts > 0, np.exp(log_sums / np.maximum(np.diff(offsets), 1)), 0)

    def _match_words(
        self, pairs: Matrix, tag_words: RaggedArray
    ) -> tuple[Array, Array, Array, Array]:
        """Return the pairs' tag words as offsets and words, P(word | video), and match counts."""
        offsets, words = tag_words.gather(pairs.indices)
        key_offsets = np.searchsorted(self._keys, np.arange(pairs.shape[0] + 1) << 32)
        probabilities = _lookup_words(
            key_offsets, self._keys, self._probabilities, offsets[pairs.indptr], words
        )
        match_counts = np.diff(lengths_to_offsets(probabilities > 0)[offsets])
        return offsets, words, probabilities, match_counts


@compiled
def _lookup_words(
    key_offsets: Array, keys: Array, values: Array, word_offsets: Array, words: Array
) -> Array:
    """Return each word's value among its video's `keys`, or 0. Both offsets are per video."""
    word_values, word_filter = np.zeros(len(words)), np.zeros(_FILTER_SIZE, np.int64)
    for video in range(len(word_offsets) - 1):
        video_keys = keys[key_offsets[video] : key_offsets[video + 1]]
        # Most words are absent, and the hash filter rejects them without a scan.
        for key in video_keys:
            word_filter[key % _FILTER_SIZE] = video + 1
        for word_index in range(word_offsets[video], word_offsets[video + 1]):
            if word_filter[words[word_index] % _FILTER_SIZE] > video:
                for key_index, key in enumerate(video_keys):
                    if key & 0xFFFFFFFF == words[word_index]:
                        word_values[word_index] = values[key_offsets[video] + key_index]
    return word_values
