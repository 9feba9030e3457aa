"""Migration of a deployment from format 1 or 2 (release 0.1.0 or 0.2.0). Every step is idempotent.

This module has the steps that need Kafka. `coclick.store.migrations` has the rest.
"""

import logging
from collections.abc import Iterator
from itertools import batched

from coclick.errors import CoclickError, UnavailableError
from coclick.messaging.protocol import Log
from coclick.store.migrations import format1, format2, lifecycle
from coclick.store.primitives import Store
from coclick.store.tables import backfills
from coclick.store.tables.layout import FORMAT_VERSION
from coclick_workers.config.topics import MAX_COMPACTION_LAG_CONFIG, Topics
from coclick_workers.runtime.topics.send_log import SendLogEntry, read_send_log

logger = logging.getLogger(__name__)

_MAX_BATCHES_PER_ENTRY = 10_000


def migrate_deployment(store: Store, log: Log, topics: Topics) -> Iterator[None]:
    """Run the migration, if one is pending. Yields between chunks of work."""
    if not lifecycle.is_migration_pending(store):
        return
    logger.info("migrating the state in Redis to format %d", FORMAT_VERSION)
    lifecycle.fence_old_workers(store)
    _set_max_compaction_lag(log, topics.tags)
    yield from format1.convert_tables(store)
    _copy_batch_ids_to_send_log(store, log, topics)
    yield from format2.convert_tables(store)
    yield from lifecycle.restore_offsets(store)
    logger.info("the state in Redis is now in format %d", FORMAT_VERSION)


def warn_if_send_log_is_pending(log: Log, topics: Topics) -> None:
    """Warn if the deployment exists but has no send log, which format 1 lacked."""
    if not log.describe_topics([topics.sent]) and log.describe_topics([topics.control]):
        logger.warning("rows sent by 0.1.0 cannot be detected until the workers are upgraded")


def _set_max_compaction_lag(log: Log, topic: str) -> None:
    try:
        log.set_config_defaults(topic, MAX_COMPACTION_LAG_CONFIG)
    except UnavailableError:
        raise
    except CoclickError as error:
        [(name, value)] = MAX_COMPACTION_LAG_CONFIG.items()
        logger.warning("set %s=%s on %s yourself, since %s", name, value, topic, error)


def _copy_batch_ids_to_send_log(store: Store, log: Log, topics: Topics) -> None:
    """Format 1 stored the ids of backfill batches only in Redis, and without their files."""
    watermarks = backfills.read_min_watermarks(store)
    for entry in read_send_log(log, topics):
        for batch_id in entry.batches:
            watermarks.pop(batch_id, None)
    for chunk in batched(watermarks.items(), _MAX_BATCHES_PER_ENTRY, strict=False):
        log.send([SendLogEntry(None, dict(chunk)).to_message(topics.sent)])
