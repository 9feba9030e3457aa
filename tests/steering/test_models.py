"""Recovery from a corrupt catalogue: validation of new models, and pinning of old ones."""

import json
import random
from contextlib import closing
from itertools import cycle

import msgspec
import pytest
import redis

from coclick.events.identity import hash_video_id
from coclick.messaging.messages import ModelRequest, encode_message
from coclick.messaging.protocol import Message
from coclick.store.tables import counts, models
from coclick.store.tables.manifests import ModelRegistry
from coclick.training import fitting
from coclick_workers.config.settings import Settings
from coclick_workers.learn import worker
from coclick_workers.runtime import loop
from coclick_workers.runtime.deployment import Deployment
from tests.support.cli import run_expecting_error, wait_until
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline


@pytest.fixture(scope="module")
def catalogues(sample):
    """The correct catalogue, and a copy with the tags shuffled between videos."""
    correct = [{"tags": [], **row} for row in msgspec.to_builtins(sample.videos)]
    donors = random.Random(1).sample(correct, len(correct))
    return correct, [
        row | {"tags": donor["tags"]} for row, donor in zip(correct, donors, strict=True)
    ]


def get_added_pairs(results):
    return {(video, tag) for video, result in results.items() for tag in get_added_tags(result)}


def list_models(cluster):
    return json.loads(cluster.run_command("models", "--json").stdout)


def start_training(learner, monkeypatch):
    """Step `learner` until it has called `fit_signals`, but has not yet fitted the blend."""
    calls, fit_signals = [], fitting.fit_signals
    with monkeypatch.context() as patch:
        patch.setattr(worker, "run_time_slice", lambda job, _: loop.run_time_slice(job, -1))
        patch.setattr(fitting, "fit_signals", lambda tagger: calls.append(1) or fit_signals(tagger))
        wait_until(lambda: (learner.step(0.05), calls)[1])


def test_model_is_discarded_if_the_catalogue_is_repaired_during_training(
    cluster, sample, catalogues, monkeypatch, caplog
):
    correct, shuffled = catalogues
    for name in ("ingest", "retag"):
        cluster.start_process(name).wait_for_log("started")
    cluster.produce_rows("clicks", sample.clicks)
    cluster.produce_rows("videos", shuffled)
    cluster.wait_for_click_count(len(sample.clicks))
    wait_until(lambda: counts.read_totals(cluster.store).videos == len(correct))
    kafka, url = cluster.env["COCLICK_KAFKA"], cluster.env["COCLICK_REDIS"]
    settings = Settings(kafka=kafka, redis=url, namespace=cluster.namespace, cache="none")
    deployment = Deployment.connect(settings)
    with closing(deployment.log), closing((learner := worker.Learn(deployment)).consumer):
        start_training(learner, monkeypatch)
        cluster.produce_rows("videos", correct)
        wait_until(lambda: not cluster.get_status()["lag"]["ingest"])
        wait_until(lambda: (learner.step(0), models.read_manifest(cluster.store))[1])
    assert "the catalogue changed during training" in caplog.text
    [model] = list_models(cluster)
    wait_until(
        lambda: (
            sum(r["model"] == model["id"] for r in cluster.read_results().values()) == len(correct)
        )
    )

    reference = InMemoryPipeline(method="blend", min_score=None)
    reference.send_clicks(*msgspec.to_builtins(sample.clicks))
    reference.send_videos(*correct)
    actual = get_added_pairs(cluster.read_results())
    expected = get_added_pairs(reference.converge_and_get_results())
    assert len(actual & expected) > 0.8 * len(expected) > 0
    assert sum(tag in sample.truth[video] for video, tag in actual) > 0.9 * len(actual)
    validation = models.read_manifest(reference.store).figures.check
    assert model["confirmed"] == pytest.approx(validation.confirmed, abs=0.03)


def test_small_edit_during_training_keeps_the_model_and_is_included_in_the_next(
    sample, catalogues, monkeypatch, caplog
):
    pipeline, (correct, _) = InMemoryPipeline(method="blend"), catalogues
    pipeline.send_clicks(*msgspec.to_builtins(sample.clicks))
    pipeline.send_videos(*correct)
    pipeline.log.send([Message(pipeline.topics.triplets, encode_message(ModelRequest()))])
    start_training(pipeline.learner, monkeypatch)
    pipeline.send_videos({"video": "new", "tags": ["halo"]})
    pipeline.drain_worker(pipeline.learner)
    pipeline.train_model()
    assert "changed" not in caplog.text
    later, first = ModelRegistry.read(pipeline.store).manifests
    assert hash_video_id("new") not in models.load_model(pipeline.store, first).blend.sample.videos
    assert hash_video_id("new") in models.load_model(pipeline.store, later).blend.sample.videos


