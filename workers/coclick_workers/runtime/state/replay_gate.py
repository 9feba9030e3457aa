"""Pausing of the workers that read the store while ingest replays data that Redis lost."""

import logging
from collections.abc import Mapping

from coclick.messaging.protocol import Partition, list_partitions
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer

logger = logging.getLogger(__name__)

_WAITING_MESSAGE = "Redis has lost data; waiting for ingest to replay it"


class ReplayGate:
    """Detects that the store is behind ingest's committed offsets, as after a Redis rollback.

    Until the replay catches up, a video that is missing from the store must not be treated as
    deleted.
    """

    def __init__(self, deployment: Deployment, worker: str) -> None:
        self._deployment, self._worker, self._timer = deployment, worker, IntervalTimer(1)
        self._committed: Mapping[Partition, int] = {}
        self._was_behind = False

    def get_offsets_if_caught_up(self) -> ShardOffsets | None:
        """Return the store's offsets, or None if they are behind ingest's committed offsets."""
        log, topics = self._deployment.log, self._deployment.topics
        if self._timer.is_due() or not self._committed:
            inputs = list_partitions(log, *topics.inputs)
            committed = log.get_committed_offsets(topics.get_group_id("ingest"))
            self._committed = {
                partition: committed[partition] for partition in inputs if partition in committed
            }
        offsets = ShardOffsets(self._deployment.store)
        is_behind = offsets.is_behind(self._committed)
        if is_behind and not self._was_behind:
            logger.warning("%s: %s", self._worker, _WAITING_MESSAGE)
            self._deployment.problems["replay"] = _WAITING_MESSAGE
        elif not is_behind:
            self._deployment.problems.pop("replay", None)
        self._was_behind = is_behind
        metrics.WAITING_FOR_REPLAY.labels(self._worker).set(is_behind)
        return None if is_behind else offsets
