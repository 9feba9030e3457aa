"""Detection of a tag that is added to many videos in a short time."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

from coclick.tagging.hysteresis import ResultSummary
from coclick_workers.runtime import metrics

logger = logging.getLogger(__name__)

_WINDOW_SECONDS = 3600
# Added to the denominator of the growth ratio, so that growth from 2 to 6 videos raises no alert.
_SMOOTHING_VIDEO_COUNT = 50


class TagGrowthMonitor:
    def __init__(self, video_counts: Mapping[str, int] = {}) -> None:
        self._window_start = time.monotonic()
        # By tag: the number of videos that list it, and its net additions in the current window.
        self._video_counts = Counter(video_counts)
        self._additions: Counter[str] = Counter()
        self._last_warned_tag = ""

    def record_replacement(self, old: ResultSummary | None, new: ResultSummary | None) -> None:
        """Update the counts for a video whose result changed from `old` to `new`."""
        old_tags = [tag.tag for tag in old.tags] if old else []
        new_tags = [tag.tag for tag in new.tags] if new else []
        self._video_counts.subtract(old_tags)
        self._video_counts.update(new_tags)
        # A video's first result reflects catalogue loading, not tag growth.
        if old and new:
            self._additions.update(
                tag.tag for tag in new.tags if not tag.given and tag.tag not in old_tags
            )
            self._additions.subtract(
                tag.tag for tag in old.tags if not tag.given and tag.tag not in new_tags
            )

    def report_growth(self) -> None:
        """Export the largest growth ratio of any tag, and warn once if it exceeds 1."""
        if time.monotonic() - self._window_start > _WINDOW_SECONDS:
            self._additions, self._window_start = Counter(), time.monotonic()
            self._video_counts = +self._video_counts
        ratios = (
            (added / (max(self._video_counts[tag] - added, 0) + _SMOOTHING_VIDEO_COUNT), tag)
            for tag, added in self._additions.items()
            if added > 0
        )
        ratio, tag = max(ratios, default=(0.0, ""))
        metrics.TAG_SPREAD.labels("retag").set(ratio)
        if ratio > 1 and tag != self._last_warned_tag:
            self._last_warned_tag = tag
            logger.warning("retag: the tag %r was added to %d videos", tag, self._additions[tag])
