"""The learn step: train on new triplets, and start or continue a model build if one is due."""

import logging
import math
import time
from collections.abc import Callable, Iterator

from coclick.messaging import messages
from coclick.messaging.protocol import Partition, RecordBatch, resolve_offset
from coclick.store.replica import CatalogueReplica
from coclick.store.tables import models
from coclick.store.tables.edges import StoredGraph
from coclick.store.tables.manifests import Checkpoint, Manifest, ModelRegistry
from coclick.store.tables.models import ModelSupersededError
from coclick.tagging.methods import METHODS
from coclick.training.validation import ValidationMetrics
from coclick_workers.admin.retention.pruning import Pruner
from coclick_workers.config.tagging import create_catalogue
from coclick_workers.learn import gauges
from coclick_workers.learn.input_monitor import InputMonitor
from coclick_workers.learn.pinned_model import refit_pinned_model
from coclick_workers.learn.retrain_trigger import RetrainTrigger
from coclick_workers.learn.trainer import Trainer
from coclick_workers.learn.validator import ModelValidator
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer, run_time_slice
from coclick_workers.runtime.state.replay_gate import ReplayGate
from coclick_workers.runtime.state.snapshot import SnapshotCache
from coclick_workers.runtime.tuning import release_free_memory

logger = logging.getLogger(__name__)

# The cooldown after a model build, as a multiple of its duration. Skipped if the model is stale.
_COOLDOWN_FACTOR = 5


