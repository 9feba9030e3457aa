"""Correct scores by editors' verdicts: per tag on other videos, and for confidence as a whole.

Each verdict is compared with the blend's uncorrected confidence in its pair, so rejecting a
high-confidence tag has more effect than rejecting a low-confidence one. Corrections are computed
from the current catalogue, and need no new model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from coclick.arrays.keys import lookup_sorted
from coclick.arrays.types import Array, Slots
from coclick.catalogue.videos import Catalogue
from coclick.tagging.model import Model
from coclick.tagging.scoring.pair_terms import PairTerms
from coclick.tagging.selection import BLEND_THRESHOLD

# The precisions of the normal priors, in logits, on the global shift and on each tag × word shift.
_GLOBAL_PRIOR_PRECISION, _TERM_PRIOR_PRECISION = 4.0, 0.7
# The global shift needs this number of verdicts on randomly sampled, calibrated suggestions.
MIN_SAMPLED_VERDICTS = 30
# A judged pair that scored less was entered by the editor, not suggested.
MIN_SUGGESTION_SCORE = 0.05
# A verdict file may contain only acceptances, and a false positive costs more than a missing tag.
_MAX_POSITIVE_SHIFT = 1.0
_NEWTON_STEPS = 12


class _JudgedPairs(NamedTuple):
    """One item for each accepted or rejected suggestion."""

    slots: Slots
    tags: Array
    accepted: Array
    sampled: Array
    scores: Array
    calibrated: Array


class VerdictCalibrator:
    """Adds three shifts to a pair's logit: a global one, one per tag, and one per tag × word.

    A tag that is accepted far less often than its scores predict is also penalized by the fraction
    of acceptances that are missing.
    """

    def __init__(self, catalogue: Catalogue, model: Model) -> None:
        self._catalogue, self._model = catalogue, model
        self._revision = catalogue.reviews.revision
        judged = _collect_judged_pairs(catalogue, model)
        self._tags, tag_indices = np.unique(judged.tags, return_inverse=True)
        video_counts = catalogue.vocabulary.video_counts[self._tags]
        logits = logit(judged.scores)
        sampled = judged.sampled & judged.calibrated
        sampled &= sampled.sum() >= MIN_SAMPLED_VERDICTS
        self.global_shift = _fit_global_shift(logits[sampled], judged.accepted[sampled])
        # Refit without the penalized tags, which must not lower the scores of all the others.
        expected = self._apply_global_shift(judged.scores, judged.calibrated)
        penalties = _compute_penalties(judged.accepted, expected, tag_indices, video_counts)
        sampled &= penalties[tag_indices] == 0
        self.global_shift = _fit_global_shift(logits[sampled], judged.accepted[sampled])

        expected = self._apply_global_shift(judged.scores, judged.calibrated)
        self._penalties = _compute_penalties(judged.accepted, expected, tag_indices, video_counts)
        logits = logit(expected)
        # The prior is stronger for a frequent tag, on which the blend has more training data.
        self._tag_shifts = _fit_shifts(logits, judged.accepted, tag_indices, 2.0 + video_counts)

        # One Newton step with an upper bound on the Hessian, so correlated words do not overshoot.
        probabilities = expit(logits + self._tag_shifts[tag_indices])
        terms = PairTerms.from_pairs(catalogue, model.idf, judged.slots, judged.tags)
        self._term_keys, term_indices = np.unique(terms.keys, return_inverse=True)
        weight_sums = terms.sum_by_pair(np.ones(len(term_indices)), len(logits))
        variance_bounds = probabilities * (1 - probabilities) * weight_sums
        gradient, hessian = (
            np.bincount(term_indices, values[terms.pair_indices] * terms.weights)
            for values in (judged.accepted - probabilities, variance_bounds)
        )
        self._term_shifts = gradient / (hessian + _TERM_PRIOR_PRECISION)

    def is_current(self, model: Model) -> bool:
        """Return whether this was fitted for `model` and the catalogue's current verdicts."""
        return model is self._model and self._catalogue.reviews.revision == self._revision

    def __call__(
        self, scores: Array, tags: Array, calibrated: Array, slots: Slots | None = None
    ) -> Array:
        """Return the pairs' corrected scores. Without `slots`, tag × word shifts are omitted."""
        if not len(self._tags):
            return scores
        shifts = lookup_sorted(self._tags, self._tag_shifts, tags)
        penalties = lookup_sorted(self._tags, self._penalties, tags)
        if slots is not None:
            indices = np.flatnonzero(np.isin(tags, self._tags))
            terms = PairTerms.from_pairs(
                self._catalogue, self._model.idf, slots[indices], tags[indices]
            )
            term_shifts = lookup_sorted(self._term_keys, self._term_shifts, terms.keys)
            shifts[indices] += terms.sum_by_pair(term_shifts, len(indices))
        scores = self._apply_global_shift(scores, calibrated)
        ceilings = np.where(penalties, (1 - penalties) * scores, np.inf)
        shifted = _shift_logits(scores, shifts.clip(None, _MAX_POSITIVE_SHIFT))
        return np.asarray(np.minimum(shifted, ceilings))

    def _apply_global_shift(self, scores: Array, calibrated: Array) -> Array:
        # The shift is fitted on published tags, so a positive one is attenuated below them.
        attenuation = np.minimum(scores / BLEND_THRESHOLD, 1) if self.global_shift > 0 else 1
        return _shift_logits(scores, self.global_shift * attenuation * calibrated)


