"""The decision whether the input since the last model justifies training a new one."""

import time
from collections.abc import Callable

from coclick.catalogue.videos import Catalogue
from coclick.store.primitives import Store
from coclick.store.tables import counts

# A new model costs every retag replica an index rebuild and a full retag. Retrain when new clicks
# or edits reach `_RETRAIN_CHANGE_RATIO` of the total, or when the oldest change is older than
# min(`_MAX_MODEL_DELAY_INTERVALS` * `model_interval`, `_MAX_MODEL_DELAY_SECONDS`).
_RETRAIN_CHANGE_RATIO = 0.05
_MAX_MODEL_DELAY_INTERVALS, _MAX_MODEL_DELAY_SECONDS = 20, 600
# A model started while the catalogue was loading lacks the later videos' tags. Clicks may have
# registered those videos already, so the ratio counts edits and not only new videos.
_STALE_EDIT_RATIO = 0.2


class RetrainTrigger:
    """Accumulates the changes that no model includes yet. `clock` returns Unix time."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._store, self._clock = store, clock
        self._baseline_click_count = self._baseline_review_revision = self._edit_count = 0
        self._is_urgent = False
        self.oldest_change_time: float | None = None
        self.has_new_clicks = False

    @property
    def oldest_change_age(self) -> float:
        """Seconds since the oldest change was recorded, or 0 if there is none."""
        return self._clock() - self.oldest_change_time if self.oldest_change_time else 0

    def reset(self, catalogue: Catalogue) -> None:
        """Clear the recorded changes. Call when the training of a model starts."""
        self._baseline_click_count = counts.read_totals(self._store).clicks
        self._baseline_review_revision, self._edit_count = catalogue.reviews.revision, 0
        self.oldest_change_time, self.has_new_clicks, self._is_urgent = None, False, False

    def record_change(
        self, edit_count: int = 0, has_clicks: bool = False, is_urgent: bool = False
    ) -> None:
        """Record new input. With `is_urgent`, `should_retrain` is true regardless of its size."""
        self.oldest_change_time = self.oldest_change_time or self._clock()
        self._edit_count += edit_count
        self.has_new_clicks |= has_clicks
        self._is_urgent |= is_urgent

    def is_model_stale(self, catalogue: Catalogue) -> bool:
        return self._edit_count >= _STALE_EDIT_RATIO * len(catalogue)

    def should_retrain(self, catalogue: Catalogue, model_interval: float) -> bool:
        if not self.oldest_change_time:
            return False
        max_delay = min(_MAX_MODEL_DELAY_INTERVALS * model_interval, _MAX_MODEL_DELAY_SECONDS)
        click_threshold = (1 + _RETRAIN_CHANGE_RATIO) * self._baseline_click_count
        return (
            self._is_urgent
            or catalogue.reviews.revision != self._baseline_review_revision
            or self.oldest_change_age >= max_delay
            or self._edit_count >= _RETRAIN_CHANGE_RATIO * len(catalogue)
            or counts.read_totals(self._store).clicks > click_threshold
        )
