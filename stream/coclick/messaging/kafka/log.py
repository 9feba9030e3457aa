"""The `Log` implementation for Kafka: topic administration, offsets and consumer groups."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.structs import TopicPartition

from coclick.errors import RejectedError, UnavailableError
from coclick.messaging.kafka.connection import Connection
from coclick.messaging.kafka.consumer import KafkaLogConsumer
from coclick.messaging.kafka.producer import Producer
from coclick.messaging.protocol import (
    MAX_RECORD_BYTES,
    Consumer,
    Message,
    OffsetResolver,
    Partition,
    TopicMetadata,
)


class KafkaLog:
    """A `Log` that connects on first use. Not thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin_client: Any = None
        self._producer = Producer(connection, self.get_max_value_bytes)

    @contextmanager
    def _use_admin_client(self, action: str = "access") -> Iterator[Any]:
        with self._connection.translate_errors(action):
            if not self._admin_client:
                self._admin_client = self._connection.create_client(kafka.KafkaAdminClient)
            yield self._admin_client

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicMetadata]:
        metadata = {}
        with self._use_admin_client() as admin:
            for topic in admin.describe_topics(list(topics)):
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    metadata[topic["name"]] = TopicMetadata(
                        str(topic.get("topic_id") or ""), len(topic["partitions"])
                    )
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
        return metadata

    def create_topic(self, topic: str, partition_count: int, config: Mapping[str, str]) -> None:
        request = {topic: {"num_partitions": partition_count, "configs": config}}
        with self._use_admin_client(f"the creation of topic {topic}") as admin:
            # The client's own exception quotes the whole request before the broker's reason.
            [result] = admin.create_topics(request, raise_errors=False)["topics"]
            error = errors.for_code(result["error_code"])
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(result["error_message"])
            admin.wait_for_topics([topic])

    def add_partitions(self, topic: str, partition_count: int) -> None:
        # Raised if the topic already has at least `partition_count` partitions.
        ignore_existing = suppress(errors.InvalidPartitionsError)
        with self._use_admin_client(f"new partitions for {topic}") as admin, ignore_existing:
            admin.create_partitions({topic: partition_count})
        _wait_for_propagation(
            topic, lambda: self.describe_topics([topic])[topic].partition_count >= partition_count
        )

    def get_topic_configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        return self._describe_configs(topics, "all")

    def _describe_configs(
        self, topics: Collection[str], config_filter: str
    ) -> dict[str, dict[str, str]]:
        resources, configs = [ConfigResource("topic", name) for name in topics], dict[str, Any]()
        # For a topic that the ACLs hide, the client returns neither a config nor an error.
        with self._use_admin_client() as admin, suppress(errors.UnsupportedVersionError):
            configs = (
                admin.describe_configs(resources, config_filter=config_filter)["topic"]
                if resources
                else {}
            )
        return {
            topic: {name: entry["value"] for name, entry in configs.get(topic, {}).items()}
            for topic in topics
        }

    def alter_topic_config(self, topic: str, config: Mapping[str, str]) -> None:
        with self._use_admin_client(f"a config change to {topic}") as admin:
            change = [ConfigResource("topic", topic, dict(config))]
            result = admin.alter_configs(change, raise_on_unknown=False)["topic"][topic]
        if result != "OK":
            is_transient = any(
                name in result for name in ("TimedOut", "NotController", "UnknownTopic")
            )
            raise (UnavailableError if is_transient else RejectedError)(
                f"Kafka rejected a config change to {topic} ({result})"
            )

    def set_config_defaults(self, topic: str, config: Mapping[str, str]) -> None:
        overrides = self._describe_configs([topic], "modified")[topic]
        if missing := {name: config[name] for name in config.keys() - overrides.keys()}:
            self.alter_topic_config(topic, missing)

    def get_max_value_bytes(self, topic: str) -> int:
        limit = int(
            self.get_topic_configs([topic])[topic].get("max.message.bytes") or MAX_RECORD_BYTES
        )
        # Leave space for the batch header, a short key, and the overhead of compressing random
        # bytes.
        return max(int(min(limit, MAX_RECORD_BYTES) * 0.98) - 300, 1)

    def get_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._list_offsets(partitions, OffsetSpec.EARLIEST)

    def get_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._list_offsets(partitions, OffsetSpec.LATEST)

    def get_offset_for_time(self, partition: Partition, timestamp_ms: int) -> int:
        # Read the end offset first, so that a record arriving between the calls is not skipped.
        end = self.get_end_offsets([partition])[partition]
        offset = self._list_offsets([partition], timestamp_ms)[partition]
        return offset if offset >= 0 else end

    def _list_offsets(
        self, partitions: Collection[Partition], offset_spec: int
    ) -> dict[Partition, int]:
        request = {TopicPartition(*partition): offset_spec for partition in partitions}
        with self._use_admin_client() as admin:
            response = admin.list_partition_offsets(request, isolation_level="read_committed")
        return {
            (partition.topic, partition.partition): result.offset
            for partition, result in response.items()
        }

    def get_committed_offsets(self, group: str) -> dict[Partition, int]:
        with self._use_admin_client() as admin:
            response = admin.list_group_offsets(group)[group]
        return {
            tuple(partition): commit.offset
            for partition, commit in response.items()
            if commit.offset >= 0
        }

    def get_group_members(self, group: str) -> list[str]:
        with self._use_admin_client(f"access to the group {group}") as admin:
            response = admin.describe_groups([group])[group]
            if "Authorization" in (error := response["error"] or ""):
                raise errors.GroupAuthorizationFailedError(group)
            if error and "GroupIdNotFound" not in error:
                raise errors.CoordinatorNotAvailableError(error)
        return [member["client_id"] for member in response["members"]]

    def send(self, messages: Sequence[Message]) -> list[int]:
        return self._producer.send(messages)

    def subscribe(
        self, group: str, topics: Collection[str], offset_resolver: OffsetResolver
    ) -> Consumer:
        consumer = KafkaLogConsumer(self._connection, group, offset_resolver)
        consumer.client.subscribe(list(topics), listener=consumer.listener)
        return consumer

    def assign(
        self, partitions: Collection[Partition], offset_resolver: OffsetResolver
    ) -> Consumer:
        consumer = KafkaLogConsumer(self._connection, None, offset_resolver)
        consumer.client.assign([TopicPartition(*partition) for partition in partitions])
        return consumer

    def close(self) -> None:
        self._producer.close()
        if self._admin_client:
            self._admin_client.close()


def _wait_for_propagation(topic: str, is_visible: Callable[[], bool]) -> None:
    """Poll `is_visible` for 10 s: the controller replies before the brokers apply a change."""
    for _ in range(100):
        if is_visible():
            return
        time.sleep(0.1)
    raise UnavailableError(f"timed out waiting for Kafka's brokers to apply a change to {topic}")
