"""The stored click graph. Every edge is stored twice: under its context and under its video."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from coclick.arrays.keys import is_in_set
from coclick.arrays.ragged import lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.slots import SlotTable
from coclick.arrays.types import Array, Keys
from coclick.events.identity import MIN_VISITOR_ID, QUERY_BIT
from coclick.similarity.graph import MAX_EDGES_PER_NODE, Edges
from coclick.store import entries
from coclick.store.entries import ENTRY_BYTES, ENTRY_DTYPE, EdgeEntry
from coclick.store.primitives import (
    SHARD_COUNT,
    MergeEdges,
    SetIfAbsent,
    Store,
    WriteBatch,
    fetch_values,
    fields_to_keys,
    scan_pages,
)

BY_CONTEXT = MergeEdges("contexts", (), ())
BY_VIDEO = MergeEdges("clicked", (), (), degree_table="degrees")
QUERIES = "queries"
# A query may be shown for a video once `MIN_PUBLIC_USERS` users clicked it. Sessions and anonymous
# clicks may all be one person's, so they need `MIN_PUBLIC_CLICKS` over more than one day, or else
# `MIN_PUBLIC_SINGLE_DAY_CLICKS`.
MIN_PUBLIC_USERS, MIN_PUBLIC_CLICKS, MIN_PUBLIC_SINGLE_DAY_CLICKS = 3, 10, 100


@dataclass(frozen=True)
class ClickColumns:
    """Clicks as columns. A click with a visitor counts once; one without counts `counts` times."""

    contexts: Keys
    videos: Keys
    visitors: Array
    counts: Array
    half_days: Array
    # `LONG_SPAN` for a total over an unknown period, and else 0.
    spans: Array

    def select_rows(self, mask: Array) -> ClickColumns:
        return ClickColumns(*(column[mask] for column in vars(self).values()))


def merge_clicks(
    writes: WriteBatch, side: MergeEdges, nodes: Keys, peers: Keys, clicks: ClickColumns
) -> None:
    """Add the clicks to the nodes' rows, as one entry per edge and visitor."""
    if not len(nodes):
        return
    order = np.lexsort((clicks.visitors, peers, nodes))
    nodes, peers, visitors = nodes[order], peers[order], clicks.visitors[order]
    is_boundary = (np.diff(nodes) != 0) | (np.diff(peers) != 0) | (np.diff(visitors) != 0)
    starts = np.flatnonzero(np.concatenate([[True], is_boundary]))
    nodes, visitors = nodes[starts], visitors[starts]
    anonymous_counts = np.minimum(np.add.reduceat(clicks.counts[order], starts), entries.MAX_WEIGHT)
    packed = np.empty(len(starts), ENTRY_DTYPE)
    packed["peer"], packed["weight"] = peers[starts], np.where(visitors > 0, 1, anonymous_counts)
    last = packed["last"] = np.maximum.reduceat(clicks.half_days[order], starts)
    first = np.minimum.reduceat((clicks.half_days - clicks.spans)[order], starts)
    packed["span"] = np.minimum(last - first, entries.LONG_SPAN)
    packed["low"], packed["high"] = visitors & 0xFFFFFFFF, visitors >> 32
    node_starts = np.flatnonzero(np.concatenate([[True], np.diff(nodes) != 0]))
    data, bounds = packed.tobytes(), (np.append(node_starts, len(nodes)) * ENTRY_BYTES).tolist()
    writes.add_by_shard(
        side, nodes[node_starts], [data[start:end] for start, end in pairwise(bounds)]
    )


def put_query_texts(writes: WriteBatch, texts: Mapping[int, str], clicked: Array) -> None:
    """Store the entries of `texts` whose context is in `clicked`."""
    clicked_table, contexts = SlotTable(), np.fromiter(texts, np.int64, len(texts))
    clicked_table.add(clicked)
    mask = clicked_table.find(contexts) >= 0
    values = list(map(str.encode, compress(texts.values(), mask.tolist())))
    writes.add_by_shard(SetIfAbsent(QUERIES, (), ()), contexts[mask], values)


