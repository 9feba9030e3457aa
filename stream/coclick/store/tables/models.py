"""Model persistence: immutable chunks under a random name, plus a manifest."""

import io
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from coclick.arrays.types import Array
from coclick.errors import CoclickError
from coclick.similarity.psvs import Projection, Psvs
from coclick.store.primitives import Operation, Precondition, Set, Store, encode_int
from coclick.store.tables import progress
from coclick.store.tables.blends import blend_from_arrays, blend_to_arrays
from coclick.store.tables.layout import FORMAT_VERSION
from coclick.store.tables.manifests import (
    EARLIER_FIELD,
    LATEST_FIELD,
    TABLE,
    Checkpoint,
    Manifest,
    ModelRegistry,
    ModelStatistics,
    decode_manifest,
    encode_manifests,
)
from coclick.store.tables.rules import Rules
from coclick.tagging.model import Model

_DRAFT_FIELD, _CHUNK_COUNT_FIELD = b"draft", b"written"
_CHUNK_BYTES = 2**21


class ModelSupersededError(Exception):
    """The stored model is no longer the one that this reader or writer started from."""


def read_manifest(store: Store) -> Manifest | None:
    """Return the latest model's manifest. That model is active unless another is pinned."""
    [[packed]] = store.get(TABLE, [(0, [LATEST_FIELD])])
    return decode_manifest(packed)


def save_model(
    store: Store,
    model: Model,
    checkpoint: Checkpoint,
    replaces: Manifest | None,
    figures: ModelStatistics | None = None,
) -> Manifest:
    """Publish `model` atomically. Raise `ModelSupersededError` if another learner saved first."""
    parts = {
        "tagging": build_tagging_arrays(model),
        "queries": _build_training_arrays(model.psvs),
    }
    chunks, checksums = _serialize_parts(parts)
    model_id = xxh3_64_hexdigest(repr(checksums).encode())[:8]
    shape = model.psvs.video_map.weights.shape[1], not model.psvs.cosine
    features = xxh3_64_hexdigest(repr(sorted(model.blend.names)).encode())
    name, now = secrets.token_hex(8), time.time()
    manifest = Manifest(
        model_id, name, now, *shape, checksums, checkpoint, features, figures, FORMAT_VERSION
    )
    draft_state = _write_draft(store, manifest, chunks, {LATEST_FIELD: encode_manifests(replaces)})
    _publish_manifest(store, manifest, draft_state)
    return manifest


def replace_parts(
    store: Store,
    old: Manifest,
    new: Manifest,
    parts: Mapping[str, dict[str, Array]],
    latest: Manifest | None,
) -> None:
    """Atomically replace the model `old` with one that has `parts` and the rest of `new`.

    Raise `ModelSupersededError` if `latest` is no longer the latest model.
    """
    chunks, checksums = _serialize_parts(parts)
    # A deterministic name lets concurrent migrations share one draft instead of fencing each other.
    name = xxh3_64_hexdigest(repr((old.name, checksums)).encode())
    new = msgspec.structs.replace(new, name=name, parts=checksums)
    # Once `old` is replaced, a draft with this name would list the chunks of a live model.
    retained = [m for m in ModelRegistry.read(store).manifests if m != latest]
    if old not in (latest, *retained):
        raise ModelSupersededError
    registry = {LATEST_FIELD: encode_manifests(latest), EARLIER_FIELD: encode_manifests(retained)}
    if not _swap_manifest(store, old, new, _write_draft(store, new, chunks, registry)):
        raise ModelSupersededError


def delete_model(store: Store, manifest: Manifest) -> None:
    """Delete the model and its chunks, unless the registry changes concurrently."""
    _swap_manifest(store, manifest, None, {})


def discard_draft(store: Store, older_than_format: int) -> None:
    """Delete the chunks of an interrupted save by a release that wrote an older format."""
    [[packed]] = store.get(TABLE, [(0, [_DRAFT_FIELD])])
    if (draft := decode_manifest(packed)) and draft.format < older_than_format:
        deletions = dict.fromkeys([_DRAFT_FIELD, *draft.get_chunk_fields()], b"")
        store.apply([(0, _build_compare_and_set({_DRAFT_FIELD: packed}, deletions))])


