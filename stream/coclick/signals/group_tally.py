"""Hit rates in which each group of videos has one vote, and which leave one group out on lookup."""

from collections.abc import Mapping

import numpy as np

from coclick.arrays.keys import hash_keys, lookup_sorted
from coclick.arrays.types import Array, Keys


def fit_tally(name: str, keys: Keys, groups: Keys, hits: Array) -> dict[str, Array]:
    """Return the parameters for `look_up_tally`. Each array has one item per observation.

    `hits` may have a column for each of several outcomes.

    >>> keys, groups = np.array([7, 7, 7, 7]), np.array([1, 1, 2, 3])
    >>> parameters = fit_tally("x", keys, groups, np.array([1, 0, 1, 0]))
    >>> look_up_tally(parameters, "x", np.array([7, 7]), np.array([9, 2])).tolist()
    [[3.0, 1.5], [2.0, 0.5]]
    """
    cells, first, cell_indices, sizes = np.unique(
        _combine_keys(keys, groups), return_index=True, return_inverse=True, return_counts=True
    )
    outcomes = np.column_stack([np.ones(len(keys)), hits]).T
    votes = np.column_stack([np.bincount(cell_indices, row, len(cells)) for row in outcomes])
    votes = (votes / sizes[:, None]).astype(np.float16)
    unique_keys, key_indices = np.unique(keys[first], return_inverse=True)
    totals = [np.bincount(key_indices, column, len(unique_keys)) for column in votes.T]
    return {
        f"{name} keys": unique_keys,
        f"{name} totals": np.column_stack(totals).astype(np.float32),
        f"{name} cells": cells,
        f"{name} votes": votes,
    }


def look_up_tally(parameters: Mapping[str, Array], name: str, keys: Keys, groups: Keys) -> Array:
    """Return a row per key: the number of other groups that observed it, then their hits."""
    totals = lookup_sorted(parameters[f"{name} keys"], parameters[f"{name} totals"], keys)
    cells = _combine_keys(keys, groups)
    votes = lookup_sorted(parameters[f"{name} cells"], parameters[f"{name} votes"], cells)
    return np.asarray(np.maximum(totals - votes, 0))


def _combine_keys(keys: Keys, groups: Keys) -> Keys:
    return np.asarray(hash_keys(keys) ^ groups)
