"""The short run of the fault suite: every kind of fault once. `make faults` is the long one."""

from itertools import zip_longest

import pytest

from tests.faults import faults, input_streams
from tests.faults.audit import compute_recall_at_5
from tests.faults.harness import WORKER_NAMES, FaultHarness
from tests.support.data import get_tags_by_video
from tests.support.programs import require_valkey


def inject_faults(harness, *faults_to_inject):
    for fault in faults_to_inject:
        harness.wait_for_recovery()
        fault(harness)


def assert_matches_baseline(harness):
    results = harness.cluster.converge_and_get_results()
    assert harness.find_discrepancies() == []
    assert get_tags_by_video(results) == get_tags_by_video(harness.run_baseline())
    harness.check_alive()


def test_workers_killed_at_every_failpoint_and_at_random(kafka, tmp_path):
    with FaultHarness(tmp_path, input_streams.generate_rows(1), kafka=kafka) as harness:
        for failpoints in zip_longest(*faults.FAILPOINTS.values()):
            faults.kill_at_failpoints(
                harness,
                **{
                    name: failpoint
                    for name, failpoint in zip(WORKER_NAMES, failpoints, strict=True)
                    if failpoint
                },
            )
        harness.wait_for_recovery()
        for name in WORKER_NAMES:
            faults.kill_worker(harness, name)
        assert_matches_baseline(harness)


def test_paused_workers_and_failing_servers(tmp_path):
    with FaultHarness(tmp_path, input_streams.generate_rows(2)) as harness:
        faults.pause_at_failpoints(harness, **faults.STALE_STATE_FAILPOINTS)
        inject_faults(harness, faults.lose_reply, faults.empty_redis, faults.fill_redis)
        inject_faults(harness, faults.restart_broker, faults.restore_older_snapshot)
        assert_matches_baseline(harness)


def test_more_replicas_than_partitions_on_a_cluster_that_fails_over(kafka, tmp_path):
    with FaultHarness(
        tmp_path, input_streams.generate_rows(3), kafka=kafka, redis="cluster", COCLICK_PARTITIONS=2
    ) as harness:
        for name in ("ingest", "ingest", "retag", "retag", "learn"):
            harness.start_worker(name)
        inject_faults(harness, faults.fail_over, faults.add_partition)
        for name in WORKER_NAMES:
            faults.stop_worker(harness, harness.workers[name][0])
        assert_matches_baseline(harness)


def test_a_failover_by_sentinel(kafka, tmp_path):
    with FaultHarness(
        tmp_path, input_streams.generate_rows(7), kafka=kafka, redis="sentinel"
    ) as harness:
        inject_faults(harness, faults.fail_over)
        assert_matches_baseline(harness)


def test_migrations_killed_on_a_cluster_while_the_old_release_still_runs(kafka, tmp_path):
    with FaultHarness(
        tmp_path, input_streams.generate_rows(6), kafka=kafka, redis="cluster"
    ) as harness:
        harness.send_rows(3000)
        inject_faults(harness, faults.kill_migration)
        assert_matches_baseline(harness)


def test_the_default_method_on_valkey_converges_near_the_baseline(kafka, tmp_path):
    rows, hidden = input_streams.make_rows_with_hidden_tags(seed=4)
    valkey = require_valkey()
    with FaultHarness(
        tmp_path, rows, kafka=kafka, binary=valkey, COCLICK_METHOD="blend"
    ) as harness:
        harness.send_rows(len(rows) // 3)
        harness.rows_per_second = 40
        faults.kill_at_failpoints(
            harness, ingest="during counting", learn="before swapping the model"
        )
        inject_faults(harness, faults.restore_older_snapshot)
        faults.kill_at_failpoints(harness, retag="during publishing")
        harness.send_rows()
        recall = compute_recall_at_5(harness.cluster.converge_and_get_results(), hidden)
        assert harness.find_discrepancies() == []
        assert recall == pytest.approx(
            compute_recall_at_5(harness.run_baseline(), hidden), abs=0.02
        )
        assert recall > 0.5


def test_without_the_offset_check_the_audit_finds_clicks_counted_twice(kafka, tmp_path):
    with FaultHarness(
        tmp_path, input_streams.generate_rows(5), kafka=kafka, NO_OFFSET_CHECK=1
    ) as harness:
        harness.send_rows(1000)
        inject_faults(
            harness, lambda harness: faults.pause_at_failpoints(harness, ingest="before counting")
        )
        harness.cluster.get_status("--wait")
        assert any(message.startswith("totals: clicks") for message in harness.find_discrepancies())
