"""Detection and fencing of earlier formats' Redis keys, which `Store` cannot address.

The in-memory store never outlives its process, so there is nothing to do for it.
"""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Protocol, runtime_checkable

from coclick.store.backends.redis_keys import STAGING_PREFIX, RedisKeys
from coclick.store.primitives import SHARD_COUNT, Store
from coclick.store.tables import progress

_FORMAT_1_SCRIPT = files(__package__).joinpath("format1_fence.lua").read_bytes()
_FORMAT_2_SCRIPT = files(__package__).joinpath("format2_fence.lua").read_bytes()


@runtime_checkable
class _RedisBacked(Protocol):
    """Matches `RedisStore` without importing redis-py, which the file commands do not need."""

    keys: RedisKeys

    def execute_commands(self, commands: Sequence[tuple[object, ...]]) -> list[Any]: ...


def _get_old_progress_keys(keys: RedisKeys, shard: int) -> tuple[str, str, str]:
    """Return the progress table's format 1 key, format 2 key and staging key."""
    return (
        keys.get_unversioned_key(shard, progress.TABLE),
        keys.get_unversioned_key(shard, f"2:{progress.TABLE}"),
        keys.get_key_prefix(shard, STAGING_PREFIX + progress.TABLE),
    )


def has_unmigrated_shard(store: Store) -> bool:
    """Return whether a shard's progress table is still under an earlier or the staging key."""
    if not isinstance(store, _RedisBacked):
        return False
    keys = (
        key for shard in range(SHARD_COUNT) for key in _get_old_progress_keys(store.keys, shard)
    )
    return b"hash" in store.execute_commands([("TYPE", key) for key in keys])


def fence_earlier_formats(store: Store, format1_destinations: Mapping[str, str]) -> None:
    """Stage each shard's offsets, and make every use of the earlier formats' keys for them fail.

    Format 1's tables are renamed to `format1_destinations`. Atomic for each format and shard, and
    idempotent.
    """
    if not isinstance(store, _RedisBacked):
        return
    commands: list[tuple[object, ...]] = []
    for shard in range(SHARD_COUNT):
        format1_key, format2_key, staging_key = _get_old_progress_keys(store.keys, shard)
        keys = [format1_key]
        for table, destination in format1_destinations.items():
            keys.append(store.keys.get_unversioned_key(shard, table))
            keys.append(store.keys.get_key_prefix(shard, destination))
        for table in format1_destinations:
            keys += store.keys.get_bucket_keys(shard, table)
        commands.append(("EVAL", _FORMAT_1_SCRIPT, len(keys), *keys, len(format1_destinations)))
        current_key = store.keys.get_key_prefix(shard, progress.TABLE)
        commands.append(("EVAL", _FORMAT_2_SCRIPT, 3, format2_key, staging_key, current_key))
    store.execute_commands(commands)
