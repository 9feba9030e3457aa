"""PSVS's default training step: a hinge on cosines, with in-batch negatives and row-wise AdaGrad.

The loss of a triplet is the mean of max(0, m − cos(c, Lv⁺) + cos(c, Lv)) over the other videos v of
its batch, where c is the context's latent vector and m is the margin.
"""

from collections.abc import Sequence

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.keys import factorize_ids
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.similarity.psvs import PROJECTION_ROWS, CsrArrays, Projection, add_projection

_MARGIN, _BATCH_SIZE = 0.3, 128
# A batch with fewer videos than this is filled with random ones.
MIN_BATCH_VIDEOS = 32
# The root mean square of a row's first update, as a multiple of the learning rate.
_STEP_SCALE = 0.18

# A context's latent vector is the sum of `projection(vectors)` over these pairs.
type ContextTerms = Sequence[tuple[Projection, Matrix]]


class ContrastiveTrainer:
    """Trains on triplets of row indices: a context, v⁺, and v⁻ or else -1."""

    def __init__(
        self, contexts: ContextTerms, context_keys: Array, video_map: Projection, videos: Matrix
    ) -> None:
        """Context rows with equal `context_keys` are one context, whose v⁺ are never negatives."""
        self._contexts = [(projection, vectors) for projection, vectors in contexts if vectors.nnz]
        self._context_keys, self._video_map, self._videos = context_keys, video_map, videos
        for projection, vectors in (*self._contexts, (video_map, videos)):
            projection.initialize_rows(vectors)

    def train(self, triplets: Array, learning_rate: float, random: np.random.Generator) -> Array:
        """Take one step for each batch of `triplets`. Return each one's loss before its step."""
        rate, losses = np.float32(_STEP_SCALE * learning_rate), np.empty(len(triplets), np.float32)
        for start in range(0, len(triplets), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            losses[batch] = self._train_batch(triplets[batch], rate, random)
        return losses

    def _train_batch(self, triplets: Array, rate: np.float32, random: np.random.Generator) -> Array:
        contexts, positives, negatives = triplets.T.astype(np.int32)
        padding_count = max(MIN_BATCH_VIDEOS - len(triplets), 0)
        padding = random.integers(self._videos.shape[0], size=padding_count)
        videos, columns = factorize_ids(np.hstack([positives, negatives[negatives >= 0], padding]))
        video_terms = [(self._video_map, self._videos)]
        context_units, context_norms = self._embed_rows(self._contexts, contexts)
        video_units, video_norms = self._embed_rows(video_terms, videos)
        cosines = context_units @ video_units.T
        gradient, losses = _compute_hinge(cosines, columns, self._context_keys[contexts])
        for terms, rows, row_gradients, units, norms in (
            (self._contexts, contexts, gradient @ video_units, context_units, context_norms),
            (video_terms, videos, gradient.T @ context_units, video_units, video_norms),
        ):
            _backpropagate_normalization(row_gradients, units, norms)
            for projection, vectors in terms:
                state = projection.weights, projection.squared_gradients
                _apply_adagrad(*state, _get_csr_arrays(vectors), rows, row_gradients, rate)
        return losses

    def _embed_rows(self, terms: ContextTerms, rows: Array) -> tuple[Array, Array]:
        """Return the unit latent vectors of `rows`, and their norms before normalization."""
        latent = np.zeros((len(rows), self._video_map.dimensions), np.float32)
        for projection, vectors in terms:
            _add_projections(projection.weights, _get_csr_arrays(vectors), rows, latent)
        norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", latent, latent)), np.float32(1e-6))
        latent /= norms[:, None]
        return latent, norms


def _get_csr_arrays(vectors: Matrix) -> CsrArrays:
    return vectors.indptr, vectors.indices, vectors.data


@compiled
def _add_projections(weights: Array, vectors: CsrArrays, rows: Array, totals: Array) -> None:
    for index, row in enumerate(rows):
        add_projection(weights, vectors, row, np.float32(1), totals[index])


@compiled
def _compute_hinge(cosines: Array, positives: Array, context_keys: Array) -> tuple[Array, Array]:
    """Return the gradient of the summed hinges by `cosines`, and each row's mean hinge.

    Row i's v⁺ is column `positives[i]`.
    """
    gradient, losses = np.empty_like(cosines), np.empty(len(cosines), np.float32)
    for row in range(len(cosines)):
        hinges = gradient[row]
        offset = np.float32(_MARGIN) - cosines[row, positives[row]]
        for column in range(len(hinges)):
            hinges[column] = max(cosines[row, column] + offset, np.float32(0))
        for other in range(len(cosines)):
            if context_keys[other] == context_keys[row]:
                hinges[positives[other]] = 0
        total = violation_count = np.float32(0)
        for column in range(len(hinges)):
            total += hinges[column]
            hinges[column] = hinges[column] > 0
            violation_count += hinges[column]
        hinges[positives[row]] = -violation_count
        losses[row] = total / max(len(hinges) - 1, 1)
    return gradient, losses


@compiled
def _backpropagate_normalization(gradients: Array, units: Array, norms: Array) -> None:
    """Convert gradients by `units`, in place, to gradients by the vectors `units × norms`."""
    for row in range(len(units)):
        radial, scale = np.float32(0), np.float32(1) / norms[row]
        for y in range(units.shape[1]):
            radial += gradients[row, y] * units[row, y]
        for y in range(units.shape[1]):
            gradients[row, y] = (gradients[row, y] - radial * units[row, y]) * scale


@compiled
def _apply_adagrad(
    weights: Array,
    squared_gradients: Array,
    vectors: CsrArrays,
    rows: Array,
    row_gradients: Array,
    rate: np.float32,
) -> None:
    """Take one AdaGrad step along the gradient `vectors[rows].T @ row_gradients`."""
    offsets, features, values = vectors
    entry_count = (offsets[rows + 1] - offsets[rows]).sum()
    # Link the entries of each row of `weights` in a list, so that the row is updated once.
    heads, node = np.full(PROJECTION_ROWS, -1, np.int32), 0
    nodes = np.empty((entry_count, 3), np.int32)
    for index, row in enumerate(rows):
        for entry in range(offsets[row], offsets[row + 1]):
            feature = features[entry] & (PROJECTION_ROWS - 1)
            nodes[node, 0], nodes[node, 1], nodes[node, 2] = index, entry, heads[feature]
            heads[feature], node = node, node + 1
    gradient = np.empty(weights.shape[1], np.float32)
    for entry in nodes[:, 1]:
        feature = features[entry] & (PROJECTION_ROWS - 1)
        node, heads[feature] = heads[feature], -1
        if node < 0:
            continue
        gradient[:] = 0
        while node >= 0:
            index, value = nodes[node, 0], values[nodes[node, 1]]
            for y in range(len(gradient)):
                gradient[y] += value * row_gradients[index, y]
            node = nodes[node, 2]
        squared_norm = np.float32(0)
        for y in range(len(gradient)):
            squared_norm += gradient[y] * gradient[y]
        squared_gradients[feature] += squared_norm / len(gradient)
        # The constant keeps a gradient that is only rounding error from taking a full step.
        step = np.float32(rate / np.sqrt(squared_gradients[feature] + 1e-4))
        for y in range(len(gradient)):
            weights[feature, y] -= step * gradient[y]
