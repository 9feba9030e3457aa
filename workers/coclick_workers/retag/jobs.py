"""The unit of retag work: one batch of videos."""

from dataclasses import dataclass

from coclick.arrays.types import Keys
from coclick_workers.retag.change_tracker import RetagReasons

# The size of a low-priority job, which delays an edit by about a second under load. Smaller jobs
# are barely faster under load, because each makes the same number of round trips to Redis.
BACKGROUND_JOB_SIZE = 128


@dataclass
class Job:
    video_keys: Keys
    # Whether to recompute the neighbour rows, and whether to rank and publish the tags.
    update_rows: bool = True
    update_tags: bool = True
    # Whether to bypass hysteresis and publish any difference.
    exact: bool = False
    # None for a job of a full retag.
    reasons: RetagReasons | None = None
