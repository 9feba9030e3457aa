"""Handling of invalid records: they go to the rejects topic, and processing continues."""

import logging
from collections.abc import Callable, Iterable, Iterator

import msgspec

from coclick.events.records import Reason, Reject
from coclick.messaging.protocol import Log, Message, Record, RecordBatch
from coclick_workers.runtime import metrics

logger = logging.getLogger(__name__)

MAX_PAYLOAD_BYTES = 2**18
FOREIGN_RECORD_DETAIL = "not coclick's own, on an internal topic"
# The exceptions that decoding arbitrary bytes can raise.
DECODE_ERRORS = msgspec.DecodeError, ValueError, RecursionError


def build_reject_message(topic: str, reject: Reject) -> Message:
    """Return the message for `reject`. Its payload is truncated if it does not fit the topic."""
    return Message(topic, msgspec.json.encode(reject), split=_halve_payload)


def _halve_payload(value: bytes) -> list[bytes]:
    reject = msgspec.json.decode(value, type=Reject)
    truncated = msgspec.structs.replace(reject, payload=reject.payload[: len(reject.payload) // 2])
    return [msgspec.json.encode(truncated)]


class DeadLetterQueue:
    """Filters foreign records out of internal topics. `ingest` validates the input topics."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log, self._topic = log, topic

    def decode_records[Decoded](
        self, batch: RecordBatch, decode: Callable[[bytes], Decoded]
    ) -> Iterator[tuple[Record, Decoded]]:
        """Yield `(record, decoded value)` for each valid record of `batch`.

        Invalid records are sent to the rejects topic once the iterator is exhausted.
        """
        rejects = []
        for record in batch.records:
            try:
                decoded = decode(record.value or b"")
            except DECODE_ERRORS:
                origin, payload = (*batch.partition, record.offset), record.value or b""
                reject = Reject(
                    Reason.UNDECODABLE,
                    FOREIGN_RECORD_DETAIL,
                    *origin,
                    None,
                    payload[:MAX_PAYLOAD_BYTES],
                )
                rejects.append(build_reject_message(self._topic, reject))
            else:
                yield record, decoded
        if rejects:
            self._log.send(rejects)
            metrics.FOREIGN_RECORDS.inc(len(rejects))
            logger.info(
                "%s has %d records that coclick did not write", batch.partition[0], len(rejects)
            )

    def filter_invalid(
        self, batches: Iterable[RecordBatch], decode: Callable[[bytes], object]
    ) -> list[RecordBatch]:
        """Return `batches` without the records that `decode` rejects, which are dead-lettered."""
        return [
            batch._replace(records=[record for record, _ in self.decode_records(batch, decode)])
            for batch in batches
        ]
