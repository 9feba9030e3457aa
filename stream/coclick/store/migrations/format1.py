"""Migration of the state that release 0.1.0 wrote, from format 1 to format 2.

Each shard's tables are first renamed atomically to staging keys, which fences the old workers. All
but the smallest are then converted a page at a time, by transactions that also delete the page. So
any number of workers may migrate concurrently, and any may be killed.
"""

import random
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, groupby

import msgspec
import numpy as np

from coclick.catalogue.edits import Edit
from coclick.catalogue.history import SuggestionHistory
from coclick.catalogue.tag_identity import hash_format2_spelling
from coclick.events.records import Video, get_time_ms
from coclick.store import entries
from coclick.store.backends.redis_keys import STAGING_PREFIX
from coclick.store.primitives import (
    SHARD_COUNT,
    VERSION_BYTES,
    Operation,
    Precondition,
    Set,
    Store,
    WriteBatch,
    encode_version,
    scan_pages,
)
from coclick.store.tables import click_metadata, edges, joins, progress, suggestions, videos
from coclick.store.tables.click_metadata import ClickMetadata
from coclick.store.tables.videos import StoredVideo

Page = dict[bytes, bytes]
# Takes the store, shard, table and a page of it. Returns the format 2 writes for that page.
Conversion = Callable[[Store, int, str, Page], list[Operation]]

_OLD_ENTRY_DTYPE = np.dtype(
    [("peer", "<i8"), ("weight", "<u4"), ("day", "<u2"), *entries.VISITOR_DTYPE.descr]
)
_MAX_CHUNK_BYTES = 2**21
_decode_video = msgspec.msgpack.Decoder(tuple[Video, int]).decode


def _copy_page(store: Store, shard: int, table: str, page: Page) -> list[Operation]:
    return [Set(table, list(page), list(page.values()))]


def _drop_page(store: Store, shard: int, table: str, page: Page) -> list[Operation]:
    return []


def _convert_edges(store: Store, shard: int, table: str, page: Page) -> list[Operation]:
    """Give a long span to edges that met the old privacy threshold, to keep them public."""
    sizes = [divmod(len(row), _OLD_ENTRY_DTYPE.itemsize) for row in page.values()]
    unmarked_rows = (
        row[: len(row) - marker_bytes]
        for row, (_, marker_bytes) in zip(page.values(), sizes, strict=True)
    )
    old = np.frombuffer(b"".join(unmarked_rows), _OLD_ENTRY_DTYPE)
    new = np.empty(len(old), entries.ENTRY_DTYPE)
    for name in ("peer", "weight", "low", "high"):
        new[name] = old[name]
    new["last"] = np.minimum(2 * old["day"].astype(int) + 1, entries.MAX_HALF_DAY)
    new["span"] = np.where(old["weight"] >= edges.MIN_PUBLIC_CLICKS, entries.LONG_SPAN, 0)
    data, start, rows = new.tobytes(), 0, []
    for count, marker_bytes in sizes:
        rows.append(
            data[start : (start := start + count * entries.ENTRY_BYTES)]
            + entries.SPILL_MARKER * marker_bytes
        )
    if table.startswith(joins.PENDING_CLICKS.table):
        writes = WriteBatch()
        joins.put_pending_videos(writes, old["peer"], old["day"])
        writes.apply(store)
    return [Set(table, list(page), rows)]


def _convert_records(store: Store, shard: int, table: str, page: Page) -> list[Operation]:
    [histories] = store.get(suggestions.TABLE, [(shard, list(page))])
    values = [_convert_record(*pair).pack() for pair in zip(page.values(), histories, strict=True)]
    return [Set(videos.RECORDS, list(page), values, emit_change=True)]


