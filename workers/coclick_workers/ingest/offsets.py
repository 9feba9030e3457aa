"""Start offsets of the input partitions, and recovery when Kafka and Redis disagree on them."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from itertools import count

from coclick.errors import CoclickError, UnavailableError
from coclick.events.records import InvalidEventError, get_time_ms
from coclick.formats.parsing import values
from coclick.messaging.protocol import Partition, TopicMetadata, list_partitions
from coclick.store.primitives import SHARD_COUNT
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.runtime.deployment import Deployment

_DATA_LOSS_REMEDY = (
    "Restore Redis from a backup that includes those records,"
    " or run `coclick accept-loss` to continue without them"
)


def _parse_start_time(setting: str) -> int:
    """Return the value of `--start` in milliseconds since the epoch; 0 for `earliest`."""
    if setting in ("earliest", "latest"):
        return 0 if setting == "earliest" else get_time_ms()
    try:
        return values.parse_timestamp("--start", setting)
    except InvalidEventError as error:
        raise CoclickError(f"{error.detail}, or earliest or latest") from None


def _is_recreated(shard_offsets: ShardOffsets, name: str, topic: TopicMetadata) -> bool:
    """Return whether the topic's id differs from the stored one. False if either is unknown."""
    return bool(topic.id and shard_offsets.get_topic_ids(name) - {topic.id})


