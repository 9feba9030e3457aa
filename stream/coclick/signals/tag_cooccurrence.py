"""Association of a tag with the video's known tags, by co-occurrence and by embedding."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.embeddings import normalize_rows
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Note, Signal, SignalParameters, Source

# Co-occurrence is counted only among this number of the most frequent tags.
_MAX_TAGS = 1500
# Added to each denominator, so that one video out of one does not give a probability of 1.
_PRIOR_COUNT = 2
_MIN_EXPLAINED_PROBABILITY = 0.3


class TagCooccurrenceSignal(Signal):
    name = "companions"
    depends_on = frozenset({Source.GIVEN_TAGS, Source.CHANNEL, Source.MODEL})

    def learn(self) -> SignalParameters:
        batch = self.batch
        tags = batch.catalogue.build_tag_matrix(batch.slots)[:, batch.common_tags[:_MAX_TAGS]]
        return {"together": (tags.T @ tags).toarray().round().astype(np.uint16)}

    @cached_property
    def _counts(self) -> Array:
        """Tags × tags: the number of sampled videos that have both."""
        return self.parameters.get("together", np.zeros((0, 0), np.uint16))

    @cached_property
    def _known_tags(self) -> tuple[Matrix, Matrix]:
        """Videos × counted tags: the known tags, and the subset that contributed to `_counts`."""
        pairs, tag_count = Pairs(self.batch, self.batch.known_tags), len(self._counts)
        columns = pairs.common_tag_indices
        known = sparse.build_matrix(pairs.matrix.indptr, columns, 1.0, tag_count)
        is_counted = (columns >= 0) & (columns < tag_count)
        return (
            sparse.filter_entries(known, is_counted),
            sparse.filter_entries(known, is_counted & pairs.in_sample),
        )

    @cached_property
    def _inverse_counts(self) -> Matrix:
        """For each known tag, 1 / the smoothed number of other videos that have it."""
        known, sampled = self._known_tags
        other_counts = self._counts.diagonal()[known.indices] - sparse.gather_values(sampled, known)
        return sparse.with_values(known, 1 / (other_counts + _PRIOR_COUNT))

    def _multiply_by_counts(self, weights: Matrix) -> Array:
        columns = np.unique(weights.indices)
        return np.asarray(weights[:, columns] @ self._counts[columns].astype(np.float32))

    def features(self, pairs: Pairs) -> dict[str, Array]:
        (known, sampled), weights = self._known_tags, self._inverse_counts
        columns = pairs.common_tag_indices
        counted = np.flatnonzero((columns >= 0) & (columns < len(self._counts)))
        rows, tags, in_sample = pairs.rows[counted], columns[counted], pairs.in_sample[counted]
        # Leave the video out of the counts, or its masked tags would leak.
        p_tag_given_known = (
            self._multiply_by_counts(weights)[rows, tags]
            - in_sample * sparse.sum_rows(weights * sampled)[rows]
        )
        joint_counts = (
            self._multiply_by_counts(known)[rows, tags] - in_sample * np.diff(sampled.indptr)[rows]
        )
        p_known_given_tag = joint_counts / (
            self._counts.diagonal()[tags] - in_sample + _PRIOR_COUNT
        )
        known_counts = np.maximum(np.diff(known.indptr), 1)[rows]
        means = np.zeros((2, len(pairs)))
        means[:, counted] = np.maximum([p_tag_given_known, p_known_given_tag], 0) / known_counts
        used_tags = np.unique(self.batch.known_tags.indices)
        centroids = self.batch.known_tags[:, used_tags] @ self.batch.get_tag_embeddings(used_tags)
        return {
            # The means over the known tags of P(tag | known tag) and of P(known tag | tag).
            "follows": np.sqrt(means[0]),
            "leads": np.sqrt(means[1]),
            "cosine": pairs.compute_tag_cosines(normalize_rows(centroids)),
        }

    def explain(self, tag: int) -> Iterator[Note]:
        [column], weights = Pairs.single(self.batch, tag).common_tag_indices, self._inverse_counts
        if 0 <= column < len(self._counts) and weights.nnz:
            probabilities = self._counts[weights.indices, column] * weights.data
            if (probability := probabilities.max()) >= _MIN_EXPLAINED_PROBABILITY:
                known_tag = self.batch.common_tags[weights.indices[probabilities.argmax()]]
                spelling = self.batch.catalogue.vocabulary.get_display_spelling(known_tag)
                yield Note(
                    self.name, f"about {probability:.0%} of videos tagged {spelling} have it"
                )
