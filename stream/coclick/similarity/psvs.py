"""Polynomial semantic video similarity (Yao et al. 2013, section 3.3).

f(q, v) = qᵀ(UᵀL + I)v scores a video for a query. U and L are learnt from triplets (q, v⁺, v⁻)
by SGD on the margin ranking loss max(0, 1 − f(q, v⁺) + f(q, v⁻)). `Psvs.train` is the paper's
step; `coclick.similarity.contrastive` has the one that `learn` takes by default.

>>> from coclick.similarity.features import FEATURE_COUNT, texts_of, tf_idf
>>> vectorize = lambda *texts: tf_idf(texts_of(texts), np.ones(FEATURE_COUNT))
>>> queries, videos = vectorize([1]), vectorize([2], [3])
>>> model, triplets = Psvs.untrained(dimensions=8), np.array([[0, 0, 1]] * 200)
>>> losses = model.train(queries, videos, triplets, learning_rate=0.1)
>>> positive, negative = model.relevance(queries, videos)[0]
>>> bool(positive - negative >= 1), float(losses[-1])
(True, 0.0)
"""

import mmap
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from coclick.arrays import sparse
from coclick.arrays.jit import compiled
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.embeddings import normalize_rows

# Features are hashed into this many rows of U and of L: 105 MB each at Y = 200.
PROJECTION_ROWS = 2**17
_NORMAL_QUANTILES = ndtri((np.arange(4096) + 0.5) / 4096).astype(np.float32)


class Projection:
    """U or L, transposed, so that one feature's weights are contiguous.

    A row is initialized on first use, pseudo-randomly from a hash of its index. So only used rows
    take memory, and every process derives the same values for the rest.
    """

    def __init__(self, dimensions: int, scale: float, seed: int) -> None:
        self.dimensions, self.scale, self.seed = dimensions, scale, seed
        # NumPy would request huge pages, so a few scattered rows would commit the whole array.
        memory = mmap.mmap(-1, 4 * PROJECTION_ROWS * dimensions, access=mmap.ACCESS_COPY)
        self.weights: Array = np.ndarray((PROJECTION_ROWS, dimensions), np.float32, memory)
        self.initialized = np.zeros(PROJECTION_ROWS, bool)
        # AdaGrad's state: each row's sum of mean squared gradients.
        self.squared_gradients = np.zeros(PROJECTION_ROWS, np.float32)

    def initialize_rows(self, vectors: Matrix) -> None:
        quantiles = self.scale * _NORMAL_QUANTILES
        _initialize_rows(self.weights, self.initialized, vectors.indices, quantiles, self.seed)

    def drop_untrained_rows(self) -> None:
        """Mark the rows that have their initial values as unused, so that they are not saved."""
        rows = np.flatnonzero(self.initialized)
        one_hot = sparse.build_matrix(np.arange(len(rows) + 1), rows, 1.0, PROJECTION_ROWS)
        initial = Projection(self.dimensions, self.scale, self.seed)(one_hot)
        self.initialized[rows] = (self.weights[rows] != initial).any(axis=1)

    def __call__(self, vectors: Matrix) -> Array:
        self.initialize_rows(vectors)
        rows = vectors.indices % PROJECTION_ROWS
        folded = sparse.build_matrix(vectors.indptr, rows, vectors.data, PROJECTION_ROWS)
        latent: Array = folded @ self.weights
        return latent


