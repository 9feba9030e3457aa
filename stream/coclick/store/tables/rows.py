"""Stored neighbour rows. They are derived data, which every full retag rewrites."""

from collections.abc import Sequence

from coclick.arrays.types import Keys
from coclick.store.primitives import Set, Store, WriteBatch, fetch_values


class NeighbourRowTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self, similarity: str, videos: Keys) -> list[bytes]:
        return fetch_values(self._store, f"rows.{similarity}", videos)

    def write(self, similarity: str, videos: Keys, rows: Sequence[bytes]) -> None:
        writes = WriteBatch()
        writes.add_by_shard(Set(f"rows.{similarity}", (), ()), videos, rows)
        writes.apply(self._store)
