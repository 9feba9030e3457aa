"""Refitting of a pinned model whose blend was fitted for another release, encoder or method."""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from coclick.catalogue.videos import Catalogue
from coclick.store.tables import models
from coclick.store.tables.edges import StoredGraph
from coclick.store.tables.manifests import Manifest, ModelRegistry
from coclick.store.tables.models import ModelSupersededError
from coclick.training.validation import compute_validation_metrics
from coclick_workers.learn.trainer import Trainer
from coclick_workers.runtime.deployment import Deployment

logger = logging.getLogger(__name__)


def refit_pinned_model(
    deployment: Deployment, catalogue: Catalogue, latest: Manifest
) -> Iterator[None]:
    """Refit the pinned model's blend if its features are not those of `latest`.

    The model keeps its id, idf and PSVS weights, so the pin holds. Yields between chunks of work.
    """
    store = deployment.store
    deployment.control.sync_rules()
    pinned = ModelRegistry.read(store).find(deployment.control.rules.pinned)
    if not pinned or pinned.features == latest.features:
        return
    try:
        saved = models.load_model(store, pinned), pinned.checkpoint
    except ModelSupersededError:
        # Otherwise retag would wait for it forever. This does nothing if it was just replaced.
        models.delete_model(store, pinned)
        logger.error("learn: the pinned model %s is corrupt: see `coclick models`", pinned.id)
        return
    trainer = Trainer(deployment.settings, catalogue, StoredGraph(store), saved)
    # A trainer discards the PSVS of an earlier release, but the pin must hold it.
    trainer.model = saved[0]
    tagger = yield from trainer.refit_blend(parallel=True)
    validation = yield from compute_validation_metrics(tagger)
    refitted = replace(
        pinned,
        features=latest.features,
        checkpoint=replace(pinned.checkpoint, precision=trainer.precision),
        figures=trainer.get_model_stats(validation),
    )
    parts = {"tagging": models.build_tagging_arrays(trainer.model)}
    models.replace_parts(store, pinned, refitted, parts, latest)
    logger.info("learn: refitted the blend of the pinned model %s", pinned.id)
