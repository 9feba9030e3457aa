"""Worker heartbeats. They are sent from their own thread, so a stuck loop is still reported."""

import re
import secrets
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from coclick.errors import CoclickError
from coclick.events.records import get_time_ms
from coclick.store.primitives import Store
from coclick.store.tables import heartbeats
from coclick_workers.runtime.loop import LoopHealth


def generate_member_id() -> str:
    """Return a unique client id. Ids sort by creation time."""
    return f"coclick-{get_time_ms():013}-{secrets.token_hex(3)}"


def is_heartbeat_member(member_id: str) -> bool:
    """Return True if `member_id` came from `generate_member_id`, so its worker sends heartbeats."""
    return bool(re.fullmatch(r"coclick-\d{13}-\w+", member_id))


class HeartbeatReporter:
    """A context manager that sends heartbeats, and on exit records why the worker stopped."""

    def __init__(self, store: Store, worker: str, member_id: str, health: LoopHealth) -> None:
        self._store, self._worker, self._member_id, self._health = store, worker, member_id, health
        self.problems: Mapping[str, str] = {}
        self._exit_reason: str | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_heartbeat_loop, daemon=True)

    def __enter__(self) -> HeartbeatReporter:
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._exit_reason = str(error or "")
        if error and not isinstance(error, CoclickError):
            # Omit the exception's message, which could quote a record.
            self._exit_reason = f"it crashed with {type(error).__name__}"
        self._stop_event.set()
        self._thread.join(2)

    def send_heartbeat(self) -> None:
        health = self._health
        problems = list(filter(None, [health.outage_message, *dict(self.problems).values()]))
        if health.is_stuck:
            seconds = time.monotonic() - health.last_iteration_time
            problems.append(f"stuck in one step for {seconds:.0f} s: restart it")
        heartbeat = heartbeats.Heartbeat(
            self._worker,
            socket.gethostname(),
            time.time(),
            health.has_started,
            problems,
            self._exit_reason,
        )
        heartbeats.write_heartbeat(self._store, self._member_id, heartbeat)

    def _run_heartbeat_loop(self) -> None:
        with suppress(CoclickError):
            heartbeats.delete_expired_heartbeats(self._store, self._worker)
        while True:
            is_last = self._stop_event.is_set()
            # The worker's loop hits the same error, and logs it.
            with suppress(CoclickError):
                self.send_heartbeat()
            if is_last:
                return
            self._stop_event.wait(heartbeats.INTERVAL_SECONDS)
