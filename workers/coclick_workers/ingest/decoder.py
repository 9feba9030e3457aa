"""Decoding of input records into a `DecodedBatch`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

import msgspec

from coclick.catalogue.edits import Edit
from coclick.events.identity import ContextHasher, hash_video_id, to_visitor_id
from coclick.events.records import (
    DAY_MS,
    Click,
    InvalidEventError,
    Reason,
    Reject,
    Search,
    Verdict,
    Video,
)
from coclick.events.text import has_words
from coclick.formats.parsing.parser import InputKind, Outcome, Parser, Skipped
from coclick.formats.parsing.payloads import parse_record
from coclick.formats.readers.payloads import decode_payload
from coclick.messaging.messages import BackfillHeader, get_effective_timestamp
from coclick.messaging.protocol import (
    MAX_POLL_BYTES,
    MAX_POLL_RECORDS,
    Record,
    RecordBatch,
    list_partitions,
)
from coclick.store.entries import HALF_DAY_MS, LONG_SPAN
from coclick.store.primitives import MAX_VERSION_PART
from coclick.store.tables import joins
from coclick.store.tables.click_metadata import ClickMetadata
from coclick.store.tables.verdicts import ReceivedVerdict
from coclick_workers.config.parsers import build_parser
from coclick_workers.ingest.decoded_batch import DecodedBatch
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.topics.dead_letters import (
    DECODE_ERRORS,
    FOREIGN_RECORD_DETAIL,
    MAX_PAYLOAD_BYTES,
)

_UNTRUSTED_VIDEO_ERROR = InvalidEventError(
    Reason.BAD_VALUE,
    "a catalogue record among live clicks: put it on the videos topic, or give --trust-click-text",
)
_decode_joined_clicks = msgspec.msgpack.Decoder(list[joins.JoinedClick]).decode


class BatchDecoder:
    def __init__(self, deployment: Deployment) -> None:
        settings, self._topics = deployment.settings, deployment.topics
        self._log, self._trust_click_text = deployment.log, settings.trust_click_text
        self._trust_click_counts = settings.trust_click_counts
        self._hasher: ContextHasher = deployment.hasher
        self._analyze_query = lru_cache(2**16)(self._analyze_query_uncached)
        # By input kind: the parser for live records, and the default one for backfill records.
        self._parsers: Mapping[str, tuple[Parser, Parser]] = {
            kind: (build_parser(settings, kind), Parser(kind)) for kind in get_args(InputKind)
        }

    def decode(
        self, record_batches: list[RecordBatch], append_to: DecodedBatch | None = None
    ) -> DecodedBatch:
        """Decode `record_batches` into `append_to`, or into a new batch, and return that batch."""
        decoded = append_to or DecodedBatch()
        decoded.record_batches += record_batches
        for batch in record_batches:
            if batch.partition[0] == self._topics.joined:
                self._decode_joined_records(decoded, batch)
            else:
                self._decode_input_records(decoded, batch)
            decoded.records += batch.records
            byte_count = sum(len(record.value or b"") for record in batch.records)
            decoded.is_full |= byte_count >= MAX_POLL_BYTES
        row_count = max(len(decoded.records), decoded.click_count, len(decoded.edits))
        decoded.is_full |= row_count >= MAX_POLL_RECORDS
        return decoded

    def _decode_input_records(self, decoded: DecodedBatch, batch: RecordBatch) -> None:
        topic, unusable_count, backfill_count = batch.partition[0], 0, 0
        live_parser, backfill_parser = self._parsers[self._topics.get_event_kind(topic)]
        # None until the first catalogue record, because deciding needs a broker request.
        accepts_videos = True if topic == self._topics.videos or self._trust_click_text else None
        for record_index, record in enumerate(batch.records, len(decoded.records)):
            parser, is_backfill = live_parser, False
            if backfill := record.headers and BackfillHeader.from_headers(record.headers):
                parser, is_backfill = backfill_parser, True
                backfill_count += 1
                if backfill.batch_id:
                    decoded.backfills[record_index] = backfill
            outcomes = parse_record(parser, record.key, record.value)
            rejected_count = unused_count = 0
            if not (is_backfill or self._trust_click_counts):
                outcomes = self._limit_to_one_visitor(outcomes)
            for event_index, outcome in enumerate(outcomes):
                if type(outcome) is Click:
                    self._add_click(decoded, record_index, outcome, record.timestamp, is_backfill)
                else:
                    if type(outcome) is Video and not is_backfill:
                        if accepts_videos is None:
                            accepts_videos = not self._has_catalogue_before(record.timestamp)
                        outcome = outcome if accepts_videos else _UNTRUSTED_VIDEO_ERROR
                    self._add_outcome(decoded, record_index, event_index, outcome, batch, record)
                    rejected_count += isinstance(outcome, InvalidEventError)
                    unused_count += isinstance(outcome, InvalidEventError | Skipped)
            if rejected_count:
                _attach_payloads(decoded.rejects, rejected_count, record)
            unusable_count += unused_count == len(outcomes)
        readable_count = len(batch.records) - unusable_count - backfill_count
        decoded.readable_counts[topic] += max(readable_count, 0)
        decoded.backfill_counts[topic] += backfill_count

    def _limit_to_one_visitor(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Keep one click, with a count of 1, for each video and query in a record.

        A visitor may be able to forge the record, including its counts and its user ids.
        """
        retained: list[Outcome] = []
        seen_edges = set()
        for outcome in outcomes:
            if type(outcome) is Click:
                context, _, is_text = self._analyze_query(outcome.query)
                if (edge := (outcome.video, context if is_text else 0)) in seen_edges:
                    retained.append(Skipped.IGNORED)
                    continue
                seen_edges.add(edge)
                outcome.count = 1
            retained.append(outcome)
        return retained

    def _has_catalogue_before(self, timestamp: int) -> bool:
        """Return whether the videos topic has a record before `timestamp`.

        If it has none, the Metarank item events on the clicks topic are the catalogue.
        """
        partitions = list_partitions(self._log, self._topics.videos)
        return any(self._log.get_offset_for_time(p, max(timestamp, 0)) for p in partitions)

    def _analyze_query_uncached(self, query: str) -> tuple[int, str, bool]:
        """Return the context key of `query`, its redacted text, and whether it has words."""
        return *self._hasher.hash_and_redact_query(query), has_words(query)

    def _add_click(
        self,
        decoded: DecodedBatch,
        record_index: int,
        click: Click,
        timestamp: int,
        is_backfill: bool,
    ) -> None:
        hasher, video = self._hasher, hash_video_id(click.video)
        user = hasher.hash_user(click.user) if click.user else 0
        context, text, is_text = self._analyze_query(click.query) if click.query else (0, "", False)
        needs_session = not (user and is_text)
        session = hasher.hash_session(click.session) if click.session and needs_session else 0
        # A punctuation-only query is a less informative context than its session.
        if not is_text and (session or user):
            context = session or user
        elif text:
            decoded.queries[context] = text
        query_id = hasher.hash_query_id(click.query_id) if click.query_id and not click.query else 0
        visitor_key = user or session or query_id
        visitor = visitor_key and to_visitor_id(visitor_key)
        # A backfill row without a time is a total over an unknown period.
        time, span = (timestamp, LONG_SPAN * is_backfill) if click.time is None else (click.time, 0)
        decoded.clicks.fromlist(
            [record_index, timestamp, context, video, visitor, query_id, click.count, time, span]
        )
        decoded.video_ids[video] = click.video
        # A visitor may be able to forge a live click, so its metadata is ignored by default.
        has_metadata = click.title or click.description or click.tags
        if has_metadata and (is_backfill or self._trust_click_text):
            fields = Video(click.video, click.title, click.description, click.tags)
            metadata = ClickMetadata(fields, timestamp, is_backfill)
            decoded.click_metadata[metadata].append(decoded.click_count - 1)

    def _add_outcome(
        self,
        decoded: DecodedBatch,
        record_index: int,
        event_index: int,
        outcome: Outcome,
        batch: RecordBatch,
        record: Record,
    ) -> None:
        """Add a parser outcome other than a click. `event_index` is its index within `record`."""
        topic, partition = batch.partition
        timestamp = min(max(get_effective_timestamp(record), 0), MAX_VERSION_PART)
        log_position = timestamp, partition, record.offset, event_index
        match outcome:
            case Video():
                decoded.edits.append((record_index, Edit(outcome, log_position)))
            case Verdict():
                decoded.verdicts.append((record_index, ReceivedVerdict(outcome, log_position)))
            case Search(query_id, query, time):
                context, text, is_text = self._analyze_query(query)
                half_day = min(timestamp if time is None else time, timestamp) // HALF_DAY_MS
                is_total = time is None and bool(BackfillHeader.from_headers(record.headers))
                if is_text:
                    span = LONG_SPAN * is_total
                    search = joins.StoredSearch(context, text, half_day // 2, half_day % 2, span)
                    query_key = self._hasher.hash_query_id(query_id)
                    decoded.searches.append((query_key, search, timestamp // DAY_MS))
            case InvalidEventError(reason=reason, detail=detail):
                reject = Reject(reason, detail, topic, partition, record.offset, event_index, b"")
                decoded.rejects.append((record_index, reject))
            case Skipped.IGNORED:
                decoded.skipped_indices.append(record_index)

    def _decode_joined_records(self, decoded: DecodedBatch, batch: RecordBatch) -> None:
        for record_index, record in enumerate(batch.records, len(decoded.records)):
            try:
                joined_clicks = _decode_joined_clicks(record.value or b"")
            except DECODE_ERRORS:
                error = InvalidEventError(Reason.UNDECODABLE, FOREIGN_RECORD_DETAIL)
                self._add_outcome(decoded, record_index, 0, error, batch, record)
                _attach_payloads(decoded.rejects, 1, record)
                continue
            for context, text, video, visitor, day, half, span in joined_clicks:
                time = day * DAY_MS + half * HALF_DAY_MS
                decoded.clicks.fromlist(
                    [record_index, record.timestamp, context, video, visitor, 0, 0, time, span]
                )
                if text:
                    decoded.queries[context] = text


def _attach_payloads(rejects: list[tuple[int, Reject]], count: int, record: Record) -> None:
    """Set the payload of the last `count` rejects: their array element, or else all of `record`."""
    events: Any = None
    with suppress(InvalidEventError):
        events = decode_payload(record.value or b"")
    for index in range(len(rejects) - count, len(rejects)):
        record_index, reject = rejects[index]
        event_index, payload = None, record.value or b""
        if isinstance(events, list):
            event_index = reject.index
            payload = _to_json(events[event_index or 0]) or payload[: MAX_PAYLOAD_BYTES // count]
        payload = payload[:MAX_PAYLOAD_BYTES]
        reject = msgspec.structs.replace(reject, index=event_index, payload=payload)
        rejects[index] = record_index, reject


def _to_json(event: object) -> bytes:
    """Return `event` as JSON, or empty bytes if it cannot be encoded."""
    try:
        return msgspec.json.encode(event, enc_hook=repr)
    except TypeError, ValueError, RecursionError:
        return b""
