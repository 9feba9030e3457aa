"""Editors' stored verdicts: for each video, the latest on each tag."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from coclick.catalogue.tag_identity import normalize_spelling
from coclick.events import limits
from coclick.events.identity import hash_video_id
from coclick.events.records import Verdict
from coclick.store.primitives import Precondition, Set, Store, WriteBatch, fetch_values

TABLE = "verdicts"


class ReceivedVerdict(msgspec.Struct, frozen=True, array_like=True):
    verdict: Verdict
    # The record's timestamp, partition and offset, and the event's index in the record.
    log_position: tuple[int, int, int, int]

    @property
    def time(self) -> int:
        """The verdict's time, capped at the record's, so that a mistyped date can be overridden."""
        stated_time, record_time = self.verdict.time, self.log_position[0]
        return record_time if stated_time is None else min(stated_time, record_time)


_encode, _decode = (
    msgspec.msgpack.Encoder().encode,
    msgspec.msgpack.Decoder(list[ReceivedVerdict]).decode,
)


def unpack_verdicts(packed: bytes) -> Sequence[Verdict]:
    """Return timed verdicts, oldest first. A `clear` is included, to override other spellings."""
    return [replace(item.verdict, time=item.time) for item in _decode(packed)] if packed else ()


def put_verdicts(writes: WriteBatch, store: Store, received: Iterable[ReceivedVerdict]) -> None:
    """Add writes that apply only if these videos' verdicts have not changed concurrently."""
    by_video = defaultdict[int, list[ReceivedVerdict]](list)
    for item in received:
        by_video[hash_video_id(item.verdict.video)].append(item)
    keys = np.array(list(by_video), np.int64)
    before = fetch_values(store, TABLE, keys)
    after = [
        _encode(_select_latest([*(_decode(packed) if packed else ()), *new]))
        for packed, new in zip(before, by_video.values(), strict=True)
    ]
    writes.add_by_shard(Precondition(TABLE, (), ()), keys, before)
    writes.add_by_shard(Set(TABLE, (), (), emit_change=True), keys, after)


def _select_latest(received: list[ReceivedVerdict]) -> list[ReceivedVerdict]:
    """Keep each tag's latest verdict. The catalogue folds variants, because aliases may change."""
    latest_by_tag, remaining_chars = dict[str, ReceivedVerdict](), limits.MAX_TOTAL_TAG_CHARS
    # A pair stays in the random sample when its verdict is cleared or overridden.
    sampled = {normalize_spelling(item.verdict.tag) for item in received if item.verdict.sampled}
    for item in sorted(received, key=lambda item: (item.time, item.log_position), reverse=True):
        if (name := normalize_spelling(item.verdict.tag)) not in latest_by_tag:
            # Beyond the limits on a video's own tags, its result might not fit in a Kafka record.
            if (remaining_chars := remaining_chars - len(item.verdict.tag)) < 0 or len(
                latest_by_tag
            ) == limits.MAX_TAGS_PER_VIDEO:
                break
            latest_by_tag[name] = replace(
                item, verdict=replace(item.verdict, sampled=name in sampled)
            )
    return list(latest_by_tag.values())[::-1]
