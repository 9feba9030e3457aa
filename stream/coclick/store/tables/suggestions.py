"""Each video's packed `SuggestionHistory`."""

from collections.abc import Mapping

from coclick.catalogue.history import SuggestionHistory
from coclick.store.primitives import Set, Store, WriteBatch

TABLE = "suggested"


def write_histories(
    store: Store, histories: Mapping[int, bytes], emit_change: bool = False
) -> None:
    writes = WriteBatch()
    writes.add_by_shard(Set(TABLE, (), (), emit_change), list(histories), list(histories.values()))
    writes.apply(store)


def merge_histories(stored: bytes, other: bytes) -> bytes:
    """Merge two packed histories. Return `stored` itself if it already includes `other`."""
    if not other or stored == other:
        return stored
    history = SuggestionHistory.unpack(stored)
    return (
        stored
        if (merged := history.merge(SuggestionHistory.unpack(other))) == history
        else merged.pack()
    )
