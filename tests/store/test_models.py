import numpy as np
import pytest

from coclick.errors import CoclickError, UnavailableError
from coclick.similarity.features import texts_of, tf_idf
from coclick.store.primitives import Set
from coclick.store.tables import models
from coclick.store.tables.manifests import MAX_EARLIER_MODELS, Checkpoint, Manifest, ModelRegistry
from coclick.store.tables.models import ModelSupersededError
from coclick.store.tables.rules import Rule, Rules
from coclick.tagging.model import Model


def train_model(steps):
    """Return a model that is large enough for several chunks."""
    model = Model.untrained()
    texts = tf_idf(texts_of([range(3000), [1], [2]]), model.idf)
    model.psvs.train(texts, texts, np.array([[0, 1, 2]] * steps), 0.1)
    return model


def read_stored_weights(store):
    psvs = models.load_model(store, models.read_manifest(store), with_queries=True).psvs
    return psvs.query_map.weights[:3000], psvs.video_map.weights[:3000]


def has_stored_weights(store, model):
    expected = model.psvs.query_map.weights[:3000], model.psvs.video_map.weights[:3000]
    return np.array_equal(read_stored_weights(store), expected)


class InterruptingStore:
    """A store that calls `callback` once, after `writes` writes."""

    def __init__(self, store, writes, callback):
        self.get, self.scan = store.get, store.scan
        self._store, self._remaining_writes, self._callback = store, writes, callback

    def apply(self, transactions):
        self._remaining_writes -= 1
        if self._remaining_writes < 0:
            self._remaining_writes = np.inf
            self._callback()
        return self._store.apply(transactions)


def assert_no_orphaned_chunks(store):
    latest, *earlier = ModelRegistry.read(store).manifests
    needed = {
        *latest.get_chunk_fields(),
        *(field for manifest in earlier for field in manifest.get_chunk_fields("tagging")),
    }
    assert {field for field in store.get_all("model")[0] if b"/" in field} == needed


def raise_unavailable():
    raise UnavailableError("disconnected")


def test_a_model_round_trips_with_its_offset_and_replaces_the_last(store):
    first = models.save_model(store, train_model(1), Checkpoint(5), None)
    second = models.save_model(store, model := train_model(2), Checkpoint(9), first)
    assert models.read_manifest(store).checkpoint.offset == 9
    assert has_stored_weights(store, model)
    assert first.id != second.id
    assert ModelRegistry.read(store).manifests == [second, first]
    assert np.array_equal(
        models.load_model(store, first).psvs.video_map.weights,
        train_model(1).psvs.video_map.weights,
    )


@pytest.mark.parametrize("writes", [1, 3, 5])
def test_an_interrupted_save_keeps_the_last_model_and_its_chunks_are_deleted_later(store, writes):
    first = models.save_model(store, model := train_model(1), Checkpoint(5), None)
    with pytest.raises(UnavailableError):
        models.save_model(
            InterruptingStore(store, writes, raise_unavailable),
            train_model(2),
            Checkpoint(9),
            first,
        )
    assert models.read_manifest(store) == first
    assert has_stored_weights(store, model)
    models.save_model(store, train_model(3), Checkpoint(9), first)
    assert_no_orphaned_chunks(store)


@pytest.mark.parametrize("writes", [0, 2, 5])
def test_a_learner_that_was_overtaken_cannot_publish(store, writes):
    newer = train_model(2)
    paused = InterruptingStore(
        store, writes, lambda: models.save_model(store, newer, Checkpoint(9), None)
    )
    with pytest.raises(ModelSupersededError):
        models.save_model(paused, train_model(1), Checkpoint(5), None)
    assert has_stored_weights(store, newer)


def test_a_model_that_is_not_finite_is_never_saved(store):
    model = train_model(1)
    model.psvs.video_map.weights[1, 0] = np.nan
    with pytest.raises(CoclickError, match="diverged"):
        models.save_model(store, model, Checkpoint(0), None)
    assert models.read_manifest(store) is None


def test_a_corrupt_chunk_is_detected(store):
    manifest = models.save_model(store, train_model(1), Checkpoint(0), None)
    store.apply([(0, [Set("model", manifest.get_chunk_fields()[:1], [b"damaged"])])])
    with pytest.raises(ModelSupersededError):
        models.load_model(store, manifest)


def test_old_models_are_dropped_but_not_one_that_is_pinned_in_the_middle_of_the_swap(store):
    def make_small_model(number):
        model = Model.untrained(2)
        model.idf[0] = 1 / (number + 2)
        return model

    for number in range(2 * MAX_EARLIER_MODELS):
        latest = models.save_model(
            store, make_small_model(number), Checkpoint(0), models.read_manifest(store)
        )
    before = ModelRegistry.read(store).manifests
    assert len(before) == MAX_EARLIER_MODELS + 1
    pins = Rules(Rule("pin", manifest.id, True, 1) for manifest in before)
    last_write = 1 + len(latest.get_chunk_fields())
    pinning = InterruptingStore(store, last_write, lambda: pins.sync_to_store(store))
    saved = models.save_model(pinning, make_small_model(99), Checkpoint(0), latest)
    assert ModelRegistry.read(store).manifests == [saved, *before]
    assert_no_orphaned_chunks(store)


def make_manifest(minute, features=""):
    return Manifest(str(minute), "", 60.0 * minute, 2, False, {}, Checkpoint(0), features)


def test_with_a_model_a_minute_retained_models_span_minutes_to_hours():
    registry = ModelRegistry([])
    for minute in range(4000):
        registry = ModelRegistry([new := make_manifest(minute), *registry.select_retained(new, ())])
        ages = [minute - int(manifest.id) for manifest in registry.manifests]
        if minute > 200:
            assert ages[:2] == [0, 1]
            assert ages[2] <= 11 < ages[3] <= 131 < ages[4] <= 27 * 60


def test_a_pin_holds_on_a_model_with_other_features_but_not_on_a_lost_one():
    registry = ModelRegistry([make_manifest(3), make_manifest(2), make_manifest(1, "other")])
    assert [registry.get_active(pin).id for pin in (None, "2", "1", "lost")] == ["3", "2", "1", "3"]
