"""Each video's given, trusted, accepted and rejected tags, and its role in neighbour voting."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import is_in_set
from coclick.arrays.ragged import RaggedArray, ensure_capacity, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.strings import StringListColumn
from coclick.arrays.types import Array, Slots
from coclick.catalogue.labels import Label, TagAddition, WriteBackDetector, assign_labels
from coclick.catalogue.reviews import Reviews
from coclick.catalogue.texts import hash_name
from coclick.catalogue.vocabulary import Vocabulary
from coclick.events.records import Verdict, Video


class CatalogueEntry(NamedTuple):
    key: int
    video: Video
    # The tags that the video gained after coclick had made suggestions for it.
    tag_additions: Sequence[TagAddition] = ()
    # Oldest first.
    verdicts: Sequence[Verdict] = ()


class Role(IntEnum):
    """How a video takes part in neighbour voting."""

    UNTAGGED = 0
    # Votes for its trusted tags, and against all others.
    TAGGED = 1
    # Has only verdicts, and fewer tags than the median video. Votes on the judged tags only.
    REVIEWED = 2


class VideoTags:
    """Columns of tag ids, indexed by slot."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.reviews = Reviews(vocabulary)
        self._write_backs = WriteBackDetector()
        self.visible: Array = np.zeros(0, bool)
        # The key of each video's channel, or 0.
        self.channel_keys: Array = np.zeros(0, np.int64)
        # All tags of the catalogue record. Results list these whatever their label.
        self.given, self.given_spellings = RaggedArray(), StringListColumn()
        # The tags used for voting and training: most given tags, and the accepted ones.
        self.trusted = RaggedArray()
        self.accepted, self.rejected = RaggedArray(), RaggedArray()
        # The labels of written-back and suspected written-back tags, in total and by slot.
        self.suspect_label_counts: Counter[Label] = Counter()
        self._suspect_labels: dict[int, list[Label]] = {}
        # The weights of `trusted`, only for videos with a suspected write-back.
        self._vote_weights: dict[int, list[float]] = {}
        # For each reviewed video, the tags that are trusted only because they were accepted.
        self._accepted_only_tags: dict[int, set[int]] = {}
        # Trusted tag count -> video count, over videos that have a tag trusted without a verdict.
        self._tag_count_histogram: Counter[int] = Counter()
        self._median_tag_count = 1
        self._partially_labelled: Array = np.zeros(0, bool)

    def _put_tags(self, slots: Slots, entries: Sequence[CatalogueEntry]) -> None:
        size = int(slots.max(initial=-1)) + 1
        self.visible = ensure_capacity(self.visible, size)
        self._partially_labelled = ensure_capacity(self._partially_labelled, size)
        self.channel_keys = ensure_capacity(self.channel_keys, size)
        self._update_counts(slots, -1)
        self.channel_keys[slots] = [hash_name(entry.video.channel) for entry in entries]
        self.visible[slots] = [entry.video.visible and not entry.video.deleted for entry in entries]
        add, given = self.vocabulary.add, list[dict[int, str]]()
        for slot, (key, video, additions, verdicts) in zip(slots.tolist(), entries, strict=True):
            given.append(spellings := dict[int, str]())
            for spelling in video.tags:
                spellings.setdefault(add(spelling), spelling)
            if verdicts or video.rejected_tags or slot in self._accepted_only_tags:
                self.reviews.set_review(slot, verdicts, video.rejected_tags)
            self._write_backs.set_additions(slot, key, additions)
        self.given.put(slots, given)
        self.given_spellings.put(slots, [spellings.values() for spellings in given])
        self._update_trusted_tags(slots)
        self._update_counts(slots, +1)

    def _recompute_labels_and_roles(self) -> list[int]:
        """Reclassify write-backs and apply the current median tag count. Return changed slots."""
        if changed := self._write_backs.classify_additions():
            self._update_counts(slots := np.array(changed, np.int32), -1)
            self._update_trusted_tags(slots)
            self._update_counts(slots, +1)
        if (median := _compute_median(self._tag_count_histogram)) != self._median_tag_count:
            self._median_tag_count, slots = median, self.reviews.get_slots()
            previous = self._partially_labelled[slots]
            self._partially_labelled[slots] = list(map(self._is_partially_labelled, slots.tolist()))
            changed += slots[self._partially_labelled[slots] != previous].tolist()
        return changed

    def get_labels(self, slot: int, with_verdicts: bool = True) -> dict[int, tuple[Label, float]]:
        """Return `(label, vote weight)` for each of the video's labelled tags."""
        given = dict(zip(self.given[slot], self.given_spellings[slot], strict=True))
        suspected = self._write_backs.get_suspected_write_backs(slot)
        rejected = self.reviews.rejected_tags.get(slot, ())
        verdicts = self.reviews.verdicts.get(slot, {}) if with_verdicts else {}
        return assign_labels(given, suspected, rejected, verdicts)

    def _update_trusted_tags(self, slots: Slots) -> None:
        """Set `trusted`, `accepted` and `rejected`, in bulk for videos with only given tags."""
        self.trusted.put_packed(slots, *self.given.gather(slots))
        for tags in (self.accepted, self.rejected):
            tags.put(slots, [()] * len(slots))
        for slot in slots.tolist():
            if (
                slot in self._write_backs
                or slot in self.reviews
                or slot in self._accepted_only_tags
            ):
                self._apply_labels(slot)

    def _apply_labels(self, slot: int) -> None:
        self._vote_weights.pop(slot, None)
        self.suspect_label_counts.subtract(self._suspect_labels.pop(slot, ()))
        labels = self.get_labels(slot)
        weights = {tag: weight for tag, (_, weight) in labels.items() if weight}
        self.trusted[slot] = list(weights)
        for tags, kind in ((self.accepted, Label.ACCEPTED), (self.rejected, Label.REJECTED)):
            tags[slot] = [tag for tag, (label, _) in labels.items() if label is kind]
        self._accepted_only_tags.pop(slot, None)
        if is_reviewed := slot in self.reviews:
            record_labels = self.get_labels(slot, with_verdicts=False)
            trusted_by_record = {tag for tag, (_, weight) in record_labels.items() if weight}
            self._accepted_only_tags[slot] = weights.keys() - trusted_by_record
        self._partially_labelled[slot] = is_reviewed and self._is_partially_labelled(slot)
        if suspect_labels := [label for label, _ in labels.values() if label < Label.GIVEN]:
            self._suspect_labels[slot] = suspect_labels
            self.suspect_label_counts.update(suspect_labels)
            if Label.SUSPECTED_WRITE_BACK in suspect_labels:
                self._vote_weights[slot] = list(weights.values())

    def _is_partially_labelled(self, slot: int) -> bool:
        accepted_only_count = len(self._accepted_only_tags[slot])
        return bool(accepted_only_count == self.trusted.lengths[slot] < self._median_tag_count)

    def _update_counts(self, slots: Slots, delta: int) -> None:
        """Add (+1) or remove (-1) the visible videos in the vocabulary counts and the histogram."""
        slots = slots[self.visible[slots]]
        has_labels = is_in_set(slots, self._accepted_only_tags)
        has_labels |= is_in_set(slots, self._suspect_labels)
        given_only_slots = slots[~has_labels]
        tags = self.given.gather(given_only_slots)[1].tolist()
        spellings = self.given_spellings.gather_flat(given_only_slots)
        tag_counts = self.given.lengths[given_only_slots].tolist()
        for slot in slots[has_labels].tolist():
            verdicts = self.reviews.verdicts.get(slot, {})
            spelling_by_tag = {tag: verdict.tag for tag, verdict in verdicts.items()}
            spelling_by_tag.update(zip(self.given[slot], self.given_spellings[slot], strict=True))
            tags += (trusted := self.trusted[slot])
            spellings += map(spelling_by_tag.__getitem__, trusted)
            if len(trusted) > len(self._accepted_only_tags.get(slot, ())):
                tag_counts.append(len(trusted))
        lengths = self.given.lengths[given_only_slots], self.trusted.lengths[slots[has_labels]]
        channels = self.channel_keys[np.append(given_only_slots, slots[has_labels])]
        self.vocabulary.update_counts(tags, spellings, channels.repeat(np.append(*lengths)), delta)
        for tag_count, video_count in Counter(filter(None, tag_counts)).items():
            self._tag_count_histogram[tag_count] += delta * video_count

    def get_visible_slots(self) -> Slots:
        return np.flatnonzero(self.visible).astype(np.int32)

    def has_trusted_tags(self, slots: Slots) -> Array:
        """Return a mask of the videos that are visible and have a trusted tag."""
        mask: Array = self.visible[slots] & (self.trusted.lengths[slots] > 0)
        return mask

    def get_roles(self, slots: Slots) -> Array:
        """Return each video's `Role`, as int8."""
        is_reviewed = self._partially_labelled[slots] & self.visible[slots]
        return np.where(is_reviewed, np.int8(Role.REVIEWED), self.has_trusted_tags(slots))

    def build_tag_matrix(self, slots: Slots, tags: RaggedArray | None = None) -> Matrix:
        """Return the paper's indicator I(t, v), videos × tags, of `tags` (default: `trusted`).

        In `trusted`, a suspected write-back has the score that it was suggested with instead of 1.
        """
        tags = self.trusted if tags is None else tags
        offsets, tag_ids = tags.gather(slots)
        rows = sparse.build_matrix(offsets, tag_ids, 1.0, len(self.vocabulary))
        if self._vote_weights and tags is self.trusted:
            for row in np.flatnonzero(is_in_set(slots, self._vote_weights)).tolist():
                rows.data[offsets[row] : offsets[row + 1]] = self._vote_weights[int(slots[row])]
        return rows

    def build_known_tag_matrix(self, slots: Slots) -> Matrix:
        """Return the tags that are trusted without a verdict: the input for predicting others.

        Otherwise one accepted tag would make a video appear tagged, and suppress its suggestions.
        """
        trusted = self.build_tag_matrix(slots)
        mask = np.ones(trusted.nnz, bool)
        for row in np.flatnonzero(is_in_set(slots, self._accepted_only_tags)).tolist():
            span = slice(*trusted.indptr[row : row + 2])
            accepted_only = self._accepted_only_tags[int(slots[row])]
            mask[span] = ~is_in_set(trusted.indices[span], accepted_only)
        return sparse.filter_entries(trusted, mask)

    def get_judged_pairs(self) -> tuple[Slots, Array, Array]:
        """Return `(slots, tags, is_accepted)` for all accepted and rejected pairs."""
        slots = self.reviews.get_slots()
        accepted, rejected = self.accepted.gather(slots), self.rejected.gather(slots)
        rows = [offsets_to_row_indices(offsets) for offsets, _ in (accepted, rejected)]
        tags = np.concatenate([accepted[1], rejected[1]]).astype(np.int64)
        return slots[np.concatenate(rows)], tags, np.arange(len(tags)) < len(accepted[1])


def _compute_median(histogram: Counter[int]) -> int:
    """Return the lower median of a value -> frequency histogram, or 1 if it is empty."""
    remaining = histogram.total() / 2
    for value in sorted(+histogram):
        if (remaining := remaining - histogram[value]) <= 0:
            return value
    return 1
