"""Base class of the signals that compare a video's vector with the centroid of a tag's videos."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.kernels import compute_row_dots
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Note, Signal, SignalParameters, Source
from coclick.signals.sample import compute_group_weights

# Added to a centroid's squared norm, so that the cosine is 0 once its only video is left out.
_NORM_SMOOTHING = 0.1
_RIDGE_PENALTY = 2.0
_CANDIDATE_COUNT = 30
_MIN_EXPLAINED_COSINE = 0.2


class _HeldOutVideos(NamedTuple):
    """The videos of the training sample that share a group with a video of the batch."""

    # Group indices: of the batch's videos, and of these.
    batch_groups: Array
    groups: Array
    # Their vectors as weighted in `learn`, and videos × common tags.
    vectors: Array
    labels: Matrix


class TagCentroidSignal(Signal):
    """Subclasses implement `compute_vectors`. A tag's centroid is the sum of its videos' vectors.

    The features are the cosine with the centroid and a ridge regression's estimate. Both leave out
    the video's group, or only the video if the signal depends on `Source.CHANNEL`.
    """

    # The text that `explain` gives for a high cosine.
    explanation_text: ClassVar[str]

    @abstractmethod
    def compute_vectors(self, slots: Slots) -> Array:
        """Return `slots` × dimensions, with unit rows."""

    def learn(self) -> SignalParameters:
        batch, vectors = self.batch, self._vectors
        weighted = vectors * compute_group_weights(batch.groups)[:, None]
        sums = batch.catalogue.build_tag_matrix(batch.slots)[:, batch.common_tags].T @ weighted
        inverse = np.linalg.inv(vectors.T @ weighted + _RIDGE_PENALTY * np.eye(vectors.shape[1]))
        squared_norms = np.square(sums).sum(axis=1)
        return {"sums": sums, "squares": squared_norms, "inverse": inverse.astype(np.float32)}

    @cached_property
    def _vectors(self) -> Array:
        return self.compute_vectors(self.batch.slots)

    @cached_property
    def _held_out(self) -> _HeldOutVideos:
        batch, catalogue, sample = self.batch, self.batch.catalogue, self.batch.sample
        groups, sample_groups = batch.groups, sample.groups
        if Source.CHANNEL in self.depends_on:
            groups, sample_groups = catalogue.keys[batch.slots], sample.videos
        groups, video_groups = np.unique(groups, return_inverse=True)
        rows = np.flatnonzero(np.isin(sample_groups, groups))
        rows = rows[catalogue.slots.find(sample.videos[rows]) >= 0]
        vectors = self.compute_vectors(catalogue.slots.find(sample.videos[rows]))
        vectors *= compute_group_weights(sample.groups)[rows, None]
        labels = sample.get_tag_matrix(sample.videos[rows], catalogue.vocabulary)
        tags, width = batch.common_tag_indices[labels.indices], len(batch.common_tags)
        labels = sparse.filter_entries(
            sparse.build_matrix(labels.indptr, tags, 1.0, width), tags >= 0
        )
        return _HeldOutVideos(
            video_groups, np.searchsorted(groups, sample_groups[rows]), vectors, labels
        )

    @cached_property
    def _ridge_estimates(self) -> Array:
        """Videos × common tags."""
        whitened, held_out = self._vectors @ self.parameters["inverse"], self._held_out
        estimates = whitened @ self.parameters["sums"].T
        rows, members = np.nonzero(held_out.batch_groups[:, None] == held_out.groups)
        leverages = compute_row_dots(whitened, rows, held_out.vectors, members)
        offsets = np.searchsorted(rows, np.arange(len(whitened) + 1))
        influence = sparse.build_matrix(offsets, members, leverages, len(held_out.groups))
        leaked = sparse.multiply(influence, held_out.labels)
        estimates[offsets_to_row_indices(leaked.indptr), leaked.indices] -= leaked.data
        # For a group of one video, this completes the closed form of leave-one-out.
        max_leverages = np.zeros(len(whitened), np.float32)
        np.maximum.at(max_leverages, rows, leverages)
        estimates /= 1 - max_leverages.clip(0, 0.9)[:, None]
        return np.asarray(estimates)

    def _compute_cosines(self, rows: Array, tags: Array) -> Array:
        """Return each pair's cosine with the centroid of the tag's videos outside the group."""
        sums, held_out, width = self.parameters["sums"], self._held_out, len(self.batch.common_tags)
        products = compute_row_dots(self._vectors, rows, sums, tags)
        squared_norms = self.parameters["squares"][tags]
        # A cell is a (group, tag) pair. Only centroids with held-out videos are recomputed.
        members = offsets_to_row_indices(held_out.labels.indptr)
        member_cells = held_out.groups[members] * width + held_out.labels.indices
        pair_cells = held_out.batch_groups[rows] * width + tags
        affected = np.flatnonzero(np.isin(pair_cells, member_cells))
        cells, cell_indices = np.unique(pair_cells[affected], return_inverse=True)
        used = np.flatnonzero(np.isin(member_cells, cells))
        used = used[np.argsort(member_cells[used], kind="stable")]
        offsets = np.append(np.searchsorted(member_cells[used], cells), len(used))
        membership = sparse.build_matrix(offsets, members[used], 1.0, len(held_out.groups))
        remainders = sums[cells % max(width, 1)] - membership @ held_out.vectors
        products[affected] = compute_row_dots(
            self._vectors, rows[affected], remainders, cell_indices
        )
        squared_norms[affected] = np.square(remainders).sum(axis=1)[cell_indices]
        return np.asarray(products / np.sqrt(squared_norms + _NORM_SMOOTHING))

    def candidates(self) -> Iterator[Matrix]:
        if self.parameters:
            yield self._top_candidates

    @cached_property
    def _top_candidates(self) -> Matrix:
        tags = self.batch.common_tags
        return self.batch.select_top_candidates(self._ridge_estimates, tags, _CANDIDATE_COUNT)

    def features(self, pairs: Pairs) -> dict[str, Array]:
        values = np.zeros((2, len(pairs)), np.float32)
        if self.parameters:
            common = np.flatnonzero(pairs.common_tag_indices >= 0)
            rows, tags = pairs.rows[common], pairs.common_tag_indices[common]
            values[0, common] = self._compute_cosines(rows, tags)
            values[1, common] = self._ridge_estimates[rows, tags]
        cosines, estimates = values.clip(-1, 1)
        return {"cosine": cosines, "ridge": np.sign(estimates) * np.sqrt(np.abs(estimates))}

    def explain(self, tag: int) -> Iterator[Note]:
        [cosine], _ = self.features(Pairs.single(self.batch, tag)).values()
        if cosine >= _MIN_EXPLAINED_COSINE:
            yield Note(self.name, f"{self.explanation_text} ({cosine:.2f})")
