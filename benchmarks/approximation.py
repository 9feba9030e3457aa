"""Recall of the exact top 10 tags under approximate neighbour search and bounded propagation."""

from collections.abc import Iterator
from statistics import mean
from unittest.mock import patch

import numpy as np

from benchmarks.site import SyntheticSite
from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.similarity import search
from coclick.tagging import tagger as tagging
from coclick.tagging.scoring.voting import RowLoader
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger, TaggerOptions
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.runtime.state.live_tagger import LiveTagger


def _compute_exact_propagation_weights(
    videos: Array, load_rows: RowLoader, keys: Array, damping: float
) -> Matrix:
    """Return tag propagation's weights over the whole graph, iterated to convergence."""
    graph = load_rows(np.arange(len(keys)))
    degrees = sparse.sum_rows(graph)
    transitions = sparse.divide_rows(graph, degrees).T.tocsr()
    residual = np.zeros((len(keys), len(videos)), np.float32)
    residual[videos, np.arange(len(videos))] = 1 - damping
    visits = np.zeros_like(residual)
    while residual.sum(axis=0).max() > 1e-4:
        visits += residual
        residual = damping * (transitions @ residual)
    weights = (visits / np.where(degrees > 0, degrees, np.inf)[:, None] * degrees[videos]).T
    return sparse.top_k(weights, len(keys), keys[videos], keys)


def run(size: int) -> Iterator[str]:
    site, pipeline = SyntheticSite(size), EmbeddedPipeline(Settings())
    pipeline.ingest_events(site.iter_videos(), site.iter_click_log())
    pipeline.train_model()
    live_tagger = LiveTagger(pipeline.settings, pipeline.store, use_stored_rows=False)
    trained_tagger = live_tagger.catch_up()
    assert trained_tagger
    slots = np.random.default_rng(0).choice(size, TAGGING_BATCH_SIZE, replace=False)

    def build_tagger(method: str) -> Tagger:
        return Tagger(
            live_tagger.inputs,
            trained_tagger.model,
            TaggerOptions(method=method, top=10, min_score=0),
        ).build_indexes()

    def get_added_tags(tagger: Tagger) -> list[set[str]]:
        return [
            {tag.tag for tag in ranking.tags if not tag.given}
            for ranking in tagger.rank_tags(slots)
        ]

    def format_recall(approximate: list[set[str]], exact: list[set[str]]) -> str:
        pairs = zip(approximate, exact, strict=True)
        recall = mean(len(tags & expected) / len(expected) for tags, expected in pairs if expected)
        return f"{recall:.3f}"

    for method in ("cosine+wn", "psvs+wn", "blend"):
        approximate = get_added_tags(build_tagger(method))
        with patch.multiple(search, MAX_EXACT_SEARCH_VECTORS=size, MAX_POSTINGS_PER_TERM=size):
            exact = get_added_tags(build_tagger(method))
        yield f"{method}, approximate neighbours: {format_recall(approximate, exact)}"
    for method in ("coclick+tp", "cosine+tp", "psvs+tp"):
        approximate = get_added_tags(tagger := build_tagger(method))
        with patch.object(
            tagging, "compute_propagation_weights", _compute_exact_propagation_weights
        ):
            exact = get_added_tags(tagger)
        yield f"{method}, bounded propagation: {format_recall(approximate, exact)}"
