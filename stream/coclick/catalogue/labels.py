"""Labels of (video, tag) pairs, and detection of write-backs. All other pairs are unlabelled.

An editor's verdict overrides the catalogue. A written-back tag is a suggestion of coclick's that
was copied into the catalogue, so only a tag that is first given after it was suggested can be one.
An automatic write-back copies the top suggestion on nearly every video or, if it filters the
suggestions, at least adds no other tag. Editors often skip the top suggestion and add their own
tags. One video cannot distinguish the two, so each addition of tags is classified together with
the additions just before and after it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np

from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import ensure_capacity
from coclick.arrays.types import Array
from coclick.catalogue.history import SuggestionHistory
from coclick.catalogue.tag_identity import hash_spelling
from coclick.events.records import Verdict

# Sizes of the windows before and after an addition. A shorter window would not be evidence.
_WINDOW_SIZE, _MIN_WINDOW_SIZE = 64, 12
# A write-back misses the top suggestion on a few videos, when it read an earlier result.
_MAX_WRITE_BACK_SKIP_RATE = 0.03
# The share of a window's additions that have only suggested tags. Above the first it is a
# write-back, and above the second it may be one that is interleaved with manual edits.
_MIN_WRITE_BACK_COPY_RATE, _MIN_MIXED_COPY_RATE = 0.95, 0.7
# An editor is unlikely to give exactly the top suggestions if the product of their scores is lower.
_MIN_JOINT_CONFIDENCE = 0.1


class Label(IntEnum):
    # Not used for voting or training.
    WRITTEN_BACK = 0
    # Votes with the score that it was suggested with. Its video is excluded from training.
    SUSPECTED_WRITE_BACK = 1
    GIVEN = 2
    # Used for voting and training, like a given tag.
    ACCEPTED = 3
    # Never added and does not vote. It is a negative training example.
    REJECTED = 4


def assign_labels(
    given: Mapping[int, str],
    suspected: Mapping[int, tuple[Label, float]],
    rejected_tags: Iterable[int],
    verdicts: Mapping[int, Verdict],
) -> dict[int, tuple[Label, float]]:
    """Return `(label, vote weight)` by tag id for one video.

    `given` maps tag ids to the catalogue's spellings. `suspected` is the result of
    `WriteBackDetector.get_suspected_write_backs`.
    """
    labels = dict.fromkeys(given, (Label.GIVEN, 1.0))
    for tag, spelling in given.items() if suspected else ():
        label, confidence = suspected.get(hash_spelling(spelling), labels[tag])
        weights = {Label.WRITTEN_BACK: 0.0, Label.SUSPECTED_WRITE_BACK: confidence}
        labels[tag] = label, weights.get(label, 1.0)
    for tag in rejected_tags:
        labels.setdefault(tag, (Label.REJECTED, 0.0))
    for tag, verdict in verdicts.items():
        is_accepted = verdict.verdict == "accept"
        labels[tag] = (Label.ACCEPTED, 1.0) if is_accepted else (Label.REJECTED, 0.0)
    return labels


class TagAddition(NamedTuple):
    """The tags that one record first gave to a video for which coclick had made suggestions."""

    time: int
    # Spelling hash -> suggested score, of the new tags that had been suggested.
    suggested_confidences: Mapping[int, float]
    # How many of those a copy of the top suggestions, without a gap, explains.
    top_count: int
    # Whether the record added any other tag.
    has_other_tags: bool
    # Whether an earlier record had added any such other tag.
    was_tagged: bool


def iter_tag_additions(
    first_given: Mapping[int, Collection[int]], history: SuggestionHistory
) -> Iterator[TagAddition]:
    """Yield one video's additions in time order.

    `first_given` maps each time to the spelling hashes that the video was first given then.
    """
    given: set[int] = set()
    was_tagged = False
    for time, new_tags in sorted(first_given.items()):
        given.update(new_tags)
        suggested = history.get_suggestions_before(time)
        # Tags given earlier still occupy their ranks, since a write-back may repeat them.
        matches = [suggested[tag] for tag in given & suggested.keys()]
        matches.sort(key=lambda match: match.rank)
        first_gap = next((rank for rank, match in enumerate(matches) if match.rank > rank), None)
        copied = {
            match.spelling_hash: match.score_percent / 100
            for match in matches
            if match.spelling_hash in new_tags
        }
        top_count = sum(match.spelling_hash in copied for match in matches[:first_gap])
        has_other_tags = len(copied) < len(new_tags)
        if copied or history.had_suggestions_at(time):
            yield TagAddition(time, copied, top_count, has_other_tags, was_tagged)
        was_tagged |= has_other_tags


_FLAGS = "in_use", "skipped_top_suggestion", "only_suggested_tags", "low_confidence", "was_tagged"
_ADDITION_DTYPE = np.dtype(
    [("time", "i8"), ("video", "i8"), ("slot", "i4"), ("label", "u1")]
    + [(flag, "?") for flag in _FLAGS]
)


class WriteBackDetector(Remappable):
    """Holds the tag additions of the whole catalogue, and labels the suggested tags in each."""

    def __init__(self) -> None:
        # Slot -> the video's additions, and their indices in `_rows`.
        self._additions: dict[int, tuple[Sequence[TagAddition], list[int]]] = {}
        self._rows, self._row_count = np.zeros(0, _ADDITION_DTYPE), 0
        self._is_dirty = False

    def remap_arrays(self, remap: Remap) -> None:
        self._rows = remap(self._rows)

    def __contains__(self, slot: int) -> bool:
        """Return whether the video has ever had an addition."""
        return slot in self._additions

    def set_additions(self, slot: int, video_key: int, additions: Sequence[TagAddition]) -> None:
        """Replace the video's additions. They are `WRITTEN_BACK` until `classify_additions`."""
        previous, rows = self._additions.get(slot, ((), []))
        if tuple(previous) == tuple(additions):
            return
        while len(rows) < len(additions):
            rows.append(self._row_count)
            self._row_count += 1
        self._rows = ensure_capacity(self._rows, self._row_count)
        self._rows["in_use"][rows] = False
        for row, addition in zip(rows, additions, strict=False):
            time, copied, top_count, has_other_tags, was_tagged = addition
            is_top_copy = top_count == len(copied)
            low_confidence = is_top_copy and prod(copied.values()) < _MIN_JOINT_CONFIDENCE
            flags = True, not top_count, not has_other_tags, low_confidence, was_tagged
            self._rows[row] = time, video_key, slot, Label.WRITTEN_BACK, *flags
        self._additions[slot], self._is_dirty = (additions, rows), True

    def get_suspected_write_backs(self, slot: int) -> dict[int, tuple[Label, float]]:
        """Return `(label, suggested score)` by spelling hash for each possible write-back."""
        additions, rows = self._additions.get(slot, ((), ()))
        return {
            spelling_hash: (Label(self._rows["label"][row]), confidence)
            for addition, row in zip(additions, rows, strict=False)
            for spelling_hash, confidence in addition.suggested_confidences.items()
        }

    def classify_additions(self) -> list[int]:
        """Relabel every addition. Return the slots of the videos whose labels changed."""
        if not self._is_dirty:
            return []
        self._is_dirty = False
        in_use = np.flatnonzero(self._rows["in_use"])
        order = in_use[np.lexsort((self._rows["video"][in_use], self._rows["time"][in_use]))]
        rows = self._rows[order]
        labels = self._rows["label"][order] = _compute_labels(rows)
        changed_slots = set(rows["slot"][labels != rows["label"]].tolist())
        return sorted(filter(self.get_suspected_write_backs, changed_slots))


