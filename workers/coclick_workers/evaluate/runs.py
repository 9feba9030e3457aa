"""Runs every method and baseline. Models are trained once, without the held-out tags."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array, Keys
from coclick.catalogue.video_tags import CatalogueEntry
from coclick.evaluation import baselines
from coclick.evaluation.holdout import Case, Task
from coclick.evaluation.metrics import NDCG_DEPTHS, RankedPrediction
from coclick.events.identity import hash_video_id
from coclick.events.records import Tag, Verdict, Video
from coclick.similarity.features import tf_idf
from coclick.similarity.psvs import Psvs
from coclick.store.tables.edges import StoredGraph
from coclick.tagging.tagger import Tagger, TaggerOptions
from coclick_workers.config.tagging import build_tagger_options
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.runtime.state.live_tagger import LiveTagger

WITHOUT_CLICKS = "blend without clicks"
_PLS_SAMPLE_EDGES, _ADDITION_SAMPLE_VIDEOS = 500_000, 6000


class MethodRunner:
    def __init__(self, pipeline: EmbeddedPipeline, videos: Sequence[Video | Verdict]) -> None:
        """Train the models. `pipeline` must hold only clicks, and `videos` no held-out tags."""
        settings = pipeline.settings
        self.blend = blend = _train_tagger(pipeline, videos)
        self._blend_without_clicks = _train_tagger(EmbeddedPipeline(settings), videos)
        top = max(settings.top, *NDCG_DEPTHS)
        self._options = replace(build_tagger_options(settings), top=top, min_score=0)
        pls = _fit_pls(blend, StoredGraph(pipeline.store), settings.dimensions)
        untrained = Psvs.untrained(settings.dimensions, settings.as_printed)
        # (name in the report, the tagger's similarity, model)
        self._similarities = (
            ("cosine", "cosine", blend.model),
            ("pls", "psvs", replace(blend.model, psvs=pls)),
            ("coclick", "coclick", blend.model),
            ("untrained psvs", "psvs", replace(blend.model, psvs=untrained)),
            ("psvs", "psvs", blend.model),
        )

    def update_catalogue(self, videos: Sequence[Video]) -> None:
        """Replace the records of `videos` without retraining."""
        entries = [CatalogueEntry(hash_video_id(video.video), video) for video in videos]
        for tagger in (self.blend, self._blend_without_clicks):
            tagger.catalogue.update(entries)

    def count_clicks(self, videos: Sequence[Video]) -> list[int]:
        edges = self.blend.inputs.graph.read_video_edges(_hash_video_ids(videos))
        rows = offsets_to_row_indices(edges.offsets)
        return list(map(int, np.bincount(rows, edges.weights, len(videos))))

    def iter_predictions(
        self, task: Task, cases: Sequence[Case]
    ) -> Iterator[tuple[str, list[RankedPrediction]]]:
        """Yield `(run name, predictions)`. Ranking scores given tags; other tasks, added tags."""
        canonicalize = self.blend.catalogue.vocabulary.canonicalize
        videos = [case.video for case in cases]

        def build_prediction(case: Case, ranked_tags: list[Tag]) -> RankedPrediction:
            tags = [tag for tag in ranked_tags if tag.given == (task == "ranking")]
            hits = [canonicalize(tag.tag) in case.relevant_tags for tag in tags]
            return RankedPrediction(tags, hits, len(case.relevant_tags))

        self.update_catalogue(videos)
        for run, ranked_tags in self._iter_rankings(task, _hash_video_ids(videos)):
            yield run, list(map(build_prediction, cases, ranked_tags))

    def sample_added_tags(self, options: TaggerOptions) -> dict[str, list[list[Tag]]]:
        """Return the tags added to each video of a sample, grouped as "untagged" and "tagged"."""
        tagger = Tagger(self.blend.inputs, self.blend.model, options)
        catalogue = self.blend.catalogue
        slots = catalogue.sample_slots(_ADDITION_SAMPLE_VIDEOS)
        additions: dict[str, list[list[Tag]]] = {"untagged": [], "tagged": []}
        for tags in _rank_tags(tagger.build_indexes(), catalogue.keys[slots]):
            added = [tag for tag in tags if not tag.given]
            additions["tagged" if len(added) < len(tags) else "untagged"].append(added)
        return additions

    def _iter_rankings(self, task: Task, keys: Keys) -> Iterator[tuple[str, list[list[Tag]]]]:
        catalogue, options = self.blend.catalogue, self._options
        slots = catalogue.slots.find(keys)
        if task == "ranking":
            yield "initial", baselines.rank_by_given_order(catalogue, slots)
        yield "most frequent", baselines.rank_by_frequency(catalogue, slots, options.top)
        for name, similarity, model in self._similarities:
            tagger = Tagger(self.blend.inputs, model, replace(options, method=f"{similarity}+wn"))
            yield f"{name}+wn", _rank_tags(tagger.build_indexes(), keys)
            # Reuse the tagger, which has cached its neighbour rows.
            tagger.options = replace(options, method=f"{similarity}+tp")
            yield f"{name}+tp", _rank_tags(tagger, keys)
        for name, trained in ((WITHOUT_CLICKS, self._blend_without_clicks), ("blend", self.blend)):
            yield (
                name,
                _rank_tags(Tagger(trained.inputs, trained.model, options).build_indexes(), keys),
            )


def _hash_video_ids(videos: Sequence[Video]) -> Array:
    return np.array([hash_video_id(video.video) for video in videos], np.int64)


def _train_tagger(pipeline: EmbeddedPipeline, videos: Sequence[Video | Verdict]) -> Tagger:
    pipeline.ingest_events(videos)
    pipeline.train_model()
    live_tagger = LiveTagger(pipeline.settings, pipeline.store, use_stored_rows=False)
    tagger = live_tagger.catch_up()
    assert tagger, "training on a non-empty catalogue must produce a model"
    return tagger


def _fit_pls(tagger: Tagger, graph: StoredGraph, dimensions: int) -> Psvs:
    catalogue, idf = tagger.catalogue, tagger.model.idf
    contexts, edges = graph.sample(_PLS_SAMPLE_EDGES)
    slots, columns = np.unique(catalogue.slots.find(edges.peers), return_inverse=True)
    queries = graph.read_query_texts(contexts)
    return baselines.fit_partial_least_squares(
        tf_idf(baselines.build_context_texts(contexts, queries, catalogue.analyzer.stems), idf),
        sparse.build_matrix(edges.offsets, columns, np.log1p(edges.weights), len(slots)),
        tf_idf(catalogue.texts.words.gather(slots), idf),
        dimensions,
    )


def _rank_tags(tagger: Tagger, keys: Keys) -> list[list[Tag]]:
    return [ranking.tags for ranking in tagger.rank_tags(tagger.catalogue.slots.find(keys))]