def _swap_manifest(
    store: Store, old: Manifest, new: Manifest | None, draft_state: Mapping[bytes, bytes]
) -> bool:
    """Put `new` in the position of `old`, and delete the chunks of `old`. Return True if done."""
    [[latest, earlier]] = store.get(TABLE, [(0, [LATEST_FIELD, EARLIER_FIELD])])
    older = msgspec.msgpack.decode(earlier, type=list[Manifest]) if earlier else []
    if decode_manifest(latest) == old:
        values = {LATEST_FIELD: encode_manifests(new)}
    elif old in older:
        swapped = (new if manifest == old else manifest for manifest in older)
        values = {EARLIER_FIELD: encode_manifests(list(filter(None, swapped)))}
    else:
        return False
    values |= dict.fromkeys([*old.get_chunk_fields(), *draft_state], b"")
    expected = {LATEST_FIELD: latest, EARLIER_FIELD: earlier, **draft_state}
    return store.apply([(0, _build_compare_and_set(expected, values))])[0]


def _serialize_parts(
    parts: Mapping[str, dict[str, Array]],
) -> tuple[list[bytes], dict[str, list[str]]]:
    """Return the chunks of all `parts`, and each part's checksums."""
    float_arrays = (a for part in parts.values() for a in part.values() if a.dtype.kind == "f")
    if not all(np.isfinite(array).all() for array in float_arrays):
        raise CoclickError("training diverged, and the model was not saved: lower --learning-rate")
    chunks = {part: list(_serialize_to_chunks(arrays)) for part, arrays in parts.items()}
    checksums = {part: list(map(xxh3_64_hexdigest, chunks[part])) for part in parts}
    return [chunk for part in parts for chunk in chunks[part]], checksums


def _write_draft(
    store: Store, manifest: Manifest, chunks: list[bytes], registry: Mapping[bytes, bytes]
) -> dict[bytes, bytes]:
    """Write `chunks`, and return the field values that show that the draft is still complete.

    `registry` has the field values that must hold when the draft is claimed.
    """
    draft = encode_manifests(manifest)

    def compare_and_set(expected: Mapping[bytes, bytes], values: Mapping[bytes, bytes]) -> None:
        if not store.apply([(0, _build_compare_and_set(expected, values))])[0]:
            raise ModelSupersededError

    def get_draft_state(chunk_count: int) -> dict[bytes, bytes]:
        # The chunk count detects a store rollback between two writes.
        return {_DRAFT_FIELD: draft, _CHUNK_COUNT_FIELD: encode_int(chunk_count)}

    [[previous, written]] = store.get(TABLE, [(0, [_DRAFT_FIELD, _CHUNK_COUNT_FIELD])])
    if previous != draft:
        # Claiming the draft fences other writers, and deletes the chunks of an interrupted save.
        abandoned = decode_manifest(previous)
        orphaned_chunks = dict.fromkeys(abandoned.get_chunk_fields() if abandoned else [], b"")
        expected = {**registry, _DRAFT_FIELD: previous}
        compare_and_set(expected, orphaned_chunks | get_draft_state(0))
    fields = manifest.get_chunk_fields()
    for index in range(int(written) if previous == draft else 0, len(chunks)):
        values = {fields[index]: chunks[index], _CHUNK_COUNT_FIELD: encode_int(index + 1)}
        compare_and_set(get_draft_state(index), values)
    return get_draft_state(len(chunks))


