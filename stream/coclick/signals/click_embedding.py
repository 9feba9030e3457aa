"""Similarity between a video's click embedding and the centroid of a tag's other videos.

The embedding is a truncated SVD of the co-click similarities, so two videos can be similar without
sharing a query or session. Its parameters are per video: the model holds nothing about a visitor.
"""

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import lookup_sorted
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.catalogue.embeddings import normalize_rows
from coclick.signals.centroids import TagCentroidSignal
from coclick.signals.protocol import SignalParameters, Source

_COMPONENT_COUNT = 96
_MAX_COLUMNS = 30_000
_POWER_ITERATIONS = 2


class ClickEmbeddingSignal(TagCentroidSignal):
    name = "audience"
    depends_on = frozenset({Source.CLICKS, Source.CHANNEL, Source.MODEL})
    explanation_text = "clicked by an audience like that of the tag's other videos"

    def learn(self) -> SignalParameters:
        neighbours = self.batch.catalogue.keys[self.batch.co_clicked_rows.indices]
        videos, counts = np.unique(neighbours, return_counts=True)
        selected = np.argsort(-counts, kind="stable")[:_MAX_COLUMNS]
        selected = np.sort(selected[counts[selected] > 1])
        # A video that is co-clicked with many is less informative about each.
        self.parameters = {"videos": videos[selected], "scales": counts[selected] ** -0.25}
        components = _compute_svd_components(self._build_click_matrix(self.batch.co_clicked_rows))
        self.parameters |= {"components": components.astype(np.float16)}
        return self.parameters | dict(super().learn())

    def _build_click_matrix(self, rows: Matrix) -> Matrix:
        """Convert videos × slots to videos × selected videos, with unit rows."""
        videos, keys = self.parameters["videos"], self.batch.catalogue.keys[rows.indices]
        columns = lookup_sorted(videos, np.arange(1, len(videos) + 1), keys) - 1
        weights = rows.data * lookup_sorted(videos, self.parameters["scales"], keys)
        clicks = sparse.build_matrix(rows.indptr, columns, weights, len(videos))
        return sparse.normalize_rows(sparse.filter_entries(clicks, columns >= 0))

    def compute_vectors(self, slots: Slots) -> Array:
        batch = self.batch
        rows = batch.co_clicked_rows if slots is batch.slots else batch.co_clicked.load_rows(slots)
        clicks = self._build_click_matrix(rows)
        columns = np.unique(clicks.indices)
        components = self.parameters["components"][columns].astype(np.float32)
        return normalize_rows(clicks[:, columns] @ components)


def _compute_svd_components(clicks: Matrix) -> Array:
    """Return columns × components, by randomized subspace iteration (Halko et al. 2011)."""
    rank = min(_COMPONENT_COUNT, *clicks.shape)
    basis = np.random.default_rng(0).standard_normal((clicks.shape[1], rank), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(clicks.T @ (clicks @ basis)).Q
    projected = clicks @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    # Partial whitening, or the first component, which only reflects popularity, would dominate.
    return np.asarray(basis @ eigenvectors * np.maximum(eigenvalues, 1) ** -0.25)
