"""The format and settings of the stored state, so that an incompatible worker rejects it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from coclick.errors import CoclickError
from coclick.store.primitives import SHARD_COUNT, Set, SetIfAbsent, Store

FORMAT_VERSION = 3
_TABLE = "layout"


class StoredLayout(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    shards: int = SHARD_COUNT
    language: str
    dimensions: int
    as_printed: bool
    tag_partitions: int
    # A digest that distinguishes hash keys without revealing them.
    hash_key: str


def read_layout(store: Store) -> StoredLayout | None:
    """Return the stored layout, if any. Raise if this release cannot read or migrate it."""
    if not (packed := _read_field(store, b"layout")):
        return None
    stored = msgspec.json.decode(packed)
    for name, supported in (("format", range(1, FORMAT_VERSION + 1)), ("shards", (SHARD_COUNT,))):
        if stored.get(name) not in supported:
            raise CoclickError(
                f"the state in Redis has {name} {stored.get(name)}, and this release reads"
                f" {supported[-1]}: run the release that wrote it, or a later one"
            )
    return msgspec.convert(stored, StoredLayout)


def initialize_layout(store: Store, layout: StoredLayout, generated_key: str) -> StoredLayout:
    """Store `layout` unless another worker has stored one first. Return the stored layout."""
    values = [msgspec.json.encode(layout), msgspec.json.encode(generated_key)]
    store.apply([(0, [SetIfAbsent(_TABLE, [b"layout", b"generated key"], values)])])
    return read_layout(store) or layout


def check_layout(stored: StoredLayout, expected: StoredLayout) -> None:
    """Raise if the layouts differ in anything but the format version."""
    for name, value in msgspec.structs.asdict(expected).items():
        if (stored_value := getattr(stored, name)) != value and name != "format":
            difference = (
                "another hash key" if name == "hash_key" else f"{name} {stored_value}, not {value}"
            )
            raise CoclickError(
                f"the state in Redis was written with {difference}: go back to that,"
                " or stop the workers and delete the namespace's keys from Redis, to rebuild it."
                " Blocks and erasures are restored from Kafka"
            )


def mark_migrated(store: Store) -> None:
    """Store the current format version, after which workers of earlier formats cannot start."""
    if (stored := read_layout(store)) and stored.format != FORMAT_VERSION:
        packed = msgspec.json.encode(msgspec.structs.replace(stored, format=FORMAT_VERSION))
        store.apply([(0, [Set(_TABLE, [b"layout"], [packed])])])


def read_generated_key(store: Store) -> str | None:
    """Return the generated hash key: empty if one was configured, None in an empty store."""
    packed = _read_field(store, b"generated key")
    return msgspec.json.decode(packed, type=str) if packed else None


def write_tagging_options(store: Store, options: Mapping[str, object], concepts: bytes) -> None:
    """Store retag's options, for the commands that show its tags. They may change at any time."""
    packed = msgspec.json.encode({**options, "concepts digest": xxh3_64_hexdigest(concepts)})
    if packed != read_tagging_revision(store):
        store.apply([(0, [Set(_TABLE, [b"tagging", b"concepts"], [packed, concepts])])])


def read_tagging_revision(store: Store) -> bytes:
    """Return a small value that changes whenever the options or the concepts do."""
    return _read_field(store, b"tagging")


def read_tagging_options(store: Store) -> tuple[dict[str, Any], bytes]:
    """Return the options, and the encoded concepts if they were recorded."""
    [[options, concepts]] = store.get(_TABLE, [(0, [b"tagging", b"concepts"])])
    return msgspec.json.decode(options or b"{}", type=dict[str, Any]), concepts


def _read_field(store: Store, field: bytes) -> bytes:
    return store.get(_TABLE, [(0, [field])])[0][0]
