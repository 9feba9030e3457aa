"""`Deployment`: the settings, log and store that a worker runs on, remote or in memory."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from coclick.catalogue.concepts import Concept
from coclick.errors import CoclickError, UnavailableError
from coclick.events.identity import ContextHasher
from coclick.events.records import get_time_ms
from coclick.messaging.protocol import Log
from coclick.store.migrations import lifecycle
from coclick.store.primitives import Store
from coclick.store.tables import layout
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import RecordedSettings, load_concepts
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.connections import open_log, open_store
from coclick_workers.runtime.state.migration import migrate_deployment
from coclick_workers.runtime.topics.control import ControlTopic
from coclick_workers.runtime.topics.dead_letters import DeadLetterQueue
from coclick_workers.runtime.topics.writer_identity import WriterIdentity

_RECORDED_SETTINGS = (
    "method",
    "top",
    "min_score",
    "damping",
    "alias",
    "encoder",
    "only_concepts",
    "new_tags",
)
_ERASURE_KEY_PREFIX = "erasures under "


def _digest_hash_key(hash_key: str) -> str:
    return blake2b(hash_key.encode(), digest_size=4, person=b"layout").hexdigest()


class Deployment:
    """A worker's dependencies. Constructing it creates or reconciles the topics.

    `on_progress` is called periodically during long operations, and may raise to cancel them.
    With `on_demand`, model builds, full retags and pruning run only when a message requests them,
    never on a timer, and the input is not monitored.
    """

    def __init__(
        self,
        settings: Settings,
        log: Log,
        store: Store,
        on_progress: Callable[[], None] = lambda: None,
        *,
        on_demand: bool = False,
    ) -> None:
        self.on_progress, self.on_demand = on_progress, on_demand
        self.settings, self.log, self.store = settings, log, store
        self.topics = Topics(settings)
        self.tag_partition_count = self.topics.ensure_all(log)
        self.dead_letters = DeadLetterQueue(log, self.topics.rejects)
        self.control = ControlTopic(log, store, self.topics.control, self.dead_letters)
        # What currently blocks the worker, by subject. Heartbeats report it to `coclick status`.
        self.problems: dict[str, str] = {}

    @cached_property
    def writer_identity(self) -> WriterIdentity:
        group = self.topics.get_group_id("retag")
        return WriterIdentity(
            int(self.control.get_or_set_value(f"first run of {group}", str(get_time_ms()))), group
        )

    @cached_property
    def _hash_key(self) -> str:
        existing_key = self.settings.hash_key or layout.read_generated_key(self.store)
        return existing_key or self.control.get_or_set_value("key", secrets.token_hex(16))

    @cached_property
    def hasher(self) -> ContextHasher:
        self.check_layout()
        previous_keys = self._get_previous_hash_keys()
        return ContextHasher(self._hash_key, previous_keys, self.control.rules.erased_contexts)

    def record_erasure_key(self) -> None:
        """Record that erasures depend on the current hash key, so that a rebuild requires it."""
        self.control.get_or_set_value(_ERASURE_KEY_PREFIX + _digest_hash_key(self._hash_key), "")

    def _get_previous_hash_keys(self) -> list[str]:
        """Return the other keys that erasures were made under. Raise if one is unknown."""
        values = self.control.read_values()
        known = values.get("key", ""), *self.settings.previous_hash_key, self._hash_key
        keys_by_name = {_ERASURE_KEY_PREFIX + _digest_hash_key(key): key for key in known}
        names = [name for name in values if name.startswith(_ERASURE_KEY_PREFIX)]
        if not keys_by_name.keys() >= set(names):
            raise CoclickError(
                "erasures were made under another hash key, and would not apply without it:"
                " set COCLICK_PREVIOUS_HASH_KEY to that key"
            )
        return [keys_by_name[name] for name in names if keys_by_name[name] != self._hash_key]

    def check_layout(self) -> None:
        """Raise if the state was written with incompatible settings.

        An empty store records them.
        """
        settings = self.settings
        if not settings.hash_key and layout.read_generated_key(self.store) == "":
            raise CoclickError("this deployment has its own hash key: set COCLICK_HASH_KEY")
        expected = layout.StoredLayout(
            language=settings.language,
            dimensions=settings.dimensions,
            as_printed=settings.as_printed,
            tag_partitions=self.tag_partition_count,
            hash_key=_digest_hash_key(self._hash_key),
        )
        # Read first, because a full Redis rejects even a write that would change nothing.
        if not (stored := layout.read_layout(self.store)):
            self._get_previous_hash_keys()
            generated_key = "" if settings.hash_key else self._hash_key
            stored = layout.initialize_layout(self.store, expected, generated_key)
            lifecycle.fence_new_store(self.store, stored)
        layout.check_layout(stored, expected)
        if not settings.hash_key:
            self.control.get_or_set_value("key", self._hash_key)

    def open_state(self) -> None:
        """Check the layout, and migrate state that is in an earlier format."""
        self.check_layout()
        if lifecycle.is_migration_pending(self.store):
            # Earlier formats did not record the key of their erasures.
            self.control.read_values()
            if self.control.rules.erased_contexts and not self._get_previous_hash_keys():
                self.record_erasure_key()
        for _ in migrate_deployment(self.store, self.log, self.topics):
            self.on_progress()

    @cached_property
    def _tagging_options(self) -> tuple[dict[str, object], bytes]:
        settings = self.settings
        options = {name: getattr(settings, name) for name in _RECORDED_SETTINGS}
        if Path(settings.encoder).is_dir():
            options["encoder"] = str(Path(settings.encoder).resolve())
        return options, msgspec.json.encode(load_concepts(settings))

    def record_tagging_settings(self) -> None:
        """Store the tagging settings and the concepts, for `load_recorded_settings`."""
        layout.write_tagging_options(self.store, *self._tagging_options)

    @classmethod
    def connect(cls, settings: Settings) -> Deployment:
        """Connect, and initialize or migrate the state. No worker needs to have run."""
        store = open_store(settings)
        deployment = cls(settings, open_log(settings), store)
        deployment.open_state()
        return deployment

    @classmethod
    def attach(cls, settings: Settings) -> Deployment:
        """Connect to an existing deployment, using the settings that it recorded."""
        store = open_store(settings)
        return cls(load_recorded_settings(settings, store), open_log(settings), store)


def load_recorded_settings(
    settings: Settings, store: Store, given: Collection[str] = ()
) -> Settings:
    """Return `settings` updated from the store.

    The stored layout's settings always apply. The tagging settings that retag recorded apply unless
    their names are in `given`.
    """
    if not (stored := layout.read_layout(store)):
        raise UnavailableError(
            f"Redis has no state under the namespace {settings.namespace}:"
            " start the workers, or check COCLICK_REDIS and --namespace"
        )
    lifecycle.require_migrated_store(store)
    layout_names = ("language", "dimensions", "as_printed")
    options, packed_concepts = layout.read_tagging_options(store)
    recorded: dict[str, Any] = {name: getattr(stored, name) for name in layout_names} | {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in options.items()
        if name in _RECORDED_SETTINGS and name not in given
    }
    if not packed_concepts or "concepts" in given:
        return replace(settings, **recorded)
    recorded["recorded_concepts"] = msgspec.json.decode(packed_concepts, type=tuple[Concept, ...])
    return RecordedSettings(**vars(settings) | recorded)