def unpack_rows(rows: Sequence[bytes]) -> tuple[Array, Array]:
    """Return the rows' offsets, and their entries concatenated."""
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    if (sizes % ENTRY_BYTES).any():
        rows = list(map(entries.strip_spill_marker, rows))
    return lengths_to_offsets(sizes // ENTRY_BYTES), np.frombuffer(b"".join(rows), ENTRY_DTYPE)


def _decode_strongest_edges(nodes: Keys, rows: Sequence[bytes]) -> Edges:
    """Decode each row's strongest `MAX_EDGES_PER_NODE` edges, and apply the privacy threshold."""
    offsets, packed = unpack_rows(rows)
    peers, weights = packed["peer"].copy(), packed["weight"].astype(np.int64)
    is_public = weights >= MIN_PUBLIC_USERS
    candidates = packed[is_public]
    visitors = entries.unpack_visitors(candidates)
    user_counts = np.where(visitors < MIN_VISITOR_ID, np.maximum(visitors - 1, 0), 1 - visitors % 2)
    min_clicks = np.where(
        candidates["span"] >= entries.LONG_SPAN, MIN_PUBLIC_CLICKS, MIN_PUBLIC_SINGLE_DAY_CLICKS
    )
    is_public[is_public] = (user_counts >= MIN_PUBLIC_USERS) | (
        candidates["weight"] - user_counts >= min_clicks
    )
    edges = Edges(offsets, peers, weights, is_public)
    if not len(long_rows := np.flatnonzero(np.diff(offsets) > MAX_EDGES_PER_NODE)):
        return edges
    mask = np.ones(len(peers), bool)
    for row in long_rows.tolist():
        start, end = offsets[row : row + 2]
        ranks = entries.compute_rank(nodes[row], peers[start:end], weights[start:end])
        mask[start + np.lexsort((peers[start:end], ranks))[:-MAX_EDGES_PER_NODE]] = False
    return edges.filter(mask)


def _is_crawler(context: int, row: bytes) -> bool:
    """Return whether this is a session or user with over 1,000 videos, whose clicks are noise."""
    return entries.has_spilled(row) and not context & QUERY_BIT


class StoredGraph:
    """A `ClickGraph` over a store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursors = [0] * SHARD_COUNT
        self._row_cache: defaultdict[str, dict[int, bytes]] | None = None

    @contextmanager
    def cache_rows(self) -> Iterator[None]:
        """Within this context, fetch each node's row at most once."""
        self._row_cache = defaultdict(dict)
        try:
            yield
        finally:
            self._row_cache = None

    def _read_rows(self, side: MergeEdges, nodes: Keys) -> list[bytes]:
        if self._row_cache is None:
            return fetch_values(self._store, side.table, nodes)
        rows = self._row_cache[side.table]
        missing = nodes[~is_in_set(nodes, rows)]
        rows.update(
            zip(missing.tolist(), fetch_values(self._store, side.table, missing), strict=True)
        )
        return list(map(rows.__getitem__, nodes.tolist()))

    def read_video_edges(self, videos: Keys) -> Edges:
        return _decode_strongest_edges(videos, self._read_rows(BY_VIDEO, videos))

    def read_context_edges(self, contexts: Keys) -> Edges:
        rows = zip(contexts.tolist(), self._read_rows(BY_CONTEXT, contexts), strict=True)
        return _decode_strongest_edges(
            contexts, [b"" if _is_crawler(key, row) else row for key, row in rows]
        )

    def read_degrees(self, videos: Keys) -> Array:
        values = fetch_values(self._store, BY_VIDEO.degree_table, videos)
        return np.array([int(degree) if degree else 0 for degree in values], np.int64)

    def read_click_weights(self, videos: Keys) -> Array:
        """Return Σ ln(1 + weight) over each video's edges. A spilled edge counts as one click."""
        offsets, packed = unpack_rows(self._read_rows(BY_VIDEO, videos))
        sums = np.bincount(
            offsets_to_row_indices(offsets), np.log1p(packed["weight"]), len(videos)
        ).astype(float)
        if len(long_rows := np.flatnonzero(np.diff(offsets) >= MAX_EDGES_PER_NODE)):
            sums[long_rows] += np.log(2) * (
                self.read_degrees(videos[long_rows]) - np.diff(offsets)[long_rows]
            )
        return sums

    def read_query_texts(self, contexts: Keys) -> list[str]:
        texts = [""] * len(contexts)
        query_indices = np.flatnonzero(contexts & QUERY_BIT)
        for index, text in zip(
            query_indices, fetch_values(self._store, QUERIES, contexts[query_indices]), strict=True
        ):
            texts[index] = text.decode()
        return texts

    def sample(self, edge_limit: int) -> tuple[Array, Edges]:
        """Return contexts with about `edge_limit` edges in total. Each call resumes the scan."""
        rows: dict[bytes, bytes] = {}
        for shard in range(SHARD_COUNT):
            remaining_bytes = edge_limit * ENTRY_BYTES // SHARD_COUNT
            while remaining_bytes > 0:
                cursor, page = self._store.scan(shard, BY_CONTEXT.table, self._cursors[shard])
                self._cursors[shard] = cursor
                rows |= page
                remaining_bytes = remaining_bytes - sum(map(len, page.values())) if cursor else 0
        fields = sorted(
            field for field in rows if not _is_crawler(int.from_bytes(field, "little"), rows[field])
        )
        contexts = fields_to_keys(fields)
        edges = _decode_strongest_edges(contexts, [rows[field] for field in fields])
        # Sort, so that the result does not depend on the arrival order of the clicks.
        order = np.lexsort((edges.peers, offsets_to_row_indices(edges.offsets)))
        columns = (edges.peers[order], edges.weights[order], edges.meets_privacy_threshold[order])
        return contexts, Edges(edges.offsets, *columns)


def scan_edges(store: Store, side: MergeEdges) -> Iterator[tuple[int, EdgeEntry]]:
    """Yield `(node, entry)` for every edge, including spilled ones. A full scan, for audits."""
    for shard in range(SHARD_COUNT):
        for table in (side.table, f"{side.table}.spill"):
            rows = {
                field: row
                for page in scan_pages(store, shard, table)
                for field, row in page.items()
            }
            for field, row in rows.items():
                node = int.from_bytes(field[:8], "little")
                yield from ((node, entry) for entry in entries.unpack_row(row))


def scan_queries(store: Store) -> Iterator[tuple[int, str]]:
    for shard in range(SHARD_COUNT):
        for page in scan_pages(store, shard, QUERIES):
            yield from zip(
                fields_to_keys(list(page)).tolist(), map(bytes.decode, page.values()), strict=True
            )
