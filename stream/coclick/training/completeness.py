"""Estimate the catalogue's completeness: the fraction of the relevant tags that it lists.

With each video's own tags masked, the top predictions are nearly all relevant. So the fraction of
them that the catalogue lists is its completeness (Elkan and Noto 2008).
"""

import numpy as np

from coclick.arrays.types import Array

# The estimate uses half as many top pairs as there are videos, and at least this number.
_MIN_PAIRS = 40
# To reduce variance, the set is extended up to `_STABLE_PAIR_COUNT` with pairs that have at least
# `_MIN_RELATIVE_PROBABILITY` of its mean probability.
_STABLE_PAIR_COUNT, _MIN_RELATIVE_PROBABILITY = 400, 0.85
# Sampling error up to this is ignored.
_ERROR_TOLERANCE = 0.03
# On catalogues known to be complete, the hit rate falls by up to this fraction over the top pairs.
_EXPECTED_DECLINE = 0.2
# A low hit rate more likely means weak evidence than low completeness. So the estimate has a floor,
# which falls from 1 at `_WEAK_EVIDENCE_RATE` to `_MIN_COMPLETENESS` at `_MIN_PLAUSIBLE_RATE`.
_MIN_COMPLETENESS, _WEAK_EVIDENCE_RATE, _MIN_PLAUSIBLE_RATE = 0.45, 0.2, 0.35


def estimate_completeness(
    probabilities: Array, base_rates: Array, labels: Array, video_count: int
) -> float:
    """Estimate from each pair's P(listed), its tag's base rate, and whether it is listed.

    An underestimate would inflate every confidence, so each correction raises the estimate.

    >>> probabilities, labels = np.linspace(1, 0, 4000), np.arange(4000) % 4 > 0
    >>> round(estimate_completeness(probabilities, np.zeros(4000), labels, video_count=4000), 2)
    0.75
    """
    # A tag that is predicted only for its frequency is listed at its base rate, whatever the
    # completeness.
    informative = np.flatnonzero(probabilities > 2 * base_rates)
    pair_count = max(video_count // 2, _MIN_PAIRS)
    if len(informative) < pair_count:
        return 1.0
    ranked = informative[np.argsort(-probabilities[informative], kind="stable")]
    min_probability = _MIN_RELATIVE_PROBABILITY * probabilities[ranked[:pair_count]].mean()
    strong_count = int((probabilities[ranked] >= min_probability).sum())
    pair_count = max(pair_count, min(strong_count, _STABLE_PAIR_COUNT))
    hits = labels[ranked[:pair_count]].astype(float)
    # Extrapolate the hit rate to the first rank, where every prediction is assumed relevant.
    slope, intercept = np.polyfit(np.linspace(0, 1, pair_count), hits, 1)
    rate = max(intercept, hits.mean(), 1e-9)
    error = 2 * hits.std() / np.sqrt(pair_count)
    # A steep slope means that even the top predictions include irrelevant tags.
    irrelevant_rate = min(max(-slope / rate - _EXPECTED_DECLINE, 0) / 2, 0.5)
    rate = rate / (1 - irrelevant_rate) + max(error - _ERROR_TOLERANCE, 0)
    floor = np.interp(rate, (_WEAK_EVIDENCE_RATE, _MIN_PLAUSIBLE_RATE), (1, _MIN_COMPLETENESS))
    return float(min(max(rate, floor), 1))