def _fit_global_shift(logits: Array, accepted: Array) -> float:
    groups = np.zeros(len(logits), int)
    return float(_fit_shifts(logits, accepted, groups, np.array([_GLOBAL_PRIOR_PRECISION]))[0])


def _fit_shifts(logits: Array, accepted: Array, groups: Array, prior_precisions: Array) -> Array:
    """Return the maximum a posteriori shift of each group's logits, by Newton's method."""
    group_count = len(prior_precisions)
    shifts = np.zeros(group_count)
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(logits + shifts[groups])
        residuals, variances = accepted - probabilities, probabilities * (1 - probabilities)
        gradient = np.bincount(groups, residuals, group_count) - prior_precisions * shifts
        hessian = np.bincount(groups, variances, group_count) + prior_precisions
        shifts += (gradient / hessian).clip(-1, 1)
    return shifts


def _compute_penalties(
    accepted: Array, expected: Array, tag_indices: Array, video_counts: Array
) -> Array:
    """Return the fraction of each tag's `expected` acceptances that is missing, beyond noise."""
    accept_counts = np.bincount(tag_indices, accepted)
    # Editors often submit only rejections, which prove less the more videos have the tag.
    tolerance = np.sqrt(accept_counts) + 2 + np.sqrt(video_counts) / 10
    ratios = (accept_counts + tolerance) / np.bincount(tag_indices, expected)
    return np.asarray(1 - np.minimum(ratios, 1))


def _shift_logits(probabilities: Array, shifts: Array) -> Array:
    """Return sigmoid(logit(`probabilities`) + `shifts`), exactly unchanged where a shift is 0."""
    odds = np.exp(shifts)
    shifted = odds * probabilities / (odds * probabilities + 1 - probabilities)
    return np.asarray(np.where(shifts, shifted, probabilities))


def _collect_judged_pairs(catalogue: Catalogue, model: Model) -> _JudgedPairs:
    """Return the judged pairs that were suggestions, with their uncorrected scores."""
    slots, tags, accepted = catalogue.get_judged_pairs()
    is_scored, scores, calibrated = model.blend.expectations.get_scores(catalogue, slots, tags)
    # A pair judged since the fit uses the verdict's confidence. Without one, it was probably near
    # the threshold.
    for index in np.flatnonzero(~is_scored).tolist():
        if verdict := catalogue.reviews.verdicts.get(int(slots[index]), {}).get(int(tags[index])):
            calibrated[index] = verdict.confidence is not None
            scores[index] = BLEND_THRESHOLD if verdict.confidence is None else verdict.confidence
    sample = np.array(catalogue.reviews.get_sampled_pairs(), np.int64).reshape(-1, 2)
    sampled = np.isin(slots.astype(np.int64) << 32 | tags, sample[:, 0] << 32 | sample[:, 1])
    mask = sampled | (scores >= MIN_SUGGESTION_SCORE)
    columns: list[Array] = [slots, tags, accepted, sampled, scores.clip(1e-3, 0.999), calibrated]
    return _JudgedPairs(*(column[mask] for column in columns))
