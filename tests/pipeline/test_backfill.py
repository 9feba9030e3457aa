"""`send` counts each click once, and rejects files whose overlap is ambiguous."""

import random
from collections import Counter
from contextlib import closing, suppress

import pytest

from coclick.errors import CoclickError, UnavailableError
from coclick.events.records import DAY_MS, Click
from coclick_workers.admin.backfill import batching
from coclick_workers.admin.backfill.sender import FileSender
from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
from coclick_workers.ingest.circuit_breaker import FAILURE_THRESHOLD
from tests.support.cli import run_expecting_error
from tests.support.data import write_jsonl
from tests.support.pipeline import InMemoryPipeline

START_MS = 1_767_225_600_000  # 2026-01-01
ROWS = [Click(f"v{n % 7}", "query", time=START_MS + 1000 * n) for n in range(3500)]
UNDATED_ROWS = [Click(f"v{n % 7}", f"query {n}") for n in range(3500)]
dated_and_undated = pytest.mark.parametrize("rows", [ROWS, UNDATED_ROWS], ids=["dated", "undated"])


@pytest.fixture
def pipeline():
    return InMemoryPipeline(method="blend")


def send_rows(pipeline, rows, name="log", overlap=None, until=None, modified=0):
    """Send and ingest `rows`. Return (new rows, duplicate rows, total clicks in the store)."""
    with closing(EventSpool(rows)) as spool:
        report = FileSender(
            pipeline.log, pipeline.topics, spool, FileOrigin(name, modified), until
        ).send_file(overlap)
    pipeline.drain_worker(pipeline.ingest)
    assert sum(pipeline.read_edge_weights()) == pipeline.read_totals().clicks
    return *report, pipeline.read_totals().clicks


def clear_clicks(pipeline):
    for tables in pipeline.store.shards:
        for name in ("backfills", "counts", "contexts", "clicked", "degrees"):
            tables[name].clear()


def assert_overlap_rejected(pipeline, rows, name, message):
    before = pipeline.log.get_end_offsets(pipeline.log.partitions)
    with pytest.raises(CoclickError, match=f"{message}.*--overlap skip.*--overlap count"):
        send_rows(pipeline, rows, name)
    assert pipeline.log.get_end_offsets(before) == before


@dated_and_undated
def test_resending_a_file_skips_all_rows(pipeline, rows):
    assert [send_rows(pipeline, rows), send_rows(pipeline, rows)] == [
        (3500, 0, 3500),
        (0, 3500, 3500),
    ]


@pytest.mark.parametrize("send_count", range(1, 8))
def test_interrupted_send_resumes_even_if_the_file_has_grown(pipeline, send_count, monkeypatch):
    # The first two groups are log entries, and the others are clicks.
    monkeypatch.setattr(batching, "_MAX_GROUP_BYTES", 120_000)
    rows, original_send, calls = ROWS * 7, pipeline.log.send, iter(range(send_count))

    def send_or_fail(messages):
        if messages and next(calls, None) is None:
            raise UnavailableError("down")
        return original_send(messages)

    with monkeypatch.context() as patch, suppress(UnavailableError):
        patch.setattr(pipeline.log, "send", send_or_fail)
        send_rows(pipeline, rows)
        pytest.fail("send_rows was not interrupted")
    assert send_rows(pipeline, rows + ROWS[:5])[2] == len(rows) + 5


@pytest.mark.parametrize("rows", [ROWS, UNDATED_ROWS, UNDATED_ROWS[:1] * 3500])
@pytest.mark.parametrize("name", ["log", "log of day {}"])
def test_growing_log_counts_only_appended_rows(pipeline, rows, name):
    for day in range(1, 18):
        assert send_rows(pipeline, rows[: 130 * day], name.format(day)) == (
            130,
            130 * (day - 1),
            130 * day,
        )


@dated_and_undated
@pytest.mark.parametrize(("overlap", "new_count"), [("count", 1001), ("skip", 1)])
def test_files_with_a_common_prefix_require_the_overlap_flag(pipeline, rows, overlap, new_count):
    send_rows(pipeline, rows[:1001], "one")
    other = [*rows[:1000], rows[2000]]
    assert_overlap_rejected(pipeline, other, "two", "two overlaps one, sent earlier, in 1,000 rows")
    assert send_rows(pipeline, other, "two", overlap) == (
        new_count,
        1001 - new_count,
        1001 + new_count,
    )
    assert send_rows(pipeline, other, "two") == (0, 1001, 1001 + new_count)


def test_identical_daily_totals_count_twice_with_overlap_count(pipeline):
    totals = [Click("v1", "halo", count=25), Click("v2", "halo", count=12)]
    send_rows(pipeline, totals, "monday")
    assert_overlap_rejected(pipeline, totals, "tuesday", "tuesday overlaps monday")
    assert [send_rows(pipeline, totals, "tuesday", "count") for _ in range(2)] == [
        (2, 0, 74),
        (0, 2, 74),
    ]
    with pytest.raises(CoclickError, match="tuesday overlaps its earlier contents"):
        send_rows(pipeline, totals, "tuesday", modified=1)
    assert send_rows(pipeline, totals, "tuesday", "skip", modified=1) == (0, 2, 74)
    assert send_rows(pipeline, totals, "tuesday", "count", modified=1) == (2, 0, 111)


def test_scattered_common_rows_require_the_overlap_flag(pipeline):
    send_rows(pipeline, UNDATED_ROWS[:100], "monday")
    rows = [*UNDATED_ROWS[99::-2], *UNDATED_ROWS[200:250]]
    assert_overlap_rejected(pipeline, rows, "tuesday", "in 50 rows")
    assert send_rows(pipeline, rows, "tuesday", "count") == (100, 0, 200)


