"""A snapshot of the videos and tags that were passed to `Signal.learn`, shared by all signals."""

from dataclasses import dataclass, field, replace

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import lookup_sorted, sort_unique
from coclick.arrays.ragged import lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue
from coclick.catalogue.vocabulary import Vocabulary
from coclick.signals.group_tally import fit_tally, look_up_tally

_MAX_COMMON_TAGS = 10_000
_CENTRE_SAMPLE_SIZE = 5000
# A pseudo-count that shrinks a mean embedding towards 0, since a mean of few vectors overfits.
_CENTRE_PRIOR_COUNT = 20
_MIN_GROUPS, _MAX_GROUP_FRACTION = 20, 0.25


def find_dominant_channels(channels: Keys) -> Keys:
    """Return the channels without which too little would be left to learn from.

    `channels` has the channel key of each tagged video, or 0.
    """
    keys, sizes = np.unique(channels[channels != 0], return_counts=True)
    group_count = len(keys) + np.count_nonzero(channels == 0)
    return keys[(sizes > _MAX_GROUP_FRACTION * len(channels)) | (group_count < _MIN_GROUPS)]


def compute_group_weights(groups: Keys) -> Array:
    """Return 1 / √(the size of its group) for each video."""
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(sizes[indices] ** -0.5, np.float32)


def _build_empty_keys() -> Keys:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class TrainingSample:
    """The field names are array paths in stored models."""

    # The sorted keys of the sampled tagged videos, and the keys of their most frequent tags.
    videos: Keys = field(default_factory=_build_empty_keys)
    common_tags: Keys = field(default_factory=_build_empty_keys)
    # The videos' tag keys when they were sampled, concatenated, and each video's offset in them.
    tags: Keys = field(default_factory=_build_empty_keys)
    offsets: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    # The mean embeddings of videos and of tag names, which are subtracted as uninformative.
    video_centre: Array = field(default_factory=lambda: np.zeros(1, np.float32))
    name_centre: Array = field(default_factory=lambda: np.zeros(1, np.float32))
    # The channels that are too large a part of the catalogue to hold out, and each video's group.
    dominant_channels: Keys = field(default_factory=_build_empty_keys)
    groups: Keys = field(default_factory=_build_empty_keys)
    # The sorted keys of the sampled channels, and the fraction of each one's videos without tags.
    channels: Keys = field(default_factory=_build_empty_keys)
    untagged_fractions: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    # A `group_tally` of the groups that use each tag.
    tag_usage: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue, slots: Slots) -> TrainingSample:
        slots = slots[np.argsort(catalogue.keys[slots])]
        tags, vocabulary = catalogue.build_tag_matrix(slots), catalogue.vocabulary
        weights = compute_group_weights(
            np.where(
                catalogue.channel_keys[slots], catalogue.channel_keys[slots], catalogue.keys[slots]
            )
        )
        used_tags, indices, counts = np.unique(
            tags.indices, return_inverse=True, return_counts=True
        )
        frequencies = np.bincount(indices, weights.repeat(np.diff(tags.indptr)) ** 2)
        common_tags = used_tags[
            np.lexsort((vocabulary.keys[used_tags], -frequencies.round(3)))[:_MAX_COMMON_TAGS]
        ]
        # A tag on only one video would leak into that video's features through the mean.
        shared_tags = np.intersect1d(common_tags, used_tags[counts > 1])
        sample = cls(
            catalogue.keys[slots],
            vocabulary.keys[common_tags],
            vocabulary.keys[tags.indices],
            tags.indptr,
            _compute_centre(
                catalogue.texts.embeddings[catalogue.sample_slots(_CENTRE_SAMPLE_SIZE)]
            ),
            _compute_centre(vocabulary.embeddings[np.union1d(shared_tags, vocabulary.concepts)]),
            find_dominant_channels(catalogue.channel_keys[slots]),
        )
        groups, channels = (
            sample.get_groups(catalogue, slots),
            np.unique(catalogue.channel_keys[slots]),
        )
        tag_groups, no_outcomes = groups.repeat(np.diff(tags.indptr)), np.zeros((tags.nnz, 0))
        tag_usage = fit_tally("tag", sample.tags, tag_groups, no_outcomes)
        return replace(
            sample,
            groups=groups,
            tag_usage=tag_usage,
            channels=channels,
            untagged_fractions=_compute_untagged_fractions(catalogue, channels),
        )

    @property
    def has_channels(self) -> bool:
        return bool(len(self.dominant_channels) or (self.groups != self.videos).any())

    def count_groups(self, tags: Keys, excluded_groups: Keys | None = None) -> Array:
        """Return the number of groups that use each tag, except its item of `excluded_groups`."""
        if not self.tag_usage:
            return np.zeros(len(tags), np.float32)
        groups = np.zeros_like(tags) if excluded_groups is None else excluded_groups
        return look_up_tally(self.tag_usage, "tag", tags, groups)[:, 0]

    def compute_base_rates(self, tags: Keys) -> Array:
        """Return the fraction of the groups that use each tag."""
        if not self.tag_usage:
            return np.zeros(len(tags))
        return self.count_groups(tags) / len(sort_unique(self.groups))

    def get_channel_weights(self, groups: Keys) -> Array:
        """Return how far each channel's tagged videos represent its others, from 0 to 1.

        A conference that tags only its keynotes says little about its other talks.
        """
        tagged_fractions = 1 - lookup_sorted(self.channels, self.untagged_fractions, groups)
        return np.asarray(np.minimum(2 * tagged_fractions, 1))

    def get_groups(self, catalogue: Catalogue, slots: Slots) -> Keys:
        """Return the key of each video's group: the unit that training holds out.

        It is the video's channel, or the video itself if its channel is missing or dominant.
        """
        channels = catalogue.channel_keys[slots]
        is_own_group = (channels == 0) | np.isin(channels, self.dominant_channels)
        return np.where(is_own_group, catalogue.keys[slots], channels)

    def get_tag_matrix(self, videos: Keys, vocabulary: Vocabulary) -> Matrix:
        """Return `videos` × tags at sampling time. A video outside the sample has an empty row."""
        # Rows are numbered from 1, since a missing key gives 0.
        rows = lookup_sorted(self.videos, np.arange(1, len(self.videos) + 1), videos)
        starts, ends = self.offsets[np.maximum(rows - 1, 0)], self.offsets[rows]
        offsets = lengths_to_offsets(ends - starts)
        entries = np.arange(offsets[-1]) + (starts - offsets[:-1])[offsets_to_row_indices(offsets)]
        columns = vocabulary.find_by_keys(self.tags[entries])
        tags = sparse.build_matrix(offsets, columns, 1.0, len(vocabulary))
        return sparse.filter_entries(tags, tags.indices >= 0)


def _compute_untagged_fractions(catalogue: Catalogue, channels: Keys) -> Array:
    slots = catalogue.get_visible_slots()
    slots = slots[np.isin(catalogue.channel_keys[slots], channels)]
    indices = np.searchsorted(channels, catalogue.channel_keys[slots])
    untagged = np.bincount(indices, ~catalogue.has_trusted_tags(slots), len(channels))
    return np.asarray(untagged / np.bincount(indices, minlength=len(channels)), np.float32)


def _compute_centre(vectors: Array) -> Array:
    """Return the shrunk mean of the non-zero rows of `vectors`."""
    count = vectors.any(axis=1).sum() + _CENTRE_PRIOR_COUNT
    return np.asarray(vectors.sum(axis=0) / count, np.float32)
