"""The binary format of edge rows, and their merge. `apply.lua` does the same, byte for byte.

A node's row is concatenated 21-byte entries, one per edge. When a row would exceed 1,000 entries,
all but the strongest 500 move to the table's `.spill`, and the row gets a trailing marker byte. A
spilled edge moves back when it is next clicked. Weights only grow, so the strongest 500 are always
in the row, whatever the order of arrival.

An entry stores the half-day of its last click, and its span: the number of half-days since its
first click, capped at `LONG_SPAN`.

An edge with one visitor (a user, else a session) stores that visitor's hash. With more, their
smallest hashes form a k-minimum-values sketch in the table's `.sketches`, and the entry stores 1 +
the number of users in the sketch.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from coclick.arrays.types import Array
from coclick.events.identity import MIN_VISITOR_ID, VISITOR_BITS
from coclick.events.records import DAY_MS
from coclick.similarity.graph import MAX_EDGES_PER_NODE

_VISITOR_FIELDS = [("low", "<u4"), ("high", "<u2")]
VISITOR_DTYPE = np.dtype(_VISITOR_FIELDS)
ENTRY_DTYPE = np.dtype(
    [("peer", "<i8"), ("weight", "<u4"), ("last", "<u2"), ("span", "u1"), *_VISITOR_FIELDS]
)
ENTRY_BYTES = ENTRY_DTYPE.itemsize
SPILL_MARKER = b"+"
MAX_WEIGHT = 2**32 - 1
MAX_ROW_ENTRIES = 2 * MAX_EDGES_PER_NODE
HALF_DAY_MS, MAX_HALF_DAY = DAY_MS // 2, 2**16 - 1
# Clicks `LONG_SPAN` half-days apart are on different days, and not one session across midnight.
LONG_SPAN = 2
# One more than 16, so that a count of 16 is known to be exact.
SKETCH_SIZE = 17
_ENTRY_STRUCT = struct.Struct("<qIHBIH")
# `_ENTRY_STRUCT` with the peer and the visitor left as bytes.
_RAW_ENTRY_STRUCT, _NO_VISITOR = struct.Struct("<8sIHB6s"), bytes(6)
_PARITY = bytes([0, 1] * 128)


class EdgeEntry(NamedTuple):
    peer: int
    weight: int
    last: int
    span: int
    visitor: int

    def pack(self) -> bytes:
        return _ENTRY_STRUCT.pack(*self[:4], self.visitor & 0xFFFFFFFF, self.visitor >> 32)

    @property
    def has_sketch(self) -> bool:
        return 0 < self.visitor < MIN_VISITOR_ID

    def get_visitors(self, sketch: bytes) -> list[int]:
        if not self.has_sketch:
            return [self.visitor] if self.visitor else []
        return [
            int.from_bytes(sketch[offset : offset + 6], "little")
            for offset in range(0, len(sketch), 6)
        ]

    def with_visitors(self, before: Sequence[int], after: Sequence[int]) -> tuple[EdgeEntry, bytes]:
        """Return the entry and its sketch once its sorted visitors go from `before` to `after`."""
        weight = min(self.weight + count_distinct(after) - count_distinct(before), MAX_WEIGHT)
        if len(after) < 2:
            return EdgeEntry(self.peer, weight, self.last, self.span, sum(after)), b""
        user_count = sum(1 for visitor in after if visitor % 2 == 0)
        sketch = b"".join(visitor.to_bytes(6, "little") for visitor in after)
        return EdgeEntry(self.peer, weight, self.last, self.span, 1 + user_count), sketch


def unpack_row(row: bytes) -> list[EdgeEntry]:
    packed = _ENTRY_STRUCT.iter_unpack(strip_spill_marker(row))
    return [
        EdgeEntry(peer, weight, last, span, high << 32 | low)
        for peer, weight, last, span, low, high in packed
    ]


def unpack_visitors(packed: Array) -> Array:
    return np.asarray(packed["high"].astype(np.int64) << 32 | packed["low"])


def has_spilled(row: bytes) -> bool:
    return len(row) % ENTRY_BYTES > 0


def strip_spill_marker(row: bytes) -> bytes:
    return row[:-1] if has_spilled(row) else row


def count_distinct(visitors: Sequence[int]) -> int:
    """Exact until the sketch is full, and then estimated from its greatest hash."""
    return len(visitors) if len(visitors) < SKETCH_SIZE else _estimate_distinct(visitors[-1])


def _estimate_distinct(max_hash: int) -> int:
    return max(SKETCH_SIZE, int((SKETCH_SIZE - 1) * 2.0**VISITOR_BITS / max_hash))


def compute_rank[Number: (int, Array)](node: Number, peer: Number, weight: Number) -> Number:
    """Greater is stronger. Ties are broken by a hash of both ends that fits Lua's doubles."""
    tie = (peer >> 8 & 0xFFFFFF) * (2 * (node >> 8 & 0xFFFFFF) + 1) & 0xFFFFFF
    capped = weight + (2**28 - weight) * (weight > 2**28)
    ranks: Number = capped << 24 | tie
    return ranks


