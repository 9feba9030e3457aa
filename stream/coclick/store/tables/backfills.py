"""The file batches that each shard has counted, so that resending a file adds nothing."""

from collections.abc import Collection

import numpy as np

from coclick.arrays.types import Array
from coclick.store.primitives import (
    SHARD_COUNT,
    Precondition,
    SetIfGreater,
    Store,
    WriteBatch,
    encode_int,
    scan_pages,
)

_TABLE = "backfills"


class BackfillWatermarks:
    """A batch's watermark is the time before which its clicks have been counted."""

    def __init__(self, store: Store, batch_ids: Collection[bytes]) -> None:
        self._batch_ids = list(batch_ids)
        self._stored = store.get(_TABLE, [(shard, self._batch_ids) for shard in range(SHARD_COUNT)])
        self._watermarks = {
            batch_id: np.array([int(shard[index] or 0) for shard in self._stored])
            for index, batch_id in enumerate(self._batch_ids)
        }

    def claim_batch(self, batch_id: bytes, until: int, shard_mask: Array) -> Array:
        """Return each shard's watermark, then raise it to `until` where `shard_mask` is set."""
        watermarks = self._watermarks[batch_id]
        self._watermarks[batch_id] = np.where(shard_mask, np.maximum(watermarks, until), watermarks)
        return watermarks

    def put_watermarks(self, writes: WriteBatch) -> None:
        # The precondition fails if another worker counts a copy of the batch concurrently.
        for shard, stored in enumerate(self._stored if self._batch_ids else ()):
            watermarks = [
                encode_int(self._watermarks[batch_id][shard]) for batch_id in self._batch_ids
            ]
            writes.shards[shard] += [
                Precondition(_TABLE, self._batch_ids, stored),
                SetIfGreater(_TABLE, self._batch_ids, watermarks),
            ]


def read_min_watermarks(store: Store) -> dict[bytes, int]:
    """Return each batch's minimum watermark over all shards."""
    shards = [
        {
            batch: int(watermark)
            for page in scan_pages(store, shard, _TABLE)
            for batch, watermark in page.items()
        }
        for shard in range(SHARD_COUNT)
    ]
    return {batch: min(shard.get(batch, 0) for shard in shards) for batch in shards[0]}
