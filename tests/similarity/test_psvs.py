"""Equations 2 to 5 and Algorithm 1, against dense reference implementations."""

import numpy as np
import pytest

from coclick.arrays import sparse
from coclick.events.identity import ContextHasher, hash_video_id
from coclick.events.records import Click, Video
from coclick.events.text import Analyzer
from coclick.similarity.contrastive import ContrastiveTrainer
from coclick.similarity.features import FEATURE_COUNT, texts_of, tf_idf
from coclick.similarity.psvs import Psvs
from coclick.similarity.triplets import is_held_out
from coclick.store.tables import models
from tests.support.taggers import build_pipeline, dense_to_sparse, make_session_clicks

D, Y = 12, 5
TRIPLET = np.array([[0, 0, 1]])


def get_dense_weights(model, features=range(D)):
    """Return U and L (Y × D, as in the paper) by projecting one-hot vectors."""
    offsets = np.arange(len(features) + 1)
    one_hot = sparse.build_matrix(offsets, np.array(features), 1.0, FEATURE_COUNT)
    return model.query_map(one_hot).T.astype(float), model.video_map(one_hot).T.astype(float)


def make_vectors(count, seed):
    random = np.random.default_rng(seed)
    return random.random((count, D)) * (random.random((count, D)) < 0.6)


def compute_relevance(u, lv, query, video):
    return query @ (u.T @ lv + np.eye(u.shape[1])) @ video.T


def compute_loss(u, lv, query, positive, negative):
    return max(
        0, 1 - compute_relevance(u, lv, query, positive) + compute_relevance(u, lv, query, negative)
    )


@pytest.mark.parametrize("as_printed", [True, False])
def test_relevance_and_similarities_match_dense_formulas(as_printed):
    model, queries, videos = Psvs.untrained(Y, as_printed), make_vectors(3, 1), make_vectors(4, 2)
    q, v = dense_to_sparse(queries), dense_to_sparse(videos)
    model.train(q, v, np.array([[0, 0, 1], [1, 2, 3]] * 9), 0.06)
    u, lv = get_dense_weights(model)
    assert model.relevance(q, v) == pytest.approx(
        compute_relevance(u, lv, queries, videos), abs=1e-4
    )
    for actual, expected in (
        (model.video_similarity(v, v), videos @ lv.T @ lv @ videos.T),
        (model.query_similarity(q, q), queries @ u.T @ u @ queries.T),
    ):
        lengths = 1 if as_printed else np.sqrt(expected.diagonal())
        assert actual == pytest.approx(expected / np.outer(lengths, lengths), abs=1e-4)


def compute_numerical_gradient(function, point):
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    differences = [function(point + step) - function(point - step) for step in steps]
    return np.reshape(differences, point.shape) / 2e-5


@pytest.mark.parametrize("seed", range(4))
def test_sgd_step_matches_numerical_gradient(seed):
    model, [query], videos = (
        Psvs.untrained(Y, True),
        make_vectors(1, seed),
        make_vectors(2, seed + 10),
    )
    u, lv = get_dense_weights(model)
    # Make the less relevant video the positive, so that the loss is not zero.
    videos = videos[np.argsort(compute_relevance(u, lv, query, videos))]
    [reported] = model.train(dense_to_sparse([query]), dense_to_sparse(videos), TRIPLET, 0.06)
    assert reported == pytest.approx(compute_loss(u, lv, query, *videos), rel=1e-5)
    gradients = (
        compute_numerical_gradient(lambda weights: compute_loss(weights, lv, query, *videos), u),
        compute_numerical_gradient(lambda weights: compute_loss(u, weights, query, *videos), lv),
    )
    for before, after, gradient in zip((u, lv), get_dense_weights(model), gradients, strict=True):
        assert gradient.any()
        assert after == pytest.approx(before - 0.06 * gradient, abs=1e-5)


@pytest.mark.parametrize(
    ("match", "learning_rate", "expect_update"), [(1.1, 0.06, 0), (0.9, 0.06, 1), (0.9, 0, 0)]
)
def test_only_a_triplet_within_the_margin_updates_weights(match, learning_rate, expect_update):
    model = Psvs.untrained(Y)
    before = get_dense_weights(model)
    losses = model.train(
        dense_to_sparse([[1, 0]]), dense_to_sparse([[match, 0], [0, 1]]), TRIPLET, learning_rate
    )
    assert losses == pytest.approx([max(1 - match, 0)], abs=0.01)
    assert (not np.array_equal(before, get_dense_weights(model))) == expect_update


@pytest.mark.parametrize(("as_printed", "scale"), [(True, 1), (False, 0.01)])
def test_initial_weights_are_normal_and_order_independent(as_printed, scale):
    u, lv = np.array(get_dense_weights(Psvs.untrained(50, as_printed), range(2000))) / scale
    for weights in (u, lv):
        assert (weights.mean(), weights.std()) == pytest.approx((0, 1), abs=0.01)
        assert (abs(weights) > 1.96).mean() == pytest.approx(0.05, abs=0.005)
    assert abs((u * lv).mean()) < 0.01
    _, single_feature = get_dense_weights(Psvs.untrained(50, as_printed), [1999])
    assert single_feature[:, 0] / scale == pytest.approx(lv[:, -1])


