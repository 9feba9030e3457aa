"""The stored catalogue: the id of every referenced video, and each video's edits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from coclick.catalogue.edits import Edit, is_superseded, merge_edit, resolve_video
from coclick.catalogue.history import SuggestionHistory
from coclick.catalogue.labels import iter_tag_additions
from coclick.catalogue.tag_identity import hash_spelling, map_format2_hashes
from coclick.catalogue.video_tags import CatalogueEntry
from coclick.events.identity import hash_video_id
from coclick.events.records import Video
from coclick.store.primitives import (
    SHARD_COUNT,
    Precondition,
    Set,
    SetIfAbsent,
    Store,
    WriteBatch,
    fetch_values,
    keys_to_fields,
)
from coclick.store.tables import click_metadata, counts, suggestions, verdicts
from coclick.store.tables.click_metadata import ClickMetadata

IDS, RECORDS = "ids", "videos"
# The ids of videos that have been freed, until retag has published their tombstones.
FREED = "freed"
_MAX_REMOVED_TAGS = 2000


class StoredVideo(msgspec.Struct, frozen=True, array_like=True):
    edits: Sequence[Edit] = ()
    # Spelling hashes by the time each tag was first given, including tags since removed. Tags that
    # the source declared as its own are under 0, before any suggestion.
    first_given: Mapping[int, Sequence[int]] = {}

    @classmethod
    def unpack(cls, packed: bytes) -> StoredVideo:
        return _decode(packed) if packed else cls()

    def pack(self) -> bytes:
        return _encode(self)

    @property
    def is_live(self) -> bool:
        return bool(self.edits) and not resolve_video(self.edits).deleted

    def get_first_given_times(self, current_hashes: Mapping[int, int]) -> dict[int, int]:
        """Return the times by spelling hash, with format 2 hashes mapped by `current_hashes`."""
        latest_first = sorted(self.first_given.items(), reverse=True)
        return {current_hashes.get(tag, tag): time for time, tags in latest_first for tag in tags}

    def with_edit(self, edit: Edit) -> StoredVideo:
        spellings = (tag for known in (*self.edits, edit) for tag in known.video.tags)
        times = self.get_first_given_times(map_format2_hashes(spellings)) if self.edits else {}
        time = edit.record_time if edit.video.auto_tags is None else 0
        given = set(map(hash_spelling, edit.video.tags))
        times |= {tag: min(time, times.get(tag, time)) for tag in given}
        for tag in sorted(times.keys() - given, key=times.__getitem__)[:-_MAX_REMOVED_TAGS]:
            del times[tag]
        return StoredVideo(merge_edit(self.edits, edit), group_tags_by_time(times))


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(StoredVideo).decode


def group_tags_by_time(times: Mapping[int, int]) -> dict[int, list[int]]:
    """Invert a mapping from spelling hash to time."""
    grouped: dict[int, list[int]] = {}
    for time, tag in sorted((time, tag) for tag, time in times.items()):
        grouped.setdefault(time, []).append(tag)
    return grouped


def put_video_ids(writes: WriteBatch, ids: Mapping[int, str]) -> None:
    """Store the ids of videos that are not yet known, so that each gets a result."""
    writes.add_by_shard(
        SetIfAbsent(IDS, (), (), emit_change=True), list(ids), list(map(str.encode, ids.values()))
    )


def put_videos(writes: WriteBatch, store: Store, edits: Iterable[Edit]) -> int:
    """Add the writes for `edits`. Return how many of them newer edits supersede.

    The writes apply only if no other worker has written these videos since they were read here.
    """
    by_video: dict[int, list[Edit]] = {}
    for edit in sorted(edits, key=lambda edit: edit.log_position):
        by_video.setdefault(hash_video_id(edit.video.video), []).append(edit)
    if not (keys := list(by_video)):
        return 0
    before, after = fetch_values(store, RECORDS, np.array(keys, np.int64)), []
    live_deltas, outdated_counts = Counter[int](), Counter[int]()
    for key, packed in zip(keys, before, strict=True):
        stored, shard = StoredVideo.unpack(packed), key % SHARD_COUNT
        live_deltas[shard] -= stored.is_live
        for edit in by_video[key]:
            stored = stored.with_edit(edit)
            outdated_counts[shard] += is_superseded(edit, stored.edits)
        live_deltas[shard] += stored.is_live
        if not stored.is_live:
            writes.shards[shard] += click_metadata.build_delete_operations(keys_to_fields([key]))
        after.append(stored.pack())
    writes.add_by_shard(Precondition(RECORDS, (), ()), keys, before)
    writes.add_by_shard(Set(RECORDS, (), (), emit_change=True), keys, after)
    put_video_ids(
        writes, {key: video_edits[0].video.video for key, video_edits in by_video.items()}
    )
    for shard in live_deltas:
        counts.increment_total(writes, shard, "live", live_deltas[shard])
        counts.increment_total(writes, shard, "outdated", outdated_counts[shard])
    return outdated_counts.total()


def read_entries(store: Store, keys: Sequence[int]) -> list[CatalogueEntry]:
    """Return the entries of the known videos among `keys`. A freed video reads as deleted."""
    key_array = np.array(keys, np.int64)
    tables = IDS, RECORDS, click_metadata.TABLE, suggestions.TABLE, verdicts.TABLE
    ids, *columns = (fetch_values(store, table, key_array) for table in tables)
    entries = [
        _decode_entry(*values) for values in zip(keys, ids, *columns, strict=True) if values[1]
    ]
    missing = key_array[[not video for video in ids]]
    for key, video in zip(missing.tolist(), fetch_values(store, FREED, missing), strict=True):
        if video:
            entries.append(CatalogueEntry(key, Video(video.decode(), deleted=True)))
    return entries


def _decode_entry(
    key: int,
    video_id: bytes,
    record: bytes,
    packed_metadata: bytes,
    packed_history: bytes,
    packed_verdicts: bytes,
) -> CatalogueEntry:
    stored = StoredVideo.unpack(record)
    video = catalogue_video = resolve_video(stored.edits) if record else Video(video_id.decode())
    if catalogue_video.deleted:
        return CatalogueEntry(key, Video(video_id.decode(), deleted=True))
    if packed_metadata:
        metadata = ClickMetadata.unpack(packed_metadata)
        video = click_metadata.fill_missing_fields(catalogue_video, metadata.video)
    unpacked_verdicts = verdicts.unpack_verdicts(packed_verdicts)
    if not packed_history or video.auto_tags is not None:
        return CatalogueEntry(key, video, (), unpacked_verdicts)
    current_hashes = map_format2_hashes(video.tags)
    history = SuggestionHistory.unpack(packed_history).add_current_hashes(current_hashes)
    if video.tags == catalogue_video.tags:
        times = stored.get_first_given_times(current_hashes)
    else:
        earlier_suggestions = history.get_suggestions_before(metadata.record_time)
        tags = map(hash_spelling, video.tags)
        times = {tag: metadata.record_time if tag in earlier_suggestions else 0 for tag in tags}
    additions = tuple(iter_tag_additions(group_tags_by_time(times), history))
    return CatalogueEntry(key, video, additions, unpacked_verdicts)
