"""The compiled kernels match reference implementations in NumPy."""

import numpy as np
import pytest
from scipy.sparse import random_array

from coclick.signals.local_ridge import _compute_gram_matrices, _solve_ridge
from coclick.tagging.scoring.network import FOLD_COUNT, _apply_hidden_layer
from coclick.training.network import _backpropagate_errors


def test_the_local_ridge_solves_groups_of_every_size():
    random = np.random.default_rng(0)
    rows = random_array((200, 300), density=0.05, format="csr", dtype=np.float32, rng=random)
    sizes = np.array([80, 0, 1, 5, 79])
    groups = np.where(np.arange(81) <= sizes[:, None], random.integers(200, size=(5, 81)), -1)
    grams = _compute_gram_matrices(groups, rows.indptr, rows.indices, rows.data)
    expected = []
    for group in groups:
        target, others = np.split(rows[group[group >= 0]].toarray(), [1])
        ridge = others @ others.T + 0.7 * np.eye(len(others))
        expected += np.linalg.solve(ridge, others @ target[0]).tolist()
    assert _solve_ridge(grams, sizes, np.float32(0.7)) == pytest.approx(expected, abs=1e-4)


def test_the_hidden_layer_and_its_gradients_match_numpy():
    random = np.random.default_rng(0)
    inputs, output_weights, error = (
        random.standard_normal(shape, np.float32)
        for shape in ((9, FOLD_COUNT, 5), (FOLD_COUNT, 5), (9, FOLD_COUNT))
    )
    hidden, logits, activations = inputs.reshape(9, -1).copy(), np.ones_like(error), inputs.clip(0)
    _apply_hidden_layer(hidden, output_weights, logits)
    assert logits == pytest.approx(1 + (activations * output_weights).sum(axis=2), abs=1e-5)
    hidden_gradient, output_gradient = _backpropagate_errors(hidden, output_weights, error)
    assert hidden_gradient == pytest.approx(
        (error[:, :, None] * output_weights * (inputs > 0)).reshape(9, -1)
    )
    assert output_gradient == pytest.approx((error[:, :, None] * activations).sum(axis=0), abs=1e-5)