@dataclass
class Psvs:
    """The PSVS model. The similarity and relevance methods score all pairs of tf-idf rows."""

    query_map: Projection
    video_map: Projection
    # The paper compares latent vectors by dot product; their cosine finds better neighbours.
    cosine: bool = True
    # The mean of the catalogue's unit Lv, which `embed_videos` subtracts. If None, Lv is not
    # centred, and ω is the latent similarity alone, as in the paper.
    centre: Array | None = None

    @classmethod
    def untrained(cls, dimensions: int = 200, as_printed: bool = False) -> Psvs:
        """Return a randomly initialized model. `as_printed` selects the paper's settings."""
        scale = 1.0 if as_printed else 0.01
        maps = Projection(dimensions, scale, seed=1), Projection(dimensions, scale, seed=2)
        centre = None if as_printed else np.zeros(dimensions, np.float32)
        return cls(*maps, cosine=not as_printed, centre=centre)

    def embed_videos(self, videos: Matrix) -> Array:
        latent = self._normalize_if_cosine(self.video_map(videos))
        if self.centre is None:
            return latent
        # A video without words keeps a zero vector, and so has no neighbours.
        latent[np.diff(videos.indptr) > 0] -= self.centre
        return normalize_rows(latent)

    def fit_centre(self, videos: Matrix) -> None:
        """Set `centre`, unless it is None, from a sample of the catalogue."""
        if self.centre is not None:
            # The extra count keeps the centre from equalling the vectors of identical videos.
            total = normalize_rows(self.video_map(videos)).sum(axis=0)
            self.centre = total / np.float32(videos.shape[0] + 1)

    def video_similarity(self, videos: Matrix, others: Matrix) -> Array:
        """Return the latent similarity, videos × others. `combine_similarities` gives ω."""
        return self.embed_videos(videos) @ self.embed_videos(others).T

    def query_similarity(self, queries: Matrix, others: Matrix) -> Array:
        return (
            self._normalize_if_cosine(self.query_map(queries))
            @ self._normalize_if_cosine(self.query_map(others)).T
        )

    def relevance(self, queries: Matrix, videos: Matrix) -> Array:
        """Return f(q, v) (equation 4), queries × videos."""
        latent = self.query_map(queries) @ self.video_map(videos).T
        return np.asarray(latent + (queries @ videos.T).toarray())

    def prepare(self, queries: Matrix, videos: Matrix) -> None:
        """Initialize the rows of U and L that `queries` and `videos` use."""
        self.query_map.initialize_rows(queries)
        self.video_map.initialize_rows(videos)

    def train(
        self,
        queries: Matrix,
        videos: Matrix,
        triplets: Array,
        learning_rate: float,
        prepared: bool = False,
    ) -> Array:
        """Run one SGD step per row of `triplets`, which holds the indices of the query, v⁺ and v⁻.

        Return each triplet's loss before its step; a loss below 1 means it was ranked correctly.
        `learning_rate=0` only evaluates. `prepared=True` skips the call to `prepare`.
        """
        if not prepared:
            self.prepare(queries, videos)
        return _run_sgd(
            self.query_map.weights,
            self.video_map.weights,
            (queries.indptr, queries.indices, queries.data),
            (videos.indptr, videos.indices, videos.data),
            np.ascontiguousarray(triplets, np.int64),
            np.float32(learning_rate),
        )

    def _normalize_if_cosine(self, latent: Array) -> Array:
        if self.cosine:
            return normalize_rows(latent)
        return latent


def combine_similarities(text: Matrix, latent: Matrix) -> Matrix:
    """Return ω = ½ `text` + ½ `latent`³, from positive cosines of tf-idf and of latent vectors.

    `text` is equation 4's identity term, which keeps the rare words that clicks say little about.
    The cube suppresses the many moderate cosines of a low-dimensional space.
    """
    return sparse.weighted_sum((0.5, text), (0.5, sparse.with_values(latent, latent.data**3)))


@compiled
def _initialize_rows(
    weights: Array, initialized: Array, features: Array, quantiles: Array, seed: int
) -> None:
    for feature in features:
        row = feature & (PROJECTION_ROWS - 1)
        if not initialized[row]:
            for y in range(weights.shape[1]):
                bits = ((seed * PROJECTION_ROWS + row << 16) + y + 1) * 0x2545F4914F6CDD1D
                bits = (bits ^ bits >> 29) * 0x369DEA0F31A53F85
                bits = (bits ^ bits >> 32) * 0x2545F4914F6CDD1D
                weights[row, y] = quantiles[bits >> 52 & 4095]
            initialized[row] = True


