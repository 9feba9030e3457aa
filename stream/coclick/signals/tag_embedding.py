"""Similarity between the embedding of a tag's name and those of a video and its co-clicked videos.

It needs no tagged video, so it can assign a concept that no video has yet.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import sort_unique
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.embeddings import normalize_rows
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Note, Signal, Source

_CANDIDATE_COUNT = 30
_MIN_EXPLAINED_VALUE = 0.2
# Added to the cosines if the name occurs in the video's text, or in its co-clicked videos' texts.
_MENTION_BONUS, _NEIGHBOUR_MENTION_BONUS = 0.15, 0.3
# The sum of cosines and bonuses that gives a support of 0.2, where precision is about 50%.
_REFERENCE_SCORE = 0.7
# Discounts a multi-word name that is not mentioned, since only one of its words may be similar:
# Leeds Football Club is close to every other football club.
_MULTI_WORD_DISCOUNT = 0.6


class TagEmbeddingSignal(Signal):
    name = "name"
    depends_on = frozenset({Source.TEXT, Source.CLICKS, Source.MODEL})

    @cached_property
    def _embeddings(self) -> tuple[Array, Array]:
        """Each video's embedding, and the weighted mean of its co-clicked videos' embeddings."""
        batch, hops = self.batch, self.batch.first_hops
        neighbours = np.unique(hops.indices)
        return (
            batch.get_video_embeddings(batch.slots),
            hops[:, neighbours] @ batch.get_video_embeddings(neighbours),
        )

    @cached_property
    def _mentions(self) -> tuple[Matrix, Matrix]:
        """The tags that each video mentions, and the fraction of its co-clicked videos that do."""
        batch = self.batch
        return (
            batch.mentioned_tags,
            sparse.multiply_by_fetched_rows(batch.first_hops, batch.find_mentioned_tags),
        )

    @cached_property
    def _top_candidates(self) -> Matrix:
        batch, vocabulary = self.batch, self.batch.catalogue.vocabulary
        tags = sort_unique(batch.common_tags[batch.common_tags >= 0], vocabulary.concepts)
        video_vectors, neighbour_vectors = self._embeddings
        tag_vectors = batch.get_tag_embeddings(tags)
        log_counts = np.log(2 + batch.sample.count_groups(vocabulary.keys[tags]))
        tag_vectors *= np.sqrt(0.1 * log_counts)[:, None]
        scores = (video_vectors + neighbour_vectors) @ tag_vectors.T
        best = batch.select_top_candidates(scores, tags, _CANDIDATE_COUNT)
        return sparse.with_values(best, best.data**2)

    def candidates(self) -> list[Matrix]:
        return [self._top_candidates, self._mentions[1] * 0.2]

    def features(self, pairs: Pairs) -> dict[str, Array]:
        video_vectors, neighbour_vectors = self._embeddings
        return {
            "cosine": pairs.compute_tag_cosines(video_vectors),
            "co-clicked cosine": pairs.compute_tag_cosines(
                normalize_rows(neighbour_vectors.copy())
            ),
            "co-clicked mentions": np.sqrt(pairs.get_values(self._mentions[1])),
        }

    def support(self, pairs: Pairs) -> Array:
        mentions, neighbour_mentions = map(pairs.get_values, self._mentions)
        scores = (
            pairs.compute_tag_cosines(np.add(*self._embeddings))
            + _MENTION_BONUS * mentions
            + _NEIGHBOUR_MENTION_BONUS * neighbour_mentions
        )
        is_multi_word = self.batch.catalogue.vocabulary.stems.lengths[pairs.tags] > 1
        scores = np.where(is_multi_word & (mentions == 0), _MULTI_WORD_DISCOUNT * scores, scores)
        # Quadratic for low scores, 0.2 at _REFERENCE_SCORE, and saturating below 1.
        squared = np.maximum(scores / _REFERENCE_SCORE, 0) ** 2
        return np.asarray(squared / (squared + 4))

    def explain(self, tag: int) -> Iterator[Note]:
        features = self.features(Pairs.single(self.batch, tag))
        [video_cosine], [neighbour_cosine], [mentions] = features.values()
        cosines = {"its text": video_cosine, "its co-clicked videos": neighbour_cosine}
        for subject, cosine in cosines.items():
            if cosine >= _MIN_EXPLAINED_VALUE:
                yield Note(self.name, f"the tag is close in meaning to {subject} ({cosine:.2f})")
        if mentions**2 >= _MIN_EXPLAINED_VALUE:
            yield Note(self.name, f"{mentions**2:.0%} of its co-clicked videos name the tag")
