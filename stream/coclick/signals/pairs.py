"""The (video, tag) pairs for which signals compute features."""

from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.kernels import compute_row_dots
from coclick.arrays.keys import factorize_ids
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.signals.batch import Batch


class Pairs:
    """The entries of `matrix`, videos × tags. Each array attribute has one item per pair."""

    def __init__(self, batch: Batch, matrix: Matrix) -> None:
        catalogue, self._batch, self.matrix = batch.catalogue, batch, matrix
        # The video's row in the batch, and its slot in the catalogue.
        self.rows: Array = offsets_to_row_indices(matrix.indptr)
        self.slots: Slots = batch.slots[self.rows]
        self.tags: Array = matrix.indices
        self.tag_keys = catalogue.vocabulary.keys[self.tags]
        self.is_concept: Array = np.isin(self.tags, catalogue.vocabulary.concepts)
        # The number of other videos that have the tag.
        has_tag = self.get_values(catalogue.build_tag_matrix(batch.slots)) > 0
        is_counted = has_tag & catalogue.visible[self.slots]
        self.other_video_counts: Array = catalogue.vocabulary.video_counts[self.tags] - is_counted
        # The key of the video's group, and whether any video outside it has the tag.
        self.groups: Array = batch.groups[self.rows]
        is_exclusive = catalogue.vocabulary.is_exclusive_to(self.tags, self.groups)
        self.is_used_outside_group: Array = (self.other_video_counts > 0) & ~is_exclusive

    @cached_property
    def video_in_sample(self) -> Array:
        """Whether the video was passed to `Signal.learn`."""
        return np.asarray(np.diff(self._batch.training_tags.indptr)[self.rows] > 0)

    @cached_property
    def in_sample(self) -> Array:
        """Whether the video had the tag when it was passed to `Signal.learn`."""
        return self.get_values(self._batch.training_tags) > 0

    @cached_property
    def common_tag_indices(self) -> Array:
        """The tag's index in `batch.common_tags`, or -1."""
        return np.asarray(self._batch.common_tag_indices[self.tags])

    @classmethod
    def single(cls, batch: Batch, tag: int) -> Pairs:
        """Return the pair of `tag` and the only video in `batch`."""
        tag_count = len(batch.catalogue.vocabulary)
        return cls(batch, sparse.build_matrix(np.array([0, 1]), np.array([tag]), 1.0, tag_count))

    def __len__(self) -> int:
        return len(self.tags)

    def get_values(self, scores: Matrix) -> Array:
        """Return each pair's entry in `scores`, videos × tags, or 0 if it has none."""
        return sparse.gather_values(scores, self.matrix)

    def compute_tag_cosines(self, vectors: Array) -> Array:
        """Return the dot product of each pair's tag embedding with its video's row of `vectors`."""
        embeddings, embedding_rows = self._tag_embeddings
        vectors = np.ascontiguousarray(vectors, np.float32)
        return compute_row_dots(vectors, self.rows, embeddings, embedding_rows)

    @cached_property
    def _tag_embeddings(self) -> tuple[Array, Array]:
        """The embeddings of the distinct tags, and each pair's row in them."""
        tags, rows = factorize_ids(self.tags)
        return self._batch.get_tag_embeddings(tags), rows
