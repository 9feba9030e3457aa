"""A hash table from keys to slots, which are dense indices into per-key arrays."""

from collections.abc import Sequence

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import ensure_capacity
from coclick.arrays.types import Array, Keys, Slots


class SlotTable(Remappable):
    """Assigns slots 0, 1, 2... to 62-bit hashes in insertion order, with vectorized lookup."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.int64)
        self._table = np.full(16, -1, np.int32)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Keys:
        return self._keys[: self._size]

    def find(self, keys: Keys | Sequence[int]) -> Slots:
        """Return each key's slot, or -1 if it is absent."""
        return _find_or_insert(self._table, self._keys, np.array(keys, np.int64), -1)

    def add(self, keys: Keys | Sequence[int]) -> Slots:
        """Return each key's slot, assigning the next free slots to new keys."""
        max_size = self._size + len(keys)
        self._keys = ensure_capacity(self._keys, max_size)
        if 2 * max_size > len(self._table):
            self._table = np.full(1 << (4 * max_size).bit_length() - 1, -1, np.int32)
            _find_or_insert(self._table, self._keys, self.keys.copy(), 0)
        slots = _find_or_insert(self._table, self._keys, np.array(keys, np.int64), self._size)
        self._size = max(self._size, int(slots.max(initial=-1)) + 1)
        return slots

    def remap_arrays(self, remap: Remap) -> None:
        self._keys, self._table = remap(self._keys), remap(self._table)


@compiled
def _find_or_insert(table: Array, slot_keys: Array, keys: Array, next_slot: int) -> Array:
    """Look up `keys` by linear probing. A negative `next_slot` disables insertion."""
    slots = np.empty(len(keys), np.int32)
    mask = len(table) - 1
    for index, key in enumerate(keys):
        bucket = (key ^ (key >> 20)) & mask
        while table[bucket] >= 0 and slot_keys[table[bucket]] != key:
            bucket = (bucket + 1) & mask
        if table[bucket] < 0 and next_slot >= 0:
            table[bucket], slot_keys[next_slot] = next_slot, key
            next_slot += 1
        slots[index] = table[bucket]
    return slots
