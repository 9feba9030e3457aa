"""The baselines that the methods are compared with. They are not used for tagging."""

from collections.abc import Callable, Sequence

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import hash_keys
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.catalogue.videos import Catalogue
from coclick.events.records import Tag
from coclick.similarity.features import Texts, texts_of
from coclick.similarity.psvs import PROJECTION_ROWS, Psvs

_OVERSAMPLING, _POWER_ITERATIONS = 20, 4


def rank_by_given_order(catalogue: Catalogue, slots: Slots) -> list[list[Tag]]:
    return [[Tag(tag, 0, None, True) for tag in catalogue.given_spellings[slot]] for slot in slots]


def rank_by_frequency(catalogue: Catalogue, slots: Slots, top: int) -> list[list[Tag]]:
    """Add the `top` most frequent tags. A score is the fraction of tagged videos with the tag."""
    vocabulary = catalogue.vocabulary
    video_counts = vocabulary.video_counts[: len(vocabulary)]
    frequencies = video_counts / catalogue.has_trusted_tags(catalogue.get_visible_slots()).sum()
    ranked = np.lexsort((vocabulary.keys, -frequencies))[: np.count_nonzero(frequencies)].tolist()

    def rank_video_tags(given: Sequence[int], rejected: Sequence[int]) -> list[Tag]:
        excluded = {*given, *rejected}
        added = [tag for tag in ranked[: top + len(excluded)] if tag not in excluded][:top]
        return [
            Tag(vocabulary.get_display_spelling(tag), float(frequencies[tag]), None, tag in given)
            for tag in sorted([*given, *added], key=lambda tag: -frequencies[tag])
        ]

    return [rank_video_tags(catalogue.given[slot], catalogue.rejected[slot]) for slot in slots]


def build_context_texts(
    contexts: Array, queries: Sequence[str], stems: Callable[[str], list[int]]
) -> Texts:
    """Return each context's stems. A context without any gets one placeholder from its key.

    A placeholder identifies a visitor, so nothing that is fitted to these texts may be stored.
    """
    placeholders = (hash_keys(contexts) & 0xFFFFFFFF).tolist()
    pairs = zip(queries, placeholders, strict=True)
    return texts_of([(query and stems(query)) or [word] for query, word in pairs])


def fit_partial_least_squares(
    queries: Matrix, clicks: Matrix, videos: Matrix, dimensions: int
) -> Psvs:
    """Fit the orthonormal L that maximizes the covariance of clicked queries and videos.

    Its rows are the leading right singular vectors of Σ clicks(q, v) q vᵀ. It is returned as a
    `Psvs` so that `Tagger` can use it, but only its video similarity is meaningful.
    """
    (_, queries), (features, videos) = _compact_columns(queries), _compact_columns(videos)
    # Randomized subspace iteration, since the covariance matrix would not fit in memory.
    basis = np.random.default_rng(0).standard_normal((len(features), dimensions + _OVERSAMPLING))
    for _ in range(_POWER_ITERATIONS):
        projected = queries.T @ (clicks @ (videos @ basis))
        basis = np.linalg.qr(videos.T @ (clicks.T @ (queries @ projected))).Q
    projected = queries.T @ (clicks @ (videos @ basis))
    _, singular_values, right_vectors = np.linalg.svd(projected, full_matrices=False)
    tolerance = 1e-6 * singular_values.max(initial=0)
    rank = min(dimensions, np.count_nonzero(singular_values > tolerance))
    model = Psvs.untrained(dimensions)
    model.video_map.weights[features, :rank] = basis @ right_vectors[:rank].T
    model.video_map.initialized[:] = True
    model.centre = None
    return model


def _compact_columns(vectors: Matrix) -> tuple[Array, Matrix]:
    """Return the projection rows that `vectors` use, and `vectors` with one column for each."""
    rows, columns = np.unique(vectors.indices % PROJECTION_ROWS, return_inverse=True)
    return rows, sparse.build_matrix(vectors.indptr, columns, vectors.data, len(rows))
