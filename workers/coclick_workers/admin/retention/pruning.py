"""Delete edges older than their retention period, and the videos that this orphans."""

from collections.abc import Collection, Iterator
from functools import partial

from coclick.events.records import DAY_MS, get_time_ms
from coclick.messaging.messages import InvalidationCause, build_invalidation_messages
from coclick.messaging.protocol import list_partitions
from coclick.store.retention import cleanup
from coclick.store.retention.cleanup import RetentionCutoffs
from coclick.store.tables import counts, joins
from coclick.store.tables.progress import ShardOffsets
from coclick.store.tables.rules import Rules
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer, run_time_slice
from coclick_workers.runtime.state.replay_gate import ReplayGate


class Pruner:
    """Runs pruning passes in time slices. Owned by the active learner, which is a singleton."""

    def __init__(self, deployment: Deployment, gate: ReplayGate) -> None:
        self._deployment, self._gate, self._timer = deployment, gate, IntervalTimer(5)
        self._job: Iterator[None] | None = None
        self._was_requested = False

    def step(self, requested: bool) -> bool:
        """Start a pass if one is due or `requested`, and run a slice. Return True if unfinished."""
        is_periodic = not self._deployment.on_demand
        if requested and not self._was_requested:
            # The running pass predates the latest clicks, so its cutoffs may be too early.
            self._job = None
        if (
            not self._job
            and (requested or (is_periodic and self._timer.is_due()))
            and self._gate.get_offsets_if_caught_up()
        ):
            self._job, self._was_requested = prune_expired(self._deployment), requested
        # An error aborts the pass. The next pass skips the shards that this one completed.
        job, self._job = self._job, None
        if job and run_time_slice(job, 0.5):
            self._job = job
        return bool(self._job)


def clean_store(deployment: Deployment, cutoffs: RetentionCutoffs) -> Iterator[None]:
    """Return a job that deletes erased or expired data and invalidates the affected videos."""

    def invalidate_videos(cause: InvalidationCause, videos: Collection[int]) -> None:
        topic, partitions = deployment.topics.touched, deployment.tag_partition_count
        deployment.log.send(list(build_invalidation_messages(topic, partitions, cause, videos)))

    # Expiry may invalidate most videos, so it has click priority: below edits and erasures.
    on_expired = partial(invalidate_videos, InvalidationCause.CLICKED)
    on_erased = partial(invalidate_videos, InvalidationCause.EDITED)
    return cleanup.clean_shards(
        deployment.store, Rules.load(deployment.store), cutoffs, on_erased, on_expired
    )


def prune_expired(deployment: Deployment) -> Iterator[None]:
    """Return a cleanup job with cutoffs relative to the store's watermark day (0: no cutoff)."""
    settings, today = deployment.settings, get_time_ms() // DAY_MS
    watermark_day = counts.read_watermark_day(deployment.store, today)
    query_cutoff, session_cutoff = (
        max(watermark_day - retention_days, 0) if retention_days else 0
        for retention_days in (settings.keep_query_days, settings.keep_session_days)
    )
    join_cutoff = max(watermark_day - joins.RETENTION_DAYS, 0)
    # Retain unjoined searches and clicks until every partition is ingested past the cutoff.
    if join_cutoff and not _has_ingested_until(deployment, (join_cutoff + 1) * DAY_MS):
        join_cutoff = 0
    return clean_store(deployment, RetentionCutoffs(query_cutoff, session_cutoff, join_cutoff))


def _has_ingested_until(deployment: Deployment, time_ms: int) -> bool:
    log = deployment.log
    partitions = list_partitions(log, *deployment.topics.clicks)
    return not ShardOffsets(deployment.store).is_behind(
        {p: log.get_offset_for_time(p, time_ms) for p in partitions}
    )
