"""The faults. Each takes a `FaultHarness`, verifies that it took effect, and then repairs it."""

import os
import signal
from functools import partial
from itertools import chain

import kafka

from coclick.messaging.messages import ModelRequest, encode_message
from coclick.messaging.protocol import list_partitions
from coclick.store.migrations import lifecycle
from coclick.store.tables import models
from tests.faults.harness import GROUP_TIMEOUT, WORKER_NAMES
from tests.support.cli import ignore_unavailable, wait_until
from tests.support.old_release import extract_old_release
from tests.support.redis_cluster import create_client

# The failpoints between the steps of each worker's batch.
FAILPOINTS = {
    "ingest": [
        *(
            "before counting",
            "during counting",
            "after counting",
            "during sending",
            "after sending",
        ),
        *("during marking done", "before committing"),
    ],
    "learn": [
        *("before writing the model", "after writing the model", "before swapping the model"),
        *("after swapping the model", "before committing"),
    ],
    "retag": [
        *("before storing rows", "during storing rows", "before publishing", "during publishing"),
        *("after publishing", "before committing"),
    ],
}
# Failpoints at which a paused worker holds state that is stale when it resumes.
STALE_STATE_FAILPOINTS = {
    "ingest": "before counting",
    "learn": "before swapping the model",
    "retag": "before publishing",
}


def kill_worker(harness, name):
    harness.stream_for(harness.random.uniform(0, 2))
    harness.kill_worker(harness.random.choice(harness.workers[name]))
    harness.start_worker(name)


def _trigger_failpoints(harness, signal_name, failpoints):
    """Arm every replica, because only one may have work. Return those that were signalled."""
    triggered = []
    if {"learn", "retag"} <= failpoints.keys():
        # With no model and no learner, retag would never reach its failpoint.
        harness.stream_until(
            lambda: ignore_unavailable(lambda: models.read_manifest(harness.cluster.store))
        )
    # Ingest comes last, since the others have nothing to do without it.
    for names in (failpoints.keys() - {"ingest"}, failpoints.keys() & {"ingest"}):
        armed = [worker for name in names for worker in harness.workers[name]]
        for worker in armed:
            worker.failpoint_path.write_text(f"{signal_name} {failpoints[worker.name]}")
        if "learn" in names:
            _request_model(harness)
        harness.stream_until(partial(_has_triggered_for_every_name, armed))
        for worker in armed:
            try:
                worker.failpoint_path.unlink()
            except FileNotFoundError:
                triggered.append(worker)
    return triggered


def _request_model(harness):
    """Request a model, so that the learner skips its cooldown."""
    harness.cluster.produce_rows("triplets", [encode_message(ModelRequest())])


def _has_triggered_for_every_name(armed):
    return {worker.name for worker in armed if not worker.failpoint_path.exists()} == {
        worker.name for worker in armed
    }


def kill_at_failpoints(harness, **failpoints):
    for worker in _trigger_failpoints(harness, "SIGKILL", failpoints):
        assert worker.popen.wait(30) == -signal.SIGKILL
        harness.kill_worker(worker)
        harness.start_worker(worker.name)


def pause_at_failpoints(harness, **failpoints):
    """Pause workers until replacements have overtaken them, then resume them with stale state."""
    paused = _trigger_failpoints(harness, "SIGSTOP", failpoints)
    replacements = [harness.start_worker(worker.name) for worker in paused]
    harness.stream_for(GROUP_TIMEOUT)
    harness.wait_for_recovery()
    store = harness.cluster.store
    if "retag" in failpoints:
        _wait_for_commits(harness, "retag", "touched")
    if "learn" in failpoints:
        before = models.read_manifest(store)
        _request_model(harness)
        harness.stream_until(lambda: models.read_manifest(store) != before)
    newer = models.read_manifest(store)
    for worker in paused:
        os.kill(worker.popen.pid, signal.SIGCONT)
    for _ in range(4):
        harness.stream_for(0.1)
        assert not newer or models.read_manifest(store).saved >= newer.saved
    for worker in replacements:
        stop_worker(harness, worker)


def _wait_for_commits(harness, group, topic):
    log = harness.cluster.log
    ends = log.get_end_offsets(list_partitions(log, harness.cluster.get_topic_name(topic)))
    committed = partial(log.get_committed_offsets, harness.cluster.get_topic_name(group))
    harness.stream_until(
        lambda: all(committed().get(partition, 0) >= end for partition, end in ends.items())
    )


def stop_worker(harness, worker):
    worker.wait_for_log("started")
    assert worker.stop() == 0, worker.output
    harness.kill_worker(worker)


def add_and_remove_replica(harness, name):
    harness.start_worker(name)
    harness.wait_for_recovery()
    harness.stream_for(2)
    stop_worker(harness, harness.random.choice(harness.workers[name]))


