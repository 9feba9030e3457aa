"""Detection of results that are outdated because verdicts have recalibrated one of their tags."""

from collections.abc import Iterable, Iterator

import numpy as np

from coclick.arrays.types import Keys
from coclick.catalogue.vocabulary import Vocabulary
from coclick.tagging.hysteresis import MIN_SCORE_CHANGE
from coclick.tagging.tagger import Tagger
from coclick_workers.retag.last_records import LastRecords

# A tag's correction is measured by its calibrated value of this confidence.
_PROBE_CONFIDENCE = 0.7


class CorrectionTracker:
    """Scans the results for tags whose confidence decreased. An increase needs a full retag."""

    def __init__(self) -> None:
        self._last_calibrator: object = None
        # By tag id: the calibrated `_PROBE_CONFIDENCE` at the last significant change.
        self._baselines = np.zeros(0)
        self._decreased_tags: set[int] = set()
        self._scan: Iterator[Keys] | None = None

    def update_corrections(self, tagger: Tagger) -> bool:
        """Read the calibrator. Return whether any tag's correction changed significantly."""
        if not tagger.method.uses_blend:
            return False
        if (calibrator := tagger.get_verdict_calibrator()) is self._last_calibrator:
            return False
        self._last_calibrator, tags = calibrator, np.arange(len(tagger.catalogue.vocabulary))
        current = calibrator(np.full(len(tags), _PROBE_CONFIDENCE), tags, np.ones(len(tags), bool))
        new_tag_count = len(tags) - len(self._baselines)
        self._baselines = np.append(self._baselines, np.full(new_tag_count, _PROBE_CONFIDENCE))
        is_changed = np.abs(current - self._baselines) >= MIN_SCORE_CHANGE / 2
        self._decreased_tags.update(tags[is_changed & (current < self._baselines)].tolist())
        self._baselines[is_changed] = current[is_changed]
        return bool(is_changed.any())

    @property
    def is_scanning(self) -> bool:
        return bool(self._scan or self._decreased_tags)

    def scan_next_chunk(self, records: LastRecords, vocabulary: Vocabulary) -> Iterable[int]:
        """Return the keys of the videos in the next chunk of `records` with a decreased tag."""
        if self._decreased_tags and not self._scan:
            tag_ids, self._decreased_tags = self._decreased_tags, set()
            self._scan = records.iter_videos_with_tag(
                lambda tag: vocabulary.find(tag) in tag_ids, include_given=True
            )
        if (video_keys := next(self._scan or iter(()), None)) is None:
            self._scan = None
        return () if video_keys is None else video_keys
