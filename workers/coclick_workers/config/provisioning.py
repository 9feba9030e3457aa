"""Topic specifications, and the creation or reconciliation of topics to match them.

An existing topic may be misconfigured: by default Kafka auto-creates any topic that a client asks
about, with one partition and a week's retention.
"""

import logging
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from coclick.errors import CoclickError, RejectedError
from coclick.messaging.protocol import Log, list_partitions

logger = logging.getLogger(__name__)

_NO_EXPIRY = {"retention.ms": "-1", "retention.bytes": "-1"}


class RetentionPolicy(Enum):
    """Which records a topic must keep. The values are used in error messages."""

    COMPACTED = "the latest record of each key, for ever"
    UNLIMITED = "its records for ever"
    # Not compacted: compaction rejects records without a key, and drops those with a repeated key.
    TIME_LIMITED = "every record until it expires"


class TopicSpec(NamedTuple):
    name: str
    partition_count: int
    retention: RetentionPolicy
    # Entries are dropped, last first, while the broker rejects the topic's creation.
    optional_config: Mapping[str, str] = {}
    # If the user chose the name, the topic may contain another application's records.
    is_user_named: bool = False
    can_add_partitions: bool = True

    @property
    def required_config(self) -> dict[str, str]:
        is_compacted = self.retention is RetentionPolicy.COMPACTED
        policy = {"cleanup.policy": "compact" if is_compacted else "delete"}
        return policy | (_NO_EXPIRY if self.retention is RetentionPolicy.UNLIMITED else {})

    def get_config_changes(self, config: Mapping[str, str]) -> dict[str, str]:
        """Return the changes that `config` needs. Empty if the broker hides the config."""
        if not (policy := config.get("cleanup.policy")):
            return {}
        limits = [name for name in _NO_EXPIRY if "delete" in policy and _is_limit(config.get(name))]
        if self.retention is RetentionPolicy.UNLIMITED:
            return {name: _NO_EXPIRY[name] for name in limits}
        if self.retention is RetentionPolicy.COMPACTED:
            return self.required_config if limits or "compact" not in policy else {}
        return self.required_config if "compact" in policy else {}

    def format_config_error(self, config: Mapping[str, str]) -> str:
        """Describe how `config` violates the retention policy, or return "" if it does not."""
        changes = self.get_config_changes(config)
        actual = format_config({name: config[name] for name in changes})
        message = f"the topic {self.name} has {actual}, but must keep {self.retention.value}"
        return f"{message}: set {format_config(changes)}" if changes else ""


def _is_limit(value: str | None) -> bool:
    return bool(value and not value.startswith("-"))


def format_config(config: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def ensure_topics(log: Log, specs: Sequence[TopicSpec]) -> None:
    """Create missing topics and reconcile existing ones. Raise if one cannot be reconciled."""
    configs = log.get_topic_configs(log.describe_topics([spec.name for spec in specs]))
    for spec in specs:
        if spec.name not in configs:
            _create_topic(log, spec)
            # Another client may have created it first, with another config.
            configs |= log.get_topic_configs([spec.name])
        if spec.get_config_changes(configs[spec.name]):
            _reconcile_topic(log, spec, configs[spec.name])


def _create_topic(log: Log, spec: TopicSpec) -> None:
    optional_config, dropped_config = dict(spec.optional_config), dict[str, str]()
    while True:
        try:
            log.create_topic(
                spec.name, spec.partition_count, spec.required_config | optional_config
            )
            break
        except RejectedError:
            if not optional_config:
                raise
            dropped_config.update([optional_config.popitem()])
    if dropped_config:
        logger.warning(
            "Kafka accepted the topic %s only without %s", spec.name, format_config(dropped_config)
        )


def _reconcile_topic(log: Log, spec: TopicSpec, config: Mapping[str, str]) -> None:
    is_unused = is_topic_unused(log, spec.name)
    if spec.is_user_named and not is_unused:
        raise CoclickError(f"{spec.format_config_error(config)}, or name another topic")
    # Add partitions first: a worker that sees a correct config treats the partition count as final.
    if is_unused and spec.can_add_partitions:
        try_add_partitions(log, spec)
    try:
        log.alter_topic_config(spec.name, spec.get_config_changes(config))
    except RejectedError as error:
        raise CoclickError(f"{spec.format_config_error(config)} yourself, since {error}") from None
    logger.warning(
        "set %s on the topic %s", format_config(spec.get_config_changes(config)), spec.name
    )
    for name, value in spec.optional_config.items():
        try:
            log.set_config_defaults(spec.name, {name: value})
        except RejectedError as error:
            logger.warning("skipped the optional setting %s=%s: %s", name, value, error)


def is_topic_unused(log: Log, topic: str) -> bool:
    """Return True if no record has ever been written to `topic`."""
    return not any(log.get_end_offsets(list_partitions(log, topic)).values())


def try_add_partitions(log: Log, spec: TopicSpec) -> None:
    """Grow the topic to the specified partition count. Log a warning if the broker rejects it."""
    try:
        if len(list_partitions(log, spec.name)) < spec.partition_count:
            log.add_partitions(spec.name, spec.partition_count)
    except RejectedError as error:
        logger.warning(
            "%s has fewer than %d partitions: %s", spec.name, spec.partition_count, error
        )
