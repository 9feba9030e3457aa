"""The catalogue's nearest-neighbour indexes: one per vector space and role, updated lazily."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import RaggedArray
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.video_tags import Role
from coclick.catalogue.videos import Catalogue, ChangedSlots
from coclick.similarity.features import Texts, tf_idf
from coclick.similarity.psvs import Psvs, combine_similarities
from coclick.similarity.search import VectorIndex

Space = Literal["cosine", "psvs", "tags", "channel", "category"]
# Identifies an index by its vector space and the role of the videos in it.
IndexKey = tuple[Space, Role]

NEIGHBOUR_COUNT = 50
# Each term of PSVS's ω is searched this deep, and counts as 0 for the videos beyond.
_PSVS_SEARCH_DEPTH = 4 * NEIGHBOUR_COUNT


@dataclass
class IndexState:
    """The state of `Indexes`, apart from the catalogue and the model."""

    indexes: dict[IndexKey, VectorIndex]
    tag_idf: Array
    # Catalogue changes that have not been applied to `indexes`.
    changes: ChangedSlots


class Indexes:
    """The constructor snapshots its inputs, so that the slow `build` may run on another thread."""

    def __init__(
        self,
        catalogue: Catalogue,
        idf: Array,
        psvs: Psvs,
        index_keys: Collection[IndexKey],
        state: IndexState | None = None,
    ) -> None:
        self._catalogue, self._idf, self._psvs, self.index_keys = catalogue, idf, psvs, index_keys
        self._pending_builds: dict[IndexKey, tuple[Slots, Keys, RaggedArray]] = {}
        self.state = state or self._prepare_builds()

    def _prepare_builds(self) -> IndexState:
        """Snapshot the inputs of `build`, and return a state that has no indexes yet."""
        catalogue, visible = self._catalogue, self._catalogue.get_visible_slots()
        roles = catalogue.get_roles(visible)
        slots_by_role = {role: visible[roles == role] for role in Role}
        columns = {self._get_term_column(space) for space, _ in self.index_keys}
        snapshots = {column: column.snapshot() for column in columns}
        for space, role in self.index_keys:
            terms = snapshots[self._get_term_column(space)]
            # `catalogue.keys` needs no snapshot, because a slot's key never changes.
            self._pending_builds[space, role] = slots_by_role[role], catalogue.keys, terms
        video_counts = catalogue.vocabulary.video_counts[: len(catalogue.vocabulary)]
        tag_idf = np.log((2 + catalogue.has_trusted_tags(visible).sum()) / (1 + video_counts))
        return IndexState({}, tag_idf, catalogue.subscribe())

    def build(self) -> None:
        while self._pending_builds:
            (space, role), (slots, keys, terms) = self._pending_builds.popitem()
            get_vectors = partial(self._vectorize_slots, space, terms)
            self.state.indexes[space, role] = VectorIndex(slots, keys, get_vectors)

    def search(self, index_key: IndexKey, slots: Slots, tags: Matrix | None = None) -> Matrix:
        """Return each video's `NEIGHBOUR_COUNT` nearest videos in one index.

        In the "tags" space, `tags` replaces the videos' trusted tags as the query.
        """
        self._apply_changes()
        (space, _), index, keys = index_key, self.state.indexes[index_key], self._catalogue.keys
        if not index:
            return sparse.build_empty_matrix(len(slots), len(keys))
        if space == "psvs" and self._psvs.centre is not None:
            return self._search_psvs(index_key[1], slots)
        if tags is None:
            queries = self.compute_vectors(space, slots)
        else:
            queries = self._vectorize(space, (tags.indptr, tags.indices))
        return index.search(queries, NEIGHBOUR_COUNT, slots, keys)

    def search_by_channel(
        self, index_key: IndexKey, slots: Slots, query_channels: Keys, limit: int
    ) -> tuple[Matrix, Matrix]:
        """Return each video's nearest videos outside its item of `query_channels`, and inside."""
        self._apply_changes()
        catalogue, queries = self._catalogue, self.compute_vectors(index_key[0], slots)
        return self.state.indexes[index_key].search_by_channel(
            queries, limit, slots, catalogue.keys, catalogue.channel_keys, query_channels
        )

    def _search_psvs(self, role: Role, slots: Slots) -> Matrix:
        """Return the nearest videos by ω, which needs the "cosine" index of `role` too."""
        keys, spaces = self._catalogue.keys, list[Space](["cosine", "psvs"])
        terms = (
            self.state.indexes[space, role].search(
                self.compute_vectors(space, slots), _PSVS_SEARCH_DEPTH, slots, keys
            )
            for space in spaces
        )
        return sparse.top_k(combine_similarities(*terms), NEIGHBOUR_COUNT, keys[slots], keys)

    def compute_vectors(self, space: Space, slots: Slots) -> Matrix:
        """Return the videos' unit vectors. `space` need not be indexed."""
        return self._vectorize_slots(space, self._get_term_column(space), slots)

    def _apply_changes(self) -> None:
        if len(changed := self.state.changes.drain()):
            visible = changed[self._catalogue.visible[changed]]
            for (space, role), index in self.state.indexes.items():
                members = visible[self._catalogue.get_roles(visible) == role]
                get_vectors = partial(self.compute_vectors, space)
                index.replace(changed, members, self._catalogue.keys, get_vectors)

    def _get_term_column(self, space: Space) -> RaggedArray:
        """Return the catalogue column from which the vectors of `space` are computed."""
        texts = self._catalogue.texts
        columns = {
            "tags": self._catalogue.trusted,
            "channel": texts.channels,
            "category": texts.categories,
        }
        return columns.get(space, texts.words)

    def _vectorize_slots(self, space: Space, terms: RaggedArray, slots: Slots) -> Matrix | Array:
        return self._vectorize(space, terms.gather(slots))

    def _vectorize(self, space: Space, texts: Texts) -> Matrix | Array:
        if space == "channel" or space == "category":
            return sparse.build_matrix(*texts, 1.0, int(texts[1].max(initial=0)) + 1)
        if space == "tags":
            (offsets, tags), idf = texts, self.state.tag_idf
            # A tag that is newer than the index gets the highest idf.
            has_idf = tags < len(idf)
            weights = np.full(len(tags), idf.max(initial=1))
            weights[has_idf] = idf[tags[has_idf]]
            width = int(tags.max(initial=0)) + 1
            return sparse.normalize_rows(sparse.build_matrix(offsets, tags, weights, width))
        vectors = tf_idf(texts, self._idf)
        return self._psvs.embed_videos(vectors) if space == "psvs" else vectors
