"""Tf-idf vectors and nearest-neighbour search."""

import numpy as np
import pytest

from coclick.arrays import sparse
from coclick.arrays.keys import hash_keys
from coclick.similarity import search
from coclick.similarity.features import inverse_frequencies, texts_of, tf_idf
from coclick.similarity.search import VectorIndex
from tests.support.taggers import dense_to_sparse

KEYS = hash_keys(np.arange(400))


def test_tf_idf_matches_a_worked_example():
    texts = texts_of([[0, 0, 1], [1, 2], [1], []])
    idf = inverse_frequencies(texts)
    rare, common = 1 + np.log(5 / 2), 1 + np.log(5 / 4)
    assert idf[:4] == pytest.approx([rare, common, rare, 1 + np.log(5)])
    first = np.array([(1 + np.log(2)) * rare, common, 0])
    vectors = tf_idf(texts, idf)[:, :3].toarray()
    assert vectors[0] == pytest.approx(first / np.linalg.norm(first))
    assert vectors[2:] == pytest.approx(np.array([[0, 1, 0], [0, 0, 0]]))


def test_tf_idf_sorts_and_counts_the_words_of_texts_of_any_length():
    random = np.random.default_rng(0)
    texts, idf = [random.integers(40, size=size) for size in range(80)], 1 + random.random(40)
    counts = np.array([np.bincount(text, minlength=40) for text in texts])
    expected = (counts > 0) * (1 + np.log(np.maximum(counts, 1))) * idf
    expected[1:] /= np.linalg.norm(expected[1:], axis=1, keepdims=True)
    vectors = tf_idf(texts_of(texts), idf)
    assert vectors.indices.tolist() == np.nonzero(counts)[1].tolist()
    assert vectors[:, :40].toarray() == pytest.approx(expected, rel=1e-5)


def make_unit_vectors(random, count):
    vectors = random.random((count, 30)) * (random.random((count, 30)) < 0.4)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Exact search rounds its inputs, so brute force must rank the rounded vectors too.
    return search._round_to_grid(vectors.astype(np.float32))


def search_brute_force(vectors, members, k):
    products = vectors @ vectors[members].T
    products[members, np.arange(len(members))] = 0
    return members[np.argsort(-products)[:, :k]]


@pytest.mark.parametrize("convert", [np.asarray, dense_to_sparse], ids=["dense", "sparse"])
def test_index_matches_brute_force_after_updates_and_removals(convert):
    random, slots = np.random.default_rng(0), np.arange(80)
    vectors, members = make_unit_vectors(random, 80), slots[:60]
    index = VectorIndex(members, KEYS, lambda rows: convert(vectors[rows]))
    for _ in range(6):
        nearest = index.search(convert(vectors), 5, slots, KEYS[:80])
        assert (nearest.indices.reshape(80, 5) == search_brute_force(vectors, members, 5)).all()
        changed = np.sort(random.choice(80, 10, replace=False))
        vectors[changed] = make_unit_vectors(random, 10)
        members = np.union1d(np.setdiff1d(members, changed), changed[:7])
        index.replace(changed, changed[:7], KEYS[:80], lambda rows: convert(vectors[rows]))


def test_approximate_index_nearly_matches_brute_force(monkeypatch):
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_VECTORS", 100)
    vectors, slots = make_unit_vectors(np.random.default_rng(0), 400), np.arange(400)
    index = VectorIndex(slots, KEYS, vectors.__getitem__)
    nearest = index.search(vectors, 5, slots, KEYS).indices.reshape(400, 5)
    assert (nearest == search_brute_force(vectors, slots, 5)).mean() > 0.95


def test_tie_breaking_is_unbiased_and_order_independent():
    tied, order = np.ones((400, 20), np.float32), np.random.default_rng(0).permutation(20)
    winners = sparse.top_k(tied, 1, KEYS, KEYS[:20]).indices
    assert np.bincount(winners, minlength=20).min() > 5
    assert (order[sparse.top_k(tied, 1, KEYS, KEYS[order]).indices] == winners).all()