def add_partition(harness):
    topic = harness.cluster.get_topic_name("clicks")
    partition_count = len(list_partitions(harness.cluster.log, topic)) + 1
    with kafka.KafkaAdminClient(bootstrap_servers=harness.kafka.address) as admin:
        admin.create_partitions({topic: partition_count})
    wait_until(lambda: len(list_partitions(harness.cluster.log, topic)) == partition_count)
    harness.stream_until(
        lambda: harness.cluster.log.get_end_offsets([(topic, partition_count - 1)])[
            topic, partition_count - 1
        ]
    )


def restart_broker(harness):
    harness.stream_for(0.3)
    harness.kafka.kill()
    harness.kafka.start()
    harness.wait_for_broker()


def lose_reply(harness):
    harness.proxy.drop_replies_after = b"\xa5Merge"
    harness.stream_until(lambda: harness.proxy.drop_replies_after is None)


def restore_older_snapshot(harness):
    create_client(harness.redis).save()
    harness.stream_for(1)
    harness.wait_for_recovery()
    harness.redis.kill()
    harness.stream_for(0.5)
    harness.redis.start()


def _get_primaries(harness):
    return (
        [harness.redis]
        if harness.proxy
        else [pair[0] for pair in harness.redis.get_replication_pairs()]
    )


def empty_redis(harness):
    primaries = _get_primaries(harness)
    for node in harness.random.sample(primaries, harness.random.randint(1, len(primaries))):
        create_client(node).flushall()


def fill_redis(harness):
    client = create_client(
        harness.redis
        if harness.proxy
        else harness.random.choice(harness.redis.get_replication_pairs())[0]
    )

    def count_oom_errors():
        return client.info("errorstats").get("errorstat_OOM", {"count": 0})["count"]

    before = count_oom_errors()
    client.config_set("maxmemory", 1)
    harness.stream_until(lambda: count_oom_errors() > before + 40)
    client.config_set("maxmemory", 0)


def fail_over(harness):
    """Disconnect the replica first, so that it is promoted without the latest writes."""
    primary, replica = harness.random.choice(harness.redis.get_replication_pairs())
    os.kill(replica.pid, signal.SIGSTOP)
    create_client(primary).client_kill_filter(_type="replica")
    harness.stream_for(2)
    primary.kill()
    os.kill(replica.pid, signal.SIGCONT)
    harness.stream_until(lambda: create_client(replica).info("replication")["role"] == "master")
    primary.start()
    harness.stream_until(harness.redis.is_healthy)


def kill_migration(harness):
    """Recount with release 0.1.0, then start new workers beside it and kill two mid-migration."""
    for worker in [*chain(*harness.workers.values())]:
        harness.kill_worker(worker)
    for node in _get_primaries(harness):
        create_client(node).flushall()
    # Release 0.1.0 does not support Sentinel, and discovers a cluster from any node.
    old_settings = extract_old_release(harness.directory) | {
        "COCLICK_REDIS": _get_primaries(harness)[0].url
    }
    old = harness.cluster.start_process("ingest", **old_settings)
    harness.send_rows(100)
    _wait_for_commits(harness, "ingest", "clicks")
    for worker in [
        harness.start_worker(name, "SIGKILL after migrating") for name in ("ingest", "learn")
    ]:
        harness.stream_until(lambda worker=worker: not worker.is_alive)
        assert worker.popen.returncode == -signal.SIGKILL, worker.output
        harness.kill_worker(worker)
    assert lifecycle.is_migration_pending(harness.cluster.store)
    for name in WORKER_NAMES:
        harness.start_worker(name)
    harness.stream_until(
        lambda: not (old.is_alive or lifecycle.is_migration_pending(harness.cluster.store))
    )


def combine_faults(one, other):
    """Combine two kills, or two pauses, of different workers into one fault. Else return None."""
    kinds = {getattr(fault, "func", None) for fault in (one, other)}
    if (
        kinds in ({kill_at_failpoints}, {pause_at_failpoints})
        and not one.keywords.keys() & other.keywords.keys()
    ):
        return partial(one, **other.keywords)
    return None


def list_faults(harness):
    """Return, by name, every fault that the harness's kind of Redis supports."""
    faults = {"restart the broker": restart_broker, "add a partition": add_partition}
    faults |= {"empty Redis": empty_redis, "fill Redis": fill_redis}
    faults["kill a migration"] = kill_migration
    if harness.proxy:
        faults |= {"lose a reply": lose_reply, "restore an older snapshot": restore_older_snapshot}
    else:
        faults[f"fail a primary of {type(harness.redis).__name__} over"] = fail_over
    for name in WORKER_NAMES:
        faults[f"kill {name}"] = partial(kill_worker, name=name)
        faults[f"add and remove a replica of {name}"] = partial(add_and_remove_replica, name=name)
        faults[f"pause {name} {STALE_STATE_FAILPOINTS[name]}"] = partial(
            pause_at_failpoints, **{name: STALE_STATE_FAILPOINTS[name]}
        )
        for failpoint in FAILPOINTS[name]:
            faults[f"kill {name} {failpoint}"] = partial(kill_at_failpoints, **{name: failpoint})
    return faults
