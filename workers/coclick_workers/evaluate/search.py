"""Measures what added tags and search terms contribute to a BM25 search of the catalogue."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from coclick.evaluation import search
from coclick.evaluation.holdout import filter_tagged_videos
from coclick.evaluation.search import Estimate, FieldIndex, SplitKind, estimate_mean
from coclick.events.records import Click, Event, Result, Search, Video
from coclick.events.text import Analyzer, has_words
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.evaluate.inputs import feed_clicks

BASELINE, WITH_TAGS, WITH_TERMS = "catalogue", "with added tags", "with tags and search terms"


class SearchMetrics(Struct):
    ndcg: Estimate
    mrr: Estimate
    no_result: Estimate
    # The paired difference from the NDCG of `BASELINE`.
    ndcg_gain: Estimate


class SearchReport(Struct):
    split: SplitKind
    # The indexed videos, and those of them that have given tags.
    videos: int
    tagged: int
    # The distinct held-out queries, and their clicks.
    queries: int
    clicks: int
    runs: dict[str, SearchMetrics]


def evaluate_search(
    settings: Settings, sources: Sequence[Sequence[Event]], seed: int
) -> SearchReport | None:
    """Return None if fewer than `search.MIN_QUERIES` held-out queries lead to listed videos."""
    events = [event for source in sources for event in source]
    query_by_id = {event.query_id: event.query for event in events if isinstance(event, Search)}

    def get_query(click: Click) -> str:
        return click.query or query_by_id.get(click.query_id, "")

    clicks = [
        event if event.query else replace(event, query=get_query(event))
        for event in events
        if isinstance(event, Click) and has_words(get_query(event))
    ]
    split = search.split_query_log(clicks, seed)
    test_clicks = [click for click in clicks if split.is_held_out(click.query, click.time)]
    if len({click.query for click in test_clicks}) < search.MIN_QUERIES:
        return None
    pipeline = EmbeddedPipeline(settings)
    entries = feed_clicks(
        pipeline, sources, lambda click: split.is_held_out(get_query(click), click.time)
    )
    videos = [entry.video for entry in entries if entry.video.visible and not entry.video.deleted]
    videos.sort(key=lambda video: video.video)
    index_by_video = {video.video: index for index, video in enumerate(videos)}
    clicks_by_query = search.count_clicks_by_query(test_clicks, index_by_video, seed)
    if len(clicks_by_query) < search.MIN_QUERIES:
        return None
    verdicts = [verdict for entry in entries for verdict in entry.verdicts]
    pipeline.ingest_events([entry.video for entry in entries], verdicts)
    pipeline.train_and_retag()
    results = {result.video: result for result in pipeline.export_results()}

    analyzer = Analyzer(settings.language)
    indexes_by_run = {
        run: [FieldIndex(texts, analyzer) for texts in fields]
        for run, fields in _build_fields(videos, results).items()
    }
    rows: dict[str, list[tuple[float, float, float]]] = {run: [] for run in indexes_by_run}
    for query, click_counts in clicks_by_query.items():
        stems, scores = analyzer.stems(query), np.zeros(len(videos))
        for run, indexes in indexes_by_run.items():
            scores += sum(index.compute_scores(stems) for index in indexes)
            rows[run].append(search.compute_query_metrics(scores, click_counts))

    weights = np.array([counts.total() for counts in clicks_by_query.values()])
    baseline_ndcg, runs = np.array(rows[BASELINE])[:, 0], {}
    for run, run_rows in rows.items():
        ndcg, mrr, no_result = np.array(run_rows).T
        columns = ndcg, mrr, no_result, ndcg - baseline_ndcg
        runs[run] = SearchMetrics(*(estimate_mean(column, weights) for column in columns))
    tagged_count = len(filter_tagged_videos(videos))
    return SearchReport(
        split.kind, len(videos), tagged_count, len(weights), int(weights.sum()), runs
    )


def _build_fields(
    videos: Sequence[Video], results: Mapping[str, Result]
) -> dict[str, list[list[str]]]:
    """Return the fields that each run adds to the previous run's, as one text per video."""
    added_tags = {
        video: "\n".join(tag.tag for tag in result.tags if not tag.given)
        for video, result in results.items()
    }
    terms = {video: "\n".join(result.search_terms) for video, result in results.items()}
    return {
        BASELINE: [
            [video.title for video in videos],
            [f"{video.description}\n{video.transcript}" for video in videos],
            ["\n".join((*video.tags, video.channel, video.category)) for video in videos],
        ],
        WITH_TAGS: [[added_tags.get(video.video, "") for video in videos]],
        WITH_TERMS: [[terms.get(video.video, "") for video in videos]],
    }
