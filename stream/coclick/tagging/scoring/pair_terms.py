"""Tag × word cross features, which generalize a verdict to the same tag on similar videos."""

from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue
from coclick.similarity.features import FEATURE_COUNT, tf_idf

_MAX_WORDS_PER_VIDEO = 32


class PairTerms(NamedTuple):
    """One item for each (video, tag) pair and each of the video's top words by tf-idf."""

    pair_indices: Array
    # Identifies the combination of tag and word.
    keys: Keys
    # The word's tf-idf weight.
    weights: Array

    @classmethod
    def from_pairs(cls, catalogue: Catalogue, idf: Array, slots: Slots, tags: Array) -> PairTerms:
        videos, video_indices = np.unique(slots, return_inverse=True)
        texts = tf_idf(catalogue.texts.words.gather(videos), idf)
        rows = offsets_to_row_indices(texts.indptr)
        ranks = np.argsort(np.lexsort((-texts.data, rows))) - texts.indptr[rows]
        words = sparse.filter_entries(texts, ranks < _MAX_WORDS_PER_VIDEO)[video_indices]
        pair_indices = offsets_to_row_indices(words.indptr)
        keys = tags[pair_indices].astype(np.int64) * FEATURE_COUNT + words.indices
        return cls(pair_indices, keys, words.data)

    def sum_by_pair(self, values: Array, pair_count: int) -> Array:
        """Return each pair's sum of `weights * values`, where `values` has one item per term."""
        return np.asarray(np.bincount(self.pair_indices, self.weights * values, pair_count), float)