# A CSR matrix as (indptr, indices, data).
CsrArrays = tuple[Array, Array, Array]


@compiled
def _run_sgd(
    query_weights: Array,
    video_weights: Array,
    queries: CsrArrays,
    videos: CsrArrays,
    triplets: Array,
    rate: np.float32,
) -> Array:
    losses = np.empty(len(triplets), np.float32)
    latent_query = np.empty(query_weights.shape[1], np.float32)
    latent_difference = np.empty(query_weights.shape[1], np.float32)
    one = np.float32(1)
    for step in range(len(triplets)):
        query, positive, negative = triplets[step, 0], triplets[step, 1], triplets[step, 2]
        latent_query[:] = 0
        latent_difference[:] = 0
        add_projection(query_weights, queries, query, one, latent_query)
        add_projection(video_weights, videos, positive, one, latent_difference)
        add_projection(video_weights, videos, negative, -one, latent_difference)
        margin = _compute_dot(queries, query, videos, positive) - _compute_dot(
            queries, query, videos, negative
        )
        for y in range(len(latent_difference)):
            margin += latent_query[y] * latent_difference[y]
        losses[step] = max(1.0 - float(margin), 0.0)
        if margin < 1 and rate > 0:
            # The paper misplaces the transpose in L's update: it is (Uq)(v⁺ − v⁻)ᵀ.
            _apply_gradient(query_weights, queries, query, rate, latent_difference)
            _apply_gradient(video_weights, videos, positive, rate, latent_query)
            _apply_gradient(video_weights, videos, negative, -rate, latent_query)
    return losses


@compiled
def add_projection(
    weights: Array, vectors: CsrArrays, row: int, sign: np.float32, total: Array
) -> None:
    """Add `sign` × the projection of `vectors[row]` to `total`."""
    end = vectors[0][row + 1]
    # Unrolled four times, so that the rows' cache misses overlap.
    for index in range(vectors[0][row], end, 4):
        a, value_a = _get_entry(vectors, index, end)
        b, value_b = _get_entry(vectors, index + 1, end)
        c, value_c = _get_entry(vectors, index + 2, end)
        d, value_d = _get_entry(vectors, index + 3, end)
        for y in range(len(total)):
            first, second = value_a * weights[a, y], value_b * weights[b, y]
            total[y] += sign * (first + second + value_c * weights[c, y] + value_d * weights[d, y])


@compiled
def _get_entry(vectors: CsrArrays, index: int, end: int) -> tuple[int, np.float32]:
    """Return the projection row and the value of entry `index`. The value is 0 from `end` on."""
    _, features, values = vectors
    row = features[min(index, end - 1)] & (PROJECTION_ROWS - 1)
    return row, values[index] if index < end else np.float32(0)


@compiled
def _apply_gradient(
    weights: Array, vectors: CsrArrays, row: int, rate: np.float32, direction: Array
) -> None:
    """Add `rate` × the outer product of `vectors[row]` and `direction` to `weights`."""
    offsets, features, values = vectors
    for index in range(offsets[row], offsets[row + 1]):
        value, feature = rate * values[index], features[index] & (PROJECTION_ROWS - 1)
        for y in range(len(direction)):
            weights[feature, y] += value * direction[y]


@compiled
def _compute_dot(left: CsrArrays, left_row: int, right: CsrArrays, right_row: int) -> np.float32:
    """Return the dot product of two rows, whose features must be sorted."""
    total, right_index, end = np.float32(0), right[0][right_row], right[0][right_row + 1]
    for left_index in range(left[0][left_row], left[0][left_row + 1]):
        while right_index < end and right[1][right_index] < left[1][left_index]:
            right_index += 1
        if right_index < end and right[1][right_index] == left[1][left_index]:
            total += left[2][left_index] * right[2][right_index]
    return total
