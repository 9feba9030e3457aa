"""The gauges that only the active learner exports."""

import math

from coclick.store.tables.manifests import Manifest
from coclick_workers.runtime import metrics


def set_gauges(manifest: Manifest) -> None:
    metrics.MODEL_TIMESTAMP.labels("learn").set(manifest.saved)
    for gauge, value in (
        (metrics.HELDOUT_ACCURACY, manifest.checkpoint.accuracy),
        (metrics.BLEND_PRECISION, manifest.checkpoint.precision),
    ):
        gauge.labels("learn").set(math.nan if value is None else value)


def remove_gauges() -> None:
    for gauge in (
        metrics.TRAINING_LOSS,
        metrics.HELDOUT_ACCURACY,
        metrics.BLEND_PRECISION,
        metrics.UNLEARNT_INPUT_AGE,
        metrics.MODEL_TIMESTAMP,
    ):
        gauge.remove("learn")
