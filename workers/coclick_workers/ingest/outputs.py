"""The messages that ingest produces for a stored batch. A replayed batch produces them again."""

from collections.abc import Iterator, Mapping

import numpy as np

from coclick.events.identity import QUERY_BIT, hash_video_id
from coclick.messaging import messages
from coclick.messaging.messages import InvalidationCause, Triplets, pack_keys
from coclick.messaging.protocol import Message
from coclick.similarity.triplets import sample_negatives
from coclick.store.tables import joins
from coclick.store.tables.edges import ClickColumns, StoredGraph
from coclick_workers.ingest.decoded_batch import DecodedBatch
from coclick_workers.ingest.key_cache import KeyCache
from coclick_workers.ingest.transaction import BatchTransaction
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.topics.dead_letters import build_reject_message

# These limits keep a message well under Kafka's 1 MB.
_MAX_TRIPLETS_PER_MESSAGE, _MAX_QUERY_CHARS = 1500, 100
_MAX_JOINED_MESSAGE_BYTES = 500_000
# Under heavy traffic most clicks repeat an edge and add no training signal. In a batch with at
# least this many edges, an edge that recently produced a triplet is skipped.
_DEDUPLICATION_MIN_EDGES = 1000


class OutputBuilder:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._topics = deployment, deployment.topics
        self._graph = StoredGraph(deployment.store)
        self._rng = np.random.default_rng(0)
        self._recent_edges = KeyCache()

    def build_messages(
        self, batch: DecodedBatch, transaction: BatchTransaction
    ) -> Iterator[Message]:
        """Yield invalidations, triplets, joined clicks and rejects, after `transaction` applied."""
        topic, partition_count = self._topics.touched, self._deployment.tag_partition_count
        first_records = (records.records[0] for records in batch.record_batches if records.records)
        input_timestamp = min((max(record.timestamp, 0) for record in first_records), default=0)
        clicks = transaction.clicks
        clicked = np.concatenate([clicks.videos, np.fromiter(batch.video_ids, np.int64)])
        edited = [hash_video_id(edit.video.video) for _, edit in batch.edits]
        edited += [hash_video_id(received.verdict.video) for _, received in batch.verdicts]
        yield from messages.build_invalidation_messages(
            topic, partition_count, InvalidationCause.CLICKED, clicked, input_timestamp
        )
        yield from messages.build_invalidation_messages(
            topic, partition_count, InvalidationCause.EDITED, edited, input_timestamp
        )
        yield from self._build_triplet_messages(clicks, batch.queries)
        yield from self._build_joined_messages(transaction)
        for _, reject in batch.rejects:
            yield build_reject_message(self._topics.rejects, reject)

    def _build_triplet_messages(
        self, clicks: ClickColumns, query_texts: Mapping[int, str]
    ) -> Iterator[Message]:
        """Yield a (context, positive, negative) triplet per distinct edge. Negative 0 is none."""
        edge_keys, first_rows = np.unique(clicks.contexts ^ clicks.videos, return_index=True)
        if len(edge_keys) >= _DEDUPLICATION_MIN_EDGES:
            first_rows = first_rows[self._recent_edges.is_missing(edge_keys)]
            self._recent_edges.add(edge_keys)
        first_rows.sort()
        contexts, positives = clicks.contexts[first_rows], clicks.videos[first_rows]
        # Every video of a session has one click, so only a query ranks one above another.
        query_rows = np.flatnonzero(contexts & QUERY_BIT)
        negatives = np.zeros(len(contexts), np.int64)
        unique_queries, inverse = np.unique(contexts[query_rows], return_inverse=True)
        edges = self._graph.read_context_edges(unique_queries)
        negatives[query_rows] = sample_negatives(edges, inverse, positives[query_rows], self._rng)
        metrics.TRIPLETS_SENT.inc(len(contexts))
        for start in range(0, len(contexts), _MAX_TRIPLETS_PER_MESSAGE):
            chunk = slice(start, start + _MAX_TRIPLETS_PER_MESSAGE)
            triplets = Triplets(
                pack_keys(contexts[chunk]),
                [query_texts.get(key, "")[:_MAX_QUERY_CHARS] for key in contexts[chunk].tolist()],
                pack_keys(positives[chunk]),
                pack_keys(negatives[chunk]),
            )
            value = messages.encode_message(triplets)
            yield Message(self._topics.triplets, value, partition=0, split=messages.split_triplets)

    def _build_joined_messages(self, transaction: BatchTransaction) -> Iterator[Message]:
        """Yield the clicks that can now be joined to their query by query id."""

        def build_message(clicks: list[joins.JoinedClick]) -> Message:
            value = messages.encode_message(clicks)
            return Message(self._topics.joined, value, split=messages.split_list)

        chunk, remaining_bytes = [], _MAX_JOINED_MESSAGE_BYTES
        for click in joins.join_clicks(self._deployment.store, transaction.query_ids):
            chunk.append(click)
            remaining_bytes -= 50 + 4 * len(click.text)
            if remaining_bytes < 0:
                yield build_message(chunk)
                chunk, remaining_bytes = [], _MAX_JOINED_MESSAGE_BYTES
        if chunk:
            yield build_message(chunk)