def merge_row(
    node: bytes, row: bytes, clicks: bytes, spill: dict[bytes, bytes], sketches: dict[bytes, bytes]
) -> tuple[bytes, int]:
    """Return `row` with `clicks` merged in, and the number of new edges.

    Updates `spill` and `sketches` in place.
    """
    merged, spilled, new_edge_count = bytearray(strip_spill_marker(row)), has_spilled(row), 0
    for peer, group in groupby(_RAW_ENTRY_STRUCT.iter_unpack(clicks), itemgetter(0)):
        offset = merged.find(peer)
        while offset > 0 and offset % ENTRY_BYTES:
            offset = merged.find(peer, offset + 1)
        edge_field, edge_clicks = node + peer, list(group)
        if offset >= 0:
            merged[offset : offset + ENTRY_BYTES] = _merge_entry(
                edge_field, bytes(merged[offset : offset + ENTRY_BYTES]), edge_clicks, sketches
            )
        elif (packed := spill.pop(edge_field, b"")) or len(edge_clicks) > 1:
            merged += _merge_entry(edge_field, packed, edge_clicks, sketches)
            new_edge_count += not packed
        else:
            merged += _RAW_ENTRY_STRUCT.pack(*edge_clicks[0])
            new_edge_count += 1
    if len(merged) > MAX_ROW_ENTRIES * ENTRY_BYTES:
        return _spill_weakest(node, bytes(merged), spill) + SPILL_MARKER, new_edge_count
    return bytes(merged) + SPILL_MARKER * spilled, new_edge_count


def _merge_entry(
    edge_field: bytes,
    packed: bytes,
    clicks: Iterable[tuple[Any, ...]],
    sketches: dict[bytes, bytes],
) -> bytes:
    """Return the entry `packed`, which is empty for a new edge, with `clicks` merged in."""
    _, weight, last, span, visitor = (
        _RAW_ENTRY_STRUCT.unpack(packed) if packed else (b"", 0, 0, 0, _NO_VISITOR)
    )
    first = last - span if packed else MAX_HALF_DAY
    old_sketch = sketch = sketches.get(edge_field) or (b"" if visitor == _NO_VISITOR else visitor)
    for _, click_weight, click_last, click_span, click_visitor in clicks:
        if click_weight:
            first, last = min(first, click_last - click_span), max(last, click_last)
            if click_visitor == _NO_VISITOR:
                weight += click_weight
            else:
                weight, sketch = weight + click_weight - 1, _insert_visitor(sketch, click_visitor)
    if sketch is not old_sketch:
        weight, visitor = (
            weight + _count_distinct_packed(sketch) - _count_distinct_packed(old_sketch),
            sketch,
        )
        if len(sketch) > 6:
            sketches[edge_field] = sketch
            visitor = (1 + sketch[::6].translate(_PARITY).count(0)).to_bytes(6, "little")
    return _RAW_ENTRY_STRUCT.pack(
        edge_field[8:], min(weight, MAX_WEIGHT), last, min(last - first, LONG_SPAN), visitor
    )


def _insert_visitor(sketch: bytes, visitor: bytes) -> bytes:
    """Return the same `sketch` object if `visitor` is already in it or too great to enter."""
    # Reversed, the little-endian hashes compare numerically, and the greatest comes first.
    reversed_sketch, target, offset = sketch[::-1], visitor[::-1], 0
    while (candidate := reversed_sketch[offset : offset + 6]) > target:
        offset += 6
    if candidate == target or (offset := len(sketch) - offset) == 6 * SKETCH_SIZE:
        return sketch
    return sketch[:offset] + visitor + sketch[offset : 6 * SKETCH_SIZE - 6]


def _count_distinct_packed(sketch: bytes) -> int:
    if len(sketch) < 6 * SKETCH_SIZE:
        return len(sketch) // 6
    return _estimate_distinct(int.from_bytes(sketch[-6:], "little"))


def _spill_weakest(node: bytes, row: bytes, spill: dict[bytes, bytes]) -> bytes:
    """Move all but the strongest `MAX_EDGES_PER_NODE` entries to `spill`. Return the rest."""
    entries = np.frombuffer(row, ENTRY_DTYPE)
    nodes = np.frombuffer(node, "<i8")
    ranks = compute_rank(nodes, entries["peer"], entries["weight"].astype(np.int64))
    retain_mask = ranks >= np.sort(ranks)[-MAX_EDGES_PER_NODE]
    for packed in entries[~retain_mask].view(f"V{ENTRY_BYTES}").tolist():
        spill[node + packed[:8]] = packed
    return bytes(entries[retain_mask].tobytes())
