"""Pausing of an input topic in an unsupported format, instead of rejecting all of its records."""

import logging
from collections import Counter, defaultdict

from coclick.events.records import Reason
from coclick.messaging.protocol import Partition
from coclick_workers.ingest.decoded_batch import DecodedBatch
from coclick_workers.runtime import metrics

logger = logging.getLogger(__name__)

# The number of consecutive unreadable records that pauses a topic.
FAILURE_THRESHOLD = 100
# Applies instead if all errors are identical and no record of the topic has been readable yet.
INITIAL_FAILURE_THRESHOLD = 20


class TopicCircuitBreaker:
    """Tracks the paused topics, which are still polled but neither stored nor committed.

    If a paused topic becomes readable, the failures were a transient burst. Ingest then rewinds and
    rejects those records, so bad records cannot stall a working topic permanently.
    """

    def __init__(self, problems: dict[str, str]) -> None:
        self._problems = problems
        self.paused_topics: set[str] = set()
        self._readable_topics: set[str] = set()
        # By topic, the consecutive errors. Keyed by (partition, offset), so a replay adds none.
        self._failures: defaultdict[str, dict[tuple[int, int], str]] = defaultdict(dict)
        # How far each paused partition has been polled.
        self._polled_offsets: dict[Partition, int] = {}
        # Failures below these offsets belong to a transient burst and are ignored.
        self._burst_end_offsets: dict[Partition, int] = {}

    def update_paused_topics(self, batch: DecodedBatch) -> set[str]:
        """Pause and resume topics. Return those whose records in `batch` must not be stored."""
        excluded_topics = set()
        for topic in batch.readable_counts:
            failures = self._failures[topic]
            should_pause = len(failures) >= FAILURE_THRESHOLD or self._record_failures(topic, batch)
            # Backfill records do not show that the producer works, so they reset only a low count.
            if is_readable := batch.readable_counts[topic] or (
                batch.backfill_counts[topic] and len(failures) < FAILURE_THRESHOLD
            ):
                self._readable_topics.add(topic)
                failures.clear()
            elif should_pause and topic not in self.paused_topics:
                self._pause_topic(topic)
            if topic in self.paused_topics:
                excluded_topics.add(topic)
                self._polled_offsets |= _filter_by_topic(batch.end_offsets, topic)
                if is_readable:
                    self._resume_topic(topic)
            metrics.TOPIC_PAUSED.labels("ingest", topic).set(topic in self.paused_topics)
        return excluded_topics

    def _record_failures(self, topic: str, batch: DecodedBatch) -> bool:
        """Add the rejects of `topic` to its failures. Return whether the threshold is reached."""
        failures = self._failures[topic]
        failures |= {
            (reject.partition, reject.offset): reject.detail
            for _, reject in batch.rejects
            if reject.topic == topic
            # A record that exceeds a limit is still in a supported format.
            and reject.reason is not Reason.OVER_LIMIT
            and reject.offset >= self._burst_end_offsets.get((topic, reject.partition), 0)
        }
        is_initial = topic not in self._readable_topics and len(set(failures.values())) == 1
        return len(failures) >= (INITIAL_FAILURE_THRESHOLD if is_initial else FAILURE_THRESHOLD)

    def _pause_topic(self, topic: str) -> None:
        self.paused_topics.add(topic)
        failures = self._failures[topic]
        [(most_common_error, _)] = Counter(failures.values()).most_common(1)
        self._problems[topic] = (
            f"{topic} is paused after {len(failures)} consecutive unreadable records:"
            f" {most_common_error}. Correct the settings and restart, or fix the producer"
        )
        logger.error("ingest: %s", self._problems[topic])

    def _resume_topic(self, topic: str) -> None:
        self.paused_topics.remove(topic)
        del self._problems[topic]
        self._burst_end_offsets |= _filter_by_topic(self._polled_offsets, topic)
        logger.warning("ingest: %s is readable again; rejecting its unreadable records", topic)


def _filter_by_topic(offsets: dict[Partition, int], topic: str) -> dict[Partition, int]:
    return {partition: offset for partition, offset in offsets.items() if partition[0] == topic}
