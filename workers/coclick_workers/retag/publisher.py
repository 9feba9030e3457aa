"""Publishing of changed rankings to the tags topic."""

from collections.abc import Sequence
from datetime import UTC, datetime

from coclick.arrays.types import Slots
from coclick.catalogue.history import SuggestionHistory
from coclick.events.records import Result, get_time_ms
from coclick.formats.writers.results import encode_result
from coclick.messaging.messages import compute_partitions
from coclick.messaging.protocol import Message
from coclick.store.tables import suggestions
from coclick.tagging import hysteresis
from coclick.tagging.tagger import Ranking, Tagger
from coclick_workers.retag.last_records import LastRecord
from coclick_workers.retag.published import PublishedResults
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.topics.results import HISTORY_HEADER


def publish_results(
    deployment: Deployment,
    published: PublishedResults,
    tagger: Tagger,
    slots: Slots,
    rankings: Sequence[Ranking | None],
    histories: Sequence[bytes],
    exact: bool,
) -> None:
    """Publish each ranking that differs from its video's last record. None is a deleted video.

    With `exact`, any difference is published; otherwise only one above the hysteresis threshold.
    """
    catalogue, keys = tagger.catalogue, tagger.catalogue.keys[slots]
    partitions = compute_partitions(keys, deployment.tag_partition_count).tolist()
    now = datetime.now(UTC).replace(microsecond=0)
    last_records = published.records.get(keys)
    messages, new_records, changed_histories = [], {}, {}
    for slot, key, ranking, last_record, history, partition in zip(
        slots.tolist(), keys.tolist(), rankings, last_records, histories, partitions, strict=True
    ):
        is_hidden = bool(ranking) and not catalogue.visible[slot]
        is_toggled = is_hidden != last_record.is_hidden
        if not (is_toggled or _should_publish(last_record, ranking, tagger, exact)):
            continue
        video, value, summary = catalogue.ids[slot], None, None
        if ranking:
            result = Result(
                video, ranking.tags, ranking.search_terms, tagger.model.id, now, not is_hidden
            )
            value = encode_result(result, deployment.settings.result_format)
            summary = hysteresis.ResultSummary.from_result(ranking)
            if (new_history := _extend_history(history, ranking)) != history:
                history = changed_histories[key] = new_history
        else:
            history = b""
        headers = [(HISTORY_HEADER, history)] if history else []
        headers += deployment.writer_identity.to_headers()
        messages.append(Message(deployment.topics.tags, value, video.encode(), partition, headers))
        new_records[key] = history, not ranking, summary, is_hidden
    # Store the histories first, so that a suggestion is recorded before it can be written back.
    suggestions.write_histories(deployment.store, changed_histories)
    if offsets := deployment.log.send(messages):
        sent = zip(offsets, new_records.items(), strict=True)
        published.update_records({key: LastRecord(offset, *rest) for offset, (key, rest) in sent})
    tombstone_count = sum(message.value is None for message in messages)
    metrics.RESULTS.labels("tombstone").inc(tombstone_count)
    metrics.RESULTS.labels("published").inc(len(messages) - tombstone_count)
    metrics.RESULTS.labels("unchanged").inc(len(slots) - len(messages))


def _should_publish(
    last_record: LastRecord, ranking: Ranking | None, tagger: Tagger, exact: bool
) -> bool:
    if ranking is None:
        return not last_record.is_tombstone
    if (previous := last_record.result) is None:
        return True
    if exact:
        return hysteresis.has_changed(previous, ranking)
    return hysteresis.exceeds_publish_threshold(previous, ranking, tagger.options)


def _extend_history(history: bytes, ranking: Ranking) -> bytes:
    """Return the packed suggestion `history` updated with the tags of `ranking`."""
    added = [(tag.tag, tag.score) for tag in ranking.tags if not tag.given]
    given = [tag.tag for tag in ranking.tags if tag.given]
    return SuggestionHistory.unpack(history).record_result(added, given, get_time_ms()).pack()
