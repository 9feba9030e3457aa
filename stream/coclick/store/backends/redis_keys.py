"""The mapping from shards, tables and fields to Redis keys.

A table that grows with the site is split over many hashes, its buckets, because ElastiCache will
not move a slot that has a key over 256 MB, and Redis itself blocks while it moves one. The keys of
a shard share a hash tag, so that one script can write them all.
"""

from collections import defaultdict
from collections.abc import Sequence

# A prime, so that every byte of a field affects its bucket. `apply.lua` uses the same function.
BUCKET_COUNT = 31
# Tables that stay small, and so are stored under a single key.
_SINGLE_KEY_TABLES = frozenset(
    {"layout", "progress", "counts", "days", "cleaned", "rules", "workers", "feed"}
)
# The prefix of tables that await migration. They are single keys too.
STAGING_PREFIX = "old."
# The layout's key is unversioned, because every release reads the format version from it. The
# progress table moves with each format, which fences older workers. The rest are as in format 2.
_VERSIONED_NAMES = {"layout": "layout", "progress": "3:progress"}


class RedisKeys:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._bucket_keys: dict[tuple[int, str], list[str]] = {}

    def get_unversioned_key(self, shard: int, table: str) -> str:
        return f"{self._namespace}:{{{self._namespace}.{shard}}}:{table}"

    def get_key_prefix(self, shard: int, table: str) -> str:
        """Return the key of a single-key table, or the prefix that precedes a bucket's number."""
        key = self.get_unversioned_key(shard, _VERSIONED_NAMES.get(table) or f"2:{table}")
        return key if is_single_key(table) else f"{key}#"

    def get_bucket_keys(self, shard: int, table: str) -> list[str]:
        if not (keys := self._bucket_keys.get((shard, table))):
            prefix = self.get_key_prefix(shard, table)
            keys = (
                [prefix]
                if is_single_key(table)
                else [f"{prefix}{bucket}" for bucket in range(BUCKET_COUNT)]
            )
            self._bucket_keys[shard, table] = keys
        return keys


def is_single_key(table: str) -> bool:
    return table in _SINGLE_KEY_TABLES or table.startswith(STAGING_PREFIX)


def group_by_bucket(table: str, fields: Sequence[bytes]) -> dict[int, list[int]]:
    """Return the indices of `fields` in each non-empty bucket."""
    bucket_count, indices = 1 if is_single_key(table) else BUCKET_COUNT, defaultdict(list)
    for index, field_number in enumerate(map(int.from_bytes, fields)):
        indices[field_number % bucket_count].append(index)
    return indices
