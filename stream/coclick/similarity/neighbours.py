"""Each video's neighbour row under one similarity: computed, or loaded from the store."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.catalogue.video_tags import Role
from coclick.catalogue.videos import Catalogue
from coclick.similarity.coclick import compute_coclick_similarity
from coclick.similarity.graph import ClickGraph, Edges
from coclick.similarity.indexes import NEIGHBOUR_COUNT, Indexes

Similarity = Literal["cosine", "psvs", "coclick", "weighted-coclick"]
# Returns the packed row for each video key, or empty bytes if none is stored.
RowLoader = Callable[[Similarity, Array], Sequence[bytes]]

_NEIGHBOUR_DTYPE = np.dtype([("key", "<i8"), ("weight", "<f4")])
_COMPUTE_BATCH_SIZE = 512


class Neighbours:
    """Provides neighbour rows as videos × slots matrices, each row in descending similarity.

    A row holds the `NEIGHBOUR_COUNT` nearest videos overall, and as many of the nearest tagged and
    of the nearest reviewed videos. Without a `row_loader`, rows are computed on first use and
    cached for the lifetime of this object.
    """

    def __init__(
        self,
        similarity: Similarity,
        catalogue: Catalogue,
        graph: ClickGraph,
        indexes: Indexes,
        row_loader: RowLoader | None,
    ) -> None:
        self.similarity = similarity
        self._catalogue, self._graph = catalogue, graph
        self._indexes, self._row_loader = indexes, row_loader
        self._cached_rows: dict[int, bytes] = {}

    def compute_rows(self, slots: Slots, edges: Edges | None = None) -> Matrix:
        """Compute rows from the current indexes or click graph, bypassing the store and cache."""
        catalogue, keys = self._catalogue, self._catalogue.keys
        if self.similarity == "cosine" or self.similarity == "psvs":
            results = [self._indexes.search((self.similarity, role), slots) for role in Role]
            candidates = sparse.concatenate_row_entries(*results)
        else:
            weighted = self.similarity == "weighted-coclick"
            candidates = compute_coclick_similarity(
                self._graph, catalogue.slots, slots, catalogue.visible.__getitem__, weighted, edges
            )
        top_k = partial(sparse.top_k, row_keys=keys[slots], column_keys=keys)
        by_role = (
            self.filter_by_role(top_k(candidates, NEIGHBOUR_COUNT), Role.UNTAGGED),
            top_k(self.filter_by_role(candidates, Role.TAGGED), NEIGHBOUR_COUNT),
            top_k(self.filter_by_role(candidates, Role.REVIEWED), NEIGHBOUR_COUNT),
        )
        return top_k(sparse.concatenate_row_entries(*by_role), len(by_role) * NEIGHBOUR_COUNT)

    def pack_rows(self, rows: Matrix) -> list[bytes]:
        """Serialize each row as `(video key, weight)` pairs, the format that is stored."""
        entries = np.empty(rows.nnz, _NEIGHBOUR_DTYPE)
        entries["key"], entries["weight"] = self._catalogue.keys[rows.indices], rows.data
        data = entries.tobytes()
        byte_offsets = (rows.indptr.astype(np.int64) * entries.itemsize).tolist()
        return [data[start:end] for start, end in pairwise(byte_offsets)]

    def load_rows(self, slots: Slots) -> Matrix:
        """Return the stored or cached rows, restricted to visible neighbours."""
        if self._row_loader:
            packed = self._row_loader(self.similarity, self._catalogue.keys[slots])
        else:
            self._cache_missing_rows(slots)
            packed = [self._cached_rows[slot] for slot in slots.tolist()]
        entries = np.frombuffer(b"".join(packed), _NEIGHBOUR_DTYPE)
        offsets = lengths_to_offsets(list(map(len, packed))) // _NEIGHBOUR_DTYPE.itemsize
        neighbours = self._catalogue.slots.find(entries["key"])
        rows = sparse.build_matrix(offsets, neighbours, entries["weight"], len(self._catalogue))
        # A stored row may refer to a video that has since been deleted or hidden.
        return sparse.filter_entries(rows, (neighbours >= 0) & self._catalogue.visible[neighbours])

    def _cache_missing_rows(self, slots: Slots) -> None:
        cache = self._cached_rows
        missing = np.fromiter((slot for slot in slots.tolist() if slot not in cache), np.int32)
        for start in range(0, len(missing), _COMPUTE_BATCH_SIZE):
            batch = missing[start : start + _COMPUTE_BATCH_SIZE]
            cache.update(zip(batch.tolist(), self.pack_rows(self.compute_rows(batch)), strict=True))

    def load_nearest(self, slots: Slots) -> Matrix:
        """Return the `NEIGHBOUR_COUNT` nearest videos in any role."""
        return sparse.truncate_rows(self.load_rows(slots), NEIGHBOUR_COUNT)

    def load_voters(self, slots: Slots) -> Matrix:
        """Return the `NEIGHBOUR_COUNT` nearest videos that have trusted tags."""
        rows = self.load_rows(slots)
        voters = sparse.filter_entries(rows, self._catalogue.has_trusted_tags(rows.indices))
        return sparse.truncate_rows(voters, NEIGHBOUR_COUNT)

    def filter_by_role(self, rows: Matrix, role: Role) -> Matrix:
        return sparse.filter_entries(rows, self._catalogue.get_roles(rows.indices) == role)