@dated_and_undated
def test_concatenation_of_sent_files_adds_nothing_and_fills_a_rebuilt_store(pipeline, rows):
    send_rows(pipeline, rows[:30], "jan")
    send_rows(pipeline, rows[30:60], "feb")
    assert_overlap_rejected(pipeline, rows[:60], "both", "both overlaps feb, .* in 30 rows")
    assert send_rows(pipeline, rows[:60], "both", "skip") == (0, 60, 60)
    clear_clicks(pipeline)
    assert send_rows(pipeline, rows[:60], "both", "skip") == (0, 60, 60)


@pytest.mark.parametrize("seed", range(12))
def test_random_overlapping_files_count_as_the_union_of_their_rows(pipeline, seed, monkeypatch):
    monkeypatch.setattr(batching, "_MAX_BATCH_EVENTS", 16)
    rng, is_dated = random.Random(seed), seed % 3 > 0
    # Drawn with replacement, so that files repeat rows.
    population = rng.choices((ROWS if is_dated else UNDATED_ROWS)[:150], k=200)
    files, expected = [], Counter()
    for _ in range(12):
        start = rng.randrange(200)
        rows = population[start : start + rng.randint(1, 80)]
        if files and rng.random() < 0.5:
            rows = rng.choice(files)[0] + rng.choice([rows, rng.choice(files)[0], []])
        elif rng.random() < 0.3:
            rng.shuffle(rows)
        until = START_MS + 1000 * rng.randrange(150) if is_dated and rng.random() < 0.3 else None
        files.append((rows, rng.choice("abcd"), "skip", until, rng.randrange(2)))
        previous_total = expected.total()
        expected |= Counter(repr(row) for row in rows if not until or row.time < until)
        new_count, _, total = send_rows(pipeline, *files[-1])
        assert (new_count, total) == (expected.total() - previous_total, expected.total())
    weights = pipeline.read_edge_weights()
    clear_clicks(pipeline)
    rng.shuffle(files)
    assert [send_rows(pipeline, *file)[0] for file in files] == [0] * len(files)
    assert pipeline.read_edge_weights() == weights


@dated_and_undated
@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_rolling_export_is_rejected_until_overlap_skip(pipeline, rows, order):
    send_rows(pipeline, rows[:1500][::order])
    for start in (400, 800):
        export = rows[start : start + 1500][::order]
        assert_overlap_rejected(pipeline, export, "log", "in 1,100 rows")
        assert send_rows(pipeline, export, overlap="skip") == (400, 1100, start + 1500)
        assert send_rows(pipeline, export, overlap="skip") == (0, 1500, start + 1500)


def test_revised_daily_total_is_an_overlap(pipeline):
    send_rows(pipeline, [Click("v", "halo", count=5, time=START_MS)])
    revised = [Click("v", "halo", count=6, time=START_MS + day * DAY_MS) for day in (0, 1)]
    assert_overlap_rejected(pipeline, revised, "log", "in 1 rows")


def test_later_until_adds_only_the_rows_in_between(pipeline):
    end_times = [START_MS + 1000 * seconds for seconds in (1500, 700, 2200)]
    assert [send_rows(pipeline, ROWS, until=until) for until in [*end_times, None]] == [
        (1500, 0, 1500),
        (0, 700, 1500),
        (700, 1500, 2200),
        (1300, 2200, 3500),
    ]


def test_until_requires_timestamps(pipeline):
    with pytest.raises(CoclickError, match="--until needs a time"):
        send_rows(pipeline, UNDATED_ROWS, until=START_MS)


def test_resending_restores_clicks_that_the_store_lost(pipeline):
    exports = [ROWS[:1500], ROWS[400:1900]]
    for _ in range(2):
        assert [send_rows(pipeline, rows, overlap="skip")[2] for rows in exports] == [1500, 1900]
        clear_clicks(pipeline)


def test_embedded_pipeline_does_not_deduplicate_files(pipeline):
    pipeline.ingest_events(UNDATED_ROWS[:1001], UNDATED_ROWS[:1001])
    assert pipeline.read_totals().clicks == 2002


def test_files_sent_before_workers_start_count_once_alongside_live_clicks(cluster, tmp_path):
    def run_send(rows, *options):
        export = write_jsonl(tmp_path / "export.jsonl", rows)
        return cluster.run_command("send", "--clicks", export, *options).stderr

    assert "130 new rows, 0 seen before" in run_send(ROWS[:130])
    assert "1,870 new rows, 130 seen before" in run_send(ROWS[:2000])
    rolling = write_jsonl(tmp_path / "rolling.jsonl", ROWS[1500:])
    assert "--overlap skip" in run_expecting_error("send", "--clicks", rolling, env=cluster.env)
    options = "--overlap", "skip", "--until", "2026-01-01T00:50:00Z"
    assert "1,000 new rows, 500 seen before" in run_send(ROWS[1500:], *options)
    cluster.produce_rows("clicks", ROWS[3000:])
    cluster.start_process("run")
    assert cluster.get_status("--wait")["clicks"] == 3500


@pytest.mark.parametrize(("bad_count", "clicks"), [(30, 10), (FAILURE_THRESHOLD, 0)])
def test_backfill_resets_a_low_failure_count_but_does_not_resume_a_paused_topic(
    pipeline, bad_count, clicks
):
    pipeline.send_clicks(*[{"unknown": "shape"}] * bad_count)
    assert send_rows(pipeline, ROWS[:10])[2] == clicks
    assert pipeline.read_totals().rejected == (bad_count if clicks else 0)
