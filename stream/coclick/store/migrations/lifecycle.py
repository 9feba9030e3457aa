"""The start and the end of a migration from any earlier format."""

from collections.abc import Iterator

from coclick.errors import UnavailableError
from coclick.store.migrations import fencing, format1
from coclick.store.primitives import SHARD_COUNT, Store
from coclick.store.tables import layout, progress


def is_migration_pending(store: Store) -> bool:
    stored = layout.read_layout(store)
    is_outdated = stored is not None and stored.format < layout.FORMAT_VERSION
    return is_outdated or fencing.has_unmigrated_shard(store)


def fence_new_store(store: Store, stored: layout.StoredLayout) -> None:
    """Fence stray workers of earlier releases from a store whose layout was just initialized."""
    if stored.format == layout.FORMAT_VERSION and not fencing.has_unmigrated_shard(store):
        fencing.fence_earlier_formats(store, {})


def fence_old_workers(store: Store) -> None:
    """Move the offsets out of the old workers' reach, and store the new format version."""
    fencing.fence_earlier_formats(store, format1.DESTINATIONS)
    layout.mark_migrated(store)


def restore_offsets(store: Store) -> Iterator[None]:
    """Move the staged offsets. This comes last: nothing is counted or published without them."""
    for shard in range(SHARD_COUNT):
        yield from format1.migrate_staged_table(store, shard, progress.TABLE)


def require_migrated_store(store: Store) -> None:
    """Raise if a migration is pending. Only workers migrate, since it stops the old workers."""
    if is_migration_pending(store):
        raise UnavailableError(
            "Redis holds an earlier format: start this release's workers, which migrate it"
        )
