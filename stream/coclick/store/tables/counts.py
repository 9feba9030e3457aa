"""Running totals, and the event-time watermark of the clicks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from coclick.arrays.types import Array, Keys
from coclick.store.primitives import Increment, Set, Store, WriteBatch, encode_int, group_by_shard

_COUNTS_TABLE, _DAYS_TABLE = "counts", "days"
# The watermark reaches a day once this count and this ratio of click rows are from then or later.
_WATERMARK_MIN_ROWS, _WATERMARK_MIN_RATIO = 10, 0.01


class Totals(NamedTuple):
    """The field names are both Redis fields and keys of the `status` JSON."""

    clicks: int
    videos: int
    rejected: int
    passed_over: int
    # Catalogue records that a newer one superseded.
    outdated: int
    # Catalogue tags classified as written back, and as suspected of it.
    echoes: int
    possible_echoes: int


def add_clicks(writes: WriteBatch, videos: Keys, counts: Array, days: Array) -> None:
    for shard, indices in group_by_shard(videos):
        increment_total(writes, shard, "clicks", int(counts[indices].sum()))
        unique_days, row_counts = (
            array.tolist() for array in np.unique(days[indices], return_counts=True)
        )
        writes.shards[shard].append(
            Increment(
                _DAYS_TABLE, list(map(encode_int, unique_days)), list(map(encode_int, row_counts))
            )
        )


def increment_total(writes: WriteBatch, shard: int, name: str, amount: int) -> None:
    if amount:
        writes.shards[shard].append(Increment(_COUNTS_TABLE, [name.encode()], [encode_int(amount)]))


def _sum_over_shards(store: Store, table: str) -> Counter[bytes]:
    sums: Counter[bytes] = Counter()
    for shard in store.get_all(table):
        sums.update({field: int(value) for field, value in shard.items()})
    return sums


def read_totals(store: Store) -> Totals:
    sums = _sum_over_shards(store, _COUNTS_TABLE)
    sums[b"videos"] = sums[b"live"]
    return Totals(*(sums[name.encode()] for name in Totals._fields))


def write_write_back_counts(store: Store, echoes: int, possible_echoes: int) -> None:
    fields, values = (
        [b"echoes", b"possible_echoes"],
        [encode_int(echoes), encode_int(possible_echoes)],
    )
    if [stored or b"0" for stored in store.get(_COUNTS_TABLE, [(0, fields)])[0]] != values:
        store.apply([(0, [Set(_COUNTS_TABLE, fields, values)])])


def read_watermark_day(store: Store, today: int) -> int:
    """Return the day that event time has reached. A few misdated records cannot move it."""
    row_counts = {
        int(day): count
        for day, count in _sum_over_shards(store, _DAYS_TABLE).items()
        if int(day) <= today
    }
    rows_needed = max(_WATERMARK_MIN_ROWS, _WATERMARK_MIN_RATIO * sum(row_counts.values()))
    for day in sorted(row_counts, reverse=True):
        if (rows_needed := rows_needed - row_counts[day]) <= 0:
            return day
    return 0
