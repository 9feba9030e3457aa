"""The in-memory catalogue. A video is addressed by its slot: its row index in every column."""

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any
from weakref import WeakSet

import numpy as np

from coclick.arrays.keys import hash_keys, is_in_set
from coclick.arrays.ragged import ensure_capacity
from coclick.arrays.slots import SlotTable
from coclick.arrays.strings import StringColumn
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.tag_identity import hash_spelling
from coclick.catalogue.texts import VideoTexts
from coclick.catalogue.video_tags import CatalogueEntry, Role, VideoTags
from coclick.catalogue.vocabulary import Vocabulary


class ChangedSlots:
    """The set of slots that have changed since the last `drain`."""

    def __init__(self) -> None:
        self._is_changed: Array = np.zeros(0, bool)

    def __bool__(self) -> bool:
        return bool(len(self._is_changed))

    def add(self, slots: Array) -> None:
        self._is_changed = ensure_capacity(self._is_changed, int(slots.max(initial=-1)) + 1)
        self._is_changed[slots] = True

    def drain(self) -> Slots:
        """Return the slots in ascending order, and clear the set."""
        mask, self._is_changed = self._is_changed, np.zeros(0, bool)
        return np.flatnonzero(mask).astype(np.int32)


class Catalogue(VideoTags):
    """Adds ids, titles and text features to `VideoTags`, and notifies subscribers of changes."""

    def __init__(
        self, texts: VideoTexts, vocabulary: Vocabulary, tags_in_text: bool = False
    ) -> None:
        super().__init__(vocabulary)
        self.texts, self.analyzer, self._tags_in_text = texts, texts.analyzer, tags_in_text
        self.slots, self.ids, self.titles = SlotTable(), StringColumn(), StringColumn()
        # False for deleted videos. A hidden video is live but not `visible`.
        self.live: Array = np.zeros(0, bool)
        self._deleted_with_text: set[int] = set()
        self._subscribers: WeakSet[ChangedSlots] = WeakSet()

    def __len__(self) -> int:
        return len(self.slots)

    def __getstate__(self) -> object:
        return vars(self) | {"_subscribers": list(self._subscribers)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _subscribers=WeakSet(state["_subscribers"]))

    @property
    def keys(self) -> Keys:
        return self.slots.keys

    def subscribe(self) -> ChangedSlots:
        """Return a set that receives every changed slot until it is garbage-collected."""
        changes = ChangedSlots()
        self._subscribers.add(changes)
        return changes

    def update(self, entries: Sequence[CatalogueEntry]) -> None:
        """Insert or replace videos. If a key is repeated, its last entry applies."""
        entries = list({entry.key: entry for entry in entries}.values())
        previous_size = len(self)
        slots = self.slots.add([entry.key for entry in entries])
        live = np.array([not entry.video.deleted for entry in entries], bool)
        self.live = ensure_capacity(self.live, len(self))
        self.live[slots] = live
        self.ids.put(slots, [entry.video.video for entry in entries])
        self.titles.put(slots, [entry.video.title for entry in entries])
        self._put_tags(slots, entries)
        self._put_texts(slots[live], list(compress(entries, live)))
        self.texts.erase(slots[~live & (slots >= previous_size)])
        self._deleted_with_text.difference_update(slots[live].tolist())
        self._deleted_with_text.update(slots[~live].tolist())
        self._notify_subscribers(slots.tolist())

    def _put_texts(self, slots: Slots, entries: Sequence[CatalogueEntry]) -> None:
        tag_stems = map(self._get_tag_stems, slots, entries) if self._tags_in_text else None
        self.texts.put(slots, [entry.video for entry in entries], tag_stems)

    def _get_tag_stems(self, slot: int, entry: CatalogueEntry) -> list[int]:
        """Return the stems of the video's given tags, except for possible write-backs."""
        suggested = {
            key for addition in entry.tag_additions for key in addition.suggested_confidences
        }
        given = zip(self.given[slot], self.given_spellings[slot], strict=True)
        tags = (tag for tag, spelling in given if hash_spelling(spelling) not in suggested)
        return [stem for tag in tags for stem in self.vocabulary.stems[tag]]

    def refresh_labels(self) -> None:
        """Recompute the labels and roles that depend on the whole catalogue.

        Call after a series of `update`s. Until then, every possible write-back is treated as one.
        """
        self._notify_subscribers(self._recompute_labels_and_roles())

    def free_deleted_text(self, slots: Slots | None = None) -> None:
        """Erase the text features of the deleted videos in `slots`, or of all deleted videos.

        They are retained until this call so that a deleted video's neighbours can be found.
        """
        freed = self._deleted_with_text.intersection(
            self._deleted_with_text if slots is None else slots.tolist()
        )
        if freed:
            self.texts.erase(np.fromiter(freed, np.int32))
            self._deleted_with_text -= freed
            self._notify_subscribers(freed)

    def _notify_subscribers(self, slots: Collection[int]) -> None:
        for changes in self._subscribers if slots else ():
            changes.add(np.fromiter(slots, np.int32))

    def sample_slots(self, limit: int, trainable_only: bool = False) -> Slots:
        """Sample up to `limit` visible videos by hash, so the sample is stable under insertions.

        `trainable_only` selects videos with `Role.TAGGED` and no suspected write-back.
        """
        slots = self.get_visible_slots()
        if trainable_only:
            is_tagged = self.get_roles(slots) == Role.TAGGED
            slots = slots[is_tagged & ~is_in_set(slots, self._vote_weights)]
        return slots[np.argsort(hash_keys(self.keys[slots]))[:limit]]
