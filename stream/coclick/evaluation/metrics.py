"""Ranking, threshold and calibration metrics of predicted tags."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from coclick.events.records import Tag
from coclick.tagging.selection import SelectionOptions

NDCG_DEPTHS, DEFAULT_DEPTH = (1, 3, 5, 10, 20), 10
_CALIBRATION_BIN_COUNT = 10
# A precision that is measured on fewer tags is too noisy for choosing a threshold.
_MIN_CURVE_TAGS = 30


class RankedPrediction(NamedTuple):
    """One video's tags, best first; whether each is relevant; and the number of relevant tags."""

    tags: Sequence[Tag]
    hits: Sequence[bool]
    relevant_count: int

    def compute_ndcg(self, depth: int = DEFAULT_DEPTH) -> float:
        """Return NDCG@`depth` by equation 9, with binary relevance.

        >>> round(RankedPrediction([], [False, True], relevant_count=1).compute_ndcg(), 4)
        0.6309
        """
        discounts = [1 / math.log(1 + rank) for rank in range(1, depth + 1)]
        dcg = sum(discount * hit for discount, hit in zip(discounts, self.hits, strict=False))
        return dcg / sum(discounts[: self.relevant_count])


class ThresholdMetrics(Struct):
    """Micro-averaged metrics of the tags that pass one `--min-score`."""

    min_score: float
    tags: int
    tags_per_video: float
    # None if no tag passes.
    precision: float | None
    recall: float
    f1: float


class _PredictedPairs:
    """The tags of all `predictions`, as arrays with one item per (video, tag) pair."""

    def __init__(self, predictions: Sequence[RankedPrediction]) -> None:
        tags = [tag for prediction in predictions for tag in prediction.tags]
        tag_counts = [len(prediction.tags) for prediction in predictions]
        self._videos = np.repeat(np.arange(len(predictions)), tag_counts)
        self._scores = np.array([tag.score for tag in tags], float)
        self._hits = np.array([hit for prediction in predictions for hit in prediction.hits], bool)
        self._video_count = len(predictions)
        self._relevant_count = sum(prediction.relevant_count for prediction in predictions)

    def compute_metrics(self, options: SelectionOptions) -> ThresholdMetrics:
        hits = self._hits[options.select_pairs(self._videos, self._scores)]
        tag_count, hit_count = len(hits), int(hits.sum())
        return ThresholdMetrics(
            min_score=options.threshold,
            tags=tag_count,
            tags_per_video=tag_count / self._video_count,
            precision=hit_count / tag_count if tag_count else None,
            recall=hit_count / self._relevant_count,
            f1=2 * hit_count / (tag_count + self._relevant_count),
        )


def compute_threshold_metrics(
    predictions: Sequence[RankedPrediction], top: int, min_scores: Sequence[float]
) -> list[ThresholdMetrics]:
    """Return the metrics of each video's `top` tags at each threshold in `min_scores`."""
    pairs = _PredictedPairs(predictions)
    return [
        pairs.compute_metrics(SelectionOptions(top=top, min_score=score)) for score in min_scores
    ]


def compute_published_metrics(
    predictions: Sequence[RankedPrediction], options: SelectionOptions
) -> ThresholdMetrics:
    """Return the metrics of the tags that `options` selects.

    The reported `min_score` is the threshold for calibrated tags, if there are any.
    """
    return _PredictedPairs(predictions).compute_metrics(options)


def compute_precision_curve(
    predictions: Sequence[RankedPrediction], top: int
) -> list[ThresholdMetrics]:
    """Return the metrics at thresholds in steps of 0.01, while at least `_MIN_CURVE_TAGS` pass."""
    curve = compute_threshold_metrics(predictions, top, [step / 100 for step in range(101)])
    return [point for point in curve if point.tags >= _MIN_CURVE_TAGS]


def find_lowest_threshold(
    curve: Sequence[ThresholdMetrics], precision: float
) -> ThresholdMetrics | None:
    """Return the first point of `curve` that reaches `precision`, or None."""
    return next((point for point in curve if (point.precision or 0) >= precision), None)


class CalibrationBin(Struct):
    confidence: float
    precision: float
    tags: int


class CalibrationCurve(Struct):
    # Expected calibration error: the mean of |confidence − precision|, weighted by bin size.
    error: float
    bins: list[CalibrationBin]


def compute_calibration_curve(predictions: Sequence[RankedPrediction]) -> CalibrationCurve | None:
    """Bin each video's top ten tags by confidence, in equal widths. None if no tag is calibrated.

    Precision is as measured: a relevant tag that the catalogue does not list counts as wrong.
    """
    samples_by_bin: dict[int, list[tuple[float, bool]]] = {}
    for prediction in predictions:
        for tag, hit in zip(prediction.tags[:DEFAULT_DEPTH], prediction.hits, strict=False):
            if tag.confidence is not None:
                index = min(
                    int(tag.confidence * _CALIBRATION_BIN_COUNT), _CALIBRATION_BIN_COUNT - 1
                )
                samples_by_bin.setdefault(index, []).append((tag.confidence, hit))
    if not samples_by_bin:
        return None
    bins = [
        CalibrationBin(
            fmean(confidence for confidence, _ in samples),
            fmean(hit for _, hit in samples),
            len(samples),
        )
        for _, samples in sorted(samples_by_bin.items())
    ]
    errors = [abs(point.confidence - point.precision) for point in bins]
    return CalibrationCurve(fmean(errors, [point.tags for point in bins]), bins)


class NdcgGain(Struct):
    ndcg: float
    # Half the width of its 95% confidence interval.
    margin: float


def compute_ndcg_gain(
    predictions: Sequence[RankedPrediction], baseline: Sequence[RankedPrediction]
) -> NdcgGain:
    """Return the mean paired difference in NDCG@10 between `predictions` and `baseline`."""
    differences = [
        prediction.compute_ndcg() - reference.compute_ndcg()
        for prediction, reference in zip(predictions, baseline, strict=True)
    ]
    return NdcgGain(fmean(differences), 1.96 * stdev(differences) / math.sqrt(len(differences)))
