"""Text embeddings from a pretrained static encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.jit import compiled
from coclick.arrays.keys import factorize_ids
from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import ensure_capacity, lengths_to_offsets
from coclick.arrays.types import Array

_ENCODE_BATCH_SIZE = 1000


@dataclass(frozen=True)
class Encoder:
    """Embeds a text as the sum of its tokens' rows in `table`."""

    # Identifies the encoder, since vectors from different encoders are not comparable.
    fingerprint: str
    tokenize: Callable[[list[str]], Sequence[Sequence[int]]]
    table: Array

    def __call__(self, texts: list[str]) -> Array:
        token_lists = self.tokenize(texts)
        tokens = np.fromiter(chain.from_iterable(token_lists), np.int64)
        unique_tokens, columns = factorize_ids(tokens)
        offsets = lengths_to_offsets(list(map(len, token_lists)))
        counts = sparse.build_matrix(offsets, columns, 1.0, len(unique_tokens))
        return np.asarray(counts @ self.table[unique_tokens].astype(np.float32))


NO_ENCODER = Encoder("none", lambda texts: [()] * len(texts), np.zeros((0, 0), np.float32))


class EmbeddingTable(Remappable):
    """A growable table of embeddings, quantized to int8. Assigned texts are encoded in batches."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.dimensions = encoder, encoder.table.shape[1]
        self._quantized: Array = np.zeros(0, np.int8)
        self._pending_texts: dict[int, str] = {}

    def remap_arrays(self, remap: Remap) -> None:
        self._quantized = remap(self._quantized)

    def __setitem__(self, row: int, text: str) -> None:
        if self.dimensions:
            self._pending_texts[row] = text
            if len(self._pending_texts) >= _ENCODE_BATCH_SIZE:
                self._encode_pending()

    def __getitem__(self, rows: Array) -> Array:
        """Return unit vectors, rows × dimensions. The vector of an empty text is zero."""
        return self.get_centred(rows, np.zeros(1, np.float32))

    def get_centred(self, rows: Array, centre: Array) -> Array:
        """Return the unit vectors minus `centre`, renormalized. Zero vectors stay zero."""
        if not self.dimensions:
            return np.zeros((len(rows), 0), np.float32)
        if self._pending_texts:
            self._encode_pending()
        table = self._quantized.reshape(-1, self.dimensions)
        return _gather_centred(
            table, np.asarray(rows, np.int64), np.resize(centre, self.dimensions)
        )

    def _encode_pending(self) -> None:
        rows = list(self._pending_texts)
        vectors = self.encoder(list(self._pending_texts.values()))
        self._quantized = ensure_capacity(self._quantized, (max(rows) + 1) * self.dimensions)
        max_magnitude = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-20)
        self._quantized.reshape(-1, self.dimensions)[rows] = np.rint(
            vectors * (127 / max_magnitude)
        )
        self._pending_texts.clear()


@compiled
def _gather_centred(table: Array, rows: Array, centre: Array) -> Array:
    vectors = np.empty((len(rows), len(centre)), np.float32)
    for index, row in enumerate(rows):
        vector, squared_norm = vectors[index], np.float32(0)
        for column in range(len(centre)):
            vector[column] = table[row, column]
            squared_norm += vector[column] * vector[column]
        if squared_norm:
            scale, squared_norm = np.float32(1) / np.sqrt(squared_norm), np.float32(1e-30)
            for column in range(len(centre)):
                vector[column] = vector[column] * scale - centre[column]
                squared_norm += vector[column] * vector[column]
            scale = np.float32(1) / np.sqrt(squared_norm)
            for column in range(len(centre)):
                vector[column] *= scale
    return vectors


def normalize_rows(vectors: Array) -> Array:
    """Scale the rows to unit L2 norm, in index."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-20)[:, None]
    return vectors
