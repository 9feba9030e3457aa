import json
from math import log2
from random import Random
from statistics import fmean

import pytest

from coclick.evaluation import metrics
from coclick.evaluation.metrics import RankedPrediction, ThresholdMetrics
from coclick.events.records import Tag
from tests.support.data import Holdout


def make_prediction(scored, relevant_count):
    """`scored` has `(score, is_relevant)` pairs."""
    tags = [Tag("t", score, score, False) for score, _ in scored]
    return RankedPrediction(tags, [hit for _, hit in scored], relevant_count)


def test_ndcg_matches_a_worked_example():
    prediction = RankedPrediction([], [False, True, True, False], relevant_count=3)
    assert prediction.compute_ndcg(1) == 0
    assert prediction.compute_ndcg(2) == pytest.approx((1 / log2(3)) / (1 + 1 / log2(3)))
    assert prediction.compute_ndcg(10) == pytest.approx(
        (1 / log2(3) + 1 / 2) / (1 + 1 / log2(3) + 1 / 2)
    )
    assert RankedPrediction([], [True] * 5, relevant_count=30).compute_ndcg(5) == pytest.approx(1)
    assert RankedPrediction([], [], relevant_count=2).compute_ndcg() == 0


def test_precision_recall_and_f1_match_a_worked_example():
    predictions = [
        make_prediction([(0.9, 1), (0.5, 0), (0.5, 1)], 3),
        make_prediction([(0.6, 1), (0.1, 1)], 2),
    ]
    assert metrics.compute_threshold_metrics(predictions, top=2, min_scores=[0.5, 1]) == [
        ThresholdMetrics(0.5, tags=3, tags_per_video=1.5, precision=2 / 3, recall=2 / 5, f1=0.5),
        ThresholdMetrics(1, tags=0, tags_per_video=0, precision=None, recall=0, f1=0),
    ]


def test_lowest_threshold_requires_a_minimum_tag_count():
    predictions = [make_prediction([(0.7, n % 5 > 0), (0.3, n % 5 == 0)], 1) for n in range(50)]
    curve = metrics.compute_precision_curve(
        [*predictions, *[make_prediction([(0.9, True)], 1)] * 5], top=20
    )
    assert metrics.find_lowest_threshold(curve, 0.5).min_score == 0
    assert metrics.find_lowest_threshold(curve, 0.8).min_score == 0.31
    assert metrics.find_lowest_threshold(curve, 0.9) is None


def test_calibration_matches_a_worked_example():
    uncalibrated = RankedPrediction([Tag("t", 0.5, None, False)], [True], 1)
    curve = metrics.compute_calibration_curve(
        [make_prediction([(1, 1), (0.9, 0), (0.25, 0)], 1), uncalibrated]
    )
    assert [(entry.confidence, entry.precision, entry.tags) for entry in curve.bins] == [
        (0.25, 0, 1),
        (0.95, 0.5, 2),
    ]
    assert curve.error == pytest.approx((0.25 + 2 * 0.45) / 3)
    assert metrics.compute_calibration_curve([uncalibrated]) is None


def test_ndcg_gain_is_paired_by_video():
    correct, wrong = RankedPrediction([], [True], 1), RankedPrediction([], [False], 1)
    gain = metrics.compute_ndcg_gain([correct] * 4, baseline=[correct, correct, correct, wrong])
    assert (gain.ndcg, gain.margin) == pytest.approx((0.25, 1.96 * 0.5 / 2))


def test_metrics_match_an_independent_scorer(tmp_path):
    holdout, random = Holdout("sports", tmp_path, "--assignment-only"), Random(0)
    results, predictions = {}, []
    for video, case in json.loads((tmp_path / "truth.json").read_text())["assignment"].items():
        names = [*case["hidden"], *(f"wrong {n}" for n in range(12))]
        names = random.sample(names, random.randrange(14))
        scored = [(random.random(), name in case["hidden"]) for name in names]
        tags = [
            {"tag": name, "confidence": score}
            for name, (score, _) in zip(names, scored, strict=True)
        ]
        results[video] = {"video": video, "tags": tags}
        predictions.append(make_prediction(scored, len(case["hidden"])))
    expected = holdout.score_results(results)
    assert (
        round(fmean(prediction.compute_ndcg() for prediction in predictions), 4)
        == expected["assignment_ndcg@10"]
    )
    assert (
        round(metrics.compute_calibration_curve(predictions).error, 4)
        == expected["calibration_error"]
    )
