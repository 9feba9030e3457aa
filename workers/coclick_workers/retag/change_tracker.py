"""Tracking of how much each video has changed since its last retag."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coclick.arrays.keys import sort_unique
from coclick.arrays.ragged import ensure_capacity
from coclick.arrays.slots import SlotTable
from coclick.arrays.types import Array, Keys, Slots
from coclick.messaging.messages import InvalidationCause

# A video is due once its click weight or its neighbour row has changed by this ratio.
DUE_CHANGE_RATIO = 0.1
# The change ratio assigned to a video whose neighbour was edited.
_NEIGHBOUR_EDIT_RATIO = 0.3
_NO_CAUSE = -1

_STATE_DTYPE = np.dtype(
    [
        # The baseline at the last retag: the click weight (0 if unknown) and the neighbour row sum.
        ("click_weight", "f4"),
        ("row_sum", "f4"),
        # Since then: the relative change of `click_weight`, and the absolute change of the row.
        ("click_ratio", "f4"),
        ("row_delta", "f4"),
        ("cause", "i1"),
        # The ticks at which the last invalidation was read and the last retag started.
        ("invalidation_tick", "u4"),
        ("retag_tick", "u4"),
        # The round in which the video became due, or 0, and the timestamp of the causing input.
        ("due_round", "u4"),
        ("input_timestamp", "i8"),
    ]
)


class RetagReasons(NamedTuple):
    """The invalidation state of each video of a job, as parallel arrays."""

    causes: Array
    # The timestamp of the causing input, or 0.
    input_timestamps: Array
    # The tick at which the last invalidation was read.
    invalidation_ticks: Array
    # True if this replica has not retagged the video, or its title or tags have changed since.
    lacks_baseline: Array


class ChangeTracker:
    """Has its own video indices, because an invalidation may precede the video's catalogue slot."""

    def __init__(self, read_click_weights: Callable[[Keys], Array]) -> None:
        self._read_click_weights = read_click_weights
        self._index = SlotTable()
        self._states = np.zeros(0, _STATE_DTYPE)
        # The number of due videos, by the round in which they became due.
        self.due_counts: Counter[int] = Counter()
        # A logical clock, incremented for each invalidation.
        self.tick = 1

    @property
    def keys(self) -> Keys:
        return self._index.keys

    def get_or_add_indices(self, video_keys: Keys) -> Slots:
        previous_count, indices = len(self._index), self._index.add(video_keys)
        self._states = ensure_capacity(self._states, len(self._index))
        self._states["cause"][previous_count : len(self._index)] = _NO_CAUSE
        return indices

    def record_invalidation(
        self, indices: Slots, cause: InvalidationCause, input_timestamp: int, row_deltas: Array
    ) -> None:
        """Invalidate `indices`. `row_deltas` is empty, or the change of each neighbour row."""
        states, click_ratios = self._states, self._states["click_ratio"]
        self.tick += 1
        states["cause"][indices] = np.maximum(states["cause"][indices], cause)
        states["invalidation_tick"][indices] = self.tick
        if input_timestamp:
            # A due video keeps the timestamp of the input that made it due.
            mask = (states["due_round"][indices] == 0) | (states["input_timestamp"][indices] == 0)
            states["input_timestamp"][indices[mask]] = input_timestamp
        if len(row_deltas):
            states["row_delta"][indices] += row_deltas
        elif cause < InvalidationCause.CLICKED:
            click_ratios[indices] = np.maximum(click_ratios[indices], _NEIGHBOUR_EDIT_RATIO)

    def update_change_ratios(self, indices: Slots) -> None:
        """Compare the clicked videos' stored click weights with the baseline; 1 if it is unset."""
        states = self._states
        indices = indices[states["cause"][indices] == InvalidationCause.CLICKED]
        baseline, ratios = states["click_weight"][indices], np.ones(len(indices))
        if len(known := np.flatnonzero(baseline)):
            current = self._read_click_weights(self.keys[indices[known]])
            ratios[known] = np.abs(current - baseline[known]) / np.maximum(current, baseline[known])
        states["click_ratio"][indices] = np.maximum(states["click_ratio"][indices], ratios)

    def get_change_ratios(self, indices: Slots) -> Array:
        """Return the larger of each video's click and neighbour row change ratios, in [0, 1]."""
        states = self._states[indices]
        row_totals = np.maximum(states["row_sum"] + states["row_delta"], 1e-9)
        return np.asarray(np.maximum(states["click_ratio"], states["row_delta"] / row_totals))

    def get_invalidated_indices(self) -> Slots:
        causes = self._states["cause"][: len(self._index)]
        return np.flatnonzero(causes != _NO_CAUSE).astype(np.int32)

    def filter_never_retagged(self, indices: Slots) -> Slots:
        """Return the `indices` that are invalidated and have had no incremental retag."""
        states = self._states[indices]
        return np.compress((states["cause"] != _NO_CAUSE) & (states["retag_tick"] == 0), indices)

    def get_due_rounds(self, indices: Slots) -> Array:
        """Return the round in which each video became due, or 0 if it is not due."""
        return np.asarray(self._states["due_round"][indices])

    def mark_due(self, indices: Slots, round_number: int) -> Slots:
        """Mark `indices` as due in `round_number`. Return those that were not already due."""
        indices = sort_unique(indices[self.get_due_rounds(indices) == 0])
        self._states["due_round"][indices] = round_number
        self.due_counts += {round_number: len(indices)}
        return indices

    def start_retag(self, indices: Slots) -> RetagReasons:
        """Clear and return the invalidation state of `indices`, and record the retag's tick."""
        states = self._states[indices]
        self._reset_states(indices)
        self._states["retag_tick"][indices] = self.tick
        return RetagReasons(
            causes=states["cause"],
            input_timestamps=states["input_timestamp"],
            invalidation_ticks=states["invalidation_tick"],
            lacks_baseline=states["click_weight"] == 0,
        )

    def clear_invalidations(self, video_keys: Keys, max_tick: int, include_due: bool) -> None:
        """Clear the invalidations read up to `max_tick`, which a full retag covers."""
        indices = self.get_or_add_indices(video_keys)
        is_covered = self._states["invalidation_tick"][indices] <= max_tick
        is_covered &= include_due | (self.get_due_rounds(indices) == 0)
        self._reset_states(indices[is_covered])

    def _reset_states(self, indices: Slots) -> None:
        self.due_counts -= Counter(self.get_due_rounds(indices).tolist())
        for name in ("click_ratio", "row_delta", "due_round", "input_timestamp"):
            self._states[name][indices] = 0
        self._states["cause"][indices] = _NO_CAUSE

    def set_baseline(self, video_keys: Keys, click_weights: Array, row_sums: Array) -> None:
        """Store `click_weights` and `row_sums` as the baseline for the ratios of `video_keys`.

        Invalidated videos keep their baseline, so a full retag cannot hide an unevaluated change.
        """
        indices = self.get_or_add_indices(video_keys)
        mask = self._states["cause"][indices] == _NO_CAUSE
        self._states["click_weight"][indices[mask]] = click_weights[mask]
        self._states["row_sum"][indices[mask]] = row_sums[mask]

    def clear_baseline(self, video_keys: Keys) -> None:
        """Unset the click baseline of `video_keys`, so that the next click makes each video due."""
        indices = self._index.find(video_keys)
        self._states["click_weight"][indices[indices >= 0]] = 0

    def needs_invalidation(self, video_keys: Keys, change_ticks: Array) -> Array:
        """Return a mask of the videos that are neither due nor retagged since `change_ticks`."""
        indices, mask = self._index.find(video_keys), np.ones(len(video_keys), bool)
        is_tracked = indices >= 0
        due_rounds = self._states["due_round"][indices[is_tracked]]
        retag_ticks = self._states["retag_tick"][indices[is_tracked]]
        mask[is_tracked] = (due_rounds == 0) & (retag_ticks < change_ticks[is_tracked])
        return mask
