"""Keeps a `QueryService` up to date and serializes access to it.

All calls to the service run on a single-thread executor. Two background threads submit updates,
one from the store and one from the log, so that an unresponsive Kafka blocks no request.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from coclick.errors import CoclickError, UnavailableError
from coclick.messaging.protocol import Log, Partition, list_partitions, resolve_offset
from coclick.store.primitives import Store
from coclick_workers.admin.status.monitor import StatusMonitor
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.loop import IntervalTimer
from coclick_workers.runtime.topics.results import ResultRecord, get_record_video_key
from coclick_workers.web.query_service import QueryService
from coclick_workers.web.responses import PipelineStatus, StatusReport
from coclick_workers.web.result_index import IndexedRecord
from coclick_workers.web.review.schemas import SaveResult, VerdictChanges
from coclick_workers.web.review.service import ReviewService
from coclick_workers.web.review.sink import VerdictSink

logger = logging.getLogger(__name__)

_IDLE_POLL_SECONDS = 0.25
_REQUEST_TIMEOUT_SECONDS = 10
_UNRESPONSIVE_AFTER_SECONDS = 4


class Backend:
    """The state behind the API. Use it as a context manager, which runs the background threads.

    The API is read-only if `verdict_sink` is None. `clock` times the review service's leases.
    """

    def __init__(
        self,
        settings: Settings,
        log: Log,
        store: Store,
        verdict_sink: VerdictSink | None = None,
        synthetic: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        topics = Topics(settings)
        if not (partitions := list_partitions(log, topics.tags)):
            raise UnavailableError(
                f"there is no topic {topics.tags}: start the workers, or check --tags-topic"
            )
        self._method, self._synthetic = settings.method, synthetic
        self._query_service = QueryService(settings, store)
        self._executor = ThreadPoolExecutor(1)
        self.review_service = ReviewService(self._query_service, store, clock)
        self.verdict_sink = verdict_sink
        self._save_lock = threading.Lock()

        self._status_monitor = StatusMonitor(topics, log, store)
        self._report_timer = IntervalTimer(1)
        self._report: StatusReport | None = None
        self._report_received_at = self._report_requested_at = time.monotonic()
        self._errors_by_step: dict[str, str] = {}

        self._initial_end_offsets = log.get_end_offsets(partitions)
        self._indexed_offsets: dict[Partition, int] = {}
        self._result_consumer = log.assign(
            partitions,
            lambda partition: resolve_offset(
                log, partition, self._indexed_offsets.get(partition, 0)
            ),
        )

        # Startup stages. Each request waits for the one that it depends on.
        self.catalogue_loaded = threading.Event()
        self.results_indexed = threading.Event()
        self.reliability_measured = threading.Event()
        self.review_queue_ready = threading.Event()
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=self._run_loop, args=steps, daemon=True)
            for steps in ((self._sync_store,), (self._consume_results, self._refresh_report))
        ]

    def __enter__(self) -> Backend:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        for thread in self._threads:
            thread.join(2)
        self._executor.shutdown(wait=False, cancel_futures=True)

    @property
    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def run_query[T](self, query: Callable[[QueryService], T], ready_event: threading.Event) -> T:
        """Wait for `ready_event`, then run `query` on the executor and return its result.

        Raises `UnavailableError` if either wait exceeds `_REQUEST_TIMEOUT_SECONDS`.
        """
        if not ready_event.wait(_REQUEST_TIMEOUT_SECONDS):
            raise UnavailableError("still loading: try again shortly")
        future = self._executor.submit(query, self._query_service)
        try:
            return future.result(_REQUEST_TIMEOUT_SECONDS)
        except TimeoutError:
            future.cancel()
            raise UnavailableError("the server is busy, or waiting for Redis: try again") from None

    def save_verdicts(self, changes: VerdictChanges) -> SaveResult:
        """Validate `changes` and write those without conflicts to the sink.

        Calls are serialized, so that each is validated against all earlier ones.
        """
        assert self.verdict_sink
        if not self._save_lock.acquire(timeout=_REQUEST_TIMEOUT_SECONDS):
            raise UnavailableError("earlier verdicts are still being saved")
        try:
            valid_verdicts, conflicts = self.run_query(
                lambda _: self.review_service.validate_changes(changes), self.catalogue_loaded
            )
            self.verdict_sink.write([verdict for _, verdict in valid_verdicts])
            self._executor.submit(self.review_service.current_verdicts.add_pending, valid_verdicts)
        finally:
            self._save_lock.release()
        return SaveResult(len(valid_verdicts), conflicts)

    def get_pipeline_status(self) -> PipelineStatus:
        """Return the cached status report and any current errors. Never blocks."""
        now = time.monotonic()
        problems = sorted(set(self._errors_by_step.copy().values()))
        # An unresponsive server raises no error until the call times out.
        wait_seconds = now - self._report_requested_at
        if not problems and self._is_report_pending and wait_seconds > _UNRESPONSIVE_AFTER_SECONDS:
            problems = [f"Kafka or Redis has not answered for {wait_seconds:.0f} s"]
        return PipelineStatus(
            method=self._method,
            synthetic=self._synthetic,
            review=self.verdict_sink.kind if self.verdict_sink else None,
            loading=not self.results_indexed.is_set(),
            problems=problems,
            report=self._report,
            report_age_seconds=round(time.monotonic() - self._report_received_at, 1),
        )

    @property
    def _is_report_pending(self) -> bool:
        return self._report_requested_at > self._report_received_at

    def _run_loop(self, *steps: Callable[[], bool]) -> None:
        """Run `steps` repeatedly until stopped. Each returns True if it has more work ready."""
        while not self._stop_event.is_set():
            if not sum(map(self._run_step, steps)):
                self._stop_event.wait(_IDLE_POLL_SECONDS)

    def _run_step(self, step: Callable[[], bool]) -> bool:
        """Return `step()`. On a `CoclickError`, record it for the status and return False."""
        try:
            has_more_work = step()
        except CoclickError as error:
            if not self._errors_by_step:
                logger.warning("serve: %s. Trying again.", error)
            self._errors_by_step[step.__name__] = str(error)
            self._stop_event.wait(1)
            return False
        if self._errors_by_step.pop(step.__name__, None) and not self._errors_by_step:
            logger.info("serve: working again")
        return has_more_work

    def _sync_store(self) -> bool:
        """Apply the store's changes, then advance the reliability measurement and review queue."""
        service, submit = self._query_service, self._executor.submit
        if not submit(service.sync_from_store).result():
            return True
        self.catalogue_loaded.set()
        has_more_work = submit(service.step_reliability_measurement).result()
        if service.reliability_report:
            self.reliability_measured.set()
        if self.verdict_sink:
            has_more_work |= submit(self.review_service.step_queue_refresh).result()
            if self.review_service.has_queue:
                self.review_queue_ready.set()
        return has_more_work

    def _consume_results(self) -> bool:
        """Poll the tags topic once and index its records."""
        if not self.catalogue_loaded.is_set():
            return False
        try:
            batches = self._result_consumer.poll(0.1)
        except CoclickError:
            self._result_consumer.rewind()
            raise
        for batch in batches:
            latest_records = {
                get_record_video_key(record): IndexedRecord(
                    ResultRecord.from_record(record).to_result(), record.timestamp, record.offset
                )
                for record in batch.records
            }
            self._executor.submit(self._query_service.index_results, latest_records).result()
            self._indexed_offsets[batch.partition] = batch.end
        if all(
            self._result_consumer.positions.get(partition, 0) >= end_offset
            for partition, end_offset in self._initial_end_offsets.items()
        ):
            self.results_indexed.set()
        return bool(batches)

    def _refresh_report(self) -> bool:
        # Retry a failed report immediately: skipping it would clear the step's recorded error.
        if self._report_timer.is_due() or self._is_report_pending:
            self._report_requested_at = time.monotonic()
            self._report = msgspec.convert(self._status_monitor.build_report(), StatusReport)
            self._report_received_at = time.monotonic()
        return False
