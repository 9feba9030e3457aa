"""Train the network ensemble. All folds are trained together, on shared minibatches."""

import numpy as np
from scipy.special import expit

from coclick.arrays.jit import compiled
from coclick.arrays.types import Array
from coclick.tagging.scoring.network import FOLD_COUNT, NEGATIVE_SAMPLING_RATE, Network

_HIDDEN_UNITS = 32
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 12, 500, 4000
_BATCH_SIZE = 768
_LEARNING_RATE, _WARMUP_STEPS = 0.01, 100
# Weight decay is this divided by the example count, so a small catalogue is regularized more.
_PRIOR_PRECISION = 20.0
_MIN_MAGNITUDE = 1e-15


def fit_network(features: Array, labels: Array, folds: Array, weights: Array) -> Network:
    """Minimize the weighted log loss with Adam, from a fixed seed. Network k ignores fold k."""
    rng = np.random.default_rng(0)
    rows = np.flatnonzero((labels > 0) | (rng.random(len(labels)) < NEGATIVE_SAMPLING_RATE))
    rows = rng.permutation(rows)
    features, labels = features[rows].astype(np.float32), labels[rows, None].astype(np.float32)
    network = _initialize_network(features, labels, rng)
    inputs, train_mask = network.standardize(features), folds[rows, None] != np.arange(FOLD_COUNT)
    row_weights = (train_mask * (weights[rows] / weights[rows].mean())[:, None]).astype(np.float32)
    # A feature that never varies has no gradient, so its random weights would only be noise.
    network.inner[:-1][network.lowest == network.highest] = 0
    layers = network.direct, network.inner, network.outer
    first_moments, second_moments = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    weight_decay = np.float32(_PRIOR_PRECISION / len(rows))
    step_count = int(np.clip(_EPOCHS * len(rows) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    for step in range(step_count):
        batch = slice(start := step * _BATCH_SIZE % len(rows), start + _BATCH_SIZE)
        hidden, logits = network.forward(inputs[batch])
        errors = (expit(logits) - labels[batch]) * row_weights[batch] / np.float32(_BATCH_SIZE)
        hidden_gradient, output_gradient = _backpropagate_errors(hidden, network.outer, errors)
        gradients = (
            inputs[batch].T @ errors,
            inputs[batch].T @ hidden_gradient + weight_decay * network.inner,
            output_gradient + weight_decay * network.outer,
        )
        rate = _LEARNING_RATE * (1 - step / step_count) * min(1, (step + 1) / _WARMUP_STEPS)
        updates = zip(layers, gradients, first_moments, second_moments, strict=True)
        for layer, gradient, first_moment, second_moment in updates:
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient**2 - second_moment)
            layer -= rate * first_moment / (np.sqrt(second_moment) + 1e-7)
            # Unused weights decay towards 0, and arithmetic on subnormal numbers is very slow.
            if step % 20 == 0:
                for values in (layer, first_moment, second_moment):
                    values[np.abs(values) < _MIN_MAGNITUDE] = 0
    return network


def _initialize_network(features: Array, labels: Array, rng: np.random.Generator) -> Network:
    """Return a network that predicts the base rate of `labels`, with a random hidden layer."""
    input_count = features.shape[1] + 1
    skip_weights = np.zeros((input_count, FOLD_COUNT), np.float32)
    skip_weights[-1] = np.log((labels.sum() + 1) / (len(labels) - labels.sum() + 1))
    hidden_weights = rng.normal(0, input_count**-0.5, (input_count, FOLD_COUNT * _HIDDEN_UNITS))
    return Network(
        lowest=features.min(axis=0),
        highest=features.max(axis=0),
        means=features.mean(axis=0),
        # The floor keeps a feature that is nearly constant in training from dominating later.
        scales=1 / np.maximum(features.std(axis=0), 0.1),
        direct=skip_weights,
        inner=hidden_weights.astype(np.float32),
        outer=np.zeros((FOLD_COUNT, _HIDDEN_UNITS), np.float32),
    )


@compiled
def _backpropagate_errors(
    hidden: Array, output_weights: Array, errors: Array
) -> tuple[Array, Array]:
    """Return the loss gradients at the hidden units' inputs and at `output_weights`."""
    units = hidden.reshape((len(hidden), *output_weights.shape))
    hidden_gradient, output_gradient = np.empty_like(units), np.zeros_like(output_weights)
    for row in range(len(units)):
        for fold in range(len(output_weights)):
            error = errors[row, fold]
            for unit in range(output_weights.shape[1]):
                activation = units[row, fold, unit]
                hidden_gradient[row, fold, unit] = (
                    error * output_weights[fold, unit] if activation > 0 else np.float32(0)
                )
                output_gradient[fold, unit] += error * activation
    return hidden_gradient.reshape(hidden.shape), output_gradient
