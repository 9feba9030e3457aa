"""Freeing of unused videos: those with no click, no live record and no metadata from a file.

A freed id stays in `FREED` until retag has published its tombstone.
"""

from collections.abc import Iterator, Sequence
from itertools import compress

from coclick.arrays.types import Keys
from coclick.store.primitives import (
    Increment,
    Operation,
    Precondition,
    Set,
    Store,
    WriteBatch,
    encode_int,
    fetch_values,
    scan_pages,
)
from coclick.store.tables import click_metadata, edges, joins, progress, suggestions
from coclick.store.tables.click_metadata import ClickMetadata
from coclick.store.tables.videos import FREED, IDS, RECORDS, StoredVideo

# Large, because each transaction makes ingest rewind to its stored offsets.
_FREE_BATCH_SIZE = 5000
_REFERENCING_TABLES = (
    edges.BY_VIDEO.degree_table,
    RECORDS,
    click_metadata.TABLE,
    joins.PENDING_VIDEOS,
)


def free_unused_videos(store: Store, shard: int, first_join_day: int) -> Iterator[list[bytes]]:
    """Yield the fields of the freed videos, a page at a time."""
    unused: list[bytes] = []
    for page in scan_pages(store, shard, IDS):
        [degrees] = store.get(edges.BY_VIDEO.degree_table, [(shard, list(page))])
        unclicked = [field for field, degree in zip(page, degrees, strict=True) if not degree]
        unused += _select_unused(store, shard, unclicked, first_join_day)[0]
        if len(unused) >= _FREE_BATCH_SIZE:
            yield _free_videos(store, shard, unused, first_join_day)
            unused = []
        yield []
    yield _free_videos(store, shard, unused, first_join_day)


def _select_unused(
    store: Store, shard: int, fields: Sequence[bytes], first_join_day: int
) -> tuple[list[bytes], list[Operation]]:
    """Return the unused videos among `fields`, and the preconditions that they stay unused."""
    columns = [store.get(table, [(shard, fields)])[0] for table in _REFERENCING_TABLES]
    mask = [
        not degree
        and not (pending_day and int(pending_day) >= first_join_day)
        and not (StoredVideo.unpack(record).is_live if record else _is_from_file(metadata))
        for degree, record, metadata, pending_day in zip(*columns, strict=True)
    ]
    unused_fields = list(compress(fields, mask))
    pairs = zip(_REFERENCING_TABLES, columns, strict=True)
    return unused_fields, [
        Precondition(table, unused_fields, list(compress(column, mask))) for table, column in pairs
    ]


def _is_from_file(metadata: bytes) -> bool:
    return bool(metadata) and ClickMetadata.unpack(metadata).from_file


def _free_videos(store: Store, shard: int, fields: list[bytes], first_join_day: int) -> list[bytes]:
    """Free those of `fields` that are still unused, retrying on conflict. Return them."""
    while fields:
        [ids] = store.get(IDS, [(shard, fields)])
        ids_by_field = dict(compress(zip(fields, ids, strict=True), ids))
        fields, preconditions = _select_unused(store, shard, list(ids_by_field), first_join_day)
        empty_values = [b""] * len(fields)
        operations = [
            Set(FREED, fields, [ids_by_field[field] for field in fields]),
            Set(IDS, fields, empty_values),
            Set(joins.PENDING_VIDEOS, fields, empty_values),
            *click_metadata.build_delete_operations(fields),
            Increment(progress.TABLE, [progress.DELETION_EPOCH_FIELD], [encode_int(1)]),
        ]
        if fields and store.apply([(shard, [*preconditions, *operations])])[0]:
            break
    return fields


def purge_freed_videos(store: Store, videos: Keys) -> None:
    """Delete the remaining state of the freed `videos`, once their tombstones are published."""
    freed = videos[[bool(video) for video in fetch_values(store, FREED, videos)]]
    # A deleted video may return with written-back tags, so it keeps its suggestion history.
    unlisted = freed[[not record for record in fetch_values(store, RECORDS, freed)]]
    writes = WriteBatch()
    writes.add_by_shard(Set(FREED, (), (), emit_change=True), freed, [b""] * len(freed))
    writes.add_by_shard(Set(suggestions.TABLE, (), ()), unlisted, [b""] * len(unlisted))
    writes.apply(store)
