"""The manifests of the stored models, and which model is active."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from coclick.store.primitives import Store
from coclick.training.validation import ValidationMetrics

TABLE, LATEST_FIELD, EARLIER_FIELD = "model", b"manifest", b"earlier"
# A busy site saves a model a minute. When there are too many, the i-th earlier model is evicted if
# it is less than `_MIN_AGE_GAPS[i]` seconds newer than the next, so that some retained ones are
# old.
_MIN_AGE_GAPS = (0, 600, 2 * 3600, 24 * 3600)
MAX_EARLIER_MODELS = len(_MIN_AGE_GAPS)


class Checkpoint(msgspec.Struct, frozen=True):
    """The learner's state when it saved the model."""

    # The weights include every triplet before this offset, and none after.
    offset: int
    accuracy: float | None = None
    precision: float | None = None


class ModelStatistics(msgspec.Struct, frozen=True):
    """The catalogue's size when a model was published, and the model's validation metrics."""

    videos: int
    tagged: int
    check: ValidationMetrics | None = None


# Saving compares manifests as bytes, so those of earlier formats must re-encode unchanged.
class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    saved: float
    dimensions: int
    as_printed: bool
    # The checksum of each chunk of each part. Only the learner needs the part that holds U.
    parts: dict[str, list[str]]
    checkpoint: Checkpoint
    # A digest of the names of the blend's features.
    features: str = ""
    figures: ModelStatistics | None = None
    # The storage format of the chunks. Formats 1 and 2 did not record it.
    format: int = 2

    def get_chunk_fields(self, *parts: str) -> list[bytes]:
        return [
            f"{self.name}/{part}/{chunk}".encode()
            for part in parts or self.parts
            for chunk in range(len(self.parts[part]))
        ]


class ModelRegistry(NamedTuple):
    """The learner's latest model, and then the earlier ones, newest first."""

    manifests: list[Manifest]

    @classmethod
    def read(cls, store: Store) -> ModelRegistry:
        [[latest, earlier]] = store.get(TABLE, [(0, [LATEST_FIELD, EARLIER_FIELD])])
        older = msgspec.msgpack.decode(earlier, type=list[Manifest]) if earlier else []
        return cls([*filter(None, [decode_manifest(latest)]), *older])

    def find(self, model_id: str | None) -> Manifest | None:
        return next((manifest for manifest in self.manifests if manifest.id == model_id), None)

    def get_active(self, pinned: str | None) -> Manifest | None:
        """Return the pinned model, else the latest.

        A pin on a lost model is ignored, or else no block or erasure could take effect.
        """
        return self.find(pinned) or next(iter(self.manifests), None)

    def select_retained(self, new: Manifest, pinned: Collection[str]) -> list[Manifest]:
        """Return the earlier models to retain when `new` is saved."""
        others = [manifest for manifest in self.manifests if manifest.id != new.id]
        unpinned = [manifest for manifest in others if manifest.id not in pinned]
        while len(unpinned) > MAX_EARLIER_MODELS:
            del unpinned[_select_eviction_index(unpinned)]
        return [manifest for manifest in others if manifest.id in pinned or manifest in unpinned]


def _select_eviction_index(manifests: Sequence[Manifest]) -> int:
    for index, min_gap in enumerate(_MIN_AGE_GAPS):
        if 0 <= manifests[index].saved - manifests[index + 1].saved < min_gap:
            return index
    return len(manifests) - 1


def decode_manifest(packed: bytes) -> Manifest | None:
    return msgspec.msgpack.decode(packed, type=Manifest) if packed else None


def encode_manifests(manifests: Manifest | list[Manifest] | None) -> bytes:
    return msgspec.msgpack.encode(manifests) if manifests else b""
