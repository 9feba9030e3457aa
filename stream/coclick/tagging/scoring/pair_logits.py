"""The network's logits for (video, tag) pairs, with parts of the evidence masked."""

from dataclasses import dataclass

import numpy as np

from coclick.arrays.types import Array
from coclick.tagging.scoring.network import Network


@dataclass(frozen=True)
class PairFeatures:
    """One item per (video, tag) pair, sorted by `videos`, which are numbered from 0."""

    videos: Array
    # Pairs × features.
    values: Array
    # Whether the tag is one of the video's known tags.
    is_known: Array
    # See `Candidates`.
    is_grouped: Array
    is_outside_candidate: Array


@dataclass(frozen=True)
class PairLogits:
    """One item per (video, tag) pair, sorted by `videos`, which are numbered from 0."""

    videos: Array
    is_known: Array
    is_grouped: Array
    # With all the evidence; without the video's known tags; and also without its channel's tags.
    with_tags: Array
    without_tags: Array
    without_channel: Array


def predict_pair_logits(
    network: Network,
    pairs: PairFeatures,
    uses_known_tags: Array,
    uses_channel: Array,
    biases: Array,
    folds: Array | None,
) -> PairLogits:
    """`uses_*` have an item per feature. If `folds` has one per pair, logits are out-of-fold."""

    def predict_masked(rows: Array, masked_features: Array, defaults: Array) -> Array:
        logits, features = defaults.copy(), pairs.values[rows] * ~masked_features
        logits[rows] = network.predict_logits(features, None if folds is None else folds[rows])
        logits[rows] += biases[rows]
        return logits

    with_tags = network.predict_logits(pairs.values, folds) + biases
    is_tagged = np.isin(pairs.videos, pairs.videos[pairs.is_known])
    without_tags = predict_masked(is_tagged, uses_known_tags, with_tags)
    without_channel = predict_masked(
        pairs.is_grouped & pairs.is_outside_candidate,
        uses_known_tags | uses_channel,
        np.where(pairs.is_grouped, -np.inf, without_tags),
    )
    return PairLogits(
        pairs.videos, pairs.is_known, pairs.is_grouped, with_tags, without_tags, without_channel
    )
