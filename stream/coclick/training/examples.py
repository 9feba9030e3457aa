"""The blend's training examples: tagged videos' candidates, with their tags or clicks masked."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import hash_keys
from coclick.arrays.ragged import compute_group_ranks, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue
from coclick.signals.batch import Batch
from coclick.signals.sample import compute_group_weights
from coclick.similarity.graph import Edges
from coclick.tagging.candidates import SignalSet
from coclick.tagging.scoring.network import assign_folds
from coclick.tagging.scoring.pair_logits import PairFeatures
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger

# One batch in this many is also presented as new uploads, each with one of these click counts.
_NEW_UPLOAD_INTERVAL, _NEW_UPLOAD_CLICK_COUNTS = 2, np.array([0, 0, 0, 1, 1, 3, 10])


@dataclass(frozen=True)
class Examples(PairFeatures):
    """`videos` are indices among the training videos."""

    tags: Keys
    other_video_counts: Array
    is_direct: Array
    # Whether the catalogue lists the tag on the video. An unlisted tag may still be relevant: see
    # `coclick.tagging.scoring.confidence`.
    labels: Array


@dataclass(frozen=True)
class PhraseExamples:
    """One item for each phrase that no video outside its group has as a tag."""

    videos: Array
    values: Array
    labels: Array


class TrainingExamples(NamedTuple):
    # The same videos with all, half and none of their tags masked.
    all_masked: Examples
    half_masked: Examples
    unmasked: Examples
    # Some of them with all their tags, and all or most of their clicks, masked.
    new_uploads: Examples
    phrases: PhraseExamples | None
    # Per video.
    folds: Array
    weights: Array
    # Per feature: whether it depends on the known tags, and on the channel's tags.
    uses_known_tags: Array
    uses_channel: Array


def build_examples(
    tagger: Tagger, slots: Slots, chunk_size: int
) -> Generator[None, None, TrainingExamples]:
    """Return the examples of the videos in `slots`. Yields after every `chunk_size` videos."""
    catalogue, results = tagger.catalogue, []
    video_indices = np.zeros(len(catalogue), np.int32)
    video_indices[slots] = np.arange(len(slots))

    def build_for_each_mask(batch_slots: Slots) -> tuple[list[Examples], PhraseExamples | None]:
        masked, videos = tagger.build_masked_signals(batch_slots), video_indices[batch_slots]
        tags = catalogue.build_tag_matrix(batch_slots)
        half_tags = _select_half_of_tags(catalogue, batch_slots, tags)
        views = masked, masked.with_known_tags(half_tags), masked.with_known_tags(tags)
        examples = [_build_pair_examples(signals, tags, videos) for signals in views]
        edges = _select_first_clicks(masked.batch)
        has_lost_clicks = np.diff(edges.offsets) < np.diff(masked.batch.contexts.offsets)
        if videos[0] // TAGGING_BATCH_SIZE % _NEW_UPLOAD_INTERVAL == 0 and has_lost_clicks.any():
            examples.append(
                _build_pair_examples(masked.with_edges(edges), tags, videos, has_lost_clicks)
            )
        else:
            examples.append(Examples(*(column[:0] for column in vars(examples[0]).values())))
        return examples, _build_phrase_examples(masked, videos)

    for start in range(0, len(slots), chunk_size):
        results += tagger.map_batches(build_for_each_mask, slots[start : start + chunk_size])
        yield
    all_masked, half_masked, unmasked, new_uploads = (
        _concatenate(view) for view in zip(*(examples for examples, _ in results), strict=True)
    )
    phrases = [phrases for _, phrases in results if phrases]
    groups = tagger.model.blend.sample.get_groups(catalogue, slots)
    empty = tagger.build_empty_candidates()
    return TrainingExamples(
        *(all_masked, half_masked, unmasked, new_uploads),
        _concatenate(phrases) if phrases else None,
        assign_folds(groups),
        compute_group_weights(groups),
        empty.uses_known_tags,
        empty.uses_channel,
    )


def _concatenate[Table: (Examples, PhraseExamples)](batches: Sequence[Table]) -> Table:
    columns = zip(*(vars(batch).values() for batch in batches), strict=True)
    return type(batches[0])(*map(np.concatenate, columns))


def _build_pair_examples(
    signals: SignalSet, tags: Matrix, videos: Array, video_mask: Array | None = None
) -> Examples:
    candidates = signals.build_candidates(signals.batch.known_tags)
    pairs = candidates.pairs
    columns: tuple[Array, ...] = (
        videos[pairs.rows],
        np.ascontiguousarray(candidates.features, np.float16),
        candidates.is_known,
        candidates.is_grouped,
        candidates.is_outside_candidate & pairs.is_used_outside_group,
        pairs.tag_keys,
        pairs.other_video_counts,
        candidates.is_direct,
        pairs.get_values(tags) > 0,
    )
    # A tag that no other video has cannot be learnt.
    mask = (pairs.other_video_counts > 0) | candidates.is_known
    if video_mask is not None:
        mask &= video_mask[pairs.rows]
    return Examples(*(column[mask] for column in columns))


def _build_phrase_examples(signals: SignalSet, videos: Array) -> PhraseExamples | None:
    if not (phrases := signals.find_novel_phrases()):
        return None
    table, indices, features = phrases
    return PhraseExamples(
        videos[table.rows[indices]], features.astype(np.float16), table.is_listed[indices]
    )


def _select_half_of_tags(catalogue: Catalogue, slots: Slots, tags: Matrix) -> Matrix:
    """Return half of each row of `tags`, chosen by hash so that every fit masks the same tags."""
    rows = offsets_to_row_indices(tags.indptr)
    hashes = hash_keys(catalogue.keys[slots][rows] ^ catalogue.vocabulary.keys[tags.indices])
    ranks = np.argsort(np.lexsort((hashes, rows))) - tags.indptr[rows]
    return sparse.filter_entries(tags, ranks < np.diff(tags.indptr)[rows] // 2)


def _select_first_clicks(batch: Batch) -> Edges:
    """Return the edges that each video might have had after its first few clicks.

    They are drawn by hash, in proportion to their weights, and each has one click.
    """
    edges, keys = batch.contexts, batch.catalogue.keys[batch.slots]
    rows = offsets_to_row_indices(edges.offsets)
    limits = _NEW_UPLOAD_CLICK_COUNTS[keys // 64 % len(_NEW_UPLOAD_CLICK_COUNTS)]
    arrival_times = -np.log1p(-hash_keys(keys[rows] ^ edges.peers) / 2**63.001) / edges.weights
    mask = np.zeros(len(rows), bool)
    mask[np.lexsort((arrival_times, rows))] = compute_group_ranks(rows) < limits[rows]
    return Edges(
        edges.offsets, edges.peers, np.ones_like(edges.weights), np.zeros_like(mask)
    ).filter(mask)
