"""Fit the blend: mask tagged videos' tags, and learn to predict them from the signals' features."""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import hash_keys
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array
from coclick.signals.sample import TrainingSample
from coclick.tagging.candidates import SignalSet
from coclick.tagging.scoring.blend import Blend, BlendWeights, PhraseModel
from coclick.tagging.scoring.judged_pairs import JudgedPairScores, compute_pair_keys
from coclick.tagging.scoring.network import Network
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, TAGGING_CHUNK_SIZE, Tagger
from coclick.training.calibration import calibrate_network, fit_calibration
from coclick.training.examples import TrainingExamples, build_examples
from coclick.training.network import fit_network

# The maximum number of tagged videos for fitting the weights, and for `Signal.learn`.
TRAINING_SAMPLE_SIZE, _SIGNAL_SAMPLE_SIZE = 7000, 20_000
MIN_TRAINING_VIDEOS, _MIN_POSITIVE_EXAMPLES, _MIN_EXAMPLES = 50, 100, 200
# A tag is calibrated if its video count is at least this fraction of the largest count among the
# `_MIN_EXAMPLES` examples with the rarest tags.
_MIN_RELATIVE_VIDEO_COUNT = 0.75
# A new network must lower the out-of-fold loss by this fraction. A smaller gain is noise, and would
# only cause results to be republished.
_MIN_LOSS_IMPROVEMENT = 0.005


class FitResult(NamedTuple):
    blend: Blend
    # Whether the network is new, rather than the previous blend's.
    adopted: bool = False
    # Out-of-fold precision@5 with all tags masked.
    precision: float | None = None


def fit_signals(tagger: Tagger) -> Blend:
    """Return a blend with every signal's parameters, and no weights."""
    slots = tagger.catalogue.sample_slots(_SIGNAL_SAMPLE_SIZE, trainable_only=True)
    feature_names = tagger.build_empty_candidates().feature_names
    blend = Blend(feature_names, TrainingSample.from_catalogue(tagger.catalogue, slots))
    signals = SignalSet(tagger.build_batch(slots, blend=blend)).signals
    return replace(blend, learnt={signal.name: signal.learn() for signal in signals})


def score_judged_pairs(tagger: Tagger) -> Generator[None, None, JudgedPairScores]:
    """Return the uncorrected scores of the pairs that have verdicts. Yields after each batch."""
    catalogue, chunks = tagger.catalogue, []
    judged = catalogue.reviews.get_slots()
    # Prefer the videos that count towards the editors' precision, and then sample by hash.
    is_sampled = np.isin(judged, [slot for slot, _ in catalogue.reviews.get_sampled_pairs()])
    order = np.lexsort((hash_keys(catalogue.keys[judged]), ~is_sampled))
    judged = judged[order[:TRAINING_SAMPLE_SIZE]]
    for start in range(0, len(judged), TAGGING_BATCH_SIZE):
        slots = judged[start : start + TAGGING_BATCH_SIZE]
        scores, calibrated = tagger.compute_uncorrected_scores(slots)
        calibrated = sparse.with_values(scores, calibrated)
        for tags in (catalogue.accepted, catalogue.rejected):
            pairs = catalogue.build_tag_matrix(slots, tags)
            pair_slots = slots[offsets_to_row_indices(pairs.indptr)]
            keys = compute_pair_keys(catalogue, pair_slots, pairs.indices)
            is_calibrated = sparse.gather_values(calibrated, pairs) > 0
            chunks.append((keys, sparse.gather_values(scores, pairs), is_calibrated))
        yield
    if not chunks:
        return JudgedPairScores()
    columns = list(map(np.concatenate, zip(*chunks, strict=True)))
    return JudgedPairScores(*(column[np.argsort(columns[0])] for column in columns))


