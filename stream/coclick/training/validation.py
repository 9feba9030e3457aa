"""Detect whether the catalogue has drifted from the one that a model was fitted to."""

from collections.abc import Generator

import msgspec
import numpy as np

from coclick.arrays import sparse
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger

_SAMPLE_SIZE = 2 * TAGGING_BATCH_SIZE
_DEPTH = 5
# About three times the variation between samples of the same catalogue.
_MAX_CALIBRATION_DRIFT = 0.05
_MAX_RETAGGED_FRACTION = 0.2


class ValidationMetrics(msgspec.Struct, frozen=True):
    """Metrics of the top five tags on a sample of tagged videos, with their own tags masked."""

    # The mean score, and precision@5 against the catalogue's tags. Both names are stored.
    claimed: float = 0.0
    confirmed: float = 0.0

    def is_consistent_with(self, other: ValidationMetrics) -> bool:
        """Return whether `claimed - confirmed` is about the same in both.

        The difference itself need not be 0, since no catalogue lists every relevant tag.

        >>> ValidationMetrics(0.5, 0.4).is_consistent_with(ValidationMetrics(0.6, 0.5))
        True
        >>> ValidationMetrics(0.5, 0.4).is_consistent_with(ValidationMetrics(0.5, 0))
        False
        """
        drift = (self.claimed - self.confirmed) - (other.claimed - other.confirmed)
        return abs(drift) <= _MAX_CALIBRATION_DRIFT


def compute_validation_metrics(tagger: Tagger) -> Generator[None, None, ValidationMetrics]:
    """Measure the tagger's model on the current catalogue. Yields after each batch."""
    catalogue, top_scores, hits = tagger.catalogue, list[float](), list[bool]()
    sample = catalogue.sample_slots(_SAMPLE_SIZE, trainable_only=True)
    for start in range(0, len(sample), TAGGING_BATCH_SIZE):
        slots = sample[start : start + TAGGING_BATCH_SIZE]
        scores = tagger.compute_masked_scores(slots).values
        best = sparse.top_k(scores, _DEPTH, catalogue.keys[slots], catalogue.vocabulary.keys)
        top_scores += best.data.tolist()
        hits += (sparse.gather_values(catalogue.build_tag_matrix(slots), best) > 0).tolist()
        yield
    if not top_scores:
        return ValidationMetrics()
    return ValidationMetrics(round(float(np.mean(top_scores)), 4), round(float(np.mean(hits)), 4))


def has_label_drift(tagger: Tagger) -> bool:
    """Return whether over `_MAX_RETAGGED_FRACTION` of the training videos now have other tags.

    `ValidationMetrics` can miss this: a model fitted to shuffled tags has low scores and low
    precision both before and after the tags are repaired.
    """
    catalogue, sample = tagger.catalogue, tagger.model.blend.sample
    training_tags = sample.get_tag_matrix(sample.videos, catalogue.vocabulary)
    current_tags = catalogue.build_tag_matrix(catalogue.slots.find(sample.videos))
    is_retagged = np.diff(((training_tags > 0) != (current_tags > 0)).indptr) > 0
    return bool(is_retagged.sum() > _MAX_RETAGGED_FRACTION * len(is_retagged))
