"""Detect a deployment's problems, and describe each with its remedy."""

from collections.abc import Collection, Iterator, Mapping

from coclick.messaging.protocol import Log
from coclick.store.primitives import Store
from coclick.store.tables import heartbeats
from coclick.store.tables.heartbeats import Heartbeat
from coclick.store.tables.manifests import ModelRegistry
from coclick.store.tables.rules import Rules
from coclick_workers.config.topics import WORKER_NAMES, Topics
from coclick_workers.runtime.heartbeat import is_heartbeat_member

# Large enough to tolerate small clock skew between hosts.
_HEARTBEAT_TIMEOUT_SECONDS = 30


def find_deployment_problems(topics: Topics, log: Log, store: Store) -> list[str]:
    problems = topics.find_config_errors(log)
    if is_full := any(0 < limit <= used for used, limit in store.get_memory_usage()):
        problems.append("Redis is full, so the workers wait: raise its maxmemory")
    pinned = Rules.load(store).pinned
    if pinned and not ModelRegistry.read(store).find(pinned):
        problems.append(
            f"the pinned model {pinned} is lost, so the latest is in use: `coclick unpin`"
        )
    # Read members before heartbeats: a worker writes a heartbeat before it joins its group.
    members = {
        worker: log.get_group_members(topics.get_group_id(worker)) for worker in WORKER_NAMES
    }
    heartbeats_by_member = heartbeats.read_heartbeats(store)
    for worker in WORKER_NAMES:
        worker_heartbeats = {
            member: heartbeat
            for member, heartbeat in heartbeats_by_member.items()
            if heartbeat.worker == worker
        }
        problems += _find_worker_problems(worker, members[worker], worker_heartbeats)
        if not is_full:
            problems += _find_missing_heartbeats(worker, members[worker], worker_heartbeats)
    return list(dict.fromkeys(problems))


def _find_worker_problems(
    worker: str, members: Collection[str], heartbeats_by_member: Mapping[str, Heartbeat]
) -> list[str]:
    """Return the problems that `worker` reports, or the reason why it is not running."""
    live_heartbeats = [
        heartbeat
        for member, heartbeat in heartbeats_by_member.items()
        if heartbeat.is_fresh or (member in members and heartbeat.age < _HEARTBEAT_TIMEOUT_SECONDS)
    ]
    problems = [
        f"{worker} on {heartbeat.host}: {problem}"
        for heartbeat in live_heartbeats
        for problem in heartbeat.problems
    ]
    if members or problems:
        return problems
    if not all(heartbeat.has_started for heartbeat in live_heartbeats):
        return [f"{worker} is still starting"]
    if (
        latest := max(
            heartbeats_by_member.values(), key=lambda heartbeat: heartbeat.time, default=None
        )
    ) and latest.stop_reason:
        return [f"{worker} is not running. On {latest.host} it stopped with: {latest.stop_reason}"]
    return [f"{worker} is not running: start it, or check its log"]


def _find_missing_heartbeats(
    worker: str, members: Collection[str], heartbeats_by_member: Mapping[str, Heartbeat]
) -> Iterator[str]:
    """Yield a problem for each group member whose heartbeat is missing or stale."""
    for member in filter(is_heartbeat_member, members):
        if not (heartbeat := heartbeats_by_member.get(member)):
            yield f"{worker} runs, but has not written to this Redis: check its COCLICK_REDIS"
        elif heartbeat.age >= _HEARTBEAT_TIMEOUT_SECONDS:
            yield (
                f"{worker} on {heartbeat.host} has not reached Redis for {heartbeat.age:.0f} s:"
                " check its log and its clock"
            )
