"""Each worker's last reported status. Liveness itself comes from its Kafka consumer group."""

import time

import msgspec

from coclick.store.primitives import Set, Store, scan_pages

_TABLE = "workers"
INTERVAL_SECONDS = 2
_RETENTION_SECONDS = 600


class Heartbeat(msgspec.Struct, frozen=True):
    worker: str
    host: str
    time: float
    has_started: bool
    problems: list[str] = msgspec.field(name="troubles")
    # The error that stopped the worker; empty after a requested stop; None while it runs.
    stop_reason: str | None = msgspec.field(name="ending")

    @property
    def age(self) -> float:
        return time.time() - self.time

    @property
    def is_fresh(self) -> bool:
        return self.stop_reason is None and self.age < 3 * INTERVAL_SECONDS


def write_heartbeat(store: Store, member: str, heartbeat: Heartbeat) -> None:
    store.apply([(0, [Set(_TABLE, [member.encode()], [msgspec.json.encode(heartbeat)])])])


def read_heartbeats(store: Store) -> dict[str, Heartbeat]:
    """Return the heartbeats by the worker's client id in its consumer group."""
    return {
        member.decode(): msgspec.json.decode(value, type=Heartbeat)
        for page in scan_pages(store, 0, _TABLE)
        for member, value in page.items()
    }


def delete_expired_heartbeats(store: Store, worker: str) -> None:
    heartbeats = read_heartbeats(store).items()
    if expired := [
        member.encode()
        for member, heartbeat in heartbeats
        if heartbeat.worker == worker and heartbeat.age > _RETENTION_SECONDS
    ]:
        store.apply([(0, [Set(_TABLE, expired, [b""] * len(expired))])])
