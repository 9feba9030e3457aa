"""The worker loop: run a step, and after an outage back off and retry."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from threading import Event, Thread
from typing import Protocol

from coclick.errors import UnavailableError
from coclick.messaging.protocol import Consumer, Log, Partition
from coclick_workers.runtime import metrics

logger = logging.getLogger(__name__)

# The poll timeout of an idle worker, and the longer one after `_LONG_IDLE_AFTER_SECONDS` of idling.
_IDLE_SECONDS, _LONG_IDLE_SECONDS, _LONG_IDLE_AFTER_SECONDS = 0.1, 2.5, 15
_MAX_BACKOFF_SECONDS = 5.0
_RECOVERY_SECONDS = 3
# Far longer than any step, or the timeout of any call.
STUCK_TIMEOUT_SECONDS = 120


class Worker(Protocol):
    name: str
    consumer: Consumer

    def step(self, timeout: float) -> bool:
        """Poll for up to `timeout` seconds, do a bounded amount of work, flush, and commit.

        Returns True if there was any work. If it raises, the consumer is rewound and the worker
        resumes from the stored state.
        """


class IntervalTimer:
    """`is_due` returns True on its first call, and then at most once per interval."""

    def __init__(self, seconds: float) -> None:
        self._interval_seconds, self._next_due_time = seconds, 0.0

    def is_due(self) -> bool:
        if due := time.monotonic() >= self._next_due_time:
            self._next_due_time = time.monotonic() + self._interval_seconds
        return due


def run_time_slice(job: Iterator[object], seconds: float) -> bool:
    """Advance the iterator `job` for about `seconds`. Return False if it is exhausted."""
    deadline = time.monotonic() + seconds
    return any(time.monotonic() > deadline for _ in job)


def submit_to_daemon_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Run `function` on a daemon thread, which unlike an executor's does not delay exit."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()
    return future


class LoopHealth:
    """The state of one worker loop, as reported by the health endpoints and heartbeats."""

    def __init__(self) -> None:
        self.last_iteration_time = time.monotonic()
        self.is_ready = self.has_started = False
        # The error of repeatedly failing steps, or "".
        self.outage_message = ""

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self.last_iteration_time >= STUCK_TIMEOUT_SECONDS


class StopRequested(Exception):
    """Raised to cancel startup or a long operation when the process is asked to stop."""


class RetryPolicy:
    """Exponential backoff with jitter during an outage. Logs every tenth consecutive failure."""

    def __init__(self, name: str, stop_event: Event, health: LoopHealth) -> None:
        self._name, self.stop_event, self.health = name, stop_event, health
        self._failure_count, self._last_retry_time = 0, 0.0
        metrics.RETRIES.labels(name)

    def back_off(self, error: UnavailableError) -> None:
        """Record a failed attempt, and sleep until the next one is due or a stop is requested."""
        self.health.is_ready, self._failure_count = False, self._failure_count + 1
        metrics.RETRIES.labels(self._name).inc()
        if self._failure_count > 1:
            self.health.outage_message = str(error)
        if self._failure_count % 10 == 1:
            logger.warning("%s: %s. Trying again.", self._name, error)
        max_delay = min(0.1 * 2 ** min(self._failure_count, 10), _MAX_BACKOFF_SECONDS)
        self.stop_event.wait(max_delay * random.uniform(0.5, 1))
        self._last_retry_time = self.health.last_iteration_time = time.monotonic()

    def record_success(self) -> None:
        self.health.last_iteration_time = time.monotonic()
        # The first steps after a rewind may only seek, without calling the server that failed.
        if self._failure_count and time.monotonic() - self._last_retry_time > _RECOVERY_SECONDS:
            logger.info("%s: recovered", self._name)
            self._failure_count, self.health.outage_message = 0, ""
        self.health.is_ready = not self.health.outage_message

    def retry_until_available[Result](self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` until it stops raising `UnavailableError`, and return its result."""
        while True:
            self.check_cancelled()
            try:
                result = attempt()
            except UnavailableError as error:
                self.back_off(error)
            else:
                self._failure_count, self.health.outage_message = 0, ""
                return result

    def check_cancelled(self) -> None:
        """Raise `StopRequested` if a stop is pending; otherwise record that the loop is alive.

        Call it periodically during long operations, such as a migration.
        """
        if self.stop_event.is_set():
            raise StopRequested
        self.health.last_iteration_time = time.monotonic()


def run_worker_loop(
    worker: Worker, log: Log, policy: RetryPolicy, after_step: Callable[[], None] = lambda: None
) -> None:
    """Run steps until a stop is requested. `after_step` may raise just as a step does."""
    lag_reporter, is_busy = _LagReporter(worker, log), False
    last_busy_time = time.monotonic()
    while not policy.stop_event.is_set():
        start_time = time.monotonic()
        try:
            was_recently_busy = start_time - last_busy_time < _LONG_IDLE_AFTER_SECONDS
            timeout = _IDLE_SECONDS if was_recently_busy else _LONG_IDLE_SECONDS
            if is_busy := worker.step(0 if is_busy else timeout):
                last_busy_time = time.monotonic()
            lag_reporter.update_if_due()
            after_step()
        except UnavailableError as error:
            worker.consumer.rewind()
            policy.back_off(error)
        else:
            policy.record_success()
            policy.health.has_started |= bool(worker.consumer.positions)
            metrics.LAST_STEP_TIMESTAMP.labels(worker.name).set_to_current_time()
            if is_busy:
                metrics.STEP_SECONDS.labels(worker.name).observe(time.monotonic() - start_time)


class _LagReporter:
    """Updates the lag gauges of a worker's assigned partitions every 2 seconds."""

    def __init__(self, worker: Worker, log: Log) -> None:
        self._worker, self._log, self._timer = worker, log, IntervalTimer(2)
        self._reported_positions: Mapping[Partition, int] = {}

    def update_if_due(self) -> None:
        if self._timer.is_due():
            positions = dict(self._worker.consumer.positions)
            for partition in self._reported_positions.keys() - positions.keys():
                metrics.LAG.remove(self._worker.name, *map(str, partition))
            for partition, end in self._log.get_end_offsets(positions).items():
                lag = max(end - positions[partition], 0)
                metrics.LAG.labels(self._worker.name, *partition).set(lag)
            self._reported_positions = positions
