"""Each shard's offset in each input partition: the basis of exactly-once counting.

The `applied` offset advances in the same transaction as the counters, with its old value as a
precondition. That fences a replaced worker and rejects a repeated call. The `done` offset follows
once the output is in Kafka.
"""

from collections.abc import Iterable, Mapping

from coclick.store.primitives import (
    SHARD_COUNT,
    Precondition,
    Set,
    SetIfAbsent,
    SetIfGreater,
    Store,
    WriteBatch,
    encode_int,
)

TABLE = "progress"
# The revision of the rules, and the number of transactions that have freed videos.
RULES_REVISION_FIELD, DELETION_EPOCH_FIELD = b"rules", b"freeings"
# A topic and a partition number.
Partition = tuple[str, int]


def _get_offset_field(kind: str, partition: Partition) -> bytes:
    return f"{kind}/{partition[0]}/{partition[1]}".encode()


def _get_topic_id_field(topic: str) -> bytes:
    return f"id/{topic}".encode()


class ShardOffsets:
    """A snapshot of every shard's offsets. A missing offset reads as -1."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shards = store.get_all(TABLE)

    def _get_integers(self, field: bytes) -> list[int]:
        return [int(shard.get(field, -1)) for shard in self._shards]

    def get_applied_offsets(self, partition: Partition) -> list[int]:
        return self._get_integers(_get_offset_field("applied", partition))

    def get_resume_offset(self, partition: Partition) -> int:
        """Return the minimum `done` offset over all shards."""
        return min(self._get_integers(_get_offset_field("done", partition)))

    def get_topic_ids(self, topic: str) -> set[str]:
        """Return the stored ids of `topic`. An unknown id is stored as "" or, formerly, "None"."""
        return {shard.get(_get_topic_id_field(topic), b"").decode() for shard in self._shards} - {
            "",
            "None",
        }

    def adopt_topic(self, topic: str, topic_id: str) -> None:
        """Declare that the stored offsets refer to the topic with `topic_id`."""
        operation = Set(TABLE, [_get_topic_id_field(topic)], [topic_id.encode()])
        self._store.apply([(shard, [operation]) for shard in range(SHARD_COUNT)])

    def get_rules_revisions(self) -> set[int]:
        return {max(revision, 0) for revision in self._get_integers(RULES_REVISION_FIELD)}

    def get_deletion_epochs(self) -> list[int]:
        return self._get_integers(DELETION_EPOCH_FIELD)

    def is_behind(self, offsets: Mapping[Partition, int]) -> bool:
        return any(
            max(min(self.get_applied_offsets(partition)), 0) < offset
            for partition, offset in offsets.items()
        )

    def begin_batch(self, end_offsets: Mapping[Partition, int]) -> WriteBatch:
        """Return transactions that advance `applied`, if it is unchanged since this snapshot.

        They also require the same rules revision, so that no batch is applied after an erasure that
        it has not seen, and the same deletion epoch, because the batch may assume that a video's id
        is stored.
        """
        writes, fields = (
            WriteBatch(),
            [_get_offset_field("applied", partition) for partition in end_offsets],
        )
        for operations, shard in zip(writes.shards, self._shards, strict=True):
            guarded_fields = [*fields, RULES_REVISION_FIELD, DELETION_EPOCH_FIELD]
            operations.append(
                Precondition(
                    TABLE, guarded_fields, [shard.get(field, b"") for field in guarded_fields]
                )
            )
            operations.append(
                SetIfGreater(TABLE, fields, list(map(encode_int, end_offsets.values())))
            )
        return writes

    def mark_done(self, end_offsets: Mapping[Partition, int]) -> bool:
        """Advance `done` on the shards whose `applied` is still as `begin_batch` set it."""
        writes, fields = (
            WriteBatch(),
            [_get_offset_field("applied", partition) for partition in end_offsets],
        )
        for operations, shard in zip(writes.shards, self._shards, strict=True):
            expected_offsets = (
                max(int(shard.get(_get_offset_field("applied", partition), -1)), end)
                for partition, end in end_offsets.items()
            )
            operations.append(Precondition(TABLE, fields, list(map(encode_int, expected_offsets))))
            done_fields = [_get_offset_field("done", partition) for partition in end_offsets]
            operations.append(
                SetIfGreater(TABLE, done_fields, list(map(encode_int, end_offsets.values())))
            )
        return writes.apply(self._store)

    def initialize_partition(self, partition: Partition, topic_id: str, offset: int) -> None:
        """Set the starting offset on the shards that have none for `partition`."""
        operation = SetIfAbsent(TABLE, *_encode_position(partition, topic_id, offset))
        self._store.apply([(shard, [operation]) for shard in range(SHARD_COUNT)])

    def reset_offsets(self, partition: Partition, topic_id: str, offsets: Iterable[int]) -> bool:
        """Set each shard to an operator's offset, unless it has advanced since this snapshot."""
        writes, field = WriteBatch(), _get_offset_field("applied", partition)
        for operations, shard, offset in zip(writes.shards, self._shards, offsets, strict=True):
            operations.append(Precondition(TABLE, [field], [shard.get(field, b"")]))
            operations.append(Set(TABLE, *_encode_position(partition, topic_id, offset)))
        return writes.apply(self._store)


def _encode_position(
    partition: Partition, topic_id: str, offset: int
) -> tuple[list[bytes], list[bytes]]:
    fields = [
        _get_offset_field("applied", partition),
        _get_offset_field("done", partition),
        _get_topic_id_field(partition[0]),
    ]
    return fields, [encode_int(offset), encode_int(offset), topic_id.encode()]
