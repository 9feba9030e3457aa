"""A tagger whose catalogue, block rules and model follow the store."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, wait

from coclick.similarity.indexes import IndexState
from coclick.store.primitives import Store
from coclick.store.replica import CatalogueReplica
from coclick.store.tables import models
from coclick.store.tables.edges import StoredGraph
from coclick.store.tables.manifests import Manifest, ModelRegistry
from coclick.store.tables.models import ModelSupersededError
from coclick.store.tables.progress import ShardOffsets
from coclick.store.tables.rows import NeighbourRowTable
from coclick.store.tables.rules import Rules
from coclick.tagging.methods import METHODS
from coclick.tagging.model import Model
from coclick.tagging.tagger import Tagger, TaggerInputs
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import build_tagger_options, create_catalogue
from coclick_workers.runtime.loop import IntervalTimer, submit_to_daemon_thread

logger = logging.getLogger(__name__)


class LiveTagger:
    """Swaps in each newly published model. Not thread-safe.

    A new model is loaded and indexed on a background thread while the current one keeps serving.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        use_stored_rows: bool = True,
        replica: CatalogueReplica | None = None,
        indexes: Mapping[str, IndexState] = {},
    ) -> None:
        """`replica` and `indexes` resume from a snapshot of an earlier instance."""
        self._store, self._options = store, build_tagger_options(settings)
        self.replica = replica or CatalogueReplica(store, create_catalogue(settings))
        self.catalogue, self._snapshot_indexes = self.replica.catalogue, indexes
        read_rows = NeighbourRowTable(store).read if use_stored_rows else None
        self.graph = StoredGraph(store)
        self.inputs = TaggerInputs(self.catalogue, self.graph, read_rows)
        self._rules_revision = 0
        self._pinned_model_id: str | None = None
        self.tagger: Tagger | None = None
        self.manifest: Manifest | None = None
        self._incompatible_manifest: Manifest | None = None
        self._timer = IntervalTimer(1)
        self._pending_load: tuple[Manifest, Future[Model | Tagger]] | None = None
        self._needs_model = METHODS[settings.method].needs_model
        if not self._needs_model:
            self.tagger = Tagger(self.inputs, Model.untrained(1), self._options).build_indexes()

    @property
    def indexes(self) -> dict[str, IndexState]:
        """The current index state, keyed by its model's id."""
        tagger = self.tagger
        return {tagger.model.id: tagger.indexes.state} if tagger and self.manifest else {}

    def refresh_rules(self, offsets: ShardOffsets) -> bool:
        """Load the rules if the store has a newer revision. Return True if they changed.

        After a Redis rollback, the newer rules in memory stay in effect until the store catches up.
        """
        if max(offsets.get_rules_revisions()) <= self._rules_revision:
            return False
        rules = Rules.load(self._store)
        if changed := rules.revision > self._rules_revision:
            self._rules_revision, self.inputs.blocks = rules.revision, rules.blocks
            self._pinned_model_id = rules.pinned
        return changed

    @property
    def is_loading_model(self) -> bool:
        return self._pending_load is not None

    def refresh_model(self, force_check: bool = False, timeout: float = 0) -> bool:
        """Advance the loading of the active model. Return True if a new model was swapped in.

        The registry is checked once a second, or immediately with `force_check`. Waits up to
        `timeout` seconds for the background load.
        """
        if self._needs_model and not self._pending_load and (self._timer.is_due() or force_check):
            active = ModelRegistry.read(self._store).get_active(self._pinned_model_id)
            if active and active not in (self.manifest, self._incompatible_manifest):
                self._pending_load = (
                    active,
                    submit_to_daemon_thread(lambda: models.load_model(self._store, active)),
                )
        if not self._pending_load or not wait([self._pending_load[1]], timeout).done:
            return False
        (manifest, future), self._pending_load = self._pending_load, None
        try:
            loaded = future.result()
        except ModelSupersededError:
            return False
        if isinstance(loaded, Model):
            index_state, self._snapshot_indexes = self._snapshot_indexes.get(loaded.id), {}
            tagger = Tagger(self.inputs, loaded, self._options, index_state)
            self._pending_load = manifest, submit_to_daemon_thread(tagger.build_indexes)
            return False
        # A model that was trained for another method has no blend.
        lacks_blend = loaded.method.uses_blend and not loaded.model.blend.names
        if lacks_blend or not loaded.is_model_compatible():
            self._incompatible_manifest = manifest
            logger.warning(
                "the stored model was trained with other signals or another --encoder;"
                " results will not be updated until learn has fitted a new one"
            )
            return False
        self.tagger, self.manifest = loaded, manifest
        return True

    def has_latest_model(self) -> bool:
        return (
            not self._needs_model
            or ModelRegistry.read(self._store).get_active(self._pinned_model_id) == self.manifest
        )

    def catch_up(self) -> Tagger | None:
        """Block until the catalogue, rules and model are current, and return the tagger.

        Returns None if no compatible model has been published.
        """
        self.replica.catch_up()
        self.refresh_rules(ShardOffsets(self._store))
        self.refresh_model(force_check=True)
        while self.is_loading_model:
            self.refresh_model(timeout=1)
        return self.tagger
