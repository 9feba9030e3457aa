"""Rejection of a new model that catalogue edits during its training have made outdated."""

import logging
from collections.abc import Generator

from coclick.store.replica import CatalogueReplica
from coclick.tagging.tagger import Tagger
from coclick.training.validation import (
    ValidationMetrics,
    compute_validation_metrics,
    has_label_drift,
)
from coclick_workers.runtime import metrics

logger = logging.getLogger(__name__)

# A catalogue that changes continuously must still get new models.
_MAX_CONSECUTIVE_REJECTIONS = 2


class ModelValidator:
    def __init__(self) -> None:
        self._rejection_count = 0

    def validate_model(
        self, tagger: Tagger, replica: CatalogueReplica
    ) -> Generator[None, None, ValidationMetrics | None]:
        """Catch `replica` up and return the model's current metrics, or None to reject it."""
        at_fit = current = yield from compute_validation_metrics(tagger)
        edits = replica.catalogue.subscribe()
        while not replica.catch_up(0.5):
            yield
        is_valid = True
        if edits:
            current = yield from compute_validation_metrics(tagger)
            is_valid = current.is_consistent_with(at_fit) and not has_label_drift(tagger)
        if is_valid or self._rejection_count >= _MAX_CONSECUTIVE_REJECTIONS:
            self._rejection_count = 0
            return current
        self._rejection_count += 1
        metrics.BLEND_REFITS.labels("outdated").inc()
        logger.warning(
            "learn: the catalogue changed during training; the new model's claimed and confirmed"
            " precision are %.2f and %.2f (were %.2f and %.2f); retraining",
            *(current.claimed, current.confirmed, at_fit.claimed, at_fit.confirmed),
        )
        return None
