"""Per-shard deduplication of replayed records and resent backfill rows."""

import numpy as np

from coclick.arrays.types import Array, Keys
from coclick.store.primitives import SHARD_COUNT, Store, WriteBatch
from coclick.store.tables.backfills import BackfillWatermarks
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.ingest.decoded_batch import DecodedBatch

# A minimum click time that no click reaches.
_ALREADY_APPLIED = 2**62


class DeduplicationFilter:
    """Excludes records below a shard's applied offset and clicks below its backfill watermark."""

    def __init__(
        self, batch: DecodedBatch, store: Store, shard_offsets: ShardOffsets, writes: WriteBatch
    ) -> None:
        """Build the filter for `batch`, and add the updated backfill watermarks to `writes`."""
        is_unapplied = [
            np.array([record.offset for record in records.records], np.int64)
            >= np.array(shard_offsets.get_applied_offsets(records.partition))[:, None]
            for records in batch.record_batches
        ]
        # Shape (shards, records): the minimum time of a click that is new to the shard.
        self._min_times = min_times = np.where(np.hstack(is_unapplied), 0, _ALREADY_APPLIED)
        batch_ids = {header.batch_id for header in batch.backfills.values()}
        watermarks = BackfillWatermarks(store, batch_ids)
        for index, header in batch.backfills.items():
            shard_mask = min_times[:, index] == 0
            previous = watermarks.claim_batch(header.batch_id, header.until, shard_mask)
            min_times[:, index] = np.maximum(min_times[:, index], previous)
        watermarks.put_watermarks(writes)

    def get_new_click_mask(self, rows: Array, shard_keys: Keys) -> Array:
        """Return whether each click in `rows` is new to the shard of its key in `shard_keys`."""
        min_times = self._min_times[shard_keys % SHARD_COUNT, rows["record_index"]]
        return np.asarray(np.maximum(rows["time"], 0) >= min_times)

    def is_new_record(self, record_index: int, shard_key: int = 0) -> bool:
        return bool(self._min_times[shard_key % SHARD_COUNT, record_index] < _ALREADY_APPLIED)
