"""Similarity between a video's text embedding and the centroid of a tag's other videos."""

from coclick.arrays.types import Array, Slots
from coclick.signals.centroids import TagCentroidSignal
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Source


class TextEmbeddingSignal(TagCentroidSignal):
    name = "meaning"
    depends_on = frozenset({Source.TEXT, Source.MODEL})
    explanation_text = "close in meaning to the tag's other videos"

    def compute_vectors(self, slots: Slots) -> Array:
        return self.batch.get_video_embeddings(slots)

    def features(self, pairs: Pairs) -> dict[str, Array]:
        # Feature names include the encoder, so that changing it forces a refit.
        encoder = self.batch.catalogue.texts.embeddings.encoder.fingerprint
        return {f"{name} by {encoder}": values for name, values in super().features(pairs).items()}