def fit_blend(
    tagger: Tagger, previous_blend: Blend, parallel: bool = True
) -> Generator[None, None, FitResult]:
    """Fit a blend, retaining the network of `previous_blend` unless the new one is better.

    Yields between chunks of work. Leaves `tagger.model` with the new signal parameters and no
    weights. If `parallel` is false, examples are built on one thread.
    """
    blend = fit_signals(tagger)
    tagger.model = replace(tagger.model, blend=blend)
    yield
    catalogue = tagger.catalogue
    slots = catalogue.sample_slots(TRAINING_SAMPLE_SIZE, trainable_only=True)
    if len(slots) < MIN_TRAINING_VIDEOS:
        return FitResult(blend)
    chunk_size = TAGGING_CHUNK_SIZE if parallel else TAGGING_BATCH_SIZE
    examples = yield from build_examples(tagger, slots, chunk_size)
    training_set = _build_training_set(examples)
    if not _has_enough_examples(training_set):
        return FitResult(blend)
    previous = previous_blend.weights if previous_blend.names == blend.names else None
    network = _fit_and_select_network(training_set, previous.network if previous else None)
    yield
    phrase_model = _fit_phrase_model(examples, previous.phrase_model if previous else None)
    yield
    tagged_video_count = catalogue.has_trusted_tags(catalogue.get_visible_slots()).sum()
    biases, confidence, precision = calibrate_network(network, examples, tagged_video_count)
    rare_tag_count = np.sort(examples.all_masked.other_video_counts)[:_MIN_EXAMPLES].max()
    min_video_count = math.ceil(_MIN_RELATIVE_VIDEO_COUNT * rare_tag_count)
    weights = BlendWeights(network, biases, confidence, min_video_count, phrase_model)
    adopted = not previous or network is not previous.network
    return FitResult(replace(blend, weights=weights), adopted, precision)


class _TrainingSet(NamedTuple):
    features: Array
    labels: Array
    folds: Array
    weights: Array


def _build_training_set(examples: TrainingExamples) -> _TrainingSet:
    """Concatenate the examples of every mask under which the network predicts.

    Those are: all tags masked, with and without the channel held out, for videos with their clicks
    and for new uploads; and half masked, for the unknown tags of videos that keep a known one.
    """
    half_masked, parts = examples.half_masked, list[tuple[Array, Array, Array]]()
    for view in (examples.all_masked, examples.new_uploads):
        mask = view.is_grouped & view.is_outside_candidate
        parts.append((view.values, view.labels, view.videos))
        parts.append(
            (view.values[mask] * ~examples.uses_channel, view.labels[mask], view.videos[mask])
        )
    mask = (
        np.isin(half_masked.videos, half_masked.videos[half_masked.is_known])
        & ~half_masked.is_known
    )
    parts.append((half_masked.values[mask], half_masked.labels[mask], half_masked.videos[mask]))
    features, labels, videos = map(np.concatenate, zip(*parts, strict=True))
    return _TrainingSet(features, labels, examples.folds[videos], examples.weights[videos])


def _has_enough_examples(training_set: _TrainingSet) -> bool:
    labels = training_set.labels
    return bool(labels.sum() >= _MIN_POSITIVE_EXAMPLES and len(labels) >= _MIN_EXAMPLES)


def _fit_and_select_network(training_set: _TrainingSet, previous: Network | None) -> Network:
    """Fit a network, and return it unless `previous` has nearly as low an out-of-fold loss."""
    features, labels, folds, weights = training_set

    def compute_loss(network: Network) -> float:
        logits = network.predict_logits(features, folds)
        return float(np.average(np.logaddexp(0, logits) - logits * labels, weights=weights))

    network = fit_network(*training_set)
    if previous and compute_loss(network) >= compute_loss(previous) * (1 - _MIN_LOSS_IMPROVEMENT):
        return previous
    return network


def _fit_phrase_model(
    examples: TrainingExamples, previous: PhraseModel | None
) -> PhraseModel | None:
    """Return None if the vocabulary is closed, or there are too few examples."""
    if not (phrases := examples.phrases):
        return None
    folds, weights = examples.folds[phrases.videos], examples.weights[phrases.videos]
    training_set = _TrainingSet(phrases.values, phrases.labels, folds, weights)
    if not _has_enough_examples(training_set):
        return None
    network = _fit_and_select_network(training_set, previous.network if previous else None)
    logits = network.predict_logits(phrases.values, folds)
    return PhraseModel(network, fit_calibration(logits, phrases.labels, weights))
