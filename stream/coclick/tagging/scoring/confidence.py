"""Convert the network's logits to confidence: the probability that a tag is relevant to a video.

The network predicts whether the catalogue lists a tag. P(relevant) is higher, since catalogues omit
many relevant tags. For a tagged video it may be lower, since its tags may already be complete.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from coclick.arrays.types import Array
from coclick.tagging.scoring.missing_tags import MissingTagsModel, compute_video_features
from coclick.tagging.scoring.pair_logits import PairLogits

# odds(relevant) / odds(listed) = exp(log ratio) × (2 + expected tag count) ** -_CROWDING_EXPONENT.
# These three constants come from graded relevance: see docs/quality.md.
_CLOSED_LOG_ODDS_RATIO, _OPEN_LOG_ODDS_RATIO, _CROWDING_EXPONENT = 2.2, 2.7, 0.45
# The same ratio for a tag that is missing from an incompletely tagged video.
_MISSING_TAG_ODDS_RATIO = 7 / 3
# The copies within channels make a catalogue seem more complete than it is.
_INCOMPLETE_IN_CHANNEL_ODDS_RATIO = 2
# Completeness can only be underestimated, which inflates the odds. So they are multiplied by a
# power of it, but by at least this.
_MIN_ODDS_FACTOR = 2 / 3
# The weight of the uncalibrated probability, which breaks ties where the calibration is flat.
_RAW_PROBABILITY_WEIGHT = 0.02
_MAX_CONFIDENCE = 0.995


@dataclass(frozen=True)
class Calibration:
    """A monotonic, piecewise linear map from a logit to the rate at which the tag is listed.

    Its knots map `predicted` probabilities to `observed` rates. The result hardly exceeds the rate
    observed for the top-scoring training pairs.
    """

    predicted: Array
    observed: Array

    def __call__(self, logits: Array) -> Array:
        raw = expit(logits.astype(float))
        rates = np.interp(raw, self.predicted, self.observed)
        mixed = (1 - _RAW_PROBABILITY_WEIGHT) * rates + _RAW_PROBABILITY_WEIGHT * raw
        return np.asarray(_MAX_CONFIDENCE * mixed)


@dataclass(frozen=True)
class ConfidenceModel:
    # P(listed | relevant) among the strongest predictions.
    completeness: float
    # From 0 for a closed vocabulary, to 1 where uploaders tag freely.
    openness: float
    # P(listed) for a video with half of its tags masked, with all masked, and with its group's too.
    half_masked: Calibration
    all_masked: Calibration
    group_masked: Calibration
    missing_tags: MissingTagsModel

    def compute_video_features(self, pairs: PairLogits, video_count: int) -> Array:
        """Return the input of the `MissingTagsModel`, videos × features."""
        p_masked = self.half_masked(pairs.with_tags) / self.completeness
        p_listed = self.all_masked(pairs.without_tags)
        return compute_video_features(pairs.videos, pairs.is_known, p_listed, p_masked, video_count)

    def compute_odds_ratios(self, pairs: PairLogits, video_count: int) -> Array:
        """Return odds(relevant) / odds(listed) for each video, with its group masked.

        Of many likely tags, the weaker ones are less often relevant than a video's only one is.
        """
        p_listed = self.group_masked(pairs.without_channel) * ~pairs.is_known
        expected_counts = np.bincount(pairs.videos, p_listed, video_count)
        log_ratio = np.interp(self.openness, (0, 1), (_CLOSED_LOG_ODDS_RATIO, _OPEN_LOG_ODDS_RATIO))
        return np.asarray(
            np.maximum(np.exp(log_ratio) * (2 + expected_counts) ** -_CROWDING_EXPONENT, 1)
        )

    def __call__(self, pairs: PairLogits, base_rates: Array, channel_weights: Array) -> Array:
        """Return each pair's confidence. A known tag is scored as if the video had no tags.

        `base_rates` has, per pair, the fraction of all groups that use the tag.
        `channel_weights` says per video, from 0 to 1, how far its channel's tags represent it.
        """
        video_count, p_outside = len(channel_weights), self.group_masked(pairs.without_channel)
        ratios = self.compute_odds_ratios(pairs, video_count)[pairs.videos]
        # A tag that is merely frequent is no more likely to be relevant than to be listed.
        p_chance = np.minimum(base_rates, p_outside)
        p_evidence = (p_outside - p_chance) / (1 - p_chance)
        p_relevant = p_chance + (1 - p_chance) * scale_odds(p_evidence, ratios)
        # The channel tells whether a tag would be listed. Only other channels' use of it tells
        # whether it is relevant though unlisted, since uploaders copy tags between their videos.
        weights = np.where(pairs.is_known, 1, channel_weights[pairs.videos]) * pairs.is_grouped
        p_listed = weights * self.all_masked(pairs.without_tags) + (1 - weights) * p_outside
        confidence = p_listed + (1 - p_listed) * (p_relevant - p_outside) / (1 - p_outside)

        is_addition = np.isin(pairs.videos, pairs.videos[pairs.is_known]) & ~pairs.is_known
        features = self.compute_video_features(pairs, video_count)
        p_incomplete = self.missing_tags(features)[pairs.videos]
        p_missing = self._compute_missing_probabilities(pairs, p_incomplete, is_addition)
        additions = p_missing + (1 - p_missing) * self.openness * p_relevant
        _reorder_within_videos(additions, pairs, is_addition & ~pairs.is_grouped)
        # A video that lacks much of what its channel lists is judged by the channel.
        weights = scale_odds(p_incomplete, _INCOMPLETE_IN_CHANNEL_ODDS_RATIO) * pairs.is_grouped
        p_by_channel = scale_odds(self.half_masked(pairs.with_tags), _MISSING_TAG_ODDS_RATIO)
        additions += self.openness * weights * (p_by_channel - additions)
        return np.asarray(np.where(is_addition, additions, confidence).clip(0, _MAX_CONFIDENCE))

    def _compute_missing_probabilities(
        self, pairs: PairLogits, p_incomplete: Array, is_addition: Array
    ) -> Array:
        """Return the probability that the video is incompletely tagged, and lacks the tag."""
        completeness, p_masked = self.completeness, self.half_masked(pairs.with_tags)
        p_without_tags = np.minimum(self.all_masked(pairs.without_tags) / completeness, 1)
        # On an incompletely tagged video, half of the relevant tags are unlisted.
        p_with_tags = np.minimum(p_masked * (2 - completeness) / completeness, 1)
        p_missing = p_incomplete * scale_odds(
            _MAX_CONFIDENCE * np.sqrt(p_without_tags * p_with_tags),
            max(_MIN_ODDS_FACTOR, completeness**3) / 2,
        )
        _reorder_within_videos(p_missing, pairs, is_addition)
        at_even_odds = _MISSING_TAG_ODDS_RATIO / (1 + _MISSING_TAG_ODDS_RATIO)
        # Linear, since scaling the odds overstates the strongest tags of factual catalogues.
        return np.asarray(np.interp(p_missing, (0, 0.5, 1), (0, at_even_odds, 1)))


def _reorder_within_videos(values: Array, pairs: PairLogits, mask: Array) -> None:
    """Reassign each video's masked `values` in the order of `with_tags`, which ranks better."""
    indices = np.flatnonzero(mask)
    logit_order, value_order = (
        np.lexsort((keys[indices], pairs.videos[indices])) for keys in (pairs.with_tags, values)
    )
    values[indices[logit_order]] = values[indices[value_order]]


def scale_odds(probabilities: Array, factor: Array | float) -> Array:
    """Return the probabilities whose odds are `factor` times those of `probabilities`."""
    return np.asarray(factor * probabilities / (factor * probabilities + 1 - probabilities))
