"""Row-wise operations on sparse matrices. A row is a video; columns are videos, words or tags."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from coclick.arrays import kernels
from coclick.arrays.keys import factorize_ids
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array
from coclick.errors import CoclickError

# A scipy CSR array of float32. `top_k` returns each row's entries in descending order of value.
type Matrix = Any
# Offsets are int32.
_MAX_ENTRIES = 2**31 - 1


def build_matrix(offsets: Array, columns: Array, values: Array | float, width: int) -> Matrix:
    """Build a matrix from copies of its CSR arrays. A scalar `values` is broadcast."""
    _validate_entry_count(len(columns))
    matrix = copy(_get_template(len(offsets) - 1, width))
    matrix.indptr, matrix.indices = offsets.astype(np.int32), columns.astype(np.int32)
    matrix.data = np.empty(len(columns), np.float32)
    matrix.data[:] = values
    return matrix


@lru_cache(256)
def _get_template(height: int, width: int) -> Matrix:
    """Return a matrix to copy and fill: scipy's constructor dominates operations on a few rows."""
    template = csr_array((height, width), dtype=np.float32)
    template.indptr = None
    return template


def build_empty_matrix(height: int, width: int) -> Matrix:
    return build_matrix(np.zeros(height + 1), np.zeros(0), 0.0, width)


def _validate_entry_count(entry_count: int) -> None:
    if entry_count > _MAX_ENTRIES:
        raise CoclickError(
            f"one matrix would have {entry_count:,} entries, and the limit is {_MAX_ENTRIES:,}:"
            " split the catalogue over several namespaces"
        )


def with_values(matrix: Matrix, values: Array | float) -> Matrix:
    """Return a matrix with the sparsity pattern of `matrix` and the given `values`."""
    return build_matrix(matrix.indptr, matrix.indices, values, matrix.shape[1])


def filter_entries(matrix: Matrix, mask: Array) -> Matrix:
    """Keep the entries for which `mask` is true, in their original order."""
    return build_matrix(*kernels.filter_entries(*_to_csr_arrays(matrix), mask), matrix.shape[1])


def truncate_rows(matrix: Matrix, count: int) -> Matrix:
    """Keep the first `count` entries of each row."""
    row_starts = matrix.indptr[offsets_to_row_indices(matrix.indptr)]
    return filter_entries(matrix, np.arange(matrix.nnz) - row_starts < count)


def drop_self_entries(matrix: Matrix, self_columns: Array) -> Matrix:
    """Remove entry `(i, self_columns[i])` from each row i."""
    rows = offsets_to_row_indices(matrix.indptr)
    return filter_entries(matrix, matrix.indices != self_columns[rows])


def concatenate_row_entries(*matrices: Matrix) -> Matrix:
    """Concatenate the entries row by row. Unlike addition, the cost is independent of the width."""
    rows = np.concatenate([offsets_to_row_indices(matrix.indptr) for matrix in matrices])
    order = np.argsort(rows, kind="stable")
    columns = np.concatenate([matrix.indices for matrix in matrices])[order]
    values = np.concatenate([matrix.data for matrix in matrices])[order]
    offsets = np.sum([matrix.indptr for matrix in matrices], axis=0)
    return build_matrix(offsets, columns, values, matrices[0].shape[1])


def sum_rows(matrix: Matrix) -> Array:
    sums = np.bincount(offsets_to_row_indices(matrix.indptr), matrix.data, matrix.shape[0])
    # `bincount` returns integers if there are no entries.
    return np.asarray(sums, float)


def divide_rows(matrix: Matrix, divisors: Array) -> Matrix:
    rows = offsets_to_row_indices(matrix.indptr)
    return with_values(matrix, matrix.data / np.maximum(divisors, 1e-30)[rows])


def normalize_rows(matrix: Matrix) -> Matrix:
    """Scale each row to unit L2 norm."""
    return divide_rows(matrix, np.sqrt(sum_rows(with_values(matrix, matrix.data**2))))


def multiply(left: Matrix, right: Matrix) -> Matrix:
    """Return `left @ right`. Unlike scipy's product, the cost is independent of the width."""
    width = right.shape[1]
    product = kernels.multiply(*_to_csr_arrays(left), *_to_csr_arrays(right), width)
    return build_matrix(*product, width)


def weighted_sum(*terms: tuple[float, Matrix]) -> Matrix:
    """Return the sum of `weight * matrix` over `terms`, at a cost independent of the width."""
    weights, matrices = zip(*terms, strict=True)
    stacked, height = vstack(matrices, "csr"), matrices[0].shape[0]
    rows = np.arange(stacked.shape[0]).reshape(len(terms), height).T.ravel()
    offsets = np.arange(height + 1) * len(terms)
    return multiply(build_matrix(offsets, rows, np.tile(weights, height), len(rows)), stacked)


def multiply_by_fetched_rows(weights: Matrix, fetch_rows: Callable[[Array], Matrix]) -> Matrix:
    """Return `weights @ M`, where `fetch_rows(indices)` returns only the needed rows of M."""
    used_columns, codes = factorize_ids(weights.indices)
    compacted = build_matrix(weights.indptr, codes, weights.data, len(used_columns))
    return multiply(compacted, fetch_rows(used_columns))


def gather_values(matrix: Matrix, pattern: Matrix) -> Array:
    """Return the value of `matrix` at each stored entry of `pattern`."""
    scratch = np.zeros(max(matrix.shape[1], pattern.shape[1]), np.float32)
    return kernels.gather_values(*_to_csr_arrays(matrix), *_to_csr_arrays(pattern)[:2], scratch)


def _to_csr_arrays(matrix: Matrix) -> tuple[Array, Array, Array]:
    _validate_entry_count(len(matrix.data))
    return (
        np.asarray(matrix.indptr, np.int32),
        np.asarray(matrix.indices, np.int32),
        np.asarray(matrix.data, np.float32),
    )


def top_k(scores: Matrix | Array, k: int, row_keys: Array, column_keys: Array) -> Matrix:
    """Return each row's `k` largest positive entries, in descending order.

    Ties are broken by a hash of the row key and the column key, so they favour no video and do not
    depend on insertion order.
    """
    height, width = scores.shape
    if isinstance(scores, np.ndarray):
        offsets, columns = np.arange(height + 1) * width, np.arange(width, dtype=np.int32)
        values, column_starts = np.asarray(scores, np.float32).ravel(), np.zeros_like(offsets)
    else:
        offsets, columns, values = _to_csr_arrays(scores)
        column_starts = offsets = offsets.astype(np.int64)
    top = kernels.select_top_k(offsets, column_starts, columns, values, k, row_keys, column_keys)
    return build_matrix(*top, width)
