"""Compiled kernels for `sparse.py`. A matrix is passed as CSR `(offsets, columns, values)`."""

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.types import Array


@compiled
def filter_entries(
    offsets: Array, columns: Array, values: Array, mask: Array
) -> tuple[Array, Array, Array]:
    out_offsets, size = np.zeros_like(offsets), 0
    out_columns, out_values = np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            out_columns[size], out_values[size] = columns[entry], values[entry]
            size += mask[entry]
        out_offsets[row + 1] = size
    return out_offsets, out_columns[:size], out_values[:size]


@compiled
def multiply(
    left_offsets: Array,
    left_columns: Array,
    left_values: Array,
    right_offsets: Array,
    right_columns: Array,
    right_values: Array,
    width: int,
) -> tuple[Array, Array, Array]:
    """Return `left @ right`. Rows are accumulated in a hash table that fits in the CPU cache."""
    max_lengths = np.zeros(len(left_offsets), np.int64)
    for row in range(len(left_offsets) - 1):
        for inner in left_columns[left_offsets[row] : left_offsets[row + 1]]:
            length = right_offsets[inner + 1] - right_offsets[inner]
            max_lengths[row] = min(max_lengths[row] + length, width)
    mask = 1
    while mask < min(4 * int(max_lengths.max()), width):
        mask = 2 * mask + 1
    # Maps a column to its index in `sums`. An index that belongs to an earlier row counts as empty.
    table = np.full(mask + 1, -1, np.int32)
    offsets, size, capacity = np.zeros_like(left_offsets), 0, max_lengths.sum()
    columns, sums = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    for row in range(len(left_offsets) - 1):
        row_start = size
        for left_entry in range(left_offsets[row], left_offsets[row + 1]):
            inner, weight = left_columns[left_entry], left_values[left_entry]
            for entry in range(right_offsets[inner], right_offsets[inner + 1]):
                column = right_columns[entry]
                bucket = column & mask
                while table[bucket] >= row_start and columns[table[bucket]] != column:
                    bucket = (bucket + 1) & mask
                if table[bucket] >= row_start:
                    sums[table[bucket]] += weight * right_values[entry]
                else:
                    table[bucket], columns[size] = size, column
                    sums[size] = weight * right_values[entry]
                    size += 1
        offsets[row + 1] = size
    return offsets, columns[:size], sums[:size]


@compiled
def gather_values(
    offsets: Array,
    columns: Array,
    values: Array,
    pattern_offsets: Array,
    pattern_columns: Array,
    dense_row: Array,
) -> Array:
    """Return the matrix's value at each entry of the pattern. `dense_row` is zeroed scratch."""
    gathered = np.empty(len(pattern_columns), np.float32)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            dense_row[columns[entry]] = values[entry]
        for entry in range(pattern_offsets[row], pattern_offsets[row + 1]):
            gathered[entry] = dense_row[pattern_columns[entry]]
        for entry in range(offsets[row], offsets[row + 1]):
            dense_row[columns[entry]] = 0
    return gathered


@compiled
def compute_row_dots(left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
    """Return `left[left_rows[i]] @ right[right_rows[i]]` for each i. Both matrices are dense."""
    dots = np.empty(len(left_rows), np.float32)
    for pair in range(len(dots)):
        left_row, right_row, total = left[left_rows[pair]], right[right_rows[pair]], np.float32(0)
        for column in range(len(left_row)):
            total += left_row[column] * right_row[column]
        dots[pair] = total
    return dots


@compiled
def select_top_k(
    offsets: Array,
    column_starts: Array,
    columns: Array,
    values: Array,
    k: int,
    row_keys: Array,
    column_keys: Array,
) -> tuple[Array, Array, Array]:
    """Implement `sparse.top_k`. Row i's columns begin at `columns[column_starts[i]]`."""
    height = len(offsets) - 1
    out_offsets = np.zeros(height + 1, np.int64)
    out_columns = np.empty(min(height * k, len(values)), np.int32)
    out_values = np.empty(len(out_columns), np.float32)
    # A positive float's bits sort as the float does, so score and tie-break share one integer.
    bits = values.view(np.int32)
    priorities, entries = np.empty(k, np.int64), np.empty(k, np.int64)
    for row in range(height):
        size, min_bits = 0, 1
        shift = column_starts[row] - offsets[row]
        for entry in range(offsets[row], offsets[row + 1]):
            if bits[entry] < min_bits:
                continue
            tie_break = (row_keys[row] ^ column_keys[columns[entry + shift]]) * 0x2545F4914F6CDD1D
            priority = (np.int64(bits[entry]) << 32) | ((tie_break >> 32) & 0xFFFFFFFF)
            if size < k:
                _sift_up(priorities, entries, size, priority, entry)
                size += 1
            elif priority > priorities[0]:
                _sift_down(priorities, entries, size, priority, entry)
                min_bits = priorities[0] >> 32
        start = out_offsets[row]
        out_offsets[row + 1] = start + size
        for last in range(size - 1, -1, -1):
            out_columns[start + last] = columns[entries[0] + shift]
            out_values[start + last] = values[entries[0]]
            _sift_down(priorities, entries, last, priorities[last], entries[last])
    return out_offsets, out_columns[: out_offsets[-1]], out_values[: out_offsets[-1]]


@compiled
def _sift_up(priorities: Array, entries: Array, size: int, priority: int, entry: int) -> None:
    """Push `(priority, entry)` onto a min-heap of `size` items."""
    node = size
    while node:
        parent = (node - 1) >> 1
        if priorities[parent] <= priority:
            break
        priorities[node], entries[node] = priorities[parent], entries[parent]
        node = parent
    priorities[node], entries[node] = priority, entry


@compiled
def _sift_down(priorities: Array, entries: Array, size: int, priority: int, entry: int) -> None:
    """Replace the root of a min-heap of `size` items with `(priority, entry)`."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and priorities[child + 1] < priorities[child]:
            child += 1
        if priorities[child] >= priority:
            break
        priorities[node], entries[node] = priorities[child], entries[child]
        node = child
    priorities[node], entries[node] = priority, entry