class Learn:
    """Trains and stores models. A standby replica has no partition and only loads its snapshot."""

    name = "learn"

    def __init__(self, deployment: Deployment, clock: Callable[[], float] = time.monotonic) -> None:
        """`clock` measures model builds and the cooldown between them."""
        self._deployment, self._store, topics = deployment, deployment.store, deployment.topics
        self._clock = clock
        self._partition = topics.triplets, 0
        self._create_replica(from_snapshot=True)
        self._gate = ReplayGate(deployment, self.name)
        self._maintenance_timer, self._idle_timer = IntervalTimer(1), IntervalTimer(1)
        self._input_monitor = InputMonitor(deployment, self.name)
        self._pruner = Pruner(deployment, self._gate)
        self._trigger, self._validator = RetrainTrigger(self._store), ModelValidator()
        self._manifest: Manifest | None = None
        self.trainer: Trainer | None = None
        self._model_build: Iterator[None] | None = None
        # The offsets of the `ModelRequest`s that no model has fulfilled yet.
        self._request_offsets: list[int] = []
        # The end time and the duration of the last model build.
        self._last_build = -math.inf, 0.0
        # The stored model includes the triplets below `_checkpoint_offset`. The requests below
        # `_completed_offset` are fulfilled, so that offset may be committed.
        self._checkpoint_offset = self._completed_offset = self._committed_offset = -1
        self.consumer = deployment.log.subscribe(
            topics.get_group_id(self.name), [topics.triplets], self._reset_to_checkpoint
        )

    def _create_replica(self, from_snapshot: bool) -> None:
        self._snapshot_cache = SnapshotCache(self._deployment, self.name)
        if snapshot := from_snapshot and self._snapshot_cache.load():
            self.replica = snapshot[0]
        else:
            catalogue = create_catalogue(self._deployment.settings)
            self.replica = CatalogueReplica(self._store, catalogue)
        self._edits = self.replica.catalogue.subscribe()

    def _reset_to_checkpoint(self, partition: Partition) -> int:
        """Discard unsaved training, and return the offset that matches the stored model."""
        log = self._deployment.log
        self._manifest = models.read_manifest(self._store)
        self.trainer = self._model_build = None
        committed = log.get_committed_offsets(self._deployment.topics.get_group_id(self.name))
        self._completed_offset = self._committed_offset = committed.get(partition, -1)
        saved_offset = self._manifest.checkpoint.offset if self._manifest else 0
        self._checkpoint_offset = resolve_offset(log, partition, saved_offset)
        self._request_offsets, self._last_build = [], (-math.inf, 0.0)
        # Model requests between the committed offset and the checkpoint are still unfulfilled.
        start_offset = min(self._checkpoint_offset, max(self._committed_offset, 0))
        return resolve_offset(log, partition, start_offset)

    def step(self, timeout: float) -> bool:
        batches = self._deployment.dead_letters.filter_invalid(
            self.consumer.poll(timeout), messages.decode_training_message
        )
        if self._partition not in self.consumer.positions:
            if self.trainer:
                self._enter_standby()
            return False
        # When idle, query the store only once per `_idle_timer` interval.
        if timeout and not (batches or self._request_offsets or self._idle_timer.is_due()):
            return False
        try:
            return self._run_active_step(batches)
        except ModelSupersededError:
            logger.warning("learn: the stored model has changed; resuming from its checkpoint")
            self.consumer.rewind()
            return True

    def _enter_standby(self) -> None:
        self._input_monitor.report_problems({})
        self.trainer = self._model_build = None
        gauges.remove_gauges()

    def _run_active_step(self, batches: list[RecordBatch]) -> bool:
        """Train, prune, advance the model build and commit. Return whether there was any work."""
        # A build needs a fixed catalogue and fixed weights, so both are frozen until it ends.
        if self._model_build or not self.replica.catch_up(5):
            for batch in batches:
                self.consumer.seek(batch.partition, batch.start)
            if not self._model_build:
                return True
        else:
            self._consume_batches(batches)
            self._snapshot_cache.save_if_due(self.replica)
        if self._maintenance_timer.is_due():
            self._run_maintenance()
        # A requested model waits for pruning, so that it is fitted to the retained clicks.
        is_requested = bool(self._request_offsets)
        is_pruning = self._pruner.step(requested=is_requested and not self._model_build)
        can_start_build = not (self._model_build or (is_pruning and is_requested))
        if self.trainer and can_start_build and self._is_model_due():
            self._model_build = self._build_model(self.trainer)
        is_busy = bool(batches or is_pruning or self._model_build)
        if self._model_build and not run_time_slice(self._model_build, 0.5):
            self._model_build = None
            release_free_memory()
        offsets = {self._partition: self._completed_offset}
        if self._completed_offset > self._committed_offset and self.consumer.commit(offsets):
            self._committed_offset = self._completed_offset
        if self.replica.needs_compaction and not self._model_build:
            self._create_replica(from_snapshot=False)
            self.consumer.rewind()
        return is_busy

    def _run_maintenance(self) -> None:
        """Check the input and update a gauge. Raise if the stored model has been replaced."""
        if not self._deployment.on_demand:
            self._input_monitor.step()
        if models.read_manifest(self._store) != self._manifest:
            raise ModelSupersededError
        metrics.UNLEARNT_INPUT_AGE.labels(self.name).set(self._trigger.oldest_change_age)

    def _consume_batches(self, batches: list[RecordBatch]) -> None:
        """Train on the triplets past the checkpoint, and record uncommitted model requests."""
        self.replica.catalogue.free_deleted_text()
        trainer = self.trainer = self.trainer or self._load_trainer()
        self._record_edits()
        new_triplets = []
        for record in (record for batch in batches for record in batch.records):
            message = messages.decode_training_message(record.value or b"")
            if isinstance(message, messages.ModelRequest):
                if record.offset >= self._committed_offset:
                    self._request_offsets.append(record.offset)
            elif record.offset >= self._checkpoint_offset:
                new_triplets.append(message)
        if new_triplets:
            trainer.train_on_triplets(new_triplets)
            self._trigger.record_change(has_clicks=True)

    def _record_edits(self) -> None:
        if edit_count := len(self._edits.drain()):
            self._trigger.record_change(edit_count)

    def _load_trainer(self) -> Trainer:
        """Return a trainer for the stored model, or for a new one if that is missing or corrupt."""
        saved = None
        if manifest := self._manifest:
            try:
                model = models.load_model(self._store, manifest, with_queries=True)
                saved = model, manifest.checkpoint
                gauges.set_gauges(manifest)
            except ModelSupersededError:
                if models.read_manifest(self._store) != manifest:
                    raise
                logger.error("learn: the stored model is corrupt; training a new one")
        catalogue = self.replica.catalogue
        trainer = Trainer(self._deployment.settings, catalogue, StoredGraph(self._store), saved)
        # Changes made while no learner ran are unknown, and a lost model must be retrained.
        if len(catalogue):
            self._trigger.record_change(has_clicks=trainer.starts_untrained, is_urgent=True)
        return trainer

    def _is_model_due(self) -> bool:
        interval, catalogue = self._deployment.settings.model_interval, self.replica.catalogue
        end_time, duration = self._last_build
        cooldown = 0 if self._trigger.is_model_stale(catalogue) else _COOLDOWN_FACTOR * duration
        is_scheduled = (
            not self._deployment.on_demand
            and self._clock() >= end_time + max(interval, cooldown)
            and self._trigger.should_retrain(catalogue, interval)
        )
        is_due = self._request_offsets or is_scheduled
        return bool(is_due and self._gate.get_offsets_if_caught_up())

    def _build_model(self, trainer: Trainer) -> Iterator[None]:
        """Train, validate and save a model if the input changed, and fulfil pending requests."""
        method, start_time = METHODS[self._deployment.settings.method], self._clock()
        if oldest_change_time := self._trigger.oldest_change_time:
            has_new_clicks = self._trigger.has_new_clicks
            self._trigger.reset(self.replica.catalogue)
            trainer.refresh_idf()
            if has_new_clicks and method.needs_psvs:
                yield from trainer.train_on_stored_clicks()
            validation = None
            if method.uses_blend:
                tagger = yield from trainer.refit_blend(parallel=bool(self._request_offsets))
                validation = yield from self._validator.validate_model(tagger, self.replica)
                self._record_edits()
                if not validation:
                    # Retrain immediately. The requests stay pending until that build ends.
                    self._trigger.record_change(is_urgent=True)
                    self._trigger.oldest_change_time = oldest_change_time
                    return
            self._save_model(trainer, validation)
            self._last_build = self._clock(), self._clock() - start_time
        if method.uses_blend and self._manifest:
            yield from refit_pinned_model(self._deployment, self.replica.catalogue, self._manifest)
        self._request_offsets, self._completed_offset = [], self._get_trained_offset()

    def _save_model(self, trainer: Trainer, validation: ValidationMetrics | None) -> None:
        # After a rollback, the pin must be restored to the store before an old model is evicted.
        (control := self._deployment.control).sync_rules()
        if not self._gate.get_offsets_if_caught_up():
            raise ModelSupersededError
        checkpoint = Checkpoint(self._get_trained_offset(), trainer.accuracy, trainer.precision)
        statistics = trainer.get_model_stats(validation)
        self._manifest = manifest = models.save_model(
            self._store, trainer.model, checkpoint, self._manifest, statistics
        )
        gauges.set_gauges(manifest)
        if ModelRegistry.read(self._store).find(pinned := control.rules.pinned):
            logger.info("learn: saved model %s; %s is pinned", manifest.id, pinned)
            return
        if pinned:
            logger.warning("learn: the pinned model %s is lost: see `coclick models`", pinned)
        logger.info("learn: published model %s", manifest.id)

    def _get_trained_offset(self) -> int:
        """Return the offset below which all triplets have been trained on."""
        return max(self.consumer.positions[self._partition], self._checkpoint_offset)
