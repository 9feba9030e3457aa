"""Deletion of expired and erased data, shard by shard, concurrently with ingest."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array, Keys
from coclick.events.identity import QUERY_BIT
from coclick.store import entries
from coclick.store.primitives import MergeEdges, Set, Store, encode_int, fields_to_keys, scan_pages
from coclick.store.retention.edge_removal import (
    EdgeRemover,
    clear_spill_markers,
    restore_spilled_edges,
)
from coclick.store.retention.garbage_collection import free_unused_videos
from coclick.store.tables import click_metadata, edges, joins
from coclick.store.tables.rules import Rules

# The erasure count and cutoffs of each shard's last pass, so that no pass is repeated.
_MARKS_TABLE = "cleaned"
# Receives the keys of videos that have lost an edge, a visitor or click metadata, or were freed.
InvalidationCallback = Callable[[Collection[int]], None]


@dataclass(frozen=True)
class RetentionCutoffs:
    """The first day that is retained, for each kind of data. The default retains everything."""

    queries: int = 0
    sessions: int = 0
    joins: int = 0

    def encode(self) -> bytes:
        """Return the form that is stored in `_MARKS_TABLE`."""
        days = f"queries={self.queries!r}, sessions={self.sessions!r}, joins={self.joins!r}"
        return f"Horizon({days})".encode()


def clean_shards(
    store: Store,
    rules: Rules,
    cutoffs: RetentionCutoffs,
    on_erased: InvalidationCallback,
    on_expired: InvalidationCallback,
) -> Iterator[None]:
    """Clean each shard not yet cleaned under `rules` and `cutoffs`. Yields between pages.

    A pass that applies erasures reports changed videos to `on_erased`; any other, to `on_expired`.
    """
    erasure_mark, cutoff_mark = encode_int(rules.erasure_count), cutoffs.encode()
    for shard, marks in enumerate(store.get_all(_MARKS_TABLE)):
        # Ingest drops erased data, so each erasure needs only one pass over a shard.
        erasing = marks.get(b"erasures", b"0") != erasure_mark
        pruning = cutoffs != RetentionCutoffs() and marks.get(b"horizon") != cutoff_mark
        if erasing or pruning:
            pass_rules, invalidate = (rules, on_erased) if erasing else (Rules(), on_expired)
            yield from _ShardCleanup(store, shard, pass_rules, cutoffs, invalidate).run()
            new_marks = {b"erasures": erasure_mark} | ({b"horizon": cutoff_mark} if pruning else {})
            store.apply([(shard, [Set(_MARKS_TABLE, list(new_marks), list(new_marks.values()))])])


class _ShardCleanup:
    """One pass over one shard."""

    def __init__(
        self,
        store: Store,
        shard: int,
        rules: Rules,
        cutoffs: RetentionCutoffs,
        invalidate: InvalidationCallback,
    ) -> None:
        self._store, self._shard, self._rules = store, shard, rules
        self._cutoffs, self._invalidate = cutoffs, invalidate
        self._erased_contexts = np.fromiter(rules.erased_contexts, np.int64)
        self._erased_visitors = np.fromiter(rules.erased_visitors, np.int64)

    def run(self) -> Iterator[None]:
        store, shard, cutoffs = self._store, self._shard, self._cutoffs
        if self._rules.erasure_count or cutoffs.queries or cutoffs.sessions:
            yield from self._clean_side(edges.BY_CONTEXT)
            yield from self._clean_side(edges.BY_VIDEO)
        yield from self._clean_side(joins.PENDING_CLICKS)
        yield from self._clean_searches()
        if self._rules.erasure_count:
            yield from map(
                self._invalidate_fields, click_metadata.erase_metadata(store, shard, self._rules)
            )
        yield from map(self._invalidate_fields, free_unused_videos(store, shard, cutoffs.joins))

    def _invalidate_fields(self, videos: list[bytes]) -> None:
        if videos:
            self._invalidate(fields_to_keys(videos).tolist())

    def _scan_pages(self, table: str) -> Iterator[dict[bytes, bytes]]:
        return scan_pages(self._store, self._shard, table)

    def _clean_side(self, side: MergeEdges) -> Iterator[None]:
        rewritten_nodes: set[bytes] = set()
        spilled_nodes: set[bytes] = set()
        for page in self._scan_pages(side.table):
            rewritten_nodes |= self._clean_page(side, page)
            spilled_nodes.update(node for node, row in page.items() if entries.has_spilled(row))
            yield
        for page in self._scan_pages(f"{side.table}.spill") if spilled_nodes else ():
            rewritten_nodes |= self._clean_page(side, page)
            yield
        # A click may have moved an edge back into its row, between the two scans.
        for page in self._scan_pages(side.table) if spilled_nodes else ():
            rewritten_nodes |= self._clean_page(side, page)
            yield
        for page in (
            self._scan_pages(f"{side.table}.sketches") if len(self._erased_visitors) else ()
        ):
            rewritten_nodes |= self._clean_sketches(side, page)
            yield
        if spilled_nodes:
            yield from self._restore_spilled_edges(side, spilled_nodes, rewritten_nodes)

    def _clean_page(self, side: MergeEdges, page: dict[bytes, bytes]) -> set[bytes]:
        offsets, packed = edges.unpack_rows(list(page.values()))
        nodes = fields_to_keys([field[:8] for field in page])[offsets_to_row_indices(offsets)]
        mask = self._should_delete(side, nodes, packed)
        if len(self._erased_visitors):
            mask |= np.isin(entries.unpack_visitors(packed), self._erased_visitors)
        return self._clean_edges(side, nodes[mask], packed["peer"][mask])

    def _clean_sketches(self, side: MergeEdges, page: dict[bytes, bytes]) -> set[bytes]:
        visitors = entries.unpack_visitors(
            np.frombuffer(b"".join(page.values()), entries.VISITOR_DTYPE)
        )
        sizes = [len(sketch) // entries.VISITOR_DTYPE.itemsize for sketch in page.values()]
        sketch_indices = np.repeat(np.arange(len(page)), sizes)[
            np.isin(visitors, self._erased_visitors)
        ]
        return self._clean_edges(
            side, *fields_to_keys(list(page)).reshape(-1, 2)[np.unique(sketch_indices)].T
        )

    def _should_delete(self, side: MergeEdges, nodes: Keys, packed: Array) -> Array:
        days = packed["last"] // 2
        if side is joins.PENDING_CLICKS:
            return np.asarray(days < self._cutoffs.joins)
        contexts = nodes if side is edges.BY_CONTEXT else packed["peer"]
        first_day = np.where(contexts & QUERY_BIT, self._cutoffs.queries, self._cutoffs.sessions)
        return np.asarray((days < first_day) | np.isin(contexts, self._erased_contexts))

    def _clean_edges(self, side: MergeEdges, nodes: Keys, peers: Keys) -> set[bytes]:
        """Clean the edges from `nodes` to `peers`. Return the nodes that were rewritten."""
        if not len(nodes):
            return set()
        erased_visitors = self._rules.erased_visitors
        remover = EdgeRemover(self._store, self._shard, side, self._should_delete, erased_visitors)
        rewritten = remover.clean_edges(nodes, peers)
        if side is not joins.PENDING_CLICKS:
            self._invalidate(set((peers if side is edges.BY_CONTEXT else nodes).tolist()))
        return rewritten

    def _restore_spilled_edges(
        self, side: MergeEdges, spilled_nodes: set[bytes], rewritten_nodes: set[bytes]
    ) -> Iterator[None]:
        """Move spilled edges back to rows with capacity. Clear the markers of complete rows."""
        store, shard, spill_table = self._store, self._shard, f"{side.table}.spill"
        spill_counts: Counter[bytes] = Counter()
        for page in self._scan_pages(spill_table):
            spill_counts.update(field[:8] for field in page)
            yield
        rows = self._read_rows(side, spilled_nodes)
        capacities = {
            node: entries.MAX_ROW_ENTRIES - len(row) // entries.ENTRY_BYTES
            for node, row in rows.items()
        }
        candidates = rewritten_nodes | {
            node for node in rows if spill_counts[node] <= capacities[node]
        }
        for page in self._scan_pages(spill_table):
            restore_spilled_edges(
                store, shard, side, [field for field in page if field[:8] in candidates]
            )
            yield
        # Read before the last scan. If a row is unchanged after it, nothing spilled in between.
        rows = self._read_rows(side, spilled_nodes & candidates)
        for page in self._scan_pages(spill_table):
            for field in page:
                rows.pop(field[:8], None)
            yield
        clear_spill_markers(store, shard, side, rows)

    def _read_rows(self, side: MergeEdges, nodes: Collection[bytes]) -> dict[bytes, bytes]:
        [rows] = self._store.get(side.table, [(self._shard, list(nodes))])
        return dict(zip(nodes, rows, strict=True))

    def _clean_searches(self) -> Iterator[None]:
        for page in self._scan_pages(joins.SEARCHES):
            stored = {field: joins.unpack_query(value) for field, value in page.items()}
            deleted_fields = [
                field
                for field, (day, query) in stored.items()
                if day < self._cutoffs.joins or self._rules.is_erased(query.context, query.text)
            ]
            if deleted_fields:
                removal = Set(joins.SEARCHES, deleted_fields, [b""] * len(deleted_fields))
                self._store.apply([(self._shard, [removal])])
            yield
