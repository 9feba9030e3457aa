"""The cursor of the full retag in each partition, from which the partition's next owner resumes."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from coclick.store.primitives import Set, Store, encode_int

_TABLE = "sweeps"


class FullRetagCursor(NamedTuple):
    """A full retag recomputes the neighbour rows and then the tags, each in key order."""

    in_tag_phase: bool = False
    last_key: int = -1


def read_cursors(store: Store, partitions: Collection[int]) -> dict[int, FullRetagCursor]:
    """Return the cursors of those `partitions` whose full retag is unfinished."""
    [values] = store.get(_TABLE, [(0, list(map(encode_int, partitions)))])
    pairs = zip(partitions, values, strict=True)
    return {
        partition: msgspec.json.decode(packed, type=FullRetagCursor)
        for partition, packed in pairs
        if packed
    }


def write_cursors(store: Store, cursors: Mapping[int, FullRetagCursor | None]) -> None:
    """Store `cursors` by partition. None marks a finished full retag."""
    values = [msgspec.json.encode(cursor) if cursor else b"" for cursor in cursors.values()]
    store.apply([(0, [Set(_TABLE, list(map(encode_int, cursors)), values)])])
