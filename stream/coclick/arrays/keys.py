"""Vectorized hashing, deduplication and lookup of integer keys."""

from collections.abc import Collection

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.types import Array


def hash_keys(keys: Array) -> Array:
    """Return a non-negative 63-bit hash of each key (the SplitMix64 finalizer)."""
    mixed = keys.astype(np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)


def sort_unique(*parts: Array) -> Array:
    """Return the sorted union of `parts`. Sorting is ten times faster than `np.unique`'s hashing.

    >>> sort_unique(np.array([3, 1, 3]), np.array([2, 1])).tolist()
    [1, 2, 3]
    """
    values = np.sort(np.concatenate(parts))
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def factorize_ids(ids: Array) -> tuple[Array, Array]:
    """Return `(uniques, codes)` with `uniques[codes] == ids`, unsorted. Ids must be below 2³¹.

    >>> [array.tolist() for array in factorize_ids(np.array([7, 3, 7]))]
    [[7, 3], [0, 1, 0]]
    """
    return _factorize_int32(np.asarray(ids, np.int32))


@compiled
def _factorize_int32(ids: Array) -> tuple[Array, Array]:
    bits = 4
    while 1 << bits < 2 * len(ids):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    uniques, codes, count = np.empty_like(ids), np.empty_like(ids), 0
    for index, value in enumerate(ids):
        bucket = (value * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits)
        while table[bucket] >= 0 and uniques[table[bucket]] != value:
            bucket = (bucket + 1) & (len(table) - 1)
        if table[bucket] < 0:
            table[bucket], uniques[count] = count, value
            count += 1
        codes[index] = table[bucket]
    return uniques[:count], codes


def is_in_set(keys: Array, members: Collection[int]) -> Array:
    """Return `np.isin(keys, members)`, in time independent of `len(members)`."""
    if not members:
        return np.zeros(len(keys), bool)
    return np.fromiter(map(members.__contains__, keys.tolist()), bool, len(keys))


def lookup_sorted(sorted_keys: Array, values: Array, keys: Array) -> Array:
    """Return the element of `values` for each of `keys`, or zero if `sorted_keys` lacks it."""
    if not len(sorted_keys):
        return np.zeros((len(keys), *values.shape[1:]), values.dtype)
    indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    result: Array = values[indices]
    result[sorted_keys[indices] != keys] = 0
    return result
