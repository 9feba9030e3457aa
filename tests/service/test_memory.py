"""A long-running worker releases the objects that it no longer uses."""

import gc
import weakref
from contextlib import closing
from dataclasses import replace

import pytest

from coclick.events.records import Click
from coclick.store.tables import models
from coclick.store.tables.manifests import Checkpoint
from coclick.tagging.model import Model
from coclick.tagging.scoring.blend import Blend
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.retag.worker import Retag
from coclick_workers.runtime.deployment import Deployment
from tests.support.cli import ignore_unavailable, wait_until
from tests.support.taggers import build_tagger_inputs, build_untrained_tagger


@pytest.fixture
def gc_disabled():
    """The cycle collector counts objects, not bytes, so it may not run for many models."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("gc_disabled")
def test_retag_frees_replaced_model_without_cycle_collection(kafka, redis_server, cluster):
    overrides = {"namespace": cluster.namespace, "cache": str(cluster.env["COCLICK_CACHE"])}
    settings = Settings(kafka=kafka.address, redis=redis_server.url, **overrides)
    deployment = Deployment.connect(settings)
    ingest, retag = Ingest(deployment), Retag(deployment)

    def step_until(condition):
        def step_workers():
            ingest.step(0.01)
            retag.step(0.01)
            return condition()

        wait_until(lambda: ignore_unavailable(step_workers))

    # Retag ignores a model whose blend does not name the current features.
    untrained = build_untrained_tagger(build_tagger_inputs([], []))
    blend = Blend(untrained.build_empty_candidates().feature_names)

    def swap_and_tag(video):
        manifest = models.save_model(
            cluster.store,
            replace(Model.untrained(), blend=blend),
            Checkpoint(0),
            retag.live_tagger.manifest,
        )
        step_until(lambda: retag.live_tagger.manifest == manifest)
        cluster.produce_rows("clicks", [Click(video, "halo")])
        step_until(lambda: video in cluster.read_results())
        return weakref.ref(retag.live_tagger.tagger.model)

    with closing(deployment.log), closing(ingest.consumer), closing(retag.consumer):
        model_refs = [swap_and_tag(video) for video in ("v1", "v2", "v3")]
    assert [model() is not None for model in model_refs] == [False, False, True]
