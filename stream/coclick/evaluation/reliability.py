"""Per-tag precision: mask tagged videos' tags, predict them, and count the hits."""

import math
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import vstack

from coclick.arrays import sparse
from coclick.arrays.ragged import compute_group_ranks, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Slots
from coclick.tagging.selection import round_scores
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger
from coclick.training import fitting

RELIABILITY_SAMPLE_SIZE = 3000
_CHUNK_SIZE = 64
_MIN_R_PRECISION_VIDEOS = 5
_Z_95 = 1.96


@dataclass(frozen=True)
class Reliability:
    """One tag's precision on a sample of tagged videos, predicted with their own tags masked.

    `suggested` counts the videos that it was predicted for, `held` those that have it in the
    catalogue, and `confirmed` those in both groups. `precision` is confirmed / suggested, and `low`
    and `high` bound its 95% confidence interval.
    """

    suggested: int
    confirmed: int
    held: int
    precision: float | None
    low: float
    high: float

    @classmethod
    def from_counts(cls, suggested: int, confirmed: int, held: int) -> Reliability:
        """Compute the Wilson score interval, which stays wide for small counts.

        >>> Reliability.from_counts(1, 1, 1).low, Reliability.from_counts(100, 80, 90).low
        (0.2065, 0.7112)
        """
        if not suggested:
            return cls(0, 0, held, None, 0.0, 1.0)
        precision, adjusted_count = confirmed / suggested, suggested + _Z_95**2
        centre = (confirmed + _Z_95**2 / 2) / adjusted_count
        margin = _Z_95 * math.sqrt(confirmed * (1 - precision) + _Z_95**2 / 4) / adjusted_count
        low, high = max(centre - margin, 0), min(centre + margin, 1)
        return cls(suggested, confirmed, held, round(precision, 4), round(low, 4), round(high, 4))


@dataclass(frozen=True)
class ReliabilityReport:
    video_count: int
    # By tag id, in descending order of `low`.
    tags: dict[int, Reliability]


def measure_reliability(
    tagger: Tagger, sample_size: int = RELIABILITY_SAMPLE_SIZE
) -> Generator[None, None, ReliabilityReport]:
    """Measure every tag on up to `sample_size` tagged videos. Yields between chunks of work."""
    catalogue = tagger.catalogue
    # Prefer videos outside the blend's training sample, if the catalogue has enough.
    sample = catalogue.sample_slots(fitting.TRAINING_SAMPLE_SIZE + sample_size, trainable_only=True)
    sample = sample[-sample_size:]
    suggested, confirmed, listed = Counter[int](), Counter[int](), Counter[int]()
    for start in range(0, len(sample), _CHUNK_SIZE):
        slots = sample[start : start + _CHUNK_SIZE]
        labels, predicted = catalogue.build_tag_matrix(slots), _predict_masked_tags(tagger, slots)
        suggested.update(predicted.indices.tolist())
        confirmed.update(predicted.indices[sparse.gather_values(labels, predicted) > 0].tolist())
        listed.update(labels.indices.tolist())
        yield
    tags = {
        tag: Reliability.from_counts(suggested[tag], confirmed[tag], listed[tag])
        for tag in suggested | listed
    }
    names = catalogue.vocabulary.names
    order = sorted(
        tags, key=lambda tag: (-tags[tag].low, -suggested[tag], -listed[tag], names[tag])
    )
    return ReliabilityReport(len(sample), {tag: tags[tag] for tag in order})


def compute_r_precision(tagger: Tagger) -> dict[int, float]:
    """Return the R-precision of each tag on at least `_MIN_R_PRECISION_VIDEOS` sampled videos.

    For a tag on n videos, it is the precision of the n videos with the highest masked scores. It
    needs no threshold, and is near 0 for a tag that no signal predicts, such as "seen twice".
    """
    catalogue = tagger.catalogue
    sample = catalogue.sample_slots(2 * RELIABILITY_SAMPLE_SIZE, trainable_only=True)
    batches = np.array_split(sample, len(sample) // TAGGING_BATCH_SIZE + 1)
    scores = vstack([tagger.compute_masked_scores(slots).values for slots in batches], "csr")
    labels = catalogue.build_tag_matrix(sample)
    video_counts = np.bincount(labels.indices, minlength=len(catalogue.vocabulary))
    order = np.lexsort((-scores.data, scores.indices))
    tags, is_hit = scores.indices[order], sparse.gather_values(labels, scores)[order] > 0
    is_top_ranked = compute_group_ranks(tags) < video_counts[tags]
    hit_counts = np.bincount(tags[is_top_ranked & is_hit], minlength=len(video_counts))
    return {
        tag: round(float(hit_counts[tag] / video_counts[tag]), 2)
        for tag in np.flatnonzero(video_counts >= _MIN_R_PRECISION_VIDEOS).tolist()
    }


def _predict_masked_tags(tagger: Tagger, slots: Slots) -> Matrix:
    """Return videos × tags: the tags that would be selected if the videos had none."""
    catalogue = tagger.catalogue
    scores = tagger.compute_masked_scores(slots).values
    row_length = int(np.diff(scores.indptr).max(initial=1))
    ranked = sparse.top_k(scores, row_length, catalogue.keys[slots], catalogue.vocabulary.keys)
    videos = offsets_to_row_indices(ranked.indptr)
    mask = tagger.options.select_pairs(videos, round_scores(ranked.data))
    return sparse.filter_entries(ranked, mask)
