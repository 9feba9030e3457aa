"""Detection of another deployment that uses the same consumer groups or tags topic."""

import time
from collections.abc import Collection
from contextlib import suppress

from coclick.errors import CoclickError, RejectedError, UnavailableError
from coclick.messaging.protocol import list_partitions, read_to_end
from coclick.store.tables import heartbeats
from coclick_workers.config.topics import WORKER_NAMES
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.heartbeat import is_heartbeat_member
from coclick_workers.runtime.loop import IntervalTimer
from coclick_workers.runtime.topics.writer_identity import WriterIdentity

# Added to the group timeout, within which a dead worker leaves its group, so that a live worker has
# time to reconnect to Redis.
GRACE_SECONDS = 20


class DeploymentConflictDetector:
    """Stops a worker that would take clicks from, or publish over, a running deployment.

    An empty Redis may be a different server, or the same one after data loss. Only the heartbeats
    of the other group members distinguish the two cases.
    """

    def __init__(self, deployment: Deployment, worker: str, member_id: str) -> None:
        self._deployment, self._worker, self._member_id = deployment, worker, member_id
        self._first_heartbeat_times: dict[str, float] = {}
        self._conflict_start: float | None = None
        self._timer = IntervalTimer(5)

    def check_before_join(self) -> None:
        """Raise `UnavailableError` for a suspected conflict, `CoclickError` for a confirmed one.

        A conflict is suspected for as long as the other worker may still turn out to be dead.
        """
        if conflict := self._check_conflicts(is_starting=True):
            raise UnavailableError(conflict)

    def check_if_due(self) -> None:
        """Repeat the check periodically: two workers that start together both see empty groups."""
        if self._timer.is_due():
            self._check_conflicts(is_starting=False)

    def _check_conflicts(self, is_starting: bool) -> str:
        """Return a description of the conflict, or "".

        Raise if it has outlasted the grace period.
        """
        # Stays reset if a server call below fails, since an outage also stops others' heartbeats.
        conflict_start, self._conflict_start = self._conflict_start or time.monotonic(), None
        conflict = self._find_redis_conflict(is_starting) or (
            self._find_writer_conflict() if is_starting else ""
        )
        if conflict:
            self._conflict_start = conflict_start
            timeout = self._deployment.settings.group_timeout + GRACE_SECONDS
            if time.monotonic() - conflict_start > timeout:
                raise CoclickError(conflict)
        return conflict

    def _find_redis_conflict(self, is_starting: bool) -> str:
        """Describe the conflict if older members of the groups use another Redis, or return ""."""
        log, topics = self._deployment.log, self._deployment.topics
        members = [
            member
            for worker in WORKER_NAMES
            for member in log.get_group_members(topics.get_group_id(worker))
        ]
        older_members = [
            member
            for member in members
            if is_heartbeat_member(member) and (is_starting or member < self._member_id)
        ]
        if not older_members or self._may_share_redis(older_members, is_starting):
            return ""
        return (
            f"workers in the groups {topics.get_group_id('*')} are running on another Redis, or"
            " another database of it: give this one the same COCLICK_REDIS, or its own --namespace"
        )

    def _may_share_redis(self, older_members: Collection[str], is_starting: bool) -> bool:
        """Return False if the heartbeats indicate that none of `older_members` uses this Redis."""
        all_heartbeats = heartbeats.read_heartbeats(self._deployment.store)
        older_heartbeats = {
            member_id: all_heartbeats[member_id]
            for member_id in older_members
            if member_id in all_heartbeats
        }
        if not is_starting:
            # If this worker's own heartbeat is missing or stale, Redis may be rejecting writes, so
            # missing heartbeats of `older_members` do not prove a conflict.
            own_heartbeat = all_heartbeats.get(self._member_id)
            return bool(older_heartbeats) or own_heartbeat is None or not own_heartbeat.is_fresh
        # A copy of their Redis also contains their heartbeats, but those never advance.
        return any(
            heartbeat.is_fresh
            or self._first_heartbeat_times.setdefault(member_id, heartbeat.time) != heartbeat.time
            for member_id, heartbeat in older_heartbeats.items()
        )

    def _find_writer_conflict(self) -> str:
        """Describe the conflict if another running deployment wrote the latest results."""
        if self._worker != "retag":
            return ""
        log, topics = self._deployment.log, self._deployment.topics
        end_offsets = log.get_end_offsets(list_partitions(log, topics.tags))
        last_batches = read_to_end(
            log, {partition: end - 1 for partition, end in end_offsets.items() if end}
        )
        records = (record for batch in last_batches for record in batch.records)
        for writer in set(map(WriterIdentity.from_record, records)):
            # If ACLs hide that group, the newer deployment stops at the first conflicting result.
            with suppress(RejectedError):
                if (
                    writer
                    and writer.group != topics.get_group_id("retag")
                    and log.get_group_members(writer.group)
                ):
                    return writer.format_conflict_message()
        return ""