def test_first_contrastive_step_follows_the_numerical_gradient():
    def compute_total_loss(u, lv):
        left, right = (a / np.linalg.norm(a, axis=0) for a in (u @ queries.T, lv @ videos.T))
        cosines = left.T @ right
        return np.maximum(0.3 - cosines.diagonal()[:, None] + cosines, 0).sum()

    model, queries, videos = Psvs.untrained(Y), make_vectors(40, 1), make_vectors(40, 2)
    (u, lv), rows = get_dense_weights(model), np.arange(40)
    terms = [(model.query_map, dense_to_sparse(queries))]
    trainer = ContrastiveTrainer(terms, rows, model.video_map, dense_to_sparse(videos))
    trainer.train(np.column_stack([rows, rows, np.full(40, -1)]), 0.1, np.random.default_rng(0))
    # The loss is invariant to scale. A larger point makes the finite differences more exact.
    gradients = (
        compute_numerical_gradient(lambda weights: compute_total_loss(weights, lv), 1000 * u),
        compute_numerical_gradient(lambda weights: compute_total_loss(u, weights), 1000 * lv),
    )
    for before, after, gradient in zip((u, lv), get_dense_weights(model), gradients, strict=True):
        expected = before - 0.018 * gradient / np.sqrt((gradient**2).mean(axis=0))
        assert after == pytest.approx(expected, abs=1e-4)


def train_model(videos, clicks, **settings):
    pipeline = build_pipeline(videos, clicks, method="psvs+wn", dimensions=Y, **settings)
    pipeline.train_model()
    return models.load_model(
        pipeline.store, models.read_manifest(pipeline.store), with_queries=True
    )


WORDS = ["halo", "glitch", "naruto", "opening", "sponge", "songs", "trailer", "league"]
VIDEOS = [Video(f"v{n}", WORDS[n], WORDS[n - 1], (f"tag{n % 3}",)) for n in range(8)]


def test_as_printed_the_pipeline_runs_algorithm_1():
    triplets = [(f"{WORDS[n % 8]} q{n}", VIDEOS[n % 8], VIDEOS[n % 8 - 3]) for n in range(30)]
    clicks = [
        Click(video.video, query, count=count)
        for query, positive, negative in triplets
        for video, count in ((positive, 5), (negative, 1))
    ]
    model, stems = train_model(VIDEOS, clicks, as_printed=True), Analyzer().stems

    def vectorize(text):
        return tf_idf(texts_of([stems(text)]), model.idf)

    features = vectorize(" ".join([*(q for q, _, _ in triplets), "tag0 tag1 tag2"])).indices
    u, lv = initial = get_dense_weights(Psvs.untrained(Y, as_printed=True), features)
    for query, *pair in triplets:
        # The paper also holds out a validation set.
        context, _ = ContextHasher("").hash_and_redact_query(query)
        if is_held_out(np.array([context]), hash_video_id(pair[0].video)):
            continue
        texts = query, *(" ".join([video.title, video.description, *video.tags]) for video in pair)
        q, positive, negative = (vectorize(text)[:, features].toarray()[0] for text in texts)
        if compute_loss(u, lv, q, positive, negative) > 0:
            difference = positive - negative
            u, lv = u + 0.06 * np.outer(lv @ difference, q), lv + 0.06 * np.outer(u @ q, difference)
    assert abs(lv - initial[1]).max() > 0.1
    assert np.array(get_dense_weights(model.psvs, features)) == pytest.approx(
        np.array([u, lv]), abs=1e-4
    )
    words = vectorize("halo glitch")
    latent = lv @ words[:, features].toarray()[0]
    assert model.psvs.video_similarity(words, words) == pytest.approx(latent @ latent, rel=1e-3)


@pytest.mark.parametrize("as_printed", [True, False])
def test_equal_click_counts_train_the_default_but_not_algorithm_1(as_printed):
    videos = [Video(f"v{n}", word) for n, word in enumerate(WORDS)]
    clicks = make_session_clicks(*[["v0", "v2"], ["v1", "v3"], ["v4", "v6"], ["v5", "v7"]] * 20)
    model = train_model(videos, clicks, as_printed=as_printed)
    titles = tf_idf(texts_of([Analyzer().stems(word) for word in WORDS]), model.idf)
    similarity = model.psvs.video_similarity(titles, titles)
    assert not model.psvs.query_map.initialized.any(), "U must have no row for a session"
    if as_printed:
        untrained = Psvs.untrained(Y, as_printed).video_similarity(titles, titles)
        assert similarity == pytest.approx(untrained)
    else:
        assert (similarity - 2 * np.eye(8)).argmax(axis=1).tolist() == [2, 3, 0, 1, 6, 7, 4, 5]
