"""The compiled sparse sums and products, compared with dense arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from coclick.arrays import sparse
from coclick.errors import CoclickError
from tests.support.taggers import dense_to_sparse

SIZES = st.integers(0, 6)


def generate_dense(height, width):
    return arrays(np.float32, (height, width), elements=st.sampled_from([0, 0, 1, 2, -1]))


# Columns that are a power of two apart collide in the hash table.
@pytest.mark.parametrize("stride", [1, 2**20])
@given(SIZES, SIZES, SIZES, st.data())
def test_a_product_has_unique_columns_and_correct_sums(stride, height, inner, width, data):
    left, right = data.draw(generate_dense(height, inner)), data.draw(generate_dense(inner, width))
    rows = dense_to_sparse(right)
    spread = sparse.build_matrix(rows.indptr, rows.indices * stride, rows.data, width * stride)
    result = sparse.multiply(dense_to_sparse(left), spread)
    assert result.nnz == np.count_nonzero(abs(left) @ abs(right))
    gathered = sparse.build_matrix(result.indptr, result.indices // stride, result.data, width)
    assert (gathered.toarray() == left @ right).all()


@given(SIZES, SIZES, st.data())
def test_weighted_sum_matches_dense_arithmetic(height, width, data):
    first, second = (
        data.draw(generate_dense(height, width)),
        data.draw(generate_dense(height, width)),
    )
    result = sparse.weighted_sum((0.5, dense_to_sparse(first)), (-1, dense_to_sparse(second)))
    assert (result.toarray() == 0.5 * first - second).all()


def test_a_matrix_too_large_for_int32_offsets_is_rejected():
    columns = np.broadcast_to(np.int32(0), 2**31)
    with pytest.raises(CoclickError, match="2,147,483,648 entries"):
        sparse.build_matrix(np.array([0, 2**31]), columns, 1.0, 1)


def test_matrices_of_the_same_shape_are_valid_and_share_no_state():
    first = sparse.build_matrix(np.array([0, 2]), np.array([2, 0]), np.array([1.0, 2.0]), 3)
    first.sort_indices()
    second = sparse.build_matrix(np.array([0, 2]), np.array([1, 0]), 5.0, 3)
    second.check_format()
    assert first.has_sorted_indices and not second.has_sorted_indices
    assert (first + second).toarray().tolist() == [[7, 5, 1]]
