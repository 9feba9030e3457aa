"""Ragged arrays: variable-length rows concatenated in one array."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from coclick.arrays.jit import compiled
from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.types import Array


def lengths_to_offsets(lengths: Array | Sequence[int]) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]).astype(np.int64)


def offsets_to_row_indices(offsets: Array) -> Array:
    """Return the row index of each item.

    >>> offsets_to_row_indices(np.array([0, 2, 2, 3])).tolist()
    [0, 0, 2]
    """
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def compute_group_ranks(sorted_groups: Array) -> Array:
    """Return each item's index within its group.

    >>> compute_group_ranks(np.array([0, 0, 2])).tolist()
    [0, 1, 0]
    """
    return np.asarray(np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups))


def ensure_capacity(array: Array, size: int) -> Array:
    """Return `array` if it has at least `size` items, else a longer, zero-padded copy."""
    if size <= len(array):
        return array
    # The operating system does not allocate zero pages until they are written.
    grown = np.zeros(max(size, 2 * len(array)), array.dtype)
    grown[: len(array)] = array
    return grown


class RaggedArray(Remappable):
    """A mutable list of integer rows. Replacing a row appends; compaction reclaims the space."""

    def __init__(self, dtype: DTypeLike = np.uint32) -> None:
        self._starts = np.zeros(0, np.int64)
        self.lengths = np.zeros(0, np.int32)
        self._items = np.zeros(0, dtype)
        self._row_count = self._item_count = 0

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, row: int) -> list[int]:
        return cast(list[int], self.view(row).tolist())

    def view(self, row: int) -> Array:
        """Return a row without copying it."""
        start = self._starts[row]
        return self._items[start : start + self.lengths[row]]

    def __setitem__(self, row: int, items: Sequence[int]) -> None:
        start = self._append_items(items, row + 1)
        self._starts[row], self.lengths[row] = start, len(items)

    def put(self, rows: Array, lists: Sequence[Collection[int]]) -> None:
        """Replace row `rows[i]` with `lists[i]`, growing the array if necessary."""
        items = np.fromiter(chain.from_iterable(lists), self._items.dtype)
        self.put_packed(rows, lengths_to_offsets(list(map(len, lists))), items)

    def put_packed(self, rows: Array, offsets: Array, items: Array) -> None:
        """Like `put`, with the new rows in the form that `gather` returns."""
        start = self._append_items(items, int(rows.max(initial=-1)) + 1)
        # Skipping the write keeps the pages of an all-empty array unallocated.
        if len(items) or self.lengths[rows].any():
            self._starts[rows], self.lengths[rows] = start + offsets[:-1], np.diff(offsets)

    def _append_items(self, items: Array | Sequence[int], min_row_count: int) -> int:
        """Grow to `min_row_count` rows, append `items`, and return their start index."""
        if min_row_count > self._row_count:
            self._starts = ensure_capacity(self._starts, min_row_count)
            self.lengths = ensure_capacity(self.lengths, min_row_count)
            self._row_count = min_row_count
        if self._item_count + len(items) > len(self._items):
            # Compacting only when full amortizes the cost over many writes.
            self._compact(len(items))
        start, self._item_count = self._item_count, self._item_count + len(items)
        self._items[start : self._item_count] = items
        return start

    def _compact(self, extra_capacity: int = 0) -> None:
        offsets, items = self.gather(np.arange(self._row_count))
        self._starts[: self._row_count], self._item_count = offsets[:-1], len(items)
        self._items = ensure_capacity(items, 2 * (len(items) + extra_capacity) + self._row_count)

    def __getstate__(self) -> object:
        """Compact first, so that deleted data is never serialized."""
        if self._item_count > self.lengths[: self._row_count].sum():
            self._compact()
        return vars(self)

    def remap_arrays(self, remap: Remap) -> None:
        self._starts, self.lengths = remap(self._starts), remap(self.lengths)
        self._items = remap(self._items)

    def snapshot(self) -> RaggedArray:
        """Return a copy for reading only. It shares the items, which are never overwritten."""
        copy, rows = RaggedArray(), slice(self._row_count)
        copy._starts, copy.lengths = self._starts[rows].copy(), self.lengths[rows].copy()
        copy._items = self._items
        copy._row_count, copy._item_count = self._row_count, self._item_count
        return copy

    def gather(self, rows: Array) -> tuple[Array, Array]:
        """Return a copy of `rows` as `(offsets, concatenated items)`."""
        offsets = lengths_to_offsets(self.lengths[rows])
        return offsets, _copy_spans(self._items, self._starts[rows], offsets)


@compiled
def _copy_spans(items: Array, starts: Array, offsets: Array) -> Array:
    copied = np.empty(offsets[-1], items.dtype)
    for row in range(len(starts)):
        for index in range(offsets[row], offsets[row + 1]):
            copied[index] = items[starts[row] + index - offsets[row]]
    return copied
