"""The review queue: suggestions ordered by the expected value of an editor's verdict.

Only a bounded pool of videos is scored: the most clicked ones, and a random sample. Suggestions
from the random sample, which measure precision, are interleaved with the others.
"""

import time
from collections.abc import Container, Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from coclick.arrays import sparse
from coclick.arrays.keys import lookup_sorted
from coclick.arrays.ragged import compute_group_ranks, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.review.influence import compute_influence
from coclick.tagging.scoring.verdict_calibration import MIN_SUGGESTION_SCORE
from coclick.tagging.selection import compute_addable_mask, round_scores
from coclick.tagging.tagger import Tagger

# The fraction of the returned suggestions that are sampled at random.
SAMPLING_RATE = 0.1
_POPULAR_POOL_SIZE, _RANDOM_POOL_SIZE = 3000, 2000
# A small pool is scored first, so that editors can start while the full one is scored.
_INITIAL_POOL_SIZE = 400
# A request for one tag may score this number of videos outside the pool, plus its `limit`.
_EXTRA_VIDEOS_PER_TAG = 200
_SCORING_CHUNK_SIZE, _DEGREE_BATCH_SIZE = 128, 20_000
# The influence that a verdict is assumed to have on its own video, as a vote share.
_SELF_INFLUENCE = 0.1
# The cooldown after a refresh limits scoring to this fraction of the time.
_MAX_DUTY_CYCLE, _MIN_COOLDOWN_SECONDS = 0.1, 30
# `impact` is the click-weighted uncertainty that a verdict resolves, on its video and similar ones.
_POOL_DTYPE = np.dtype(
    [("slot", "i4"), ("tag", "i4"), ("score", "f4"), ("calibrated", "?"), ("impact", "f4")]
)
# `(Suggestion.video, Suggestion.tag)` tuples.
type SkippedPairs = Container[tuple[str, str]]


class Suggestion(NamedTuple):
    slot: int
    video: str
    tag: str
    score: float
    confidence: float | None
    # Whether it passes `--min-score` and `--top`.
    published: bool
    # Whether it was sampled at random from the published suggestions. Its verdict must record this.
    sampled: bool


