"""The probability that a tagged video is missing some of its tags.

The catalogue is modelled as a mixture of complete videos, which have all their tags, and incomplete
ones, which have half. An incomplete video has few tags, and high-scoring candidates besides them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from coclick.arrays.types import Array

# Positive, so that the candidates of a complete video keep their order.
_MIN_PROBABILITY = 1e-3


def compute_video_features(
    videos: Array, is_known: Array, p_listed: Array, p_masked: Array, video_count: int
) -> Array:
    """Aggregate arrays with one item per (video, tag) pair to videos × features.

    `p_listed` is the probability of the tag, predicted without the video's tags. `p_masked` is the
    probability that it is in a masked half of them.
    """
    p_masked = np.minimum(p_masked, 0.99) * ~is_known
    surprisal, max_surprisal = -np.log1p(-p_masked), np.zeros(video_count)
    np.maximum.at(max_surprisal, videos, surprisal)
    tag_counts, expected_tags, expected_missing, total_surprisal = (
        np.bincount(videos, values, video_count)
        for values in (is_known, p_listed, p_masked, p_masked * surprisal)
    )
    indicators = [tag_counts == count for count in (1, 2, 3)]
    log_totals = np.log(
        [
            np.maximum(tag_counts, 1),
            expected_tags + 0.1,
            expected_missing + 0.05,
            total_surprisal + 1,
        ]
    )
    return np.column_stack([*indicators, *log_totals, max_surprisal, np.ones(video_count)])


@dataclass(frozen=True)
class MissingTagsModel:
    """A logistic regression on `compute_video_features`. The last weight is the intercept."""

    weights: Array

    def __call__(self, features: Array) -> Array:
        """Return each video's probability of being incomplete."""
        return np.asarray(np.maximum(expit(features @ self.weights), _MIN_PROBABILITY))
