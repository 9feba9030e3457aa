"""Fit the tag biases and the confidence model to the network's out-of-fold logits."""

from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from coclick.arrays.parallel import parallel_map
from coclick.arrays.ragged import compute_group_ranks
from coclick.arrays.types import Array, Keys
from coclick.signals.phrases import MIN_NOVEL_FRACTION
from coclick.tagging.scoring.confidence import Calibration, ConfidenceModel
from coclick.tagging.scoring.missing_tags import MissingTagsModel
from coclick.tagging.scoring.network import FOLD_COUNT, Network
from coclick.tagging.scoring.pair_logits import PairLogits, predict_pair_logits
from coclick.tagging.scoring.tag_biases import TagBiases, compute_bias_keys
from coclick.training.completeness import estimate_completeness
from coclick.training.examples import Examples, TrainingExamples
from coclick.training.missing_tags import fit_missing_tags_model

# The top-scoring pairs are few and matter most, so bins grow geometrically from the top.
_FIRST_BIN_SIZE, _BIN_GROWTH_FACTOR = 60, 1.35
# A pseudo-count that shrinks each bin's hit rate towards its predicted probability.
_BIN_PRIOR_COUNT = 10
# The precision of the normal prior on a tag's bias: that of about 30 examples with p = 0.5.
_BIAS_PRIOR_PRECISION = 8.0
_PRECISION_DEPTH = 5


def fit_tag_biases(
    tags: Keys, is_direct: Array, logits: Array, labels: Array, weights: Array
) -> TagBiases:
    """Take one Newton step from 0 on each bias's log loss. Arrays have one item per pair."""
    keys, key_indices = np.unique(compute_bias_keys(tags, is_direct), return_inverse=True)
    probabilities = expit(logits)
    gradient = np.bincount(key_indices, weights * (labels - probabilities), len(keys))
    hessian = np.bincount(key_indices, weights * probabilities * (1 - probabilities), len(keys))
    return TagBiases(keys, (gradient / (hessian + _BIAS_PRIOR_PRECISION)).astype(np.float32))


def fit_calibration(logits: Array, labels: Array, weights: Array) -> Calibration:
    """Fit an isotonic regression to bins of examples, so that it does not overfit single ones."""
    order = np.argsort(-logits)
    bin_ends = np.cumsum(_FIRST_BIN_SIZE * _BIN_GROWTH_FACTOR ** np.arange(40))
    bins = np.searchsorted(bin_ends, np.cumsum(weights[order], dtype=float))
    sizes, predicted, hits = (
        np.bincount(bins, weights[order] * values)[::-1]
        for values in (1, expit(logits[order].astype(float)), labels[order])
    )
    predicted /= sizes
    rates = (hits + _BIN_PRIOR_COUNT * predicted) / (sizes + _BIN_PRIOR_COUNT)
    observed = isotonic_regression(rates, weights=sizes).x
    return Calibration(np.append(0, predicted), np.append(0, observed))


def calibrate_network(
    network: Network, examples: TrainingExamples, tagged_video_count: int
) -> tuple[TagBiases, ConfidenceModel, float]:
    """Return the tag biases, the confidence model, and the precision@5 with groups held out."""
    masked, masks = examples.all_masked, (examples.uses_known_tags, examples.uses_channel)
    folds, is_outside = examples.folds[masked.videos], masked.is_outside_candidate
    unbiased = predict_pair_logits(network, masked, *masks, np.zeros(len(folds), np.float32), folds)
    bias_inputs = (
        *(masked.tags, masked.is_direct, unbiased.without_channel, masked.labels),
        examples.weights[masked.videos],
    )
    fold_biases = [
        fit_tag_biases(*(column[is_outside & (folds != fold)] for column in bias_inputs))
        for fold in range(FOLD_COUNT)
    ]

    def predict_out_of_fold(view: Examples) -> PairLogits:
        folds, biases = examples.folds[view.videos], np.zeros(len(view.tags), np.float32)
        for fold in range(FOLD_COUNT):
            mask = folds == fold
            biases[mask] = fold_biases[fold](view.tags[mask], view.is_direct[mask])
        return predict_pair_logits(network, view, *masks, biases, folds)

    logits = parallel_map(predict_out_of_fold, [masked, examples.half_masked, examples.unmasked])
    return (
        fit_tag_biases(*(column[is_outside] for column in bias_inputs)),
        _fit_confidence_model(examples, tagged_video_count, *logits),
        _compute_precision(masked, logits[0].without_channel),
    )


def _fit_confidence_model(
    examples: TrainingExamples,
    tagged_video_count: int,
    all_masked: PairLogits,
    half_masked: PairLogits,
    unmasked: PairLogits,
) -> ConfidenceModel:
    """Fit to the logits of the same videos with all, half and none of their tags masked."""
    video_count, labels = len(examples.folds), examples.all_masked.labels
    weights, is_outside = (
        examples.weights[all_masked.videos],
        examples.all_masked.is_outside_candidate,
    )
    # A video with a single tag has no known tag when half are masked.
    can_halve = np.bincount(half_masked.videos, half_masked.is_known, video_count) > 0
    mask = can_halve[half_masked.videos] & ~half_masked.is_known
    calibration = half_calibration = outside = fit_calibration(
        all_masked.without_tags, labels, weights
    )
    if mask.any():
        half_calibration = fit_calibration(
            half_masked.with_tags[mask],
            examples.half_masked.labels[mask],
            examples.weights[half_masked.videos[mask]],
        )
    if is_outside.any():
        outside = fit_calibration(
            all_masked.without_channel[is_outside], labels[is_outside], weights[is_outside]
        )
    base_rates = examples.all_masked.other_video_counts / tagged_video_count
    completeness = estimate_completeness(
        expit(all_masked.without_tags), base_rates, labels, video_count
    )
    model = ConfidenceModel(
        completeness,
        _estimate_openness(examples),
        half_calibration,
        calibration,
        outside,
        MissingTagsModel(np.zeros(0)),
    )
    missing_tags_model = fit_missing_tags_model(
        model.compute_video_features(unmasked, video_count),
        model.compute_video_features(half_masked, video_count),
        can_halve,
        completeness,
    )
    return replace(model, missing_tags=missing_tags_model)


def _estimate_openness(examples: TrainingExamples) -> float:
    """Measure how often a video lists a phrase of its title that no other group has as a tag."""
    if not (phrases := examples.phrases):
        return 0.0
    fraction = (
        examples.weights[np.unique(phrases.videos[phrases.labels])].sum() / examples.weights.sum()
    )
    return float(np.interp(fraction, (MIN_NOVEL_FRACTION, 2 * MIN_NOVEL_FRACTION), (0, 1)))


def _compute_precision(examples: Examples, logits: Array) -> float:
    """Return the precision of each video's top `_PRECISION_DEPTH` pairs, pooled over the videos."""
    order = np.lexsort((-logits, examples.videos))
    top_pairs = order[compute_group_ranks(examples.videos) < _PRECISION_DEPTH]
    return float(examples.labels[top_pairs].mean())
