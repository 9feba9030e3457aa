"""A Kafka producer that keeps records and batches within each topic's size limit."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import kafka
from kafka.errors import KafkaTimeoutError

from coclick.errors import CoclickError, RejectedError, UnavailableError
from coclick.messaging.kafka.connection import REQUEST_TIMEOUT_MS, Connection
from coclick.messaging.protocol import MAX_RECORD_BYTES, Message

_MAX_BATCH_BYTES = 2**18


class Producer:
    def __init__(self, connection: Connection, get_max_value_bytes: Callable[[str], int]) -> None:
        self._connection, self._get_max_value_bytes = connection, get_max_value_bytes
        self._size_limits: dict[str, int] = {}
        self._client: Any = None

    def send(self, messages: Sequence[Message]) -> list[int]:
        self._load_size_limits({message.topic for message in messages})
        try:
            return self._send_and_flush(messages) if messages else []
        except CoclickError as error:
            # Discard queued records, so that they cannot arrive after newer ones.
            self.close(0)
            old_limits, self._size_limits = self._size_limits, {}
            if (
                isinstance(error, RejectedError)
                and self._load_size_limits(old_limits) != old_limits
            ):
                raise UnavailableError(
                    "a topic's max.message.bytes changed during a send"
                ) from None
            raise

    def _load_size_limits(self, topics: Collection[str]) -> Mapping[str, int]:
        """Cache the value size limits of `topics`, and return all cached limits.

        Closes the client if its batch size exceeds a new limit, so that it is recreated.
        """
        for topic in topics:
            if topic not in self._size_limits:
                self._size_limits[topic] = self._get_max_value_bytes(topic)
                if self._client and self._size_limits[topic] < self._client.config["batch_size"]:
                    self.close()
        return self._size_limits

    def _send_and_flush(self, messages: Sequence[Message]) -> list[int]:
        translate_errors, message_futures = self._connection.translate_errors, []
        with translate_errors():
            self._client = self._client or self._connection.create_client(
                kafka.KafkaProducer,
                allow_auto_create_topics=False,
                enable_idempotence=True,
                compression_type=self._connection.compression,
                batch_size=min(_MAX_BATCH_BYTES, *self._size_limits.values()),
                max_request_size=MAX_RECORD_BYTES,
                linger_ms=50,
                max_block_ms=REQUEST_TIMEOUT_MS,
                delivery_timeout_ms=2 * REQUEST_TIMEOUT_MS,
            )
        for message in messages:
            topic, value, key, partition, headers, split = message
            values = (
                _split_to_fit(value, split, self._size_limits[topic])
                if split and value
                else [value]
            )
            with translate_errors(f"a record for {topic}"):
                send = self._client.send
                message_futures.append(
                    [send(topic, part, key, list(headers), partition) for part in values]
                )
        with translate_errors():
            self._client.flush(timeout=3 * REQUEST_TIMEOUT_MS / 1000)
        offsets = []
        for message, futures in zip(messages, message_futures, strict=True):
            with translate_errors(f"a record for {message.topic}"):
                offsets.append(max(future.get(timeout=1).offset for future in futures))
        return offsets

    def close(self, timeout: float = 1) -> None:
        producer, self._client = self._client, None
        if not producer:
            return
        try:
            producer.close(timeout=timeout)
        except KafkaTimeoutError:
            # kafka-python 3.0.13 flushes on close, and keeps sending if the flush times out.
            producer._sender.force_close()


def _split_to_fit(
    value: bytes, split: Callable[[bytes], list[bytes]], max_bytes: int
) -> Iterator[bytes]:
    """Split `value` recursively into parts of at most `max_bytes`.

    A part that cannot be split is yielded unchanged, since it may fit after compression.
    """
    if len(value) <= max_bytes:
        yield value
        return
    for part in split(value):
        yield from _split_to_fit(part, split, max_bytes) if len(part) < len(value) else [part]
