"""Consume coclick's results in batches. Shared by the example scripts."""

import json
import signal
import sys
from collections.abc import Iterator

from kafka import KafkaConsumer


def parse_added_tags(value: bytes | None) -> list[str] | None:
    """Return the added tags, or None for a tombstone, which clears the field but not the video."""
    if value is None:
        return None
    return [tag["tag"] for tag in json.loads(value)["tags"] if not tag["given"]]


def consume_changes(servers: str, topic: str, group: str) -> Iterator[dict[str, list[str] | None]]:
    """Yield batches of added tags by video id. Persist each batch before requesting the next.

    Offsets are committed when the next batch is requested. Each result is a complete tag list, so
    applying it twice is idempotent.
    """
    # Leave the consumer group on exit, so that a restart need not wait for the session timeout.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit())
    with KafkaConsumer(
        topic,
        bootstrap_servers=servers.split(","),
        group_id=f"{topic}.{group}",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        allow_auto_create_topics=False,
    ) as consumer:
        while True:
            if batch := consumer.poll(timeout_ms=1000):
                records = (record for partition in batch.values() for record in partition)
                yield {record.key.decode(): parse_added_tags(record.value) for record in records}
                consumer.commit()