def test_catalogue_rewritten_during_every_fit_still_gets_a_model(
    sample, catalogues, monkeypatch, caplog
):
    pipeline = InMemoryPipeline(method="blend")
    versions, refit = cycle(catalogues), worker.Trainer.refit_blend

    def refit_then_edit(trainer, parallel):
        tagger = yield from refit(trainer, parallel)
        assert caplog.text.count("; retraining") < 3
        pipeline.send_videos(*next(versions))
        return tagger

    pipeline.send_clicks(*msgspec.to_builtins(sample.clicks))
    pipeline.send_videos(*next(versions))
    monkeypatch.setattr(worker.Trainer, "refit_blend", refit_then_edit)
    pipeline.train_model()
    assert caplog.text.count("; retraining") == 2
    assert models.read_manifest(pipeline.store)


def test_pin_restores_the_tags_and_survives_new_models_a_kill_and_a_rollback(
    cluster, sample, catalogues
):
    correct, shuffled = catalogues
    cluster.env |= {"COCLICK_MODEL_INTERVAL": 3600, "COCLICK_DIMENSIONS": 16}
    (workers := cluster.start_process("run")).wait_for_log("started")
    cluster.produce_rows("clicks", sample.clicks)
    cluster.produce_rows("videos", correct)
    before, good = cluster.converge_and_get_results(), list_models(cluster)[0]
    cluster.produce_rows("videos", shuffled)
    retained = get_added_pairs(cluster.converge_and_get_results()) & get_added_pairs(before)
    assert len(retained) < len(get_added_pairs(before)) / 2
    bad = list_models(cluster)[0]
    assert bad["confirmed"] < good["confirmed"] / 2
    assert "there is no model" in run_expecting_error("pin", "nonsense", env=cluster.env)

    client = redis.Redis.from_url(cluster.env["COCLICK_REDIS"])
    backup = {key: client.dump(key) for key in client.keys(f"{cluster.namespace}:*")}
    cluster.run_command("pin", good["id"])
    cluster.produce_rows("videos", [*correct, {"video": "new", "title": "Tides", "tags": ["sea"]}])
    after, (_, *earlier) = cluster.converge_and_get_results(), list_models(cluster)
    assert [row["id"] for row in earlier if row["pinned"]] == [good["id"]]
    assert {after[video]["model"] for video, _ in get_added_pairs(after)} == {good["id"]}
    assert len(get_added_pairs(after) ^ get_added_pairs(before)) < 0.05 * len(
        get_added_pairs(before)
    )

    workers.kill()
    cluster.clear_store()
    for key, value in backup.items():
        client.restore(key, 0, value)
    (workers := cluster.start_process("run")).wait_for_log("started")
    model = cluster.get_status("--settled")["model"]
    assert model.items() >= {"id": good["id"], "pinned": True}.items()
    assert get_added_pairs(cluster.read_results()) == get_added_pairs(after)

    video = next(
        v for v, result in before.items() if get_added_tags(result) and result["search_terms"]
    )
    tag, term = get_added_tags(before[video])[0], before[video]["search_terms"][0]
    cluster.run_command("block", tag)
    cluster.run_command("forget", "--query", term)
    wait_until(
        lambda: (
            tag not in get_added_tags(r := cluster.read_results()[video])
            and term not in r["search_terms"]
        )
    )
    assert cluster.read_results()[video]["model"] == good["id"]

    cluster.run_command("unpin")
    latest = models.read_manifest(cluster.store)
    workers.wait_for_log(f"retag: now using model {latest.id}")
    assert cluster.run_command("models").stdout.splitlines()[1].endswith("in use")


def test_pin_on_a_lost_model_is_reported_and_does_not_stop_tagging(cluster):
    cluster.start_process(
        "run", "--method", "cosine+wn", "--min-score", 0, "--dimensions", 16
    ).wait_for_log("started")
    cluster.produce_rows("videos", [{"video": "a", "title": "halo", "tags": ["xbox"]}])
    cluster.run_command("pin", cluster.get_status("--settled")["model"]["id"])
    cluster.produce_rows("videos", [{"video": "b", "title": "halo trailer"}])
    cluster.get_status("--settled")
    cluster.clear_store()
    assert not cluster.get_status("--settled")["model"]["pinned"]
    assert get_added_tags(cluster.read_results()["b"]) == ["xbox"]
    assert "is lost" in cluster.run_command("models").stderr
    cluster.run_command("unpin")
    assert not cluster.run_command("models").stderr
