"""Runs an evaluation end to end. `EvaluationReport` is what `--json` prints."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from msgspec import Struct, field
from tqdm import tqdm

from coclick.evaluation import holdout, metrics
from coclick.evaluation.agreement import TagAgreement, compute_tag_agreements
from coclick.evaluation.holdout import Case, Task
from coclick.evaluation.metrics import (
    DEFAULT_DEPTH,
    NDCG_DEPTHS,
    CalibrationCurve,
    NdcgGain,
    RankedPrediction,
    ThresholdMetrics,
)
from coclick.events.records import Tag
from coclick.tagging.methods import METHODS
from coclick_workers.admin.backfill.batching import EventSource
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import build_tagger_options, create_catalogue
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.evaluate.inputs import feed_clicks
from coclick_workers.evaluate.runs import WITHOUT_CLICKS, MethodRunner
from coclick_workers.runtime.logs import PROGRESS_BAR_OPTIONS

PRECISION_PERCENTS = (50, 80, 90)


class RunMetrics(Struct, omit_defaults=True):
    """The metrics of one run on one task."""

    # By depth.
    ndcg: dict[int, float]
    # NDCG@10 of head, tail and unclicked videos.
    by_popularity: dict[str, float]
    # The metrics of the tags that `--top` and `--min-score` would add. None for the ranking task.
    added: ThresholdMetrics | None = None


class TaskMetrics(Struct):
    videos: int
    # The video count of each popularity group.
    by_popularity: dict[str, int]
    runs: dict[str, RunMetrics]
    # The blend's NDCG minus that of the blend without clicks.
    gain_from_clicks: NdcgGain


class AdditionSummary(Struct):
    """The tags that the configured method and threshold add to a sample of unmodified videos."""

    videos: int
    # The number of videos that gain at least one tag.
    gaining: int
    tags: int
    mean_score: float | None


class EvaluationReport(Struct, kw_only=True):
    videos: int
    tagged: int
    seed: int
    method: str
    top: int
    min_score: float
    target_precision: float = field(name="wanted_precision")
    # Omits any task that has fewer than `holdout.MIN_CASES` cases.
    tasks: dict[Task, TaskMetrics]
    # The next four fields describe the assignment task.
    # Each run's lowest threshold that reaches `target_precision`, if any.
    thresholds_by_run: dict[str, ThresholdMetrics | None] = field(name="reaching_precision")
    # The lowest threshold of `method` for each of `PRECISION_PERCENTS`.
    thresholds_by_percent: dict[int, ThresholdMetrics | None] = field(name="cuts_for_precision")
    # The metrics of `method` at each threshold.
    precision_curve: list[ThresholdMetrics]
    # The blend's calibration, or None if it could not be fitted.
    calibration: CalibrationCurve | None
    # The estimated fraction of relevant tags that the catalogue lists, if the blend was fitted.
    completeness: float | None
    # The `--method` with the highest mean NDCG@10 on assignment and enrichment.
    best_method: str
    # For "untagged" and "tagged" videos.
    publication: dict[str, AdditionSummary]
    agreement: list[TagAgreement]


def run_evaluation(
    settings: Settings, sources: Sequence[EventSource], precision: float, seed: int
) -> EvaluationReport:
    """Evaluate every method on a holdout split. `precision` is the target for `--min-score`."""
    canonicalize = create_catalogue(settings).vocabulary.canonicalize
    pipeline = EmbeddedPipeline(replace(settings, method="blend"))
    entries = feed_clicks(pipeline, sources)
    videos = [entry.video for entry in entries]
    cases = holdout.build_holdout_cases(videos, canonicalize, seed)
    # The held-out videos by id, without their tags.
    held_out = {case.video.video: case.video for case in cases["assignment"]}
    training_videos = [held_out.get(video.video, video) for video in videos]
    # A verdict on a held-out video would leak its tags.
    verdicts = [
        verdict for entry in entries for verdict in entry.verdicts if verdict.video not in held_out
    ]
    runner = MethodRunner(pipeline, [*training_videos, *verdicts])
    click_counts = runner.count_clicks(list(held_out.values()))
    groups = dict(zip(held_out, holdout.assign_popularity_groups(click_counts), strict=True))

    predictions: dict[Task, dict[str, list[RankedPrediction]]] = {}
    for task, task_cases in cases.items():
        # A video that this task omits must not keep the tags that the previous task gave it.
        runner.update_catalogue(list(held_out.values()))
        if len(task_cases) >= holdout.MIN_CASES:
            runs = runner.iter_predictions(task, task_cases)
            predictions[task] = dict(tqdm(runs, task, unit=" runs", **PROGRESS_BAR_OPTIONS))
    runner.update_catalogue([video for video in videos if video.video in held_out])

    assignment = predictions["assignment"]
    curves = {
        run: metrics.compute_precision_curve(run_predictions, settings.top)
        for run, run_predictions in assignment.items()
    }
    tasks = {
        task: _compute_task_metrics(settings, task, cases[task], task_predictions, groups)
        for task, task_predictions in predictions.items()
    }
    options, weights = build_tagger_options(settings), runner.blend.model.blend.weights
    completeness = weights.confidence.completeness if weights else None
    return EvaluationReport(
        videos=int(runner.blend.catalogue.live.sum()),
        tagged=len(holdout.filter_tagged_videos(videos)),
        seed=seed,
        method=settings.method,
        top=settings.top,
        min_score=options.threshold,
        target_precision=precision,
        tasks=tasks,
        thresholds_by_run={
            run: metrics.find_lowest_threshold(curve, precision) for run, curve in curves.items()
        },
        thresholds_by_percent={
            percent: metrics.find_lowest_threshold(curves[settings.method], percent / 100)
            for percent in PRECISION_PERCENTS
        },
        precision_curve=curves[settings.method],
        calibration=metrics.compute_calibration_curve(assignment["blend"]),
        completeness=completeness,
        best_method=max(METHODS, key=lambda method: _compute_mean_ndcg(tasks, method)),
        publication={
            group: _summarize_additions(additions)
            for group, additions in runner.sample_added_tags(options).items()
        },
        agreement=compute_tag_agreements(runner.blend),
    )


def _compute_mean_ndcg(tasks: Mapping[Task, TaskMetrics], method: str) -> float:
    return fmean(
        tasks[task].runs[method].ndcg[DEFAULT_DEPTH] for task in tasks if task != "ranking"
    )


def _summarize_additions(additions: Sequence[Sequence[Tag]]) -> AdditionSummary:
    scores = [tag.score for tags in additions for tag in tags]
    gaining = sum(map(bool, additions))
    return AdditionSummary(len(additions), gaining, len(scores), fmean(scores) if scores else None)


def _compute_task_metrics(
    settings: Settings,
    task: Task,
    cases: Sequence[Case],
    predictions_by_run: Mapping[str, list[RankedPrediction]],
    group_by_video: Mapping[str, str],
) -> TaskMetrics:
    groups = [group_by_video[case.video.video] for case in cases]

    def compute_run_metrics(predictions: list[RankedPrediction]) -> RunMetrics:
        ndcg_by_group = defaultdict(list)
        for group, prediction in zip(groups, predictions, strict=True):
            ndcg_by_group[group].append(prediction.compute_ndcg())
        ndcg_by_depth = {
            depth: fmean(prediction.compute_ndcg(depth) for prediction in predictions)
            for depth in NDCG_DEPTHS
        }
        added = metrics.compute_published_metrics(predictions, build_tagger_options(settings))
        return RunMetrics(
            ndcg_by_depth,
            {group: fmean(ndcg_by_group[group]) for group in sorted(ndcg_by_group)},
            None if task == "ranking" else added,
        )

    return TaskMetrics(
        len(cases),
        Counter(sorted(groups)),
        {run: compute_run_metrics(predictions) for run, predictions in predictions_by_run.items()},
        metrics.compute_ndcg_gain(
            predictions_by_run["blend"], baseline=predictions_by_run[WITHOUT_CLICKS]
        ),
    )