class ReviewQueue:
    """Not thread-safe. Verdicts, blocks and corrections take effect without a refresh."""

    def __init__(self, seed: int | None = None) -> None:
        self._rng = np.random.default_rng(seed)
        # The scores in the pool are uncorrected.
        self._pool = np.zeros(0, _POOL_DTYPE)
        self._scored_slots: Array = np.zeros(0, np.int32)
        self._random_slots = self._scored_slots
        self._model_id, self._expiry_time = "", 0.0

    @property
    def is_ready(self) -> bool:
        return bool(self._model_id)

    def is_stale(self, tagger: Tagger) -> bool:
        return tagger.model.id != self._model_id or time.monotonic() > self._expiry_time

    def refresh_pool(self, tagger: Tagger) -> Iterator[None]:
        """Score a new pool. Yields between chunks of work, while the old pool stays in use."""
        start_time, catalogue = time.monotonic(), tagger.catalogue
        slots = catalogue.get_visible_slots()
        if not self.is_ready and len(slots) > 2 * _INITIAL_POOL_SIZE:
            initial_slots = np.sort(self._rng.choice(slots, _INITIAL_POOL_SIZE, replace=False))
            yield from self._score_pool(tagger, initial_slots, initial_slots)
        clicks = np.zeros(len(slots), np.int64)
        for start in range(0, len(slots), _DEGREE_BATCH_SIZE):
            batch = slice(start, start + _DEGREE_BATCH_SIZE)
            clicks[batch] = tagger.inputs.graph.read_degrees(catalogue.keys[slots[batch]])
            yield
        # A small catalogue is sampled in full, so that precision is measured on all of it.
        is_small = len(slots) <= _POPULAR_POOL_SIZE + _RANDOM_POOL_SIZE
        random_count = len(slots) if is_small else _RANDOM_POOL_SIZE
        random_slots = self._rng.choice(slots, random_count, replace=False)
        # A tagged video is seldom missing a high-scoring tag, so it is down-weighted.
        priorities = (1 + clicks) / np.where(catalogue.given.lengths[slots], 10, 1)
        popular_slots = slots[np.argsort(-priorities, kind="stable")[:_POPULAR_POOL_SIZE]]
        yield from self._score_pool(tagger, np.union1d(random_slots, popular_slots), random_slots)
        cooldown = max((time.monotonic() - start_time) / _MAX_DUTY_CYCLE, _MIN_COOLDOWN_SECONDS)
        self._expiry_time = time.monotonic() + cooldown

    def _score_pool(self, tagger: Tagger, slots: Array, random_slots: Array) -> Iterator[None]:
        """Replace the pool with the suggestions for `slots`, which are sorted."""
        chunk_count, row_chunks, influence_chunks = len(slots) // _SCORING_CHUNK_SIZE + 1, [], []
        for chunk in np.array_split(slots, chunk_count):
            row_chunks.append(_build_pool_rows(tagger, chunk))
            influence_chunks.append(_select_columns(compute_influence(tagger, chunk), slots))
            yield
        # Row i of `influence` is the influence of video i on each of the others.
        pool, influence = np.concatenate(row_chunks), vstack(influence_chunks).T.tocsr()
        uncertainty = _compute_uncertainty(pool, slots, len(tagger.catalogue.vocabulary))
        impacts = []
        for rows in np.array_split(np.arange(len(slots)), chunk_count):
            direct = uncertainty[rows]
            indirect = sparse.gather_values(sparse.multiply(influence[rows], uncertainty), direct)
            clicks = tagger.inputs.graph.read_degrees(tagger.catalogue.keys[slots[rows]])
            weights = np.sqrt(np.log2(2 + clicks))[offsets_to_row_indices(direct.indptr)]
            impacts.append(weights * (indirect + _SELF_INFLUENCE * direct.data))
            yield
        pool["impact"] = np.concatenate(impacts)
        self._pool, self._model_id = pool, tagger.model.id
        self._scored_slots, self._random_slots = slots, random_slots

    def select_suggestions(
        self, tagger: Tagger, limit: int, skip: SkippedPairs = ()
    ) -> list[Suggestion]:
        """Return up to `limit` suggestions by priority, with random ones at `SAMPLING_RATE`."""
        pending = _PendingSuggestions(tagger, self._pool)
        is_eligible = pending.published & np.isin(pending.rows["slot"], self._random_slots)
        shuffled = pending.iter_suggestions(
            self._rng.permutation(np.flatnonzero(is_eligible)), skip
        )
        sampled_flags = self._rng.random(limit) < SAMPLING_RATE
        # Sample first, or the sample would lack the uncertain suggestions, which have priority.
        sample = list(islice(shuffled, int(sampled_flags.sum())))
        sample_set, suggestions = set(sample), list[Suggestion]()
        by_priority = filterfalse(sample_set.__contains__, pending.iter_by_priority(skip))
        for is_sampled in sampled_flags.tolist():
            if sample and is_sampled:
                suggestions.append(sample.pop()._replace(sampled=True))
            else:
                suggestions += islice(by_priority, 1)
        return suggestions

    def select_tag_suggestions(
        self,
        tagger: Tagger,
        tag: int,
        limit: int,
        skip: SkippedPairs = (),
        extra_slots: Slots | None = None,
    ) -> list[Suggestion]:
        """Return up to `limit` suggestions of `tag`, highest score first.

        Besides the pool, it scores `extra_slots` and neighbours of the videos that have the tag.
        """
        catalogue, rows = tagger.catalogue, self._pool
        if len(self._scored_slots) < len(slots := catalogue.get_visible_slots()):
            offsets, tags = catalogue.trusted.gather(slots)
            tagged = slots[np.searchsorted(offsets, np.flatnonzero(tags == tag), "right") - 1]
            tagged = self._rng.permutation(tagged)[: _EXTRA_VIDEOS_PER_TAG // 10]
            neighbours = sparse.truncate_rows(tagger.neighbours.load_rows(tagged), 10).indices
            requested = np.asarray(() if extra_slots is None else extra_slots, np.int32)
            candidates = np.concatenate([requested, neighbours])
            unscored = candidates[~np.isin(candidates, self._scored_slots)]
            if len(unscored := unscored[: limit + _EXTRA_VIDEOS_PER_TAG]):
                rows = np.concatenate([rows, _build_pool_rows(tagger, np.unique(unscored))])
        # The videos' other tags are included, since they determine whether this one is published.
        rows = rows[np.isin(rows["slot"], rows["slot"][rows["tag"] == tag])]
        pending = _PendingSuggestions(tagger, rows)
        order = np.argsort(-pending.scores, kind="stable")
        order = order[pending.rows["tag"][order] == tag]
        return list(islice(pending.iter_suggestions(order, skip), limit))


def _build_pool_rows(tagger: Tagger, slots: Slots) -> Array:
    scores, calibrated = all_scores = tagger.compute_uncorrected_scores(slots, add_new_tags=True)
    rows = np.zeros(scores.nnz, _POOL_DTYPE)
    rows["slot"], rows["tag"] = slots[offsets_to_row_indices(scores.indptr)], scores.indices
    rows["score"], rows["calibrated"] = scores.data, calibrated
    redundant_tags = tagger.find_redundant_tags(slots, all_scores)
    redundant = [
        slot << 32 | tag
        for slot, tags in zip(slots.tolist(), redundant_tags, strict=True)
        for tag in tags
    ]
    is_redundant = np.isin(rows["slot"].astype(np.int64) << 32 | rows["tag"], redundant)
    return np.compress((scores.data >= MIN_SUGGESTION_SCORE) & ~is_redundant, rows)


def _select_columns(matrix: Matrix, slots: Slots) -> Matrix:
    """Return the columns of `matrix` at the sorted `slots`, renumbered from 0."""
    columns = lookup_sorted(slots, np.arange(1, len(slots) + 1), matrix.indices) - 1
    renumbered = sparse.build_matrix(matrix.indptr, columns, matrix.data, len(slots))
    return sparse.filter_entries(renumbered, columns >= 0)


def _compute_uncertainty(pool: Array, slots: Slots, tag_count: int) -> Matrix:
    """Return `slots` × tags: p(1 − p) for each row of `pool`, which is sorted by slot."""
    offsets = np.append(np.searchsorted(pool["slot"], slots), len(pool))
    return sparse.build_matrix(offsets, pool["tag"], pool["score"] * (1 - pool["score"]), tag_count)


class _PendingSuggestions:
    """The pool rows that still need a verdict, with their currently corrected scores."""

    def __init__(self, tagger: Tagger, rows: Array) -> None:
        self._catalogue = catalogue = tagger.catalogue
        vocabulary, options = catalogue.vocabulary, tagger.options
        rows = rows[np.argsort(rows["slot"], kind="stable")]
        slots, starts = np.unique(rows["slot"], return_index=True)
        pairs = sparse.build_matrix(np.append(starts, len(rows)), rows["tag"], 1.0, len(vocabulary))
        blocked = vocabulary.find_all(tagger.inputs.blocks.tags)
        mask = (
            compute_addable_mask(catalogue, slots, pairs, options) & catalogue.visible[rows["slot"]]
        )
        rows = rows[mask & ~np.isin(rows["tag"], list(blocked))]
        scores = tagger.apply_verdict_corrections(
            rows["score"], rows["tag"], rows["calibrated"], rows["slot"]
        )
        order = np.lexsort((-scores, rows["slot"]))
        self.rows, self.scores = rows[order], round_scores(scores[order])
        self.published = options.select_pairs(self.rows["slot"], self.scores)

    def iter_suggestions(self, indices: Array, skip: SkippedPairs) -> Iterator[Suggestion]:
        """Yield the rows at `indices`, except those in `skip`."""
        catalogue = self._catalogue
        for index in indices:
            slot, tag, _, calibrated, _ = self.rows[index].item()
            video, spelling = catalogue.ids[slot], catalogue.vocabulary.get_display_spelling(tag)
            if (video, spelling) not in skip:
                score, published = float(self.scores[index]), bool(self.published[index])
                confidence = score if calibrated else None
                yield Suggestion(slot, video, spelling, score, confidence, published, sampled=False)

    def iter_by_priority(self, skip: SkippedPairs) -> Iterator[Suggestion]:
        """Yield the suggestions with the highest uncertainty and impact first."""
        catalogue, tags = self._catalogue, self.rows["tag"]
        priorities = (self.scores * (1 - self.scores)) ** 3 * self.rows["impact"]
        # Each verdict on a tag, given or queued earlier, makes the next one less informative.
        judged_tags = catalogue.get_judged_pairs()[1]
        verdict_counts = np.bincount(judged_tags, minlength=len(catalogue.vocabulary))[tags]
        by_tag = np.lexsort((-priorities, tags))
        verdict_counts[by_tag] += compute_group_ranks(tags[by_tag])
        order = np.argsort(-priorities / (1 + verdict_counts), kind="stable")
        return self.iter_suggestions(order, skip)
