"""An in-memory replica of the stored catalogue."""

import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from coclick.arrays.keys import sort_unique
from coclick.arrays.types import Keys
from coclick.catalogue.video_tags import CatalogueEntry
from coclick.catalogue.videos import Catalogue
from coclick.events.records import Video
from coclick.store.primitives import (
    SHARD_COUNT,
    FeedEntry,
    Store,
    fetch_values,
    fields_to_keys,
    scan_pages,
)
from coclick.store.tables.videos import FREED, IDS, RECORDS, StoredVideo, read_entries

_LOAD_BATCH_SIZE = 5000
# Slots are never reused. Reload once the freed slots reach both this count and this ratio.
_COMPACTION_MIN_SLOTS, _COMPACTION_MIN_RATIO = 1000, 0.25


class CatalogueReplica:
    """Loads the catalogue once, then follows each shard's change feed.

    If the last entry read is no longer in a feed, the feed was trimmed or the store rolled back,
    and the shard is reloaded. A video that is then missing keeps its text and tags, because a
    replay will restore it.
    """

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store, self.catalogue = store, catalogue
        self._last_entries: list[FeedEntry | None] = [None] * SHARD_COUNT
        self._pending_load: Iterator[None] | None = None
        self._freed_keys: set[int] = set()
        self._missing_keys: set[int] = set()

    @property
    def feed_position(self) -> list[bytes | None]:
        """The id of the entry last read from each shard's feed."""
        return [last_entry and last_entry[0] for last_entry in self._last_entries]

    @property
    def is_consistent(self) -> bool:
        """Whether the replica holds exactly what the store held at `feed_position`."""
        return not (self._pending_load or self._missing_keys)

    def can_resume(self) -> bool:
        """Return whether the feeds still hold every change since `feed_position`."""
        feeds = zip(self._store.read_feeds(self.feed_position), self._last_entries, strict=True)
        return all(feed[:1] == [last_entry] for feed, last_entry in feeds if last_entry)

    @property
    def needs_compaction(self) -> bool:
        """Whether enough videos have been freed that a reloaded catalogue would be much smaller."""
        return len(self._freed_keys) >= max(
            _COMPACTION_MIN_SLOTS, _COMPACTION_MIN_RATIO * len(self.catalogue)
        )

    def catch_up(self, timeout: float = math.inf) -> bool:
        """Apply change feed entries for about `timeout` seconds. Return True if none remain."""
        deadline = time.monotonic() + timeout
        # An error discards the pending load. The next call resumes from the last applied feed
        # entry.
        loads, self._pending_load = (
            [*filter(None, [self._pending_load]), self._apply_changes()],
            None,
        )
        for load in loads:
            if any(time.monotonic() > deadline for _ in load):
                self._pending_load = load
                return False
        self.catalogue.refresh_labels()
        return True

    def _apply_changes(self) -> Iterator[None]:
        is_behind = True
        while is_behind:
            is_behind, new_entries = False, dict[int, list[FeedEntry]]()
            for shard, feed in enumerate(self._store.read_feeds(self.feed_position)):
                if feed[:1] != [self._last_entries[shard]]:
                    if feed or self._last_entries[shard]:
                        yield from self._reload_shard(shard)
                        is_behind = True
                elif len(feed) > 1:
                    new_entries[shard] = feed[1:]
            # Load all shards' changes together, because each load takes several round trips.
            changed_fields = [keys for feed in new_entries.values() for _, keys in feed]
            changed_keys = sort_unique(fields_to_keys(changed_fields))
            for start in range(0, len(changed_keys), _LOAD_BATCH_SIZE):
                self._load_videos(changed_keys[start : start + _LOAD_BATCH_SIZE].tolist())
                yield
            for shard, feed in new_entries.items():
                self._last_entries[shard], is_behind = feed[-1], True

    def _reload_shard(self, shard: int) -> Iterator[None]:
        newest, catalogue = self._store.read_feeds([None] * SHARD_COUNT)[shard], self.catalogue
        unseen_keys = set(catalogue.keys[catalogue.keys % SHARD_COUNT == shard].tolist())
        for table in (IDS, FREED):
            for page in scan_pages(self._store, shard, table):
                self._load_videos(keys := fields_to_keys(list(page)).tolist())
                unseen_keys.difference_update(keys)
                yield
        self._missing_keys |= unseen_keys
        self._delete_slots(self._find_freed_slots(np.fromiter(unseen_keys, np.int64)))
        self._last_entries[shard] = newest[0] if newest else None

    def _find_freed_slots(self, missing_keys: Keys) -> Iterator[int]:
        """Yield the slots of missing videos that were deleted, or have no record, title or tag."""
        catalogue = self.catalogue
        slots = catalogue.slots.find(missing_keys).tolist()
        for slot, record in zip(
            slots, fetch_values(self._store, RECORDS, missing_keys), strict=True
        ):
            has_content = catalogue.titles[slot] or catalogue.given_spellings[slot]
            if not (StoredVideo.unpack(record).is_live if record else has_content):
                yield slot

    def _load_videos(self, keys: list[int]) -> None:
        entries = read_entries(self._store, keys)
        self.catalogue.update(entries)
        loaded_keys = {entry.key for entry in entries}
        self._freed_keys -= loaded_keys
        self._missing_keys -= loaded_keys
        if missing_keys := [key for key in keys if key not in loaded_keys]:
            self._delete_slots(
                slot for slot in self.catalogue.slots.find(missing_keys).tolist() if slot >= 0
            )

    def _delete_slots(self, slots: Iterable[int]) -> None:
        ids, keys = self.catalogue.ids, self.catalogue.keys
        tombstones = [
            CatalogueEntry(int(keys[slot]), Video(ids[slot], deleted=True)) for slot in slots
        ]
        self.catalogue.update(tombstones)
        self._freed_keys.update(entry.key for entry in tombstones)
        self._missing_keys.difference_update(entry.key for entry in tombstones)