def _convert_record(value: bytes, history: bytes) -> StoredVideo:
    """Convert a video record, preserving which tags are trusted and which are written back."""
    time, *origin = (
        int.from_bytes(value[offset : offset + 6]) for offset in range(0, VERSION_BYTES, 6)
    )
    if len(value) == VERSION_BYTES:
        # A deletion stored only its time. A time in the future must not block later edits.
        video, record_time = Video("", deleted=True, updated=time), time * (time <= get_time_ms())
    else:
        video, record_time = _decode_video(value[VERSION_BYTES:])
    written_back = (
        SuggestionHistory.unpack(history).get_suggestions_before(record_time)
        if video.auto_tags is None
        else {}
    )
    times = {
        tag: record_time if tag in written_back else 0
        for tag in map(hash_format2_spelling, video.tags)
    }
    log_position = record_time, origin[0], origin[1], origin[2]
    return StoredVideo([Edit(video, log_position)], videos.group_tags_by_time(times))


def _convert_sightings(store: Store, shard: int, table: str, page: Page) -> list[Operation]:
    """Split values into ids and click metadata. Format 1 did not record the metadata's source."""
    ids = {field: value[VERSION_BYTES:] for field, value in page.items()}
    metadata_by_field = {
        field: ClickMetadata.unpack(value)
        for field, value in page.items()
        if not value.startswith(encode_version())
    }
    ids |= {field: metadata.video.video.encode() for field, metadata in metadata_by_field.items()}
    return [
        Set(videos.IDS, list(ids), list(ids.values()), emit_change=True),
        Set(
            click_metadata.TABLE,
            list(metadata_by_field),
            [metadata.pack((0, 0)) for metadata in metadata_by_field.values()],
        ),
    ]


_EDGE_TABLES = [side.table for side in (edges.BY_CONTEXT, edges.BY_VIDEO, joins.PENDING_CLICKS)]
# Small tables, which are a single key in both formats.
_RENAMED_TABLES = ["counts", "days", "rules", "feed"]
_COPIED_TABLES = [
    *(f"{side}.sketches" for side in _EDGE_TABLES),
    *(f"rows.{name}" for name in ("cosine", "psvs", "coclick", "weighted-coclick")),
    *("degrees", "queries", "searches", "model", "backfills", suggestions.TABLE),
]
# Order matters: converting a record reads its converted suggestions.
_CONVERSIONS: dict[str, Conversion] = {
    **dict.fromkeys(_COPIED_TABLES, _copy_page),
    **{table: _convert_edges for side in _EDGE_TABLES for table in (side, f"{side}.spill")},
    "videos": _convert_records,
    "sightings": _convert_sightings,
    "cleaned": _drop_page,
}
# Where the fence moves each table.
DESTINATIONS = {table: table for table in _RENAMED_TABLES} | {
    table: STAGING_PREFIX + table for table in (*_CONVERSIONS, progress.TABLE)
}


def convert_tables(store: Store) -> Iterator[None]:
    """Convert every staged table except the offsets. Yields between pages."""
    for table, conversion in _CONVERSIONS.items():
        # A random order reduces conflicts between concurrent workers.
        for shard in random.sample(range(SHARD_COUNT), SHARD_COUNT):
            yield from migrate_staged_table(store, shard, table, conversion)


def migrate_staged_table(
    store: Store, shard: int, table: str, conversion: Conversion = _copy_page
) -> Iterator[None]:
    staged_table, had_pages = STAGING_PREFIX + table, True
    while had_pages:
        had_pages = False
        for page in chain.from_iterable(map(_split_page, scan_pages(store, shard, staged_table))):
            fields, had_pages = list(page), True
            precondition = Precondition(staged_table, fields, list(page.values()))
            writes = conversion(store, shard, table, page)
            store.apply(
                [(shard, [precondition, *writes, Set(staged_table, fields, [b""] * len(fields))])]
            )
            yield


def _split_page(page: Page) -> Iterator[Page]:
    """Split `page` into chunks of about `_MAX_CHUNK_BYTES`. One page may hold a whole model."""
    ends = dict(zip(page, accumulate(map(len, page.values())), strict=True))
    for _, fields in groupby(page, lambda field: ends[field] // _MAX_CHUNK_BYTES):
        yield {field: page[field] for field in fields}
