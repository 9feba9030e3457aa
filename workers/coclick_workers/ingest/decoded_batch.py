"""The decoded events of one ingest step, grouped by type."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from coclick.arrays.types import Array
from coclick.catalogue.edits import Edit
from coclick.events.records import Reject
from coclick.messaging.messages import BackfillHeader
from coclick.messaging.protocol import Partition, Record, RecordBatch
from coclick.store.tables import joins
from coclick.store.tables.click_metadata import ClickMetadata
from coclick.store.tables.verdicts import ReceivedVerdict

# The int64 columns of a decoded click. A key of 0 means absent.
CLICK_COLUMNS = (
    # The source record's index in `DecodedBatch.records`, and its timestamp.
    *("record_index", "record_timestamp"),
    *("context", "video", "visitor", "query_id"),
    # `count` is 0 for a click from the joined topic: it was counted before the join.
    *("count", "time", "span"),
)
_CLICK_DTYPE = np.dtype([(name, np.int64) for name in CLICK_COLUMNS])


@dataclass
class DecodedBatch:
    record_batches: list[RecordBatch] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    # By record index.
    backfills: dict[int, BackfillHeader] = field(default_factory=dict)
    # The `CLICK_COLUMNS` of each click, concatenated.
    clicks: array[int] = field(default_factory=lambda: array("q"))
    # Video ids by video key, and query texts by context key.
    video_ids: dict[int, str] = field(default_factory=dict)
    queries: dict[int, str] = field(default_factory=dict)
    # The row indices of the clicks that carried each metadata value.
    click_metadata: defaultdict[ClickMetadata, list[int]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # (hashed query id, search, day of the record)
    searches: list[tuple[int, joins.StoredSearch, int]] = field(default_factory=list)
    # The integers in these four lists are record indices.
    edits: list[tuple[int, Edit]] = field(default_factory=list)
    verdicts: list[tuple[int, ReceivedVerdict]] = field(default_factory=list)
    rejects: list[tuple[int, Reject]] = field(default_factory=list)
    skipped_indices: list[int] = field(default_factory=list)
    # By topic: live records with a usable event, and records written by `coclick send`.
    readable_counts: Counter[str] = field(default_factory=Counter)
    backfill_counts: Counter[str] = field(default_factory=Counter)
    # True once a size limit is reached: no further poll should be appended.
    is_full: bool = False

    @property
    def click_count(self) -> int:
        return len(self.clicks) // len(CLICK_COLUMNS)

    @property
    def end_offsets(self) -> dict[Partition, int]:
        return {records.partition: records.end for records in self.record_batches}

    def get_click_rows(self) -> Array:
        """Return a view of `clicks` as a structured array with the fields `CLICK_COLUMNS`."""
        return np.frombuffer(self.clicks, _CLICK_DTYPE)
