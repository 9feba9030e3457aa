"""Caches of recently written keys, which avoid repeating a write for every click.

A cache is valid only while the servers retain this worker's writes: replace it after a rewind.
"""

import numpy as np

from coclick.arrays.types import Array, Keys

_CAPACITY = 2**20


class KeyCache:
    """A direct-mapped set of keys: a new key evicts the one in its bucket."""

    def __init__(self) -> None:
        self._keys = np.full(_CAPACITY, -1, np.int64)

    def add(self, keys: Keys) -> None:
        self._keys[keys % _CAPACITY] = keys

    def is_missing(self, keys: Keys) -> Array:
        return np.asarray(self._keys[keys % _CAPACITY] != keys)


class RegisteredVideoCache(KeyCache):
    """The keys of videos whose id is known to be in the store."""

    def __init__(self) -> None:
        super().__init__()
        self._deletion_epochs: list[int] = []

    def clear_if_stale(self, deletion_epochs: list[int]) -> None:
        """Clear the cache if any shard has garbage-collected videos since the previous call."""
        if deletion_epochs != self._deletion_epochs:
            self._keys[:], self._deletion_epochs = -1, deletion_epochs