def _publish_manifest(store: Store, manifest: Manifest, expected: Mapping[bytes, bytes]) -> None:
    """Make `manifest` the latest, and evict old models.

    The rules revision is a precondition, so that a concurrently pinned model is not evicted.
    """
    attempted_revision = None
    while (
        revision := store.get(progress.TABLE, [(0, [progress.RULES_REVISION_FIELD])])[0]
    ) != attempted_revision:
        registry = ModelRegistry.read(store)
        retained = registry.select_retained(manifest, Rules.load(store).pins)
        obsolete_fields = {
            field for earlier in registry.manifests for field in earlier.get_chunk_fields()
        }
        obsolete_fields -= {
            field for earlier in retained for field in earlier.get_chunk_fields("tagging")
        }
        values = {
            LATEST_FIELD: encode_manifests(manifest),
            EARLIER_FIELD: encode_manifests(retained),
            _DRAFT_FIELD: b"",
        }
        operations = _build_compare_and_set(expected, values | dict.fromkeys(obsolete_fields, b""))
        if store.apply(
            [
                (
                    0,
                    [
                        Precondition(progress.TABLE, [progress.RULES_REVISION_FIELD], revision),
                        *operations,
                    ],
                )
            ]
        )[0]:
            return
        attempted_revision = revision
    raise ModelSupersededError


def _build_compare_and_set(
    expected: Mapping[bytes, bytes], values: Mapping[bytes, bytes]
) -> list[Operation]:
    return [
        Precondition(TABLE, list(expected), list(expected.values())),
        Set(TABLE, list(values), list(values.values())),
    ]


def load_model(store: Store, manifest: Manifest, with_queries: bool = False) -> Model:
    """Load the model. Raise `ModelSupersededError` if a chunk is missing or corrupt."""
    model = Model.untrained(manifest.dimensions, manifest.as_printed)
    arrays = read_part(store, manifest, "tagging")
    _restore_rows("l", arrays, model.psvs.video_map)
    model.psvs.centre = arrays.get("l.centre")
    if with_queries:
        _restore_training_arrays(read_part(store, manifest, "queries"), model.psvs)
    model.idf[:] = arrays["idf.rarest"]
    model.idf[arrays["idf.features"]] = arrays["idf.values"]

    return replace(model, blend=blend_from_arrays(arrays), id=manifest.id)


def build_tagging_arrays(model: Model) -> dict[str, Array]:
    seen = np.flatnonzero(model.idf != model.idf.max()).astype(np.int32)
    arrays = {"idf.rarest": model.idf.max(keepdims=True), "idf.features": seen}
    arrays |= {
        "idf.values": model.idf[seen],
        **_extract_initialized_rows("l", model.psvs.video_map),
    }
    if model.psvs.centre is not None:
        arrays["l.centre"] = model.psvs.centre
    return arrays | blend_to_arrays(model.blend)


def _build_training_arrays(psvs: Psvs) -> dict[str, Array]:
    """Return what only the learner needs: U, and AdaGrad's state."""
    arrays = _extract_initialized_rows("u", psvs.query_map)
    for name, projection in ("u", psvs.query_map), ("l", psvs.video_map):
        arrays[f"{name}.squared_gradients"] = projection.squared_gradients[projection.initialized]
    return arrays


def _restore_training_arrays(arrays: Mapping[str, Array], psvs: Psvs) -> None:
    _restore_rows("u", arrays, psvs.query_map)
    for name, projection in ("u", psvs.query_map), ("l", psvs.video_map):
        sums = arrays.get(f"{name}.squared_gradients", 0)
        projection.squared_gradients[projection.initialized] = sums


def _extract_initialized_rows(name: str, projection: Projection) -> dict[str, Array]:
    rows = np.flatnonzero(projection.initialized)
    return {f"{name}.rows": rows, f"{name}.weights": projection.weights[rows]}


def _restore_rows(name: str, arrays: Mapping[str, Array], projection: Projection) -> None:
    projection.weights[arrays[f"{name}.rows"]] = arrays[f"{name}.weights"]
    projection.initialized[arrays[f"{name}.rows"]] = True


def _serialize_to_chunks(arrays: dict[str, Array]) -> Iterator[bytes]:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    file.seek(0)
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def read_part(store: Store, manifest: Manifest, part: str) -> dict[str, Array]:
    file = io.BytesIO()
    for field, checksum in zip(manifest.get_chunk_fields(part), manifest.parts[part], strict=True):
        [[chunk]] = store.get(TABLE, [(0, [field])])
        if xxh3_64_hexdigest(chunk) != checksum:
            raise ModelSupersededError
        file.write(chunk)
    file.seek(0)
    return dict(np.load(file, allow_pickle=False))
