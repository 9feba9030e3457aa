"""Fit the model of incompletely tagged videos.

The catalogue's completeness gives the fraction of videos that are incomplete. The positive examples
are videos with half of their tags masked.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from coclick.arrays.types import Array
from coclick.tagging.scoring.missing_tags import MissingTagsModel

_REWEIGHTING_ROUNDS = 3
_NEWTON_STEPS = 12
# The minimum fraction of videos in each class, whatever the estimated completeness.
_MIN_CLASS_FRACTION = 0.02


def fit_missing_tags_model(
    unmasked: Array, half_masked: Array, can_halve: Array, completeness: float
) -> MissingTagsModel:
    """Fit to the features of the same videos, unmasked and with half of their tags masked.

    `can_halve` selects the rows of `half_masked` that still have a known tag.
    """
    incomplete_rate = np.clip(2 * (1 - completeness), _MIN_CLASS_FRACTION, 1 - _MIN_CLASS_FRACTION)
    features = np.concatenate([unmasked, half_masked[can_halve]])
    labels, p_complete = np.arange(len(features)) >= len(unmasked), np.ones(len(unmasked))
    # Videos that are already incomplete are label noise, so each round down-weights them.
    for _ in range(_REWEIGHTING_ROUNDS):
        sample_weights = np.append(p_complete, p_complete[can_halve]) / p_complete.mean()
        weights = _fit_logistic_regression(features, labels, sample_weights)
        weights[-1] += _solve_intercept_shift(unmasked @ weights, incomplete_rate)
        p_complete = expit(-unmasked @ weights)
    return MissingTagsModel(weights)


def _solve_intercept_shift(logits: Array, target_rate: float) -> float:
    """Return the shift of `logits` that makes their mean probability `target_rate`."""
    bound = np.abs(logits).max() + 10
    return float(brentq(lambda shift: expit(logits + shift).mean() - target_rate, -bound, bound))


def _fit_logistic_regression(features: Array, labels: Array, sample_weights: Array) -> Array:
    """Use Newton's method, with a normal prior on each feature's standardized effect."""
    prior, weights = np.diag(features.var(axis=0) + 0.01), np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(features @ weights)
        gradient = features.T @ (sample_weights * (probabilities - labels)) + prior @ weights
        variances = sample_weights * probabilities * (1 - probabilities)
        hessian = (features.T * variances) @ features + prior
        weights -= np.linalg.solve(hessian, gradient)
    return weights
