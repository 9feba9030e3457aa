"""Scheduling of periodic full retags."""

import math
import time
from collections.abc import Callable

from coclick_workers.retag.full_retag import FullRetagQueue

# Small changes, and effects beyond a video's neighbours, are applied by a full retag. One is needed
# once `_RETAGGED_RATIO` of the videos have been retagged, or `_MAX_DELAY_SECONDS` after any input.
_RETAGGED_RATIO, _MAX_DELAY_SECONDS = 0.1, 600


class FullRetagScheduler:
    def __init__(
        self,
        full_retags: FullRetagQueue,
        model_interval: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._full_retags, self._model_interval, self._clock = full_retags, model_interval, clock
        self.full_retag_needed = True
        # Both are reset when a periodic full retag is scheduled.
        self._first_invalidation_time, self._retag_count = math.inf, 0

    def record_invalidation(self) -> None:
        self._first_invalidation_time = min(self._first_invalidation_time, self._clock())

    def record_retags(self, count: int) -> None:
        self._retag_count += count

    def schedule_if_due(self, video_count: int) -> None:
        """Queue a periodic full retag if one is needed, none is queued and the cooldown is over."""
        if self._full_retags:
            return
        end_time, duration = self._full_retags.last_run
        # A cooldown of at least `duration` limits full retags to half of the worker's time.
        cooldown = max(duration, self._model_interval / 2) if duration else 0
        is_needed = (
            self.full_retag_needed
            or self._full_retags.was_resumed
            or self._retag_count > _RETAGGED_RATIO * video_count
            or self._clock() - self._first_invalidation_time >= _MAX_DELAY_SECONDS
        )
        if is_needed and self._clock() - end_time >= cooldown:
            self._full_retags.add_periodic()
            self.full_retag_needed = False
            self._first_invalidation_time, self._retag_count = math.inf, 0
