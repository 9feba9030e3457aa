"""A `Store` on Redis, Redis Cluster or Valkey."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import accumulate, batched, chain, compress, islice
from typing import Any

import msgpack
from redis import exceptions

from coclick.errors import CoclickError
from coclick.store.backends.redis_client import RedisClient
from coclick.store.backends.redis_keys import BUCKET_COUNT, RedisKeys, group_by_bucket
from coclick.store.primitives import (
    MAX_FEED_LENGTH,
    SHARD_COUNT,
    FeedEntry,
    Increment,
    MergeEdges,
    Operation,
    Precondition,
    Set,
    SetIfAbsent,
    SetIfGreater,
    SetIfNewer,
    Transaction,
)

_APPLY_SCRIPT = files(__package__).joinpath("apply.lua").read_bytes()
_SCAN_PAGE_SIZE = 1000
_FEED_PAGE_SIZE = 100
# ElastiCache Serverless rejects a request with more than 3,999 arguments.
_MAX_FIELDS_PER_REQUEST = 3000
# The name under which `apply.lua` handles each operation.
_LUA_OPERATION_NAMES: dict[type[Operation], str] = {
    Precondition: "Expect",
    Increment: "Add",
    SetIfGreater: "Max",
    Set: "Set",
    SetIfAbsent: "Fill",
    SetIfNewer: "PutIfNewer",
    MergeEdges: "Merge",
}


class RedisStore:
    """Connects on first use. `observe_latency` receives the seconds of each round trip."""

    def __init__(
        self,
        url: str,
        namespace: str,
        observe_latency: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self._client, self.keys, self._observe_latency = (
            RedisClient(url),
            RedisKeys(namespace),
            observe_latency,
        )

    def get(self, table: str, fields: Sequence[tuple[int, Sequence[bytes]]]) -> list[list[bytes]]:
        results = [[b""] * len(shard_fields) for _, shard_fields in fields]
        commands, destinations = [], []
        for (shard, shard_fields), values in zip(fields, results, strict=True):
            keys = self.keys.get_bucket_keys(shard, table)
            for bucket, bucket_indices in group_by_bucket(table, shard_fields).items():
                for indices in batched(bucket_indices, _MAX_FIELDS_PER_REQUEST, strict=False):
                    commands.append(
                        ("HMGET", keys[bucket], *map(shard_fields.__getitem__, indices))
                    )
                    destinations.append((values, indices))
        replies = self.execute_commands(commands)
        for (values, indices), reply in zip(destinations, replies, strict=True):
            for index, value in zip(indices, reply, strict=True):
                values[index] = value or b""
        return results

    def get_all(self, table: str) -> list[dict[bytes, bytes]]:
        shards = [self.keys.get_bucket_keys(shard, table) for shard in range(SHARD_COUNT)]
        replies = iter(self.execute_commands([("HGETALL", key) for keys in shards for key in keys]))
        return [_merge_buckets(islice(replies, len(keys))) for keys in shards]

    def scan(self, shard: int, table: str, cursor: int) -> tuple[int, dict[bytes, bytes]]:
        """`cursor` encodes a bucket and Redis's cursor within it. Small buckets share a page."""
        keys, (bucket_cursor, bucket) = (
            self.keys.get_bucket_keys(shard, table),
            divmod(cursor, BUCKET_COUNT),
        )
        sizes = (
            [] if bucket_cursor else self.execute_commands([("HLEN", key) for key in keys[bucket:]])
        )
        if fitting_count := sum(total <= _SCAN_PAGE_SIZE for total in accumulate(sizes)):
            non_empty_keys = compress(keys[bucket:], sizes[:fitting_count])
            page = _merge_buckets(
                self.execute_commands([("HGETALL", key) for key in non_empty_keys])
            )
            return (bucket + fitting_count) % len(keys), page
        [(bucket_cursor, page)] = self.execute_commands(
            [("HSCAN", keys[bucket], bucket_cursor, "COUNT", _SCAN_PAGE_SIZE)]
        )
        return bucket_cursor * BUCKET_COUNT + bucket if bucket_cursor else (bucket + 1) % len(
            keys
        ), page

    def read_feeds(self, since: Sequence[bytes | None]) -> list[list[FeedEntry]]:
        keys = [self.keys.get_key_prefix(shard, "feed") for shard in range(len(since))]
        replies = self.execute_commands(
            [
                ("XREVRANGE", key, "+", "-", "COUNT", 1)
                if start_id is None
                else ("XRANGE", key, start_id or "-", "+", "COUNT", _FEED_PAGE_SIZE)
                for key, start_id in zip(keys, since, strict=True)
            ]
        )
        return [[(entry_id, entry[b"k"]) for entry_id, entry in reply] for reply in replies]

    def apply(self, transactions: Sequence[Transaction]) -> list[bool]:
        return list(
            map(
                bool,
                self.execute_commands(
                    [self._build_script_call(*transaction) for transaction in transactions]
                ),
            )
        )

    def get_memory_usage(self) -> list[tuple[int, int]]:
        reported = [info for info in self._read_memory_info() if "used_memory" in info]
        return [(info["used_memory"], info.get("maxmemory", 0)) for info in reported]

    def check_eviction_policy(self) -> None:
        """Raise if Redis may evict keys. No key has a TTL, so only the allkeys policies can."""
        for info in self._read_memory_info():
            if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
                raise CoclickError(
                    f"Redis at {self._client.address} has maxmemory-policy {policy}, which would"
                    " drop counters without notice: set it to noeviction"
                )

    def _read_memory_info(self) -> list[dict[str, Any]]:
        # Managed services allow INFO, unlike CONFIG. An ACL may still deny it, and a serverless
        # service omits fields.
        with self._client.connect() as client, suppress(exceptions.ResponseError):
            if hasattr(client, "get_primaries"):
                nodes = map(client.get_redis_connection, client.get_primaries())
                return [node.info("memory") for node in nodes]
            return [client.info("memory")]
        return []

    def _build_script_call(self, shard: int, operations: Sequence[Operation]) -> tuple[object, ...]:
        steps = [
            step for operation in operations for step in self._encode_operation(shard, operation)
        ]
        # A script must declare every key that it may use.
        auxiliary_tables = (
            name
            for operation in operations
            if isinstance(operation, MergeEdges)
            for name in _get_auxiliary_tables(operation)
        )
        keys = [self.keys.get_bucket_keys(shard, table) for table in ("feed", *auxiliary_tables)]
        declared_keys = dict.fromkeys(chain(*keys, *(step[1] for step in steps)))
        # Redis's MessagePack predates the bin type.
        argument = msgpack.packb(steps, use_bin_type=False)
        # EVAL, not EVALSHA, because a restart or failover empties the script cache.
        return (
            "EVAL",
            _APPLY_SCRIPT,
            len(declared_keys),
            *declared_keys,
            argument,
            MAX_FEED_LENGTH,
            BUCKET_COUNT,
        )

    def _encode_operation(self, shard: int, operation: Operation) -> Iterator[tuple[Any, ...]]:
        """Yield `operation` in the form that `apply.lua` takes, once per affected bucket."""
        name, (table, fields, values) = _LUA_OPERATION_NAMES[type(operation)], operation[:3]
        tables = [table]
        last_argument: bool | list[str] = getattr(operation, "emit_change", False)
        if isinstance(operation, MergeEdges):
            tables += [operation.degree_table] if operation.degree_table else []
            last_argument = [
                self.keys.get_key_prefix(shard, table_name)
                for table_name in _get_auxiliary_tables(operation)
            ]
        keys = list(
            zip(
                *(self.keys.get_bucket_keys(shard, table_name) for table_name in tables),
                strict=True,
            )
        )
        for bucket, indices in group_by_bucket(table, fields).items():
            yield (
                name,
                keys[bucket],
                [fields[i] for i in indices],
                [values[i] for i in indices],
                last_argument,
            )

    def execute_commands(self, commands: Sequence[tuple[object, ...]]) -> list[Any]:
        """Run `commands` in one pipeline and return their replies."""
        if not commands:
            return []
        started = time.perf_counter()
        with self._client.connect() as client:
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
            # redis-py's own error would quote the command, and with it users' text.
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
        self._observe_latency(time.perf_counter() - started)
        return replies


def _get_auxiliary_tables(merge: MergeEdges) -> tuple[str, str]:
    return f"{merge.table}.spill", f"{merge.table}.sketches"


def _merge_buckets(buckets: Iterable[dict[bytes, bytes]]) -> dict[bytes, bytes]:
    return {field: value for bucket in buckets for field, value in bucket.items()}
