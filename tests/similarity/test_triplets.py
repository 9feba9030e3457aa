"""Triplet sampling and epoch training."""

import numpy as np
import pytest

from coclick.arrays.keys import hash_keys
from coclick.evaluation.baselines import build_context_texts
from coclick.events.text import Analyzer
from coclick.similarity.epoch_trainer import EpochTrainer
from coclick.similarity.graph import Edges
from coclick.similarity.psvs import Psvs
from coclick.similarity.triplets import (
    Preferences,
    is_held_out,
    sample_co_clicked,
    sample_negatives,
)
from tests.support.taggers import dense_to_sparse


def make_edges(*contexts):
    """Each context is a dictionary from video key to weight."""
    peers, weights = np.array([edge for context in contexts for edge in context.items()]).T.copy()
    return Edges(np.cumsum([0, *map(len, contexts)]), peers, weights, weights > 0)


EDGES = make_edges({11: 2, 12: 9, 13: 2, 14: 1}, {12: 1, 15: 1}, {16: 4})
# The valid negatives of each (context, positive) pair.
NEGATIVES = {(0, 11): {14}, (0, 12): {11, 13, 14}, (0, 13): {14}}
PAIRS = [(0, 11), (0, 12), (0, 13), (0, 14), (1, 12), (1, 15), (2, 16)]


@pytest.mark.parametrize(("context", "video"), [*PAIRS, (0, 99)])
def test_negatives_have_strictly_fewer_clicks(context, video):
    random = np.random.default_rng(0)
    sampled = sample_negatives(EDGES, np.full(100, context), np.full(100, video), random)
    assert set(sampled.tolist()) == NEGATIVES.get((context, video), {0})


def test_preferences_sample_the_same_negatives():
    preferences, negatives = Preferences.from_edges(EDGES), {}
    for edge, pair in enumerate(zip(preferences.contexts, preferences.videos, strict=True)):
        sampled = preferences.sample_negative_edges(np.full(100, edge), np.random.default_rng(0))
        negatives[pair] = set(preferences.videos[sampled[sampled >= 0]])
    assert negatives == {pair: NEGATIVES.get(pair, set()) for pair in PAIRS}


def test_five_percent_of_each_context_is_held_out():
    for context in hash_keys(np.arange(1, 4)):
        mask = is_held_out(np.full(10_000, context), hash_keys(np.arange(10_000)))
        assert mask.mean() == pytest.approx(0.05, abs=0.01)


def test_context_without_words_gets_a_unique_placeholder():
    analyzer = Analyzer()
    queries = ["the glitches", "", "?!", ""]
    offsets, words = build_context_texts(np.array([1, 2, 3, 2]), queries, analyzer.stems)
    assert offsets.tolist() == [0, 1, 2, 3, 4]
    assert [words[0]] == analyzer.stems("glitch")
    assert words[1] == words[3] != words[2]


@pytest.fixture
def two_clusters():
    """Even contexts click even videos, and odd ones odd videos. No two texts share a word."""
    random = np.random.default_rng(0)
    clicked = (random.choice(np.arange(n % 2, 40, 2), 12, replace=False) for n in range(60))
    preferences = Preferences.from_edges(
        make_edges(*(dict.fromkeys(videos, 1) for videos in clicked))
    )
    words = np.eye(100)
    return dense_to_sparse(words[:60]), dense_to_sparse(words[60:]), preferences, preferences.videos


@pytest.mark.parametrize("has_queries", [True, False])
def test_training_raises_validation_accuracy(two_clusters, has_queries):
    queries, *rest = two_clusters
    queries = queries if has_queries else dense_to_sparse(np.zeros((60, 1)))
    model, random = Psvs.untrained(8), np.random.default_rng(0)
    trainer = EpochTrainer(model, queries, *rest, np.arange(720) % 6 == 0)
    before = trainer.compute_accuracy(random)
    list(trainer.run(0.06, random))
    # Half of the negatives are in the positive's cluster, so accuracy is at most 0.75.
    assert before < 0.6 < trainer.compute_accuracy(random)
    assert model.query_map.initialized.any() == has_queries


def test_held_out_pairs_are_not_trained_on(two_clusters):
    queries, _, preferences, _ = two_clusters
    model = Psvs.untrained(8)
    before = model.query_map(queries)
    trainer = EpochTrainer(model, *two_clusters, preferences.contexts == 7)
    list(trainer.run(0.06, np.random.default_rng(0)))
    assert np.flatnonzero((model.query_map(queries) == before).all(axis=1)).tolist() == [7]


@pytest.mark.parametrize(("context", "video"), PAIRS)
def test_co_clicked_sample_is_any_other_video_of_the_context(context, video):
    random = np.random.default_rng(0)
    sampled = sample_co_clicked(EDGES, np.full(100, context), np.full(100, video), random)
    expected = {other for key, other in PAIRS if key == context} - {video}
    assert set(sampled.tolist()) == (expected or {0})