class InputOffsets:
    """Reconciles the input offsets stored in Redis with the topics in Kafka."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._log = deployment, deployment.log

    def resolve_start_time(self) -> int:
        """Return the time from which clicks are read, and record `--start` for an empty store.

        Raise if `--start` differs from the time that the stored clicks were read from.
        """
        deployment, setting = self._deployment, self._deployment.settings.start
        configured = _parse_start_time(setting or "earliest")
        recorded = int(deployment.control.get_or_set_value("start", str(configured)))
        # `latest` means the first start, so that a restart or a replay reads the same clicks.
        if setting is None or configured == recorded or (setting == "latest" and recorded):
            return recorded
        deployment.open_state()
        shard_offsets = ShardOffsets(deployment.store)
        partitions = list_partitions(self._log, *deployment.topics.clicks)
        if any(max(shard_offsets.get_applied_offsets(p)) >= 0 for p in partitions):
            time = datetime.fromtimestamp(recorded / 1000, UTC).isoformat()
            raise CoclickError(
                f"--start {setting} cannot take effect: this deployment has read the clicks from"
                f" --start {time if recorded else 'earliest'}. Remove --start, or stop the"
                f" workers, delete the Redis keys {deployment.settings.namespace}:* and start again"
            )
        deployment.control.replace_value("start", str(configured))
        return configured

    def _get_initial_offset(self, partition: Partition) -> int:
        """Return the first offset to read from a new partition. `--start` affects only clicks."""
        is_clicks = partition[0] in self._deployment.topics.clicks
        if is_clicks and (start_time := self.resolve_start_time()):
            return self._log.get_offset_for_time(partition, start_time)
        return self._log.get_start_offsets([partition])[partition]

    def validate_topic_ids(
        self, shard_offsets: ShardOffsets, topics: Collection[str]
    ) -> dict[str, str]:
        """Return the topic ids by name. Raise if one of `topics` is missing or was recreated."""
        metadata = self._log.describe_topics(topics)
        for name in topics:
            if name not in metadata:
                raise UnavailableError(f"the topic {name} is missing: restore or recreate it")
            if _is_recreated(shard_offsets, name, metadata[name]):
                raise CoclickError(
                    f"the topic {name} was recreated. If it is a copy with the same offsets, run"
                    " `coclick adopt-topics`. If its records are new, run `coclick accept-loss`"
                    " to read it from its start offset"
                )
            # The broker may have been upgraded to a version with topic ids.
            if metadata[name].id and not shard_offsets.get_topic_ids(name):
                shard_offsets.adopt_topic(name, metadata[name].id)
        return {name: topic.id for name, topic in metadata.items()}

    def resolve_start_offset(self, partition: Partition) -> int:
        """Return the offset at which to resume `partition`. Raise if records were lost."""
        store, (topic, number) = self._deployment.store, partition
        # A store that seems empty may have been restored from a backup in the older format.
        self._deployment.open_state()
        # Read `start` before the stored offsets and `end` after them, or concurrent traffic could
        # be mistaken for data loss.
        start = self._log.get_start_offsets([partition])[partition]
        shard_offsets = ShardOffsets(store)
        topic_id = self.validate_topic_ids(shard_offsets, [topic])[topic]
        if min(shard_offsets.get_applied_offsets(partition)) < 0:
            initial_offset = self._get_initial_offset(partition)
            group_id = self._deployment.topics.get_group_id("ingest")
            committed = self._log.get_committed_offsets(group_id)
            if partition in committed and initial_offset == start > 0:
                raise CoclickError(
                    f"Redis has lost its state, and Kafka no longer has {topic}[{number}] before"
                    f" offset {start}. {_DATA_LOSS_REMEDY}"
                )
            shard_offsets.initialize_partition(partition, topic_id, initial_offset)
            shard_offsets = ShardOffsets(store)
        applied = shard_offsets.get_applied_offsets(partition)
        end = self._log.get_end_offsets([partition])[partition]
        if min(applied) < 0:
            raise UnavailableError(f"Redis was emptied: it has no offset for {topic}[{number}]")
        if min(applied) < start:
            raise CoclickError(
                f"retention removed offsets {min(applied)} to {start - 1} of {topic}[{number}]"
                f" before they were counted. {_DATA_LOSS_REMEDY}"
            )
        if max(applied) > end:
            # A newly elected leader can briefly report a stale end offset.
            raise UnavailableError(
                f"{topic}[{number}] ends at {end}, before the stored offset {max(applied)}."
                " If Kafka has lost records, run `coclick accept-loss`"
            )
        if shard_offsets.get_resume_offset(partition) < start:
            shard_offsets.mark_done({partition: start})
        return max(shard_offsets.get_resume_offset(partition), start)

    def adopt_topics(self) -> list[str]:
        """Store the new ids of all recreated topics, keeping their offsets. Return a message each.

        Raise, and change nothing, if any partition ends before its stored offset.
        """
        topics = self._log.describe_topics(self._deployment.topics.inputs)
        shard_offsets = ShardOffsets(self._deployment.store)
        recreated = [name for name in topics if _is_recreated(shard_offsets, name, topics[name])]
        for name in recreated:
            end_offsets = self._log.get_end_offsets(list_partitions(self._log, name))
            for number in count():
                applied = max(shard_offsets.get_applied_offsets((name, number)))
                end = end_offsets.get((name, number), 0)
                if applied < 0 and number >= len(end_offsets):
                    break
                if applied > end:
                    raise CoclickError(
                        f"{name}[{number}] ends at {end}, before the stored offset {applied}:"
                        " it is not a whole copy with the same offsets, so nothing was changed"
                    )
        for name in recreated:
            shard_offsets.adopt_topic(name, topics[name].id)
        return [f"{name} resumes from the offsets in Redis" for name in recreated]

    def accept_loss(self) -> Iterator[str]:
        """Clamp the stored offsets to the range that Kafka has. Yield a message for each change."""
        topics = self._log.describe_topics(self._deployment.topics.inputs)
        shard_offsets = ShardOffsets(self._deployment.store)
        for partition in list_partitions(self._log, *topics):
            (topic, number), applied = partition, shard_offsets.get_applied_offsets(partition)
            start = self._log.get_start_offsets([partition])[partition]
            end = self._log.get_end_offsets([partition])[partition]
            if _is_recreated(shard_offsets, topic, topics[topic]):
                offsets = [start] * SHARD_COUNT
            else:
                initial = self._get_initial_offset(partition) if min(applied) < 0 else start
                offsets = [min(max(old, start), end) if old >= 0 else initial for old in applied]
                if offsets == applied:
                    continue
            if not shard_offsets.reset_offsets(partition, topics[topic].id, offsets):
                raise CoclickError(
                    f"the stored offsets of {topic}[{number}] changed concurrently:"
                    " stop ingest, and run this command again"
                )
            yield f"{topic}[{number}] resumes from offset {min(offsets)}"
