"""The names and specifications of a deployment's topics, and its consumer group ids."""

import re
import secrets
from collections.abc import Iterator

from coclick.errors import CoclickError
from coclick.formats.parsing.mapping import InputKind
from coclick.messaging.protocol import Log, Message
from coclick_workers.config.provisioning import (
    RetentionPolicy,
    TopicSpec,
    ensure_topics,
    is_topic_unused,
    try_add_partitions,
)
from coclick_workers.config.settings import Settings

WORKER_NAMES = ("ingest", "learn", "retag")
# The latest verdict wins, so all verdicts must be timestamped by one clock: the broker's.
_BROKER_TIMESTAMP_CONFIG = {"message.timestamp.type": "LogAppendTime"}
_THREE_DAY_RETENTION_CONFIG = {
    "retention.ms": str(3 * 86_400_000),
    "segment.ms": str(86_400_000 // 4),
}
# Without it, Kafka may keep a superseded result, including an erased search term, indefinitely.
MAX_COMPACTION_LAG_CONFIG = {"max.compaction.lag.ms": str(7 * 86_400_000)}


def build_permanent_message(topic: str, value: bytes) -> Message:
    """Return a message for partition 0 with a unique key, so that compaction never removes it.

    Some brokers offer unlimited retention only on compacted topics.
    """
    return Message(topic, value, secrets.token_bytes(12), 0)


class Topics:
    """The validated topic names of one deployment."""

    def __init__(self, settings: Settings) -> None:
        self._settings, namespace = settings, settings.namespace
        click_topics = [
            name.strip() for value in settings.clicks_topic for name in value.split(",")
        ]
        self.clicks = list(dict.fromkeys(filter(None, click_topics))) or [f"{namespace}.clicks"]
        self.videos = settings.videos_topic or f"{namespace}.videos"
        self.verdicts = settings.verdicts_topic or f"{namespace}.verdicts"
        self.tags = settings.tags_topic or f"{namespace}.tags"
        self.rejects = settings.rejects_topic or f"{namespace}.rejects"
        self.triplets, self.touched = f"{namespace}.triplets", f"{namespace}.touched"
        self.control = settings.control_topic or f"{namespace}.control"
        self.joined = f"{namespace}.joined"
        self.sent = f"{namespace}.sent"
        self.inputs = [self.videos, self.verdicts, *self.clicks, self.joined]
        internal = self.triplets, self.touched, self.control, self.sent
        names = [*self.inputs, self.tags, self.rejects, *internal]
        for name in (namespace, *names):
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
                raise CoclickError(
                    f"{name!r} is not a valid topic name: use letters, digits, . _ and -"
                )
            if names.count(name) > 1:
                raise CoclickError(self._format_duplicate_error(name))

    def _format_duplicate_error(self, name: str) -> str:
        names_by_flag = {
            "--clicks-topic": self.clicks,
            "--videos-topic": [self.videos],
            "--verdicts-topic": [self.verdicts],
            "--tags-topic": [self.tags],
            "--rejects-topic": [self.rejects],
            "--control-topic": [self.control] if self._settings.control_topic else [],
        }
        flags = [flag for flag, names in names_by_flag.items() if name in names]
        first, second, *_ = *flags, "an internal topic"
        return f"{first} and {second} are both {name!r}: topic names must be distinct"

    def get_event_kind(self, topic: str) -> InputKind:
        """Return the kind of events on the input topic `topic`."""
        kinds: dict[str, InputKind] = {self.videos: "videos", self.verdicts: "verdicts"}
        return kinds.get(topic, "clicks")

    def get_group_id(self, worker: str) -> str:
        return f"{self._settings.group_prefix or self._settings.namespace}.{worker}"

    def get_specs(self, tag_partition_count: int) -> list[TopicSpec]:
        """Return the specs of the topics that coclick manages: all but user-named input topics."""
        return [
            *self._get_input_specs(),
            self._get_tags_spec(),
            *self._get_internal_specs(tag_partition_count),
        ]

    def _get_input_specs(self) -> list[TopicSpec]:
        namespace, partition_count = self._settings.namespace, self._settings.partitions
        specs = [
            TopicSpec(f"{namespace}.clicks", partition_count, RetentionPolicy.TIME_LIMITED),
            TopicSpec(f"{namespace}.videos", partition_count, RetentionPolicy.UNLIMITED),
            TopicSpec(
                f"{namespace}.verdicts", 1, RetentionPolicy.UNLIMITED, _BROKER_TIMESTAMP_CONFIG
            ),
            TopicSpec(self.joined, partition_count, RetentionPolicy.TIME_LIMITED),
            TopicSpec(self.sent, 1, RetentionPolicy.UNLIMITED),
        ]
        return [spec for spec in specs if spec.name in (*self.inputs, self.sent)]

    def _get_tags_spec(self) -> TopicSpec:
        is_user_named = self.tags != f"{self._settings.namespace}.tags"
        return TopicSpec(
            self.tags,
            self._settings.partitions,
            RetentionPolicy.COMPACTED,
            MAX_COMPACTION_LAG_CONFIG,
            is_user_named,
        )

    def _get_internal_specs(self, tag_partition_count: int) -> list[TopicSpec]:
        is_user_named = self.rejects != f"{self._settings.namespace}.rejects"
        return [
            TopicSpec(
                self.touched,
                tag_partition_count,
                RetentionPolicy.TIME_LIMITED,
                _THREE_DAY_RETENTION_CONFIG,
            ),
            TopicSpec(self.triplets, 1, RetentionPolicy.TIME_LIMITED, _THREE_DAY_RETENTION_CONFIG),
            TopicSpec(self.control, 1, RetentionPolicy.UNLIMITED),
            TopicSpec(
                self.rejects,
                1,
                RetentionPolicy.TIME_LIMITED,
                _THREE_DAY_RETENTION_CONFIG,
                is_user_named,
            ),
        ]

    def ensure_inputs(self, log: Log) -> None:
        """Create or reconcile the default input topics, and check that user-named ones exist.

        A user-named topic is never created, since a misspelt name would look healthy.
        """
        managed = self._get_input_specs()
        known = {*log.describe_topics(self.inputs), *(spec.name for spec in managed)}
        for name in self.inputs:
            if name not in known:
                raise CoclickError(f"the topic {name} does not exist: check its name, or create it")
        ensure_topics(log, managed)

    def ensure_all(self, log: Log) -> int:
        """Create or reconcile every topic. Return the partition count of the tags topic."""
        self.ensure_inputs(log)
        # A misspelt name would start without the blocks and erasures.
        is_shared = self.control != f"{self._settings.namespace}.control"
        if is_shared and not log.describe_topics([self.control]):
            raise CoclickError(f"the topic {self.control} does not exist: check --control-topic")
        # Once a deployment has run (`touched` exists), its state depends on that partition count.
        ensure_topics(
            log,
            [
                self._get_tags_spec()._replace(
                    can_add_partitions=not log.describe_topics([self.touched])
                )
            ],
        )
        partition_count = log.describe_topics([self.tags])[self.tags].partition_count
        ensure_topics(log, internal := self._get_internal_specs(partition_count))
        for spec in internal:
            if spec.name in (self.touched, self.triplets):
                self._check_partition_count(log, spec)
        return partition_count

    def _check_partition_count(self, log: Log, spec: TopicSpec) -> None:
        """Raise unless the topic has the specified partition count.

        An unused one is grown first.
        """

        def get_partition_count() -> int:
            return log.describe_topics([spec.name])[spec.name].partition_count

        if get_partition_count() == spec.partition_count:
            return
        remedy = (
            f"Partitions may be added only to input topics, never to {self.tags} or the internal"
            " ones. If the tags topic has grown, give a new --tags-topic with as many partitions as"
            f" it had. Otherwise stop the workers, and delete {spec.name}"
        )
        if is_topic_unused(log, spec.name) and is_topic_unused(log, self.tags):
            try_add_partitions(log, spec)
            remedy = "It is empty, so delete it, or create it as `coclick topics` prints"
        if get_partition_count() != spec.partition_count:
            raise CoclickError(
                f"{spec.name} has {get_partition_count()} partitions and needs"
                f" {spec.partition_count}. {remedy}"
            )

    def find_config_errors(self, log: Log) -> list[str]:
        """Describe each managed topic whose config would lose records."""
        specs = self.get_specs(self._settings.partitions)
        configs = log.get_topic_configs([spec.name for spec in specs])
        return list(filter(None, (spec.format_config_error(configs[spec.name]) for spec in specs)))

    def find_config_warnings(self, log: Log) -> Iterator[str]:
        """Yield startup warnings for hidden configs and for user-named inputs that lose records."""
        managed = [spec.name for spec in self.get_specs(self._settings.partitions)]
        configs = log.get_topic_configs({*managed, *self.inputs})
        if hidden := [name for name in managed if not configs[name]]:
            yield (
                f"Kafka does not show the settings of {', '.join(hidden)}: allow DescribeConfigs,"
                " or compare them with `coclick topics` yourself"
            )
        for name in (name for name in self.inputs if name not in managed):
            retention = (
                RetentionPolicy.UNLIMITED
                if name in (self.videos, self.verdicts)
                else RetentionPolicy.TIME_LIMITED
            )
            if error := TopicSpec(name, 1, retention).format_config_error(configs[name]):
                yield f"for Redis to be rebuilt from it, {error}"
