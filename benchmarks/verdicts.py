"""The effect of verdicts on unreviewed videos. The editor is simulated from the hidden tags.

A tenth of the tagged videos keep their tags. Half of the rest may be reviewed, and the other half
are scored. The editor accepts a suggestion if the video had that tag, and otherwise rejects it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from coclick.events.identity import hash_video_id
from coclick.events.records import Verdict, Video
from coclick.review.queue import ReviewQueue, Suggestion
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger, TaggerOptions
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.runtime.state.live_tagger import LiveTagger
from tests.support.data import SHARED, read_sources

_DATASETS, _SEEDS = ("sports", "talks", "rulings"), (11, 12, 13)
# The verdict counts at which the model is refitted and evaluated.
_BUDGETS = (200, 1000)
_PAGE_SIZE, _NDCG_DEPTH = 50, 10


class Metrics(NamedTuple):
    ndcg: float
    # Of the published tags.
    precision: float
    recall: float
    # Average precision, over all videos' suggestions in one list.
    average_precision: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in self._asdict().items())


@dataclass
class _Unreviewable:
    reviewable: set[str]

    def __contains__(self, pair: tuple[str, str]) -> bool:
        return pair[0] not in self.reviewable


class Trial:
    def __init__(self, videos: Sequence[Video], clicks: Sequence[object], seed: int) -> None:
        tagged = [video for video in videos if video.tags]
        self._random = Random(seed)
        hidden = self._random.sample(tagged, len(tagged) * 9 // 10)
        self._scored = [video.video for video in hidden[::2]]
        self._excluded = _Unreviewable({video.video for video in hidden[1::2]})
        self._judged: set[tuple[str, str]] = set()
        self._pipeline, self._queue = EmbeddedPipeline(Settings()), ReviewQueue(seed)
        self._live_tagger = LiveTagger(
            self._pipeline.settings, self._pipeline.store, use_stored_rows=False
        )
        self._canonicalize = self._live_tagger.catalogue.vocabulary.canonicalize
        self._truth = {video.video: set(map(self._canonicalize, video.tags)) for video in hidden}
        masked_videos = [
            replace(video, tags=()) if video.video in self._truth else video for video in videos
        ]
        self._pipeline.ingest_events(masked_videos, clicks)
        self.refit()

    def refit(self) -> None:
        self._pipeline.train_model()
        self.tagger = self._live_tagger.catch_up()

    def select_from_queue(self) -> list[Suggestion]:
        return self._queue.select_suggestions(self.tagger, _PAGE_SIZE, self._excluded)

    def select_at_random(self) -> list[Suggestion]:
        """Return a random page of the queue's pool, with the queue's own precision sample."""
        sample = [suggestion for suggestion in self.select_from_queue() if suggestion.sampled]
        if not self._shuffled:
            self._shuffled = self._queue.select_suggestions(self.tagger, 10**5, self._excluded)
            self._random.shuffle(self._shuffled)
        taken = self._judged | {(suggestion.video, suggestion.tag) for suggestion in sample}
        others = (
            suggestion
            for suggestion in self._shuffled
            if (suggestion.video, suggestion.tag) not in taken
        )
        remainder = islice(others, _PAGE_SIZE - len(sample))
        return [*sample, *(suggestion._replace(sampled=False) for suggestion in remainder)]

    def review_pages(self, page_count: int, order: Callable[[Trial], list[Suggestion]]) -> None:
        for _ in self._queue.refresh_pool(self.tagger):
            pass
        self._shuffled: list[Suggestion] = []
        for _ in range(page_count):
            self._pipeline.ingest_events(list(map(self._create_verdict, order(self))))
            self._live_tagger.catch_up()
        self.refit()

    def _is_relevant(self, video: str, tag: str) -> bool:
        return self._canonicalize(tag) in self._truth[video]

    def _create_verdict(self, suggestion: Suggestion) -> Verdict:
        self._judged.add((suggestion.video, suggestion.tag))
        verdict = "accept" if self._is_relevant(suggestion.video, suggestion.tag) else "reject"
        return Verdict(
            suggestion.video,
            suggestion.tag,
            verdict,
            "",
            None,
            suggestion.confidence,
            suggestion.sampled,
        )

    def compute_metrics(self) -> Metrics:
        tagger = Tagger(
            self.tagger.inputs, self.tagger.model, TaggerOptions(min_score=0)
        ).build_indexes()
        slots = tagger.catalogue.slots.find(list(map(hash_video_id, self._scored)))
        chunks = np.array_split(slots, len(slots) // TAGGING_BATCH_SIZE + 1)
        rankings = (ranking for chunk in chunks for ranking in tagger.rank_tags(chunk))
        gains, pairs = [], []
        discounts = 1 / np.log2(np.arange(_NDCG_DEPTH) + 2)
        for video, ranking in zip(self._scored, rankings, strict=True):
            hits = [self._is_relevant(video, tag.tag) for tag in ranking.tags]
            ideal = discounts[: len(self._truth[video])].sum()
            gains.append(discounts[: len(hits)] @ np.array(hits[:_NDCG_DEPTH], float) / ideal)
            for tag, hit in zip(ranking.tags, hits, strict=True):
                pairs.append(
                    (
                        tag.score,
                        hit,
                        tag.score >= TaggerOptions().threshold,
                    )
                )
        scores, hits, published = map(np.array, zip(*pairs, strict=True))
        relevant_count = sum(len(self._truth[video]) for video in self._scored)
        ordered = hits[np.argsort(-scores, kind="stable")]
        average_precision = (np.cumsum(ordered) / np.arange(1, len(ordered) + 1))[
            ordered
        ].sum() / relevant_count
        return Metrics(
            fmean(gains),
            hits[published].mean(),
            hits[published].sum() / relevant_count,
            average_precision,
        )


def run(datasets: Sequence[str] = _DATASETS, seeds: Sequence[int] = _SEEDS) -> Iterator[str]:
    if not SHARED.is_dir():
        yield "skipped: needs the real data in ../shared"
        return
    for name in datasets:
        files = ([SHARED / "data" / name / f"{chunk}.jsonl.gz"] for chunk in ("videos", "clicks"))
        videos, clicks = read_sources(Settings(), *files)
        metrics_by_label: dict[str, list[Metrics]] = {}
        for seed in seeds:
            for order_name, order in (
                ("at random", Trial.select_at_random),
                ("from queue", Trial.select_from_queue),
            ):
                trial, verdict_count = Trial(videos, clicks, seed), 0
                if order is Trial.select_at_random:
                    metrics_by_label.setdefault("no verdicts", []).append(trial.compute_metrics())
                for budget in _BUDGETS:
                    trial.review_pages((budget - verdict_count) // _PAGE_SIZE, order)
                    label, verdict_count = f"{budget:,} {order_name}", budget
                    metrics_by_label.setdefault(label, []).append(trial.compute_metrics())
        for label, metrics in metrics_by_label.items():
            yield f"{name}, {label}: {Metrics(*np.mean(metrics, axis=0))}"
        for budget in _BUDGETS:
            leads = np.subtract(
                metrics_by_label[f"{budget:,} from queue"],
                metrics_by_label[f"{budget:,} at random"],
            )
            summary = "; ".join(f"ndcg {lead[0]:+.3f}, AP {lead[3]:+.3f}" for lead in leads)
            yield f"{name}, the queue's lead at {budget:,}, by split: {summary}"
