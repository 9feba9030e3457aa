"""An ensemble of small neural networks, each trained without one fold of the groups.

Inference uses their mean. Calibration uses each video's out-of-fold network.
"""

from dataclasses import dataclass

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.types import Array, Keys

FOLD_COUNT = 4
# Negative examples are many and redundant, so training samples them at this rate. Prediction
# corrects the logits for it.
NEGATIVE_SAMPLING_RATE = 0.3
# Small enough for the activations to stay in the CPU cache.
_PREDICTION_BATCH_SIZE = 1000


def assign_folds(groups: Keys) -> Array:
    return (groups // 16 % FOLD_COUNT).astype(np.int8)


@dataclass(frozen=True)
class Network:
    """logit = x·direct + relu(x·inner)·outer, where x is the standardized features and a 1."""

    # Per feature. Values are clipped to the training range, to prevent extrapolation.
    lowest: Array
    highest: Array
    means: Array
    scales: Array
    # The skip connection, inputs × folds.
    direct: Array
    # The hidden layer, inputs × (folds · hidden units), and the output layer, folds × hidden units.
    inner: Array
    outer: Array

    def standardize(self, features: Array) -> Array:
        """Return the input of `forward`: the clipped, standardized features and a column of 1s."""
        features = np.ascontiguousarray(features, np.float32)
        return _standardize_rows(features, self.lowest, self.highest, self.means, self.scales)

    def forward(self, inputs: Array) -> tuple[Array, Array]:
        """Return the activations, rows × (folds · hidden units), and the logits, rows × folds."""
        hidden, logits = inputs @ self.inner, inputs @ self.direct
        _apply_hidden_layer(hidden, self.outer, logits)
        return hidden, logits

    def predict_logits(self, features: Array, folds: Array | None = None) -> Array:
        """Return each row's mean logit, or its out-of-fold logit if `folds` is given."""
        batches = np.array_split(features, len(features) // _PREDICTION_BATCH_SIZE + 1)
        by_fold = np.concatenate([self.forward(self.standardize(batch))[1] for batch in batches])
        logits = by_fold.mean(axis=1) if folds is None else by_fold[np.arange(len(by_fold)), folds]
        return np.asarray(logits + np.log(NEGATIVE_SAMPLING_RATE))


@compiled
def _standardize_rows(
    features: Array, minimums: Array, maximums: Array, means: Array, scales: Array
) -> Array:
    inputs = np.empty((len(features), len(means) + 1), np.float32)
    for row in range(len(features)):
        for column in range(len(means)):
            clipped = min(max(features[row, column], minimums[column]), maximums[column])
            inputs[row, column] = (clipped - means[column]) * scales[column]
        inputs[row, -1] = 1
    return inputs


@compiled
def _apply_hidden_layer(hidden: Array, output_weights: Array, logits: Array) -> None:
    """Apply ReLU to `hidden` and add its contribution to `logits`, both in place."""
    units = hidden.reshape((len(hidden), *output_weights.shape))
    for row in range(len(units)):
        for fold in range(len(output_weights)):
            total = np.float32(0)
            for unit in range(output_weights.shape[1]):
                activation = units[row, fold, unit] = max(units[row, fold, unit], np.float32(0))
                total += activation * output_weights[fold, unit]
            logits[row, fold] += total
