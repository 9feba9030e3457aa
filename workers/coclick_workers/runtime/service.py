"""The main function of a worker process, which runs until SIGINT or SIGTERM."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial

from coclick_workers.config.settings import Settings
from coclick_workers.runtime import loop
from coclick_workers.runtime.addresses import get_listener_url
from coclick_workers.runtime.conflicts import DeploymentConflictDetector
from coclick_workers.runtime.connections import create_lazy_store, open_log, open_store
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.health import start_health_server
from coclick_workers.runtime.heartbeat import HeartbeatReporter, generate_member_id

logger = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 10
WorkerFactory = Callable[[Deployment], loop.Worker]


def run_workers(settings: Settings, factories: Mapping[str, WorkerFactory]) -> None:
    """Run each worker on its own thread and connections. A fatal error in one stops all."""
    stop_event, failures = threading.Event(), list[BaseException]()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    health_by_worker = {name: loop.LoopHealth() for name in factories}
    health_server = start_health_server(settings.metrics, health_by_worker.values())
    metrics_url = get_listener_url(health_server.socket)

    def run_thread(name: str) -> None:
        try:
            policy = loop.RetryPolicy(name, stop_event, health_by_worker[name])
            _run_worker(settings, name, factories[name], policy, metrics_url)
        except BaseException as failure:
            failures.append(failure)
            stop_event.set()

    threads = [threading.Thread(target=run_thread, args=[name], daemon=True) for name in factories]
    for thread in threads:
        thread.start()
    while not stop_event.is_set():
        time.sleep(0.2)
    # Abandoning a step after the deadline is equivalent to a kill, which loses no data.
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if failures:
        raise failures[0]


def _run_worker(
    settings: Settings,
    name: str,
    factory: WorkerFactory,
    policy: loop.RetryPolicy,
    metrics_url: str,
) -> None:
    """Wait for the servers, check for conflicts, create the worker, and run it until stopped."""
    member_id, retry = generate_member_id(), policy.retry_until_available
    with (
        closing(open_log(settings, member_id)) as log,
        HeartbeatReporter(create_lazy_store(settings), name, member_id, policy.health) as reporter,
        suppress(loop.StopRequested),
    ):
        store = retry(partial(open_store, settings))
        deployment = retry(partial(Deployment, settings, log, store, policy.check_cancelled))
        reporter.problems = deployment.problems
        detector = DeploymentConflictDetector(deployment, name, member_id)
        for warning in retry(lambda: list(deployment.topics.find_config_warnings(log))):
            logger.warning("%s: %s", name, warning)

        def create_worker() -> loop.Worker:
            reporter.send_heartbeat()
            detector.check_before_join()
            deployment.open_state()
            return factory(deployment)

        worker = retry(create_worker)
        logger.info("%s: started, with metrics on %smetrics", name, metrics_url)
        # Closing leaves the group, so that the partitions are reassigned immediately.
        with closing(worker.consumer):
            loop.run_worker_loop(worker, log, policy, detector.check_if_due)
    logger.info("%s: stopped", name)