def _compute_labels(rows: Array) -> Array:
    """Return the `Label` of each addition. `rows` must be in time order."""
    only_suggested = rows["only_suggested_tags"]
    skip_rates = _compute_window_rates(rows["skipped_top_suggestion"])
    copy_rates = _compute_window_rates(only_suggested)
    in_write_back = (
        (skip_rates <= _MAX_WRITE_BACK_SKIP_RATE) | (copy_rates >= _MIN_WRITE_BACK_COPY_RATE)
    ).any(axis=0)
    is_mixed = copy_rates >= _MIN_MIXED_COPY_RATE
    # If a record gives a video its first tags, the suggested ones are probably the editor's too.
    certain = in_write_back & (only_suggested | rows["was_tagged"])
    suspected = in_write_back | (only_suggested & (is_mixed.any(axis=0) | rows["low_confidence"]))
    return np.select(
        [certain, suspected], [Label.WRITTEN_BACK, Label.SUSPECTED_WRITE_BACK], Label.GIVEN
    )


def _compute_window_rates(flags: Array) -> Array:
    """Return 2 × len(flags): the mean of `flags` in the windows ending and starting at each."""
    sums, indices = np.append(0, np.cumsum(flags)), np.arange(len(flags))
    min_size = min(_MIN_WINDOW_SIZE, len(flags))
    starts = np.maximum(indices + 1 - _WINDOW_SIZE, 0), np.minimum(indices, len(flags) - min_size)
    ends = np.maximum(indices + 1, min_size), np.minimum(indices + _WINDOW_SIZE, len(flags))
    return np.asarray((sums[np.array(ends)] - sums[np.array(starts)]) / np.subtract(ends, starts))
