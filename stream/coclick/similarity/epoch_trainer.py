"""Trains PSVS in epochs over a bounded sample of clicks, and measures its validation accuracy."""

from collections.abc import Iterator

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.embeddings import normalize_rows
from coclick.similarity.contrastive import ContrastiveTrainer
from coclick.similarity.psvs import PROJECTION_ROWS, Projection, Psvs
from coclick.similarity.triplets import Preferences

_EPOCH_COUNT = 6
# A small sample is repeated within an epoch, which would otherwise have too few steps.
_MIN_EPOCH_TRIPLETS = 1024
_CHUNK_SIZE, _VALIDATION_TRIPLETS = 8192, 10_000
# Applied to AdaGrad's sums before each run, so that a long-lived model keeps adapting.
_ADAGRAD_DECAY = 0.9


class EpochTrainer:
    """For each edge of `preferences`, `clicked` is its row in `videos`, and `held_out` its split.

    A context whose row of `queries` is empty, such as a session, gets a latent vector of its own.
    Only this object has those vectors, so `psvs` holds nothing about one visitor.
    """

    def __init__(
        self,
        psvs: Psvs,
        queries: Matrix,
        videos: Matrix,
        preferences: Preferences,
        clicked: Array,
        held_out: Array,
    ) -> None:
        self._psvs, self._queries, self._videos = psvs, queries, videos
        self._preferences, self._video_rows = preferences, clicked
        contexts = preferences.contexts
        self._degrees = np.bincount(contexts[~held_out], minlength=queries.shape[0])
        has_words = np.diff(queries.indptr) > 0
        # A session with one video relates it to no other. Algorithm 1 has only queries.
        is_session = ~has_words & (self._degrees > 1) & psvs.cosine
        is_session &= np.cumsum(is_session) <= PROJECTION_ROWS
        self._sessions = sparse.build_matrix(
            lengths_to_offsets(is_session), np.arange(is_session.sum()), 1.0, PROJECTION_ROWS
        )
        self._session_map = Projection(psvs.video_map.dimensions, psvs.video_map.scale, seed=3)
        is_usable = (has_words | is_session)[contexts]
        self._training_edges = np.flatnonzero(is_usable & ~held_out)
        self._validation_edges = np.flatnonzero(is_usable & held_out)

    def run(self, learning_rate: float, random: np.random.Generator) -> Iterator[Array]:
        """Train the model in place, and yield the losses of each chunk of triplets."""
        psvs, preferences, edges = self._psvs, self._preferences, self._training_edges
        if not len(edges):
            return
        psvs.query_map.squared_gradients *= _ADAGRAD_DECAY
        psvs.video_map.squared_gradients *= _ADAGRAD_DECAY
        terms = (psvs.query_map, self._queries), (self._session_map, self._sessions)
        context_keys = np.arange(self._queries.shape[0])
        trainer = ContrastiveTrainer(terms, context_keys, psvs.video_map, self._videos)
        # Both factors are damped, so that neither a popular edge nor a long session dominates.
        degrees = self._degrees[preferences.contexts[edges]]
        weights = np.log1p(preferences.weights[edges]) / degrees**0.25
        for _ in range(_EPOCH_COUNT):
            size = max(len(edges), _MIN_EPOCH_TRIPLETS)
            sampled = random.choice(edges, size, p=weights / weights.sum())
            triplets = self._sample_triplets(sampled, random)
            for start in range(0, size, _CHUNK_SIZE):
                yield trainer.train(triplets[start : start + _CHUNK_SIZE], learning_rate, random)

    def compute_accuracy(self, random: np.random.Generator) -> float | None:
        """Return the fraction of held-out triplets ranked correctly, or None if there are none.

        Half of the negatives are less-clicked videos, where there are any, and the rest are random.
        """
        if not (edge_count := len(self._validation_edges)):
            return None
        edges = random.choice(self._validation_edges, min(20 * edge_count, _VALIDATION_TRIPLETS))
        contexts, positives, negatives = self._sample_triplets(edges, random).T
        use_random = (negatives < 0) | (random.random(len(edges)) < 0.5)
        negatives[use_random] = random.integers(self._videos.shape[0], size=use_random.sum())
        margins = self._score_pairs(contexts, positives) - self._score_pairs(contexts, negatives)
        margins = margins[positives != negatives]
        return float((margins > 0).mean()) if len(margins) else None

    def _sample_triplets(self, edges: Array, random: np.random.Generator) -> Array:
        """Return rows of a context, v⁺, and a less-clicked v⁻ or else -1."""
        negative_edges = self._preferences.sample_negative_edges(edges, random)
        negatives = np.where(negative_edges >= 0, self._video_rows[negative_edges], -1)
        contexts = self._preferences.contexts[edges]
        return np.column_stack([contexts, self._video_rows[edges], negatives])

    def _score_pairs(self, contexts: Array, video_rows: Array) -> Array:
        """Return f(q, v) for each pair, with unit latent vectors if the model compares cosines."""
        psvs, queries, videos = self._psvs, self._queries[contexts], self._videos[video_rows]
        latent = psvs.query_map(queries) + self._session_map(self._sessions[contexts])
        pair = latent, psvs.video_map(videos)
        products = np.einsum("ij,ij->i", *(map(normalize_rows, pair) if psvs.cosine else pair))
        return np.asarray(products + queries.multiply(videos).sum(axis=1))
