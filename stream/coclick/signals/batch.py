"""The input of every signal: a batch of videos, with cached reads about them."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import factorize_ids
from coclick.arrays.ragged import compute_group_ranks, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.video_tags import Role
from coclick.catalogue.videos import Catalogue
from coclick.signals.sample import TrainingSample
from coclick.similarity.graph import ClickGraph, Edges
from coclick.similarity.indexes import NEIGHBOUR_COUNT, Indexes, IndexKey, Space
from coclick.similarity.neighbours import Neighbours
from coclick.similarity.queries import PublicQuery, resolve_public_queries

_FIRST_HOP_COUNT = 10
# A search goes this deep, so that one channel's similar videos do not crowd out the others.
_SEARCH_DEPTH, _MAX_NEIGHBOURS_PER_CHANNEL = 3 * NEIGHBOUR_COUNT, 5


@dataclass
class Batch:
    """A batch of videos and their data sources. Each matrix has one row per video in `slots`."""

    slots: Slots
    catalogue: Catalogue
    graph: ClickGraph
    indexes: Indexes
    co_clicked: Neighbours
    # The videos passed to `Signal.learn`, and its results by signal name.
    sample: TrainingSample
    signal_parameters: Mapping[str, Mapping[str, Array]]
    # The subset of the videos' own tags that may be used as evidence.
    known_tags: Matrix
    # Whether videos that have only verdicts vote. False in training: their tags were suggested
    # from the tags that training masks, so the model would overestimate neighbour votes.
    include_reviewed: bool = True
    # The role of the videos that `find_nearest` and `co_clicked_voters` return.
    role: Role = Role.TAGGED
    # If given, these replace the videos' stored edges. Training uses it to mask clicks.
    edges: Edges | None = None
    _nearest_cache: dict[IndexKey, tuple[Matrix, Matrix]] = field(default_factory=dict)

    def with_known_tags(self, known_tags: Matrix) -> Batch:
        """Return a copy with other `known_tags`, which reuses the cached reads."""
        batch = copy(self)
        batch.known_tags = known_tags
        return batch

    def with_edges(self, edges: Edges) -> Batch:
        """Return a copy in which the videos have only the clicks in `edges`."""
        return replace(self, edges=edges)

    def with_reviewed_neighbours(self) -> Batch:
        """Return a copy whose neighbour searches return the videos that have only verdicts."""
        batch = copy(self)
        batch.role = Role.REVIEWED
        return batch

    @cached_property
    def groups(self) -> Keys:
        """The key of each video's group: see `TrainingSample.get_groups`."""
        return self.sample.get_groups(self.catalogue, self.slots)

    @cached_property
    def is_grouped(self) -> Array:
        """Whether each video's group is its channel, which can therefore be held out."""
        return np.asarray(self.groups != self.catalogue.keys[self.slots])

    def find_nearest(self, space: Space) -> Matrix:
        """Return videos × slots: the similarities of the nearest videos in `role`, best first.

        They are outside the video's group, except in the spaces "tags" and "channel".
        """
        if space == "tags":
            return self.indexes.search((space, self.role), self.slots, self.known_tags)
        if space == "channel":
            return self.indexes.search((space, self.role), self.slots)
        return self._search(space)[0]

    def find_nearest_in_channel(self, space: Space) -> Matrix:
        """Like `find_nearest`, but return the videos inside the video's group."""
        return self._search(space)[1]

    def _search(self, space: Space) -> tuple[Matrix, Matrix]:
        if (index_key := (space, self.role)) not in self._nearest_cache:
            channels = self.groups * self.is_grouped
            depth = _SEARCH_DEPTH if self.sample.has_channels else NEIGHBOUR_COUNT
            outside, inside = self.indexes.search_by_channel(index_key, self.slots, channels, depth)
            blocs = self.find_voting_blocs(outside)
            order = np.argsort(blocs, kind="stable")
            ranks = np.empty_like(order)
            ranks[order] = compute_group_ranks(blocs[order])
            outside = sparse.filter_entries(outside, ranks < _MAX_NEIGHBOURS_PER_CHANNEL)
            self._nearest_cache[index_key] = (
                sparse.truncate_rows(outside, NEIGHBOUR_COUNT),
                sparse.truncate_rows(inside, NEIGHBOUR_COUNT),
            )
        return self._nearest_cache[index_key]

    def split_by_group(self, neighbours: Matrix) -> tuple[Matrix, Matrix]:
        """Split videos × slots into the entries outside each video's group, and those inside."""
        rows = offsets_to_row_indices(neighbours.indptr)
        inside = self.catalogue.channel_keys[neighbours.indices] == self.groups[rows]
        return sparse.filter_entries(neighbours, ~inside), sparse.filter_entries(neighbours, inside)

    def find_voting_blocs(self, neighbours: Matrix) -> Array:
        """Return an id per entry of videos × slots, shared by the entries that share one vote.

        Those are a video's neighbours from one other channel.
        """
        if not self.sample.has_channels:
            return np.arange(neighbours.nnz)
        catalogue, rows = self.catalogue, offsets_to_row_indices(neighbours.indptr)
        own_channels = catalogue.channel_keys[self.slots][rows]
        channels = catalogue.channel_keys[neighbours.indices]
        is_other = (channels != 0) & (channels != own_channels)
        # A video without a channel may well belong to a dominant one.
        is_other &= (own_channels != 0) | ~np.isin(channels, self.sample.dominant_channels)
        voters = np.where(is_other, channels, catalogue.keys[neighbours.indices])
        return np.unique(voters ^ rows, return_inverse=True)[1]

    def count_other_groups(self, rows: Array, tags: Array) -> Array:
        """Return, per pair, the number of the sample's groups that use the tag, except its own."""
        return self.sample.count_groups(self.catalogue.vocabulary.keys[tags], self.groups[rows])

    def find_mentioned_tags(self, slots: Slots) -> Matrix:
        """Return `slots` × tags: 1 where the video's text contains the tag's name."""
        return self.catalogue.vocabulary.find_mentions(*self.catalogue.texts.words.gather(slots))

    def find_heading_tags(self, slots: Slots) -> Matrix:
        """Return `slots` × tags: 1 where the video's title or category contains the tag's name."""
        return self.catalogue.vocabulary.find_mentions(*self.catalogue.texts.gather_headings(slots))

    @cached_property
    def mentioned_tags(self) -> Matrix:
        return self.find_mentioned_tags(self.slots)

    def get_video_embeddings(self, slots: Slots) -> Array:
        """Return the mean-centred unit embeddings of any videos' texts."""
        return self.catalogue.texts.embeddings.get_centred(slots, self.sample.video_centre)

    def get_tag_embeddings(self, tags: Array) -> Array:
        """Return the mean-centred unit embeddings of the tags' names."""
        return self.catalogue.vocabulary.embeddings.get_centred(tags, self.sample.name_centre)

    @cached_property
    def common_tags(self) -> Array:
        """The sample's most frequent tags, with -1 for one that is not in this vocabulary."""
        return self.catalogue.vocabulary.find_by_keys(self.sample.common_tags)

    @cached_property
    def common_tag_indices(self) -> Array:
        """Each tag's index in `common_tags`, or -1."""
        indices = np.full(len(self.catalogue.vocabulary) + 1, -1)
        indices[self.common_tags] = np.arange(len(self.common_tags))
        return indices[:-1]

    @cached_property
    def training_tags(self) -> Matrix:
        """Videos × tags, as passed to `Signal.learn`. Signals subtract them to avoid leakage."""
        keys = self.catalogue.keys[self.slots]
        return self.sample.get_tag_matrix(keys, self.catalogue.vocabulary)

    def select_top_candidates(self, weights: Array, tags: Array, limit: int) -> Matrix:
        """Return videos × tags: each row's `limit` largest `weights`, whose columns are `tags`."""
        catalogue, vocabulary = self.catalogue, self.catalogue.vocabulary
        best = sparse.top_k(weights, limit, catalogue.keys[self.slots], vocabulary.keys[tags])
        best = sparse.filter_entries(best, tags[best.indices] >= 0)
        return sparse.build_matrix(best.indptr, tags[best.indices], best.data, len(vocabulary))

    @cached_property
    def contexts(self) -> Edges:
        """The queries, sessions and users that led to each video."""
        return self.edges or self.graph.read_video_edges(self.catalogue.keys[self.slots])

    @cached_property
    def queries(self) -> list[list[PublicQuery]]:
        return resolve_public_queries(self.graph, self.contexts)

    @cached_property
    def co_clicked_rows(self) -> Matrix:
        """Videos × slots: the co-clicked videos, tagged or not, best first."""
        if self.edges:
            return self.co_clicked.compute_rows(self.slots, self.edges)
        return self.co_clicked.load_rows(self.slots)

    @property
    def co_clicked_voters(self) -> Matrix:
        return self.split_by_group(self._select_voters(self.co_clicked_rows))[0]

    @property
    def co_clicked_voters_in_channel(self) -> Matrix:
        return self.split_by_group(self._select_voters(self.co_clicked_rows))[1]

    @cached_property
    def first_hops(self) -> Matrix:
        """Videos × slots: the most co-clicked videos, tagged or not. Each row sums to 1."""
        nearest = sparse.truncate_rows(self.co_clicked_rows, _FIRST_HOP_COUNT)
        return sparse.divide_rows(nearest, sparse.sum_rows(nearest))

    @cached_property
    def _second_hops(self) -> tuple[Matrix, Matrix]:
        """`first_hops` with its columns compacted, and the neighbour row of each column."""
        hops = self.first_hops
        slots, columns = factorize_ids(hops.indices)
        weights = sparse.build_matrix(hops.indptr, columns, hops.data, len(slots))
        return weights, self.co_clicked.load_rows(slots)

    @property
    def two_hop_voters(self) -> Matrix:
        weights, rows = self._second_hops
        return self.split_by_group(sparse.multiply(weights, self._select_voters(rows)))[0]

    def _select_voters(self, rows: Matrix) -> Matrix:
        voters = self.co_clicked.filter_by_role(rows, self.role)
        return sparse.truncate_rows(voters, NEIGHBOUR_COUNT)
