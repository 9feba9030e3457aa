"""Removal of edges and visitors from rows, in transactions that fail on a concurrent click."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from coclick.arrays.types import Array, Keys
from coclick.store import entries
from coclick.store.entries import EdgeEntry
from coclick.store.primitives import (
    MergeEdges,
    Operation,
    Precondition,
    Set,
    Store,
    Transaction,
    encode_int,
    fields_to_keys,
    keys_to_fields,
)
from coclick.store.tables import edges


@dataclass(frozen=True)
class EdgeRemover:
    store: Store
    shard: int
    side: MergeEdges
    # Takes a side, nodes and their packed entries. Returns a mask of the edges to delete.
    should_delete: Callable[[MergeEdges, Keys, Array], Array]
    erased_visitors: Collection[int]

    def clean_edges(self, nodes: Keys, peers: Keys) -> set[bytes]:
        """Clean the edges in one transaction per node, retrying on conflict. Return the nodes."""
        pending: dict[bytes, list[bytes]] = defaultdict(list)
        for node, peer in zip(keys_to_fields(nodes), keys_to_fields(peers), strict=True):
            pending[node].append(node + peer)
        rewritten = set(pending)
        while pending:
            applied = self.store.apply(self._build_transactions(pending))
            pending = {
                node: pending[node]
                for node, succeeded in zip(pending, applied, strict=True)
                if not succeeded
            }
        return rewritten

    def _build_transactions(self, pending: Mapping[bytes, list[bytes]]) -> list[Transaction]:
        store, shard, table = self.store, self.shard, self.side.table
        [rows] = store.get(table, [(shard, list(pending))])
        [degrees] = store.get(edges.BY_VIDEO.degree_table, [(shard, list(pending))])
        requests = [(shard, fields) for fields in pending.values()]
        spills, sketches = (
            store.get(f"{table}.{suffix}", requests) for suffix in ("spill", "sketches")
        )
        node_states = zip(pending, rows, degrees, pending.values(), spills, sketches, strict=True)
        return [(shard, self._build_operations(*state)) for state in node_states]

    def _build_operations(
        self,
        node: bytes,
        row: bytes,
        degree: bytes,
        fields: list[bytes],
        spills: list[bytes],
        sketches: list[bytes],
    ) -> list[Operation]:
        side, entries_by_peer = self.side, {entry.peer: entry for entry in entries.unpack_row(row)}
        new_spills, new_sketches, removed_count = [], [], 0
        for field, spill, sketch in zip(fields, spills, sketches, strict=True):
            peer = int.from_bytes(field[8:], "little")
            before = entries.unpack_row(spill)[0] if spill else entries_by_peer.pop(peer, None)
            after, sketch = self._clean_entry(node, before, sketch) if before else (None, b"")
            removed_count += bool(before) and not after
            if after and not spill:
                entries_by_peer[peer] = after
            new_spills.append(after.pack() if after and spill else b"")
            new_sketches.append(sketch)
        new_row = (
            b"".join(entry.pack() for entry in entries_by_peer.values())
            + row[len(entries.strip_spill_marker(row)) :]
        )
        operations: list[Operation] = []
        for table, table_fields, old, new in (
            (side.table, [node], [row], [new_row]),
            (f"{side.table}.spill", fields, spills, new_spills),
            (f"{side.table}.sketches", fields, sketches, new_sketches),
        ):
            operations += [Precondition(table, table_fields, old), Set(table, table_fields, new)]
        if side.degree_table:
            new_degree = int(degree or 0) - removed_count
            operations.append(Precondition(side.degree_table, [node], [degree]))
            operations.append(
                Set(side.degree_table, [node], [encode_int(new_degree) if new_degree > 0 else b""])
            )
        if side is edges.BY_CONTEXT and not new_row:
            operations.append(Set(edges.QUERIES, [node], [b""]))
        return operations

    def _clean_entry(
        self, node: bytes, entry: EdgeEntry, sketch: bytes
    ) -> tuple[EdgeEntry | None, bytes]:
        """Return the entry and sketch without erased visitors, or `(None, b"")` to delete."""
        if self.should_delete(
            self.side, fields_to_keys([node]), np.frombuffer(entry.pack(), entries.ENTRY_DTYPE)
        ):
            return None, b""
        before = entry.get_visitors(sketch)
        after = [visitor for visitor in before if visitor not in self.erased_visitors]
        if len(before) == entries.SKETCH_SIZE and after:
            # A sketch with one hash removed would read as an exact count of 16. Pad it with
            # placeholders at the expected positions of the next hashes. They are odd, so they never
            # count as users.
            while len(after) < entries.SKETCH_SIZE:
                after.append(min(after[-1] * (len(after) + 1) // len(after), 2**48 - 1) | 1)
        entry, sketch = entry.with_visitors(before, after)
        return (entry, sketch) if entry.weight else (None, b"")


def restore_spilled_edges(store: Store, shard: int, side: MergeEdges, fields: list[bytes]) -> None:
    """Move the spilled edges in `fields` back to their rows, by merging a zero-weight click."""
    [spills] = store.get(f"{side.table}.spill", [(shard, fields)])
    spills_by_node: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
    for field, spill in zip(fields, spills, strict=True):
        if spill:
            spills_by_node[field[:8]][field] = spill
    transactions: list[Transaction] = []
    for node, node_spills in spills_by_node.items():
        clicks = b"".join(field[8:].ljust(entries.ENTRY_BYTES, b"\0") for field in node_spills)
        precondition = Precondition(
            f"{side.table}.spill", list(node_spills), list(node_spills.values())
        )
        transactions.append((shard, [precondition, side._replace(fields=[node], values=[clicks])]))
    store.apply(transactions)


def clear_spill_markers(
    store: Store, shard: int, side: MergeEdges, rows: Mapping[bytes, bytes]
) -> None:
    """Mark `rows` as complete again, so that their sessions no longer count as crawlers."""
    transactions: list[Transaction] = []
    for node, row in rows.items():
        operations: list[Operation] = [Precondition(side.table, [node], [row])]
        operations.append(Set(side.table, [node], [entries.strip_spill_marker(row)]))
        if side is edges.BY_CONTEXT and not entries.strip_spill_marker(row):
            operations.append(Set(edges.QUERIES, [node], [b""]))
        transactions.append((shard, operations))
    store.apply(transactions)
